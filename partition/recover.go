package partition

import (
	"errors"
	"io"
	"slices"

	"github.com/kauri/kauri/internal/kafkadir"
	"github.com/kauri/kauri/internal/state"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// recover makes the files match a finding, and leaves the tail at rest. Every
// step can be repeated, and the last one commits, so it may itself be cut short.
func (l *Log) recover(f *finding) error {
	mark := f.mark()
	if !f.layout.Slots.Settled {
		// What we read may be only in the cache, and we are about to act on it.
		if err := l.commit(mark); err != nil {
			return err
		}
	}
	l.tail.resting = mark.Tail
	switch mark.Intent {
	case state.Cut:
		return l.finishCut(f.layout, f.tail)
	case state.Reset:
		return l.finishReset(f.layout)
	case state.Swap:
		if err := l.placeCleaned(mark.Target, f.layout.LogName(mark.Target)); err != nil {
			return err
		}
	case state.None:
	}
	if err := l.removeAll(f.layout.Leftovers); err != nil {
		return err
	}
	if f.tail == nil && mark.Intent == state.None {
		return nil
	}
	mark.Intent, mark.Target = state.None, 0
	if f.tail != nil {
		if err := l.keepTail(f); err != nil {
			return err
		}
		l.tail.resting = state.Describe(f.tail, f.tail.Summary().Next)
	}
	return l.settle(mark, f.adopted)
}

// settle commits a log that ends in the resting tail, after newly sealed segments.
func (l *Log) settle(mark state.Mark, sealed []state.Segment) error {
	if len(sealed) > 0 {
		if err := l.enlist(&mark, sealed...); err != nil {
			return err
		}
	}
	if err := l.syncDir(); err != nil {
		return err
	}
	mark.Tail, mark.AtRest = l.tail.resting, true
	if err := l.commit(mark); err != nil {
		return err
	}
	for _, entry := range sealed {
		l.ledger.add(entry)
	}
	return nil
}

// removeAll goes newest first, so that what is left of a cut is unbroken.
func (l *Log) removeAll(names []string) error {
	for _, name := range slices.Backward(names) {
		if err := l.dir.Remove(name); err != nil {
			return err
		}
	}
	return nil
}

// keepTail makes the batches found past the mark durable, and cuts the rest.
func (l *Log) keepTail(f *finding) error {
	for _, adopted := range f.adopted {
		if err := l.editSynced(adopted.Base, func(vfs.File) error { return nil }); err != nil {
			return err
		}
	}
	mark, kept := f.mark(), f.tail.Summary()
	torn := f.fileSize - kept.Size
	if torn > 0 {
		if err := kafkadir.Rewind(l.dir, f.layout.Names, kept.Next); err != nil {
			return err
		}
	}
	ours := !mark.AtRest && kept.Base == mark.Tail.Base
	err := l.editSynced(kept.Base, func(file vfs.File) error {
		if ours {
			// After a failed sync they read back from the cache, but are not on disk.
			batches := io.NewSectionReader(file, mark.Tail.Size, kept.Size-mark.Tail.Size)
			if _, err := io.Copy(io.NewOffsetWriter(file, mark.Tail.Size), batches); err != nil {
				return err
			}
		} else if torn == 0 {
			return nil
		}
		return file.Truncate(kept.Size)
	})
	if err != nil {
		return err
	}
	l.counters.tornBytes.Store(torn)
	l.logger.Info("recovered the end of the log", "end", kept.Next, "adopted_segments", len(f.adopted), "torn_bytes", torn)
	l.writeIndexes(f.tail)
	return nil
}

func (l *Log) editSynced(base int64, edit func(vfs.File) error) error {
	file, err := l.dir.FS.Edit(l.dir.Segment(base, segment.LogExt))
	if err != nil {
		return err
	}
	if err = edit(file); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// finishCut carries out a committed Cut. x holds the batches that stay in the
// segment being cut.
func (l *Log) finishCut(layout *state.Layout, x *segment.Indexer) error {
	mark := l.ledger.mark.Mark()
	base, end := mark.Tail.Base, mark.Target
	if err := l.removeAll(layout.Leftovers); err != nil {
		return err
	}
	if err := errors.Join(l.dir.RemoveIndexes(base), kafkadir.Rewind(l.dir, layout.Names, end)); err != nil {
		return err
	}
	err := l.editSynced(base, func(file vfs.File) error {
		if err := file.Truncate(mark.Tail.Size); err != nil || layout.Kept == nil {
			return err
		}
		_, err := file.WriteAt(layout.Kept, mark.Tail.Size)
		return err
	})
	if err != nil {
		return err
	}
	l.writeIndexes(x)
	l.tail.resting = state.Describe(x, end)

	var sealed []state.Segment
	if l.tail.resting.Next < end {
		// The cut fell in a gap, and only a file's name can say where the log ends.
		if err := l.createEmpty(end); err != nil {
			return err
		}
		sealed = append(sealed, l.tail.resting)
		l.tail.resting = state.Describe(segment.NewIndexer(end, x.Open()), end)
	}
	mark.Intent, mark.Target, mark.KeptSum = state.None, 0, 0
	if err := l.settle(mark, sealed); err != nil {
		return err
	}
	return l.dir.Remove(state.CutName)
}

// finishReset carries out a committed Reset.
func (l *Log) finishReset(layout *state.Layout) error {
	mark := l.ledger.mark.Mark()
	// The new segment comes first where it can, so that the names alone always
	// tell the next offset. On a full disk it has to wait for the room.
	created := !layout.Has(segment.Name(mark.Target, segment.LogExt)) && l.createEmpty(mark.Target) == nil
	if created {
		if err := l.syncDir(); err != nil {
			return err
		}
	}
	if err := errors.Join(l.removeAll(layout.Leftovers), kafkadir.Rewind(l.dir, layout.Names, mark.Target)); err != nil {
		return err
	}
	if !created {
		if err := l.createEmpty(mark.Target); err != nil {
			return err
		}
	}
	l.tail.resting = mark.Tail
	mark.Intent, mark.Target = state.None, 0
	return l.settle(mark, nil)
}
