package partition

import (
	"errors"
	"io"
	"slices"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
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
	case manifest.Cut:
		return l.finishCut(f.layout, f.tail)
	case manifest.Reset:
		return l.finishReset(f.layout)
	case manifest.Swap:
		if err := l.placeCleaned(mark.Target, f.layout.LogName(mark.Target)); err != nil {
			return err
		}
	case manifest.None:
	}
	if err := l.dir.RemoveAll(f.layout.Leftovers); err != nil {
		return err
	}
	if f.tail == nil && mark.Intent == manifest.None {
		return nil
	}
	mark.Intent, mark.Target = manifest.None, 0
	if f.tail != nil {
		if err := l.keepTail(f); err != nil {
			return err
		}
		l.tail.resting = manifest.Describe(f.tail, f.tail.Summary().Next)
	}
	return l.settle(mark, f.adopted)
}

// settle commits a log that ends in the resting tail, after newly sealed segments.
func (l *Log) settle(mark manifest.Mark, sealed []manifest.Segment) error {
	if len(sealed) > 0 {
		if err := l.enlist(&mark, sealed...); err != nil {
			return err
		}
	}
	if err := l.syncDir(); err != nil {
		return err
	}
	mark.Tail, mark.AtRest = l.tail.resting, l.tail.stranded == nil
	if err := l.commit(mark); err != nil {
		return err
	}
	for _, entry := range sealed {
		l.ledger.add(entry)
	}
	return nil
}

// keepTail makes the batches found past the mark durable, and cuts the rest, unless
// that is stranded and finds no room elsewhere.
func (l *Log) keepTail(f *finding) error {
	for _, adopted := range f.adopted {
		if err := l.syncFound(adopted.Summary, func(vfs.File) error { return nil }); err != nil {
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
	size := kept.Size
	if l.tail.stranded != nil {
		size = f.fileSize // truncating to it still frees the space reserved beyond
	}
	err := l.syncFound(kept, func(file vfs.File) error {
		if f.endsInOurWrites() {
			if err := writeAgain(file, mark.Tail.Size, kept.Size); err != nil {
				return err
			}
		} else if torn == 0 {
			return nil
		}
		return file.Truncate(size)
	})
	if err != nil {
		return err
	}
	l.counters.tornBytes.Store(torn)
	l.logger.Info("recovered the end of the log", "end", kept.Next, "adopted_segments", len(f.adopted), "torn_bytes", torn)
	if err := l.setAside(); vfs.IsFull(err) && l.failed() == nil {
		l.logger.Warn("the log takes no appends until there is room", "error", err)
		return nil
	} else if err != nil {
		return err
	}
	l.writeIndexes(f.tail)
	return nil
}

// writeAgain is for bytes whose sync may have failed. They read back from the
// cache, but no later sync would store them.
func writeAgain(file vfs.File, from, until int64) error {
	_, err := io.Copy(io.NewOffsetWriter(file, from), io.NewSectionReader(file, from, until-from))
	return err
}

// syncFound edits and syncs a segment that another program may have written.
// The next Open would not write its batches again, so a failed sync here does.
func (l *Log) syncFound(found segment.Summary, edit func(vfs.File) error) error {
	file, err := l.dir.FS.Edit(l.dir.Segment(found.Base, segment.LogExt))
	if err != nil {
		return err
	}
	if err = edit(file); err == nil {
		if err = file.Sync(); err != nil {
			err = errors.Join(err, writeAgain(file, 0, found.Size))
		}
	}
	return errors.Join(err, file.Close())
}

// cutFile durably ends a segment's file at size, and then with kept.
func (l *Log) cutFile(base, size int64, kept []byte) error {
	file, err := l.dir.FS.Edit(l.dir.Segment(base, segment.LogExt))
	if err != nil {
		return err
	}
	// Writing first reuses the space that the file has, in case the disk is full.
	if len(kept) > 0 {
		_, err = file.WriteAt(kept, size)
	}
	if err == nil {
		err = file.Truncate(size + int64(len(kept)))
	}
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// finishCut carries out a committed Cut. x holds the batches that stay in the
// segment being cut.
func (l *Log) finishCut(layout *manifest.Layout, x *segment.Indexer) (err error) {
	mark := l.ledger.mark.Mark()
	base, end := mark.Tail.Base, mark.Target
	// If the cut fell in a gap, only a file's name can say where the log ends.
	inGap := x.Summary().Next < end
	if doomed := append(manifest.IndexNames(base), layout.Leftovers...); inGap {
		err = l.replaceByEmpty(doomed, end)
	} else {
		err = l.dir.RemoveAll(doomed)
	}
	if err != nil {
		return err
	}
	if err := kafkadir.Rewind(l.dir, layout.Names, end); err != nil {
		return err
	}
	if err := l.cutFile(base, mark.Tail.Size, layout.Kept); err != nil {
		return err
	}
	l.writeIndexes(x)
	l.tail.resting = manifest.Describe(x, end)

	var sealed []manifest.Segment
	if inGap {
		sealed = append(sealed, l.tail.resting)
		l.tail.resting = manifest.Describe(segment.NewIndexer(end, x.Open()), end)
	}
	mark.Intent, mark.Target, mark.KeptSum = manifest.None, 0, 0
	if err := l.settle(mark, sealed); err != nil {
		return err
	}
	return l.dir.Remove(manifest.CutName)
}

// finishReset carries out a committed Reset.
func (l *Log) finishReset(layout *manifest.Layout) error {
	mark := l.ledger.mark.Mark()
	if err := l.replaceByEmpty(layout.Leftovers, mark.Target); err != nil {
		return err
	}
	if err := kafkadir.Rewind(l.dir, layout.Names, mark.Target); err != nil {
		return err
	}
	l.tail.resting = mark.Tail
	mark.Intent, mark.Target = manifest.None, 0
	return l.settle(mark, nil)
}

// replaceByEmpty removes the doomed files and leaves an empty segment at base.
// That name is there before any other goes, so that the names alone always tell
// the next offset. A full disk takes no new name, so there it reuses an old file.
func (l *Log) replaceByEmpty(doomed []string, base int64) error {
	name := segment.Name(base, segment.LogExt)
	reused := base
	if !slices.Contains(doomed, name) {
		var err error
		if spare := segment.Name(base, manifest.SpareExt); slices.Contains(doomed, spare) {
			err = l.dir.FS.Rename(l.dir.File(spare), l.dir.File(name))
		} else {
			err = l.createEmpty(name, l.lastSegmentsName(doomed))
		}
		if err == nil {
			return l.dir.RemoveAll(doomed)
		}
		if reused = newestSegment(doomed); reused < 0 || !vfs.IsFull(err) {
			return err
		}
	}
	reusedName := segment.Name(reused, segment.LogExt)
	if err := l.dir.RemoveAll(slices.DeleteFunc(slices.Clone(doomed), func(n string) bool { return n == reusedName })); err != nil {
		return err
	}
	if err := l.cutFile(reused, 0, nil); err != nil || reused == base {
		return err
	}
	return l.dir.FS.Rename(l.dir.File(reusedName), l.dir.File(name))
}

// lastSegmentsName names the segment that an empty one is about to follow or replace.
func (l *Log) lastSegmentsName(doomed []string) string {
	if base := newestSegment(doomed); base >= 0 {
		return manifest.LogName(base)
	}
	return manifest.LogName(l.ledger.mark.Mark().Tail.Base)
}

// newestSegment returns the highest base of a .log file among names, or -1.
func newestSegment(names []string) int64 {
	newest := int64(-1)
	for _, name := range names {
		if base, ext, _ := segment.ParseName(name); ext == segment.LogExt {
			newest = max(newest, base)
		}
	}
	return newest
}
