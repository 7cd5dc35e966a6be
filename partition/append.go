package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// Append stores records at the next offsets and returns the first. It returns
// once they are durable; concurrent calls share a sync. The records' Offset
// fields are ignored, and a zero Timestamp means now. With no records it stores
// nothing and returns the next offset.
func (l *Log) Append(records ...record.Record) (first int64, err error) {
	return l.append(&arrival{end: anyOffset, waits: true}, records)
}

// AppendAt is Append if the next offset is end, and otherwise [ErrConflict].
// Enqueued records count, though [Log.EndOffset] does not show them yet.
//
// A conflict is returned only once the records that came first are readable. So a
// caller can read them and try again at once, and never loses twice to the same append.
func (l *Log) AppendAt(end int64, records ...record.Record) error {
	if end < 0 {
		return &ConflictError{Expected: end, End: l.EndOffset()}
	}
	for {
		_, err := l.append(&arrival{end: end, waits: true}, records)
		conflict, lost := errors.AsType[*ConflictError](err)
		if !lost || conflict.End == 0 {
			return err
		}
		if l.WaitDurable(context.Background(), conflict.End-1) == nil {
			return conflict
		}
		// The records that came first were not stored. Either their offsets are free
		// again, or the next try tells why the log takes no more.
	}
}

// Enqueue gives records their offsets and returns the first. They become
// durable soon; [Log.WaitDurable] tells when. It blocks while a few MiB are
// waiting. A full disk fails here, before any offset is given out, where the
// file system can reserve space.
func (l *Log) Enqueue(records ...record.Record) (first int64, err error) {
	return l.append(&arrival{end: anyOffset}, records)
}

func (l *Log) append(a *arrival, records []record.Record) (int64, error) {
	now := time.Now().UnixMilli()
	if err := l.intake.measure(a, records, now); err != nil {
		return -1, cmp.Or(l.dir.writable(), err)
	}
	a.first = anyOffset
	first, joined, err := l.queue.addRecords(a, records, now)
	if err := joined.wait(err); err != nil {
		return -1, err
	}
	return first, nil
}

// Measure returns the most bytes that appending the records would add to a segment, or the
// error with which an append would refuse them. It stores nothing.
func (l *Log) Measure(records ...record.Record) (bytes int64, err error) {
	var a arrival
	if err := l.intake.measure(&a, records, time.Now().UnixMilli()); err != nil {
		return 0, err
	}
	return a.bytes, nil
}

// EnqueueBatch is [Log.Enqueue] for one encoded v2 batch, as a producer sends
// it. The batch is checked in full and stored as it is, but for its base offset.
// If that is already the next offset, the log may write it without a copy.
func (l *Log) EnqueueBatch(batch record.Batch) (first int64, err error) {
	if err := cmp.Or(l.dir.writable(), l.intake.checkProduced(batch)); err != nil {
		return -1, err
	}
	return l.enqueueEncoded(batch, anyOffset, batch.LastOffset()-batch.BaseOffset()+1)
}

// EnqueueCopy is [Log.EnqueueBatch] for a batch from another log, which keeps
// its offsets. They may leave a gap, as a compacted log's do. Offsets that the
// log has already used are [ErrConflict].
func (l *Log) EnqueueCopy(batch record.Batch) error {
	if err := cmp.Or(l.dir.writable(), l.intake.checkBatch(batch)); err != nil {
		return err
	}
	first, err := firstOffset(batch, l.intake.maxBytes)
	if err != nil {
		return err
	}
	if first < 0 || batch.LastOffset() < first {
		return fmt.Errorf("%w: the batch has offsets %d to %d", ErrOutOfRange, first, batch.LastOffset())
	}
	_, err = l.enqueueEncoded(batch, first, batch.LastOffset()-first+1)
	return err
}

func (l *Log) enqueueEncoded(batch record.Batch, first, span int64) (int64, error) {
	if span <= 0 || span-1 > segment.MaxSpan {
		return -1, fmt.Errorf("%w: the batch spans %d offsets", ErrOutOfRange, span)
	}
	a := arrival{end: anyOffset, first: first, span: span, bytes: int64(len(batch)), newest: batch.MaxTimestamp()}
	return l.queue.addBatch(&a, batch)
}

// WaitDurable waits until the record at offset is as safe as [Log.Append]
// would have left it: synced, or under NoSync written. An offset that has not
// been given out is [ErrOutOfRange]. If ctx ends first the record may still be
// stored.
func (l *Log) WaitDurable(ctx context.Context, offset int64) error {
	if l.dir.readOnly {
		return ErrReadOnly
	}
	flush, err := l.queue.outcomeFor(offset)
	if flush == nil {
		return err
	}
	select {
	case <-flush.done:
		return flush.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Sync makes every record enqueued so far durable, also under NoSync.
func (l *Log) Sync() error { return l.queue.syncAll() }
