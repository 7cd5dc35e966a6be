package partition

import (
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
	return l.append(anyEnd, records)
}

// AppendAt is Append if the next offset is end, and otherwise [ErrConflict].
// Enqueued records count, though [Log.EndOffset] does not show them yet.
func (l *Log) AppendAt(end int64, records ...record.Record) error {
	if end < 0 {
		return fmt.Errorf("%w: no log ends at %d", ErrConflict, end)
	}
	_, err := l.append(end, records)
	return err
}

// Enqueue gives records their offsets and returns the first. They become
// durable soon; [Log.WaitDurable] tells when. It blocks while a few MiB are
// waiting. A full disk fails here, before any offset is given out, where the
// file system can reserve space.
func (l *Log) Enqueue(records ...record.Record) (first int64, err error) {
	if first, err = l.lockAndAdd(anyEnd, records); err == nil && len(records) > 0 {
		l.flushLaterAndUnlock()
	}
	return first, err
}

func (l *Log) append(end int64, records []record.Record) (int64, error) {
	first, err := l.lockAndAdd(end, records)
	if err == nil && len(records) > 0 {
		err = l.flushAndUnlock()
	}
	if err != nil {
		return -1, err
	}
	return first, nil
}

// anyEnd is an arrival's wish when it has none.
const anyEnd = -1

// An arrival is what the queue must know of one call before it admits it.
type arrival struct {
	end    int64 // the offset that must be next, or anyEnd
	first  int64 // the offset it brings along, or anyEnd
	span   int64 // offsets used
	bytes  int64 // at most
	newest int64 // its largest timestamp
}

// lockAndAdd puts records in the pending group. If it added any, it returns
// with the queue locked.
func (l *Log) lockAndAdd(end int64, records []record.Record) (int64, error) {
	now := time.Now().UnixMilli()
	a, err := l.measure(records, now)
	if err != nil {
		return -1, err
	}
	a.end = end

	q := &l.queue
	q.mu.Lock()
	first, err := l.admit(&a)
	if err == nil && q.building && int64(q.batch.Size())+a.bytes > int64(min(mergedBatchBytes, l.opts.MaxBatchBytes)) {
		if err = q.closeBatch(); err != nil {
			err = l.fail(err)
		}
	}
	if err != nil {
		q.mu.Unlock()
		return -1, err
	}
	if len(records) == 0 {
		q.mu.Unlock()
		return first, nil
	}
	if !q.building {
		q.batch.Reset(*q.pending.buffer(), first, record.Options{Codec: l.opts.Codec})
		q.building = true
	}
	for i := range records {
		q.batch.Add(&records[i], now)
	}
	q.next += a.span
	q.pending.end = q.next
	return first, nil
}

// measure checks records and sizes them, before any lock is taken.
func (l *Log) measure(records []record.Record, now int64) (arrival, error) {
	a := arrival{first: anyEnd, span: int64(len(records)), bytes: record.HeaderSize, newest: record.NoTimestamp}
	if l.opts.ReadOnly {
		return a, l.writable()
	}
	for i := range records {
		r := &records[i]
		a.bytes += int64(record.MaxSize(r))
		millis := now
		if !r.Timestamp.IsZero() {
			var ok bool
			if millis, ok = millisOf(r.Timestamp); !ok {
				return a, fmt.Errorf("record %d is dated %v, and Kafka's format has no time before 1970 or 2^63 ms after", i, r.Timestamp)
			}
		}
		a.newest = max(a.newest, millis)
		if r.Key == nil && l.needsKeys.Load() {
			return a, fmt.Errorf("record %d: %w", i, errKeyless)
		}
	}
	limit := int64(l.opts.MaxBatchBytes)
	if l.storedSize(a.bytes) > limit && len(records) > 0 {
		if a.bytes = exactSize(records, now, l.opts.MaxBatchBytes); l.storedSize(a.bytes) > limit {
			return a, l.tooLarge(l.storedSize(a.bytes))
		}
	}
	a.bytes = l.storedSize(a.bytes)
	return a, nil
}

// storedSize bounds a batch after compression, which adds a little to bytes
// that do not compress.
func (l *Log) storedSize(plain int64) int64 {
	if l.opts.Codec == record.None {
		return plain
	}
	return plain + plain/256 + 64
}

var errKeyless = errors.New("a compacted log takes no record without a key")

func (l *Log) tooLarge(bytes int64) error {
	return fmt.Errorf("%w: the batch needs room for %d bytes, and MaxBatchBytes is %d", ErrTooLarge, bytes, l.opts.MaxBatchBytes)
}

// exactSize returns the size of the records' batch, or some size over limit.
func exactSize(records []record.Record, now int64, limit int) int64 {
	var payload int64
	for i := range records {
		payload += int64(len(records[i].Key) + len(records[i].Value))
		for _, header := range records[i].Headers {
			payload += int64(len(header.Key) + len(header.Value))
		}
	}
	if payload > int64(limit) {
		return payload
	}
	var batch record.Builder
	batch.Reset(nil, 0, record.Options{})
	for i := 0; i < len(records) && batch.Size() <= limit; i++ {
		batch.Add(&records[i], now)
	}
	return int64(batch.Size())
}

// admit waits until the tail can take an arrival, and returns its first offset.
// The queue is locked, though not throughout.
func (l *Log) admit(a *arrival) (int64, error) {
	q := &l.queue
	for {
		if err := l.writable(); err != nil {
			return -1, err
		}
		if q.paused || q.backlogFull() {
			q.changed.Wait()
			continue
		}
		if l.unfinished.Load() != nil {
			q.mu.Unlock()
			err := l.finishChange()
			q.mu.Lock()
			if err != nil {
				return -1, err
			}
			continue
		}
		first := max(a.first, q.next)
		switch {
		case a.end != anyEnd && a.end != q.next:
			return -1, fmt.Errorf("%w: at %d, not %d", ErrConflict, q.next, a.end)
		case a.first != anyEnd && a.first < q.next:
			return -1, fmt.Errorf("%w: at %d, past the batch's offset %d", ErrConflict, q.next, a.first)
		case a.span == 0:
			return first, nil
		case a.span >= noOffset-first:
			return -1, fmt.Errorf("%w: the log has run out of offsets", ErrOutOfRange)
		}
		mustRoll := l.mustRoll(a, first)
		if !mustRoll && q.file != nil {
			if q.end() == 0 {
				q.firstTimestamp = a.newest
			}
			return first, q.reserve(a.bytes, l.opts.SegmentBytes)
		}
		if err := l.prepareTail(mustRoll, a, first); err != nil {
			return -1, err
		}
	}
}

func (l *Log) mustRoll(a *arrival, first int64) bool {
	q := &l.queue
	if first+a.span-1-q.base > segment.MaxSpan {
		return true
	}
	size := q.end()
	return size > 0 && (size+a.bytes > l.opts.SegmentBytes ||
		q.firstTimestamp != record.NoTimestamp && a.newest-q.firstTimestamp > l.opts.SegmentAge.Milliseconds())
}

// prepareTail rolls or wakes the tail, with the queue paused and unlocked.
func (l *Log) prepareTail(roll bool, a *arrival, first int64) error {
	q := &l.queue
	next := q.next
	q.drainAndPause()
	defer q.unpause(&l.tail)
	if err := l.failed(); err != nil || q.next != next {
		return err // a full disk took offsets back, so decide again
	}
	q.mu.Unlock()
	defer q.mu.Lock()
	switch {
	case !roll:
		return l.wake()
	case first+a.span-1-next > segment.MaxSpan:
		return l.roll(first)
	}
	return l.roll(next)
}
