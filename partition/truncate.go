package partition

import (
	"errors"
	"fmt"
	"io"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// TruncateBefore durably makes offset the log's start, and deletes the segments
// wholly below it. It works on a full disk. An offset below the start changes
// nothing; one above the end is [ErrOutOfRange].
func (l *Log) TruncateBefore(offset int64) error {
	if err := l.lockUpkeep(); err != nil {
		return err
	}
	defer l.upkeep.Unlock()
	if offset > l.EndOffset() {
		// It may be among the enqueued records.
		if err := l.Sync(); err != nil {
			return err
		}
	}
	if v := l.views.load(); offset < 0 || offset > v.summary.Next {
		return outOfRange(offset, v.start, v.summary.Next)
	}
	return l.dropBefore(offset)
}

// TruncateFrom durably removes the record at offset and all after it, enqueued
// ones included, so that offset is the log's end. An offset outside the log is
// [ErrOutOfRange]. It reads the segment that it cuts.
func (l *Log) TruncateFrom(offset int64) error {
	if err := l.lockUpkeep(); err != nil {
		return err
	}
	defer l.upkeep.Unlock()
	return l.paused(func() error {
		switch v := l.views.load(); {
		case offset < v.start || offset > v.summary.Next:
			return outOfRange(offset, v.start, v.summary.Next)
		case offset == v.summary.Next:
			return nil
		case offset == v.start:
			return l.reset(offset)
		}
		return l.cutFrom(offset)
	})
}

// Reset durably empties the log. The next record gets the offset next, which
// may be above or below any before.
func (l *Log) Reset(next int64) error {
	if err := l.lockUpkeep(); err != nil {
		return err
	}
	defer l.upkeep.Unlock()
	if next < 0 || next == noOffset {
		return fmt.Errorf("%w: a log cannot go on at %d", ErrOutOfRange, next)
	}
	return l.paused(func() error { return l.reset(next) })
}

// lockUpkeep takes the upkeep lock, if the log takes changes. A compaction in
// the background gives way.
func (l *Log) lockUpkeep() error {
	l.cleaner.waiting.Add(1)
	l.upkeep.Lock()
	l.cleaner.waiting.Add(-1)
	err := l.readyForChange()
	if err != nil {
		l.upkeep.Unlock()
	}
	return err
}

// dropBefore moves the start up to offset, which is at most the end.
func (l *Log) dropBefore(offset int64) error {
	v := l.views.load()
	if offset == v.summary.Next && v.summary.Size > 0 {
		var emptied bool
		err := l.paused(func() error {
			if l.tail.summary().Next != offset {
				return nil
			}
			if err := l.setAside(); vfs.IsFull(err) && l.failed() == nil {
				return nil // the last segment stays, and deleting the others makes room
			} else if err != nil {
				return err
			}
			emptied = true
			return l.reset(offset)
		})
		if emptied || err != nil {
			return err
		}
	}
	if offset <= v.start {
		return nil
	}
	if l.opts.NoSync && offset > v.tail.Base {
		// Or a power cut could leave the start above the end.
		if err := l.Sync(); err != nil {
			return err
		}
	}
	dropped, err := l.commitStart(offset)
	if err != nil || len(dropped) == 0 {
		return err
	}
	for _, p := range dropped {
		l.retire(p)
		l.cleaner.doomed = append(l.cleaner.doomed, p.Base)
	}
	return l.removeDoomed()
}

func (l *Log) commitStart(offset int64) (dropped []*part, err error) {
	l.ledger.mu.Lock()
	defer l.ledger.mu.Unlock()
	v, mark := l.views.load(), l.ledger.mark.Mark()
	mark.Start, mark.First = offset, v.partAt(offset).Base
	if err := l.commit(mark); err != nil {
		return nil, err
	}
	dropped = l.ledger.take(0, mark.First)
	l.views.change(func(v *view) { v.start, v.sealed = offset, l.ledger.sealed.Clone() })
	return dropped, nil
}

// removeDoomed unlinks the segments that the mark has dropped, oldest first.
// Those it cannot wait for the next cleaning.
func (l *Log) removeDoomed() error {
	doomed := &l.cleaner.doomed
	if len(*doomed) == 0 {
		return nil
	}
	for ; len(*doomed) > 0; *doomed = (*doomed)[1:] {
		if err := l.dir.RemoveSegment((*doomed)[0]); err != nil {
			return l.failIfUnsure(err)
		}
	}
	return l.syncDir()
}

// reset empties the log. The queue is paused.
func (l *Log) reset(next int64) error {
	if err := l.setAside(); err != nil {
		return err
	}
	if err := l.commitReset(next); err != nil {
		return err
	}
	return l.carryOut(func() error {
		l.ledger.mu.Lock()
		defer l.ledger.mu.Unlock()
		layout, err := l.survey()
		if err != nil {
			return err
		}
		return l.finishReset(layout)
	})
}

// commitReset shows readers the empty log, whose file is yet to be made.
func (l *Log) commitReset(next int64) error {
	l.ledger.mu.Lock()
	defer l.ledger.mu.Unlock()
	old, mark := l.views.load(), l.ledger.mark.Mark()
	mark.Start, mark.First, mark.Cleaned, mark.Tail = next, next, next, manifest.Unmarked(next).Tail
	mark.Intent, mark.Target = manifest.Reset, next
	cuts := next < old.summary.Next
	if cuts {
		mark.Cuts, mark.LastCut = mark.Cuts+1, next
	}
	if err := l.commit(mark); err != nil {
		return err
	}

	_ = l.tail.close() // its contents no longer matter
	l.tail.resting, l.cleaner.doomed = mark.Tail, nil
	l.ledger.take(0, noOffset)
	l.views.change(func(v *view) {
		if cuts {
			v.addCut(next)
		}
		v.start, v.sealed = next, l.ledger.sealed.Clone()
		l.tail.show(v)
	})
	for p := range old.parts(0) {
		l.retire(p)
	}
	return nil
}

// cutFrom ends the log at an offset above its start. The queue is paused.
func (l *Log) cutFrom(offset int64) error {
	if err := l.setAside(); err != nil {
		return err
	}
	if err := l.rest(); err != nil {
		return err
	}
	old := l.views.load()
	x, kept, err := l.planCut(&old, offset)
	if err != nil {
		return err
	}
	whole := x.Summary()
	var keptSum uint64
	if kept != nil {
		if err := x.Add(kept); err != nil {
			return err
		}
		if keptSum, err = l.dir.WriteCut(whole.Base, kept); err != nil {
			return err
		}
		if err := l.syncDir(); err != nil {
			return err
		}
	}

	cutting := make(chan struct{})
	defer close(cutting)
	if err := l.commitCut(offset, x, whole, keptSum, cutting); err != nil {
		return err
	}
	for p := range old.parts(offset) {
		l.retire(p)
	}
	err = l.carryOut(func() error {
		l.ledger.mu.Lock()
		defer l.ledger.mu.Unlock()
		layout, err := l.survey()
		if err == nil {
			err = l.finishCut(layout, x)
		}
		if err == nil {
			l.publishLedger()
		}
		return err
	})
	if err != nil {
		l.views.change(func(v *view) {
			v.cutting, v.err = nil, err
			v.summary.Next = offset
		})
	}
	return err
}

// commitCut commits a cut at offset, and has readers wait until cutting is closed.
// x holds what stays of the segment, and whole describes its unsplit batches.
func (l *Log) commitCut(offset int64, x *segment.Indexer, whole segment.Summary, keptSum uint64, cutting chan struct{}) error {
	l.ledger.mu.Lock()
	defer l.ledger.mu.Unlock()
	if x.Summary().Next < offset {
		if err := l.makeRoomForGap(manifest.Describe(x, offset)); err != nil {
			return err
		}
	}
	mark := l.ledger.mark.Mark()
	mark.Tail, mark.AtRest = manifest.Segment{Summary: whole}, false
	mark.Intent, mark.Target, mark.KeptSum = manifest.Cut, offset, keptSum
	mark.Cuts, mark.LastCut, mark.Cleaned = mark.Cuts+1, offset, min(mark.Cleaned, offset)
	if err := l.commit(mark); err != nil {
		return err
	}
	l.views.change(func(v *view) {
		v.addCut(offset)
		v.cutting = cutting
	})
	l.ledger.take(whole.Base, noOffset)
	return nil
}

// makeRoomForGap takes the space that a cut in a gap needs, for sealing one
// segment and naming the next, while a full disk can still refuse the whole.
func (l *Log) makeRoomForGap(sealed manifest.Segment) error {
	uncommitted := l.ledger.mark.Mark()
	if err := l.enlist(&uncommitted, sealed); err != nil {
		return err
	}
	return l.createEmpty(segment.Name(sealed.Until, manifest.SpareExt), manifest.LogName(sealed.Base))
}

// planCut indexes the whole batches that stay in the segment holding offset,
// and rebuilds the one that the cut splits, if any.
func (l *Log) planCut(v *view, offset int64) (*segment.Indexer, record.Batch, error) {
	p := v.partAt(offset)
	open, err := l.openAfter(v.sealedBefore(p.Base))
	if err != nil {
		return nil, nil, err
	}
	batches, err := l.openPass(v, p)
	if err != nil {
		return nil, nil, err
	}
	defer batches.close()
	x := segment.NewIndexer(p.Base, open)
	for batches.NextOffset() < offset {
		batch, err := batches.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, nil, err
		}
		if batch.LastOffset() >= offset {
			kept, err := l.keepBelow(batch, offset)
			if err != nil {
				return nil, nil, batches.undecodable(batch, err)
			}
			return x, kept, nil
		}
		if err := x.Add(batch); err != nil {
			return nil, nil, err
		}
	}
	return x, nil, nil
}

func (l *Log) keepBelow(batch record.Batch, offset int64) (record.Batch, error) {
	if first, err := firstOffset(batch, l.opts.readLimit()); err != nil || first >= offset {
		return nil, err
	}
	kept, _, err := batch.Rewrite(nil, l.opts.readLimit(), record.Rewrite{
		Keep: func(r *record.Record) bool { return r.Offset < offset },
		End:  offset,
	})
	return kept, err
}
