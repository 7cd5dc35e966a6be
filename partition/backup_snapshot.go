package partition

import (
	"context"
	"errors"
)

// A Snapshot is a log as it was at one moment, held so that it can be backed up later. The log goes on
// meanwhile, and the disk space of what it deletes comes back once that is copied, or at Close.
//
// It takes a descriptor for the last segment and a mapping for each other, up to 16,384. On Windows it holds only the
// oldest 32. If a segment that it does not hold goes, or [Log.TruncateFrom] cuts into it, a backup is of a later moment.
// It is not safe for concurrent use.
type Snapshot struct {
	log  *Log
	of   *snapshot
	pins pins
}

// Snapshot holds the log as it is at one moment during the call. It copies nothing.
func (l *Log) Snapshot(ctx context.Context) (*Snapshot, error) {
	held := &Snapshot{log: l, pins: newPins(&l.dir)}
	held.pins.preferMappings()
	var unread *unreadError
	for {
		s, err := l.snapshot(ctx, unread != nil)
		if err != nil {
			return nil, err
		}
		if unread != nil && s.explainsNothing(unread) {
			return nil, unread.cause
		}
		if err = held.pins.pinAhead(s, s.segments); err == nil {
			held.of = s
			return held, nil
		}
		held.pins.releaseAll()
		if !errors.As(err, &unread) {
			return nil, err
		}
	}
}

// EndOffset returns where the log ended at that moment.
func (s *Snapshot) EndOffset() int64 { return s.of.end() }

// Backup is [Log.Backup] for that moment. The log must still be open.
func (s *Snapshot) Backup(ctx context.Context, dir string) (end int64, err error) {
	return s.backUp(ctx, dir, (*target).commit)
}

// StageBackup is [Log.StageBackup] for that moment. The log must still be open.
func (s *Snapshot) StageBackup(ctx context.Context, dir string) (end int64, err error) {
	return s.backUp(ctx, dir, (*target).stageMark)
}

// Close lets go of the segments.
func (s *Snapshot) Close() { s.pins.releaseAll() }
