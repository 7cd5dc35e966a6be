package partition

// A backup holds nothing in the log back, since a ReadOnly log could not. It works in rounds:
//
//  1. Take a [snapshot]: the segments of one view.
//  2. [pin] those that the backup lacks, so that they stay readable once deleted or replaced.
//  3. Stage them in the [target], where they do not count yet.
//  4. If a segment went before it was pinned, or a cut reached into the snapshot, go round again.
//     What is staged or pinned is kept if the next snapshot has it too.
//
// One commit of the target's mark then makes it that snapshot. So a backup is always the segments of a
// single view, and never a mixture from before and after a compaction.
//
// backup_source.go has the log's side and backup_target.go the backup's. backup_guard.go decides
// whether a directory may be replaced at all. For a caller with many logs, backup_snapshot.go takes the
// first two steps ahead of time, and backup_staged.go lets the commit wait.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// Backup makes dir a copy of the log as it is at one moment during the call, and returns the
// copy's end offset. The copy is durable, is a cleanly closed partition, and needs no Set's journal.
// To restore it, copy dir to a new directory. Appends, retention, compaction and truncations go on
// meanwhile. A [Options.ReadOnly] log can be backed up beside its writer.
//
// Again into the same dir, it copies only what has changed, and deletes what the log has deleted. After
// a crash or an error dir opens as the earlier backup or the new one, and an unfinished first backup
// does not open. All that is copied is checked, and damage is a [*CorruptError].
//
// dir must be new, empty, or a backup of this log or of the one that it was restored from. Any other is
// refused with [ErrBackupRefused] and left as it is, and one that is open with [ErrLocked]. So is a backup that has
// been appended to, or has records which the log has lost and not deleted.
func (l *Log) Backup(ctx context.Context, dir string) (end int64, err error) {
	return l.backUp(ctx, dir, (*target).commit)
}

// backUp pins only what the target lacks, and so begins with a Snapshot that holds nothing.
func (l *Log) backUp(ctx context.Context, dir string, finish func(*target, *snapshot) error) (end int64, err error) {
	s := Snapshot{log: l, pins: newPins(&l.dir)}
	defer s.Close()
	if s.of, err = l.snapshot(ctx, false); err != nil {
		return -1, fmt.Errorf("backup to %s: %w", dir, err)
	}
	return s.backUp(ctx, dir, finish)
}

// backUp calls finish with a target that has all of a snapshot staged.
func (s *Snapshot) backUp(ctx context.Context, dir string, finish func(*target, *snapshot) error) (end int64, err error) {
	b := backup{log: s.log, pins: &s.pins}
	if end, err = b.run(ctx, s.of, dir, finish); err != nil {
		return -1, fmt.Errorf("backup to %s: %w", dir, err)
	}
	return end, nil
}

// A backup is one call of [Log.Backup].
type backup struct {
	log    *Log
	origin origin
	target *target
	pins   *pins
	buffer []byte

	admitted bool // the log has been found to continue the target's
}

func (b *backup) run(ctx context.Context, s *snapshot, dir string, finish func(*target, *snapshot) error) (end int64, err error) {
	if b.origin, err = b.log.origin(s); err != nil {
		return 0, err
	}
	if b.target, err = openTarget(&b.origin, dir); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, b.target.close()) }()

	if err := b.target.unstageOutdated(s); err != nil {
		return 0, err
	}
	if s, err = b.stageSnapshot(ctx, s); err != nil {
		return 0, err
	}
	if b.origin.logID, err = b.log.readyForBackup(s); err != nil {
		return 0, err
	}
	return s.end(), finish(b.target, s)
}

// stageSnapshot goes round until the target has all of one snapshot, and returns that.
func (b *backup) stageSnapshot(ctx context.Context, s *snapshot) (*snapshot, error) {
	for {
		err := b.stageAll(ctx, s)
		unread, fromLog := errors.AsType[*unreadError](err)
		if err != nil && !fromLog {
			return nil, err
		}
		now, lookErr := b.log.snapshot(ctx, fromLog)
		if lookErr != nil {
			return nil, lookErr
		}
		cutFrom, _ := s.view.cut.since()
		switch {
		case !fromLog && cutFrom >= s.end():
			return s, nil
		case fromLog && cutFrom >= unread.segment.Next && now.explainsNothing(unread):
			return nil, unread.cause
		}

		outdated := func(old segment.Summary) bool { return old.Next > cutFrom || !now.has(old) }
		b.pins.release(outdated)
		if err := b.target.unstage(outdated); err != nil {
			return nil, err
		}
		b.pins.widen()
		s = now
	}
}

// stageAll is one round. An error of the log's files is an [*unreadError].
func (b *backup) stageAll(ctx context.Context, s *snapshot) error {
	if !b.admitted {
		if err := b.checkContinues(ctx, s); err != nil {
			return err
		}
		b.admitted = true
	}
	var lacking []original
	for _, o := range s.segments {
		if !b.target.has(s, o) {
			lacking = append(lacking, o)
		}
	}
	if err := b.pins.pinAhead(s, lacking); err != nil {
		return err
	}
	for _, o := range lacking {
		if err := b.interrupted(ctx); err != nil {
			return err
		}
		p, err := b.pins.pin(s, o)
		if err != nil {
			return err
		}
		if err := b.stage(ctx, s, p); err != nil {
			return err
		}
		b.pins.releaseOne(p)
	}
	return nil
}

// stage writes as little as will give the target a segment.
func (b *backup) stage(ctx context.Context, s *snapshot, p *pin) error {
	t := b.target
	old, found := t.earlier[p.Base]
	// The same batches can abort other transactions, if a cut has changed an earlier segment.
	mayBeSame := old.Holds(p.Summary) && (p.Aborts == 0 || old.TimeIndexSum == p.TimeIndexSum)
	mayHaveGrown := old.Base == t.mark.Tail.Base && 0 < old.Size && old.Size < p.Size
	reusable := found && (mayBeSame || mayHaveGrown)
	if reusable && !t.isUntouched(s, old) {
		var err error
		if reusable, err = b.haveSameBytes(ctx, p, 0, old.Size); err != nil {
			return err
		}
	}
	if reusable && mayBeSame {
		t.keep(old)
		return nil
	}

	out, err := t.begin(p, reusable)
	if err != nil {
		return err
	}
	if err := errors.Join(b.fill(ctx, out, p), out.file.Close()); err != nil {
		return cmp.Or(t.discard(p.Base), err)
	}
	return t.finish(out, p)
}

// fill copies the bytes that out lacks. It then reads them back, so the bytes that it checks are those of the backup.
func (b *backup) fill(ctx context.Context, out *stagedFile, p *pin) error {
	err := b.eachChunk(ctx, p, out.written, p.Size, func(chunk []byte, _ int64) error {
		_, err := out.Write(chunk)
		return err
	})
	if err != nil {
		return err
	}
	if err := scanUpTo(out.indexer, b.log.dir.source(out.file, p.path, p.Base, p.Size), p.Segment); err != nil {
		return p.unread(err)
	}
	if p.Size == 0 {
		return nil
	}
	return out.file.Sync()
}

var errDiffers = errors.New("the bytes differ")

// haveSameBytes compares a range of a segment with that of the earlier backup.
func (b *backup) haveSameBytes(ctx context.Context, p *pin, from, until int64) (bool, error) {
	file, err := b.target.FS.Open(b.target.File(manifest.LogName(p.Base)))
	if err != nil {
		return false, err
	}
	defer file.Close()
	stored := make([]byte, min(until-from, pacedWriteBytes))
	err = b.eachChunk(ctx, p, from, until, func(chunk []byte, position int64) error {
		if _, err := file.ReadAt(stored[:len(chunk)], position); err != nil {
			return err
		}
		if !bytes.Equal(chunk, stored[:len(chunk)]) {
			return errDiffers
		}
		return nil
	})
	if errors.Is(err, errDiffers) {
		return false, nil
	}
	return err == nil, err
}

// eachChunk shows visit a range of a pinned segment, piece by piece.
func (b *backup) eachChunk(ctx context.Context, p *pin, from, until int64, visit func(chunk []byte, position int64) error) error {
	if size := min(until-from, pacedWriteBytes); int64(len(b.buffer)) < size { // most logs of a large Set need little
		b.buffer = make([]byte, size)
	}
	for position := from; position < until; position += int64(len(b.buffer)) {
		if err := b.interrupted(ctx); err != nil {
			return err
		}
		chunk := b.buffer[:min(until-position, int64(len(b.buffer)))]
		if n, err := p.batches.ReadAt(chunk, position); n < len(chunk) {
			if errors.Is(err, io.EOF) {
				err = &CorruptError{File: p.path, Position: position + int64(n), Offset: p.Base, Err: errors.New("the segment is cut short")}
			}
			return p.unread(err)
		}
		if err := visit(chunk, position); err != nil {
			return err
		}
	}
	return nil
}

func (b *backup) interrupted(ctx context.Context) error {
	if b.log.dir.closed.Load() {
		return cmp.Or(ctx.Err(), ErrClosed)
	}
	return ctx.Err()
}
