package partition

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// recover is the second half of recovery: it makes the files match a finding, and leaves
// the tail at rest, unless [Log.resumesAwake]. Every step can be repeated and only the last
// one commits, so a crash during recovery does no harm.
func (l *Log) recover(f *finding) error {
	if !f.layout.Slots.Settled {
		// The mark that was read may be only in the page cache, and is about to be acted on.
		if err := l.ledger.commit(func(*manifest.Mark) {}); err != nil {
			return err
		}
	}
	mark := f.mark()
	l.tail.resting = mark.Tail
	switch mark.Intent {
	case manifest.Cut:
		return l.truncator.finishCut(f.layout, f.tail)
	case manifest.Reset:
		return l.truncator.finishReset(f.layout)
	case manifest.Swap:
		if err := l.dir.placeCleaned(mark.Target, f.layout.LogName(mark.Target)); err != nil {
			return err
		}
	case manifest.Install:
		if err := f.layout.InstallStaged(); err != nil {
			return err
		}
	case manifest.None:
	}
	if err := l.dir.RemoveAll(f.layout.Leftovers); err != nil {
		return err
	}
	if l.resumesAwake(f) {
		return l.tail.resumeFound(f)
	}
	if f.tail != nil {
		if err := l.tail.restFound(f); err != nil {
			return err
		}
	} else if mark.Intent == manifest.None {
		return nil // the log was closed cleanly
	}
	return l.tail.commitRest(f.adopted)
}

// resumesAwake reports whether the log is in a Set, and a crash found it doing nothing but append. Its tail
// then stays awake, since thousands of logs would otherwise write indexes that their next append removes.
func (l *Log) resumesAwake(f *finding) bool {
	if l.set == nil || f.tail == nil || f.rule() != manifest.Unsynced {
		return false
	}
	hasIndex := slices.ContainsFunc(manifest.IndexNames(f.mark().Tail.Base), f.layout.Has)
	return !hasIndex && f.mark().Intent == manifest.None && len(f.adopted) == 0 && l.tail.stranded == nil
}

// resumeFound makes what was found the awake tail.
func (t *tail) resumeFound(f *finding) error {
	if err := t.keepFound(f); err != nil {
		return err
	}
	t.logRecovery(slog.LevelDebug) // a crash leaves this to say of most logs of a Set
	file, err := t.dir.FS.Edit(t.dir.logPath(t.resting.Base))
	if err != nil {
		return err
	}
	t.open(file, f.tail)
	return t.ledger.change(func(mark *manifest.Mark) error {
		mark.Tail = manifest.Segment{Summary: t.summary()}
		t.endDependence(mark)
		return t.dir.syncDir() // as waking does, so that no removed index or segment comes back
	}, func() {})
}

// restFound makes what was found the resting tail.
func (t *tail) restFound(f *finding) error {
	if err := t.keepFound(f); err != nil {
		return err
	}
	t.logRecovery(slog.LevelInfo, "adopted_segments", len(f.adopted))
	err := t.setAside()
	if t.dir.onlyFull(err) {
		t.dir.logger().Warn("the log takes no appends until there is room", "error", err)
		return nil
	}
	if err == nil {
		t.dir.saveIndexes(f.tail)
	}
	return err
}

// logRecovery speaks of torn bytes only if there were any, since they read as a loss.
func (t *tail) logRecovery(level slog.Level, details ...any) {
	if t.tornBytes > 0 {
		level, details = slog.LevelInfo, append(details, "torn_bytes", t.tornBytes)
	}
	t.dir.logger().With("end", t.resting.Next).Log(context.Background(), level, "recovered the end of the log", details...)
}

// keepFound makes the batches that were found above the mark durable, and cuts the torn
// bytes and the zeros after them. Stranded bytes stay if the disk has no room to save them.
func (t *tail) keepFound(f *finding) error {
	for _, adopted := range f.adopted {
		if err := t.dir.syncFound(adopted.Summary, func(vfs.File) error { return nil }); err != nil {
			return err
		}
	}
	kept := f.tail.Summary()
	t.resting = manifest.Describe(f.tail, kept.Next)
	cuts := f.fileSize > kept.Size
	if cuts {
		if err := kafkadir.Rewind(t.dir.Dir, f.layout.Names, kept.Next); err != nil {
			return err
		}
	}
	size := kept.Size
	if t.stranded != nil {
		size = f.fileSize // truncating to it still frees the space reserved beyond
	}
	return t.dir.syncFound(kept, func(file vfs.File) (err error) {
		if t.tornBytes, err = manifest.TornBytes(f.owed.Overlay(file), kept.Size, f.fileSize); err != nil {
			return err
		}
		if f.rule() == manifest.Unsynced {
			if err := writeAgain(f.owed.Overlay(file), f.mark().Tail.Size, kept.Size); err != nil {
				return err
			}
		} else if !cuts {
			return nil
		}
		return file.Truncate(size)
	})
}

// writeAgain is for bytes whose sync may have failed. They read back from the
// page cache, but the kernel has marked them clean, so no later sync would store them.
// Through an overlay, it also replays the journal.
func writeAgain(file vfs.File, from, until int64) error {
	// Unlike Copy, CopyN takes no larger a buffer than it needs.
	_, err := io.CopyN(io.NewOffsetWriter(file, from), io.NewSectionReader(file, from, until-from), until-from)
	return err
}

// syncFound edits and syncs a segment that another program may have written.
// The next Open would not write such a segment's batches again, so after a failed
// sync they are written again here.
func (d *directory) syncFound(found segment.Summary, edit func(vfs.File) error) error {
	file, err := d.FS.Edit(d.logPath(found.Base))
	if err != nil {
		return err
	}
	err = edit(file)
	if err == nil {
		if err = file.Sync(); err != nil {
			err = errors.Join(err, writeAgain(file, 0, found.Size))
		}
	}
	return errors.Join(err, file.Close())
}
