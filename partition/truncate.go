package partition

import (
	"errors"
	"fmt"
	"io"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// TruncateBefore durably makes offset the log's start, and deletes the segments
// wholly below it. It works on a full disk. An offset below the start changes
// nothing; one above the end is [ErrOutOfRange].
func (l *Log) TruncateBefore(offset int64) error {
	return l.upkeep.run(func() error {
		if offset > l.EndOffset() {
			// The offset may be among the enqueued records.
			if err := l.Sync(); err != nil {
				return err
			}
		}
		if v := l.views.load(); offset < 0 || offset > v.summary.Next {
			return outOfRange(offset, v.start, v.summary.Next)
		}
		return l.truncator.dropBefore(offset)
	})
}

// TruncateFrom durably removes the record at offset and all after it, enqueued
// ones included, so that offset is the log's end. An offset outside the log is
// [ErrOutOfRange]. It reads the segment that it cuts.
func (l *Log) TruncateFrom(offset int64) error {
	return l.upkeep.run(func() error {
		return l.queue.whilePaused(func() error { return l.truncator.cutFrom(offset) })
	})
}

// Reset durably empties the log. The next record gets the offset next, which
// may be above or below any before.
func (l *Log) Reset(next int64) error {
	return l.upkeep.run(func() error {
		if next < 0 || next == noOffset {
			return fmt.Errorf("%w: a log cannot go on at %d", ErrOutOfRange, next)
		}
		return l.queue.whilePaused(func() error { return l.truncator.reset(next) })
	})
}

// The truncator removes records from either end of the log. Its callers hold the
// upkeep lock. It has three changes, and each takes the [ledger]'s four steps:
//
//   - A drop raises the log start offset, and deletes the segments wholly below. Those
//     that a crash leaves behind are plainly leftovers, so a drop needs no intent.
//   - A reset replaces all segments by an empty one.
//   - A cut lowers the log end offset. It is the only change that overwrites a file
//     in place, so readers wait while it is carried out. If it splits a batch, the half
//     that stays is first saved in a file of its own, where a crash cannot lose it.
//
// Drops and resets need no free space, because they are how a full disk gets some.
type truncator struct {
	dir    *directory
	queue  *queue
	tail   *tail
	ledger *ledger
	views  *views
	upkeep *upkeep

	dropped []int64 // the bases of dropped segments whose files are still there
}

// dropBefore moves the start up to offset, which is at most the end.
func (t *truncator) dropBefore(offset int64) error {
	v := t.views.load()
	if offset == v.summary.Next && v.summary.Size > 0 {
		if emptied, err := t.resetIfEndsAt(offset); emptied || err != nil {
			return err
		}
	}
	if offset <= v.start {
		return nil
	}
	if t.queue.settings.NoSync && offset > v.tail.Base {
		// Otherwise a power cut could leave the start above the end.
		if err := t.queue.syncAll(); err != nil {
			return err
		}
	}
	var first int64
	var dropped []*logSegment
	err := t.ledger.change(func(mark *manifest.Mark) error {
		v = t.views.load() // the tail may have rolled
		first = v.segmentAt(offset).Base
		mark.Start, mark.First = offset, first
		return nil
	}, func() {
		dropped = t.ledger.take(0, first)
		t.ledger.publish()
	})
	if err != nil {
		return err
	}
	v = t.views.load()
	t.dir.noteStart(&v)
	if len(dropped) == 0 {
		return nil
	}
	for _, seg := range dropped {
		v.cache.retire(seg)
		t.dropped = append(t.dropped, seg.Base)
	}
	return t.removeDropped()
}

// resetIfEndsAt drops the tail too, unless records have been appended past end.
func (t *truncator) resetIfEndsAt(end int64) (emptied bool, err error) {
	err = t.queue.whilePaused(func() error {
		if t.tail.summary().Next != end {
			return nil
		}
		err := t.reset(end)
		if t.tail.stranded != nil && t.dir.onlyFull(err) {
			return nil // the tail stays, and deleting the other segments makes room
		}
		emptied = true
		return err
	})
	return emptied, err
}

// removeDropped unlinks the dropped segments, oldest first. After an error the rest
// wait for the next cleaning.
func (t *truncator) removeDropped() error {
	if len(t.dropped) == 0 {
		return nil
	}
	for len(t.dropped) > 0 {
		if err := t.dir.RemoveSegment(t.dropped[0]); err != nil {
			return t.dir.failIfUnsure(err)
		}
		t.dropped = t.dropped[1:]
	}
	return t.dir.syncDir()
}

// reset empties the log, to go on at next. The queue is paused.
func (t *truncator) reset(next int64) error {
	if err := t.tail.setAside(); err != nil {
		return err
	}
	old, empty := t.views.load(), manifest.Unmarked(next).Tail
	cuts := next < old.summary.Next
	err := t.tail.syncer.takeOver(func() error {
		return t.ledger.commit(func(mark *manifest.Mark) {
			mark.Start, mark.First, mark.Cleaned, mark.Tail = next, next, next, empty
			mark.Intent, mark.Target = manifest.Reset, next
			if cuts {
				mark.Cuts, mark.LastCut = mark.Cuts+1, next
			}
		})
	})
	if err != nil {
		return err
	}

	// An empty segment is never opened, so readers can see it before its file exists.
	_ = t.tail.close() // its contents no longer matter
	t.tail.resting, t.dropped = empty, nil
	t.ledger.take(0, noOffset)
	t.dir.usage.forgetIndexes(old.tail.Base)
	t.ledger.publish(t.tail.show, func(v *view) {
		if cuts {
			v.addCut(next)
		}
	})
	old.retireFrom(0)
	return t.upkeep.carryOut(func() error {
		layout, err := t.dir.soundLayout()
		if err != nil {
			return err
		}
		return t.finishReset(layout)
	})
}

// cutFrom makes offset the log's end. The queue is paused.
func (t *truncator) cutFrom(offset int64) error {
	switch v := t.views.load(); {
	case offset < v.start || offset > v.summary.Next:
		return outOfRange(offset, v.start, v.summary.Next)
	case offset == v.summary.Next:
		return nil
	case offset == v.start:
		return t.reset(offset)
	}
	if err := t.tail.setAside(); err != nil {
		return err
	}
	if err := t.tail.rest(); err != nil {
		return err
	}
	old := t.views.load()
	x, kept, err := old.planCut(offset)
	if err != nil {
		return err
	}
	base := x.Summary().Base
	cutting := make(chan struct{})
	defer close(cutting)
	err = t.ledger.change(func(mark *manifest.Mark) error { return t.prepareCut(mark, offset, x, kept) }, func() {
		t.views.change(func(v *view) {
			v.addCut(offset)
			v.cutting = cutting
		})
		t.ledger.take(base, noOffset)
		t.dir.usage.forgetIndexes(old.tail.Base)
	})
	if err != nil {
		return err
	}
	old.retireFrom(offset)

	err = t.upkeep.carryOut(func() error {
		layout, err := t.dir.soundLayout()
		if err == nil {
			err = t.finishCut(layout, x)
		}
		if err == nil {
			t.ledger.publish(t.tail.show, func(v *view) { v.cutting, v.err = nil, nil })
		}
		return err
	})
	if err != nil {
		t.views.change(func(v *view) { v.cutting, v.err, v.summary.Next = nil, err, offset })
	}
	return err
}

// prepareCut writes all that a cut at offset needs space for, while a full disk can
// still refuse the whole. x and kept are from [view.planCut], and kept is added to x.
func (t *truncator) prepareCut(mark *manifest.Mark, offset int64, x *segment.Indexer, kept record.Batch) (err error) {
	base := x.Summary().Base
	mark.Tail, mark.AtRest = manifest.Segment{Summary: x.Summary()}, false
	mark.Intent, mark.Target = manifest.Cut, offset
	mark.Cuts, mark.LastCut, mark.Cleaned = mark.Cuts+1, offset, min(mark.Cleaned, offset)
	if kept != nil {
		if err := x.Add(kept); err != nil {
			return err
		}
		if mark.KeptSum, err = t.dir.WriteCut(base, kept); err != nil {
			return err
		}
		if err := t.dir.syncDir(); err != nil {
			return err
		}
	}
	if x.Summary().Next == offset {
		return nil
	}
	// The cut falls in a gap, so finishCut will seal this segment and name a new one.
	uncommitted := *mark
	if err := t.ledger.enlist(&uncommitted, manifest.Describe(x, offset)); err != nil {
		return err
	}
	return t.dir.createEmpty(segment.Name(offset, manifest.SpareExt), manifest.LogName(base))
}

// planCut indexes the whole batches that stay in the segment holding offset,
// and returns what stays of the batch that the cut splits, if it splits one.
func (v *view) planCut(offset int64) (*segment.Indexer, record.Batch, error) {
	seg := v.segmentAt(offset)
	open, err := v.cache.dir.openTransactions(v.sealedBefore(seg.Base))
	if err != nil {
		return nil, nil, err
	}
	batches, err := v.open(seg)
	if err != nil {
		return nil, nil, err
	}
	defer batches.close()
	x := segment.NewIndexer(seg.Base, open)
	for batches.NextOffset() < offset {
		batch, err := batches.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, nil, err
		}
		if batch.LastOffset() >= offset {
			kept, err := keepBelow(batch, offset, v.cache.dir.readLimit)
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

// keepBelow returns a batch of the records below offset, or nil if there are none.
func keepBelow(batch record.Batch, offset int64, limit int) (record.Batch, error) {
	if first, err := firstOffset(batch, limit); err != nil || first >= offset {
		return nil, err
	}
	kept, _, err := batch.Rewrite(nil, limit, record.Rewrite{
		Keep: func(r *record.Record) bool { return r.Offset < offset },
		End:  offset,
	})
	return kept, err
}
