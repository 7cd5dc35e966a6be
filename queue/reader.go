package queue

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

const (
	// fetchBytes is how much a reader takes from the log at a time, unless one batch is larger.
	fetchBytes = 256 << 10
	// maxNextBytes is the size of the records at which Next stops short of its limit.
	maxNextBytes = 16 << 20
	// maxPresized bounds the records that Next makes room for on the word of offsets, which may have gaps.
	maxPresized = 4 << 10
)

// A Reader takes a queue's records in order. It holds no file open, and need not be closed.
type Reader struct {
	queue    *Queue
	name     string
	replaced chan struct{}
	missed   atomic.Int64

	reading iolock.Mutex // held throughout Next; guards the next three
	place   int64        // the lowest offset that has been neither returned nor missed
	gapEnd  int64        // of the latest gap that a repair has left, and the place has passed
	fetched fetched

	mu       sync.Mutex // guards the rest
	returned int64      // the offset after the last record that Next has returned
	passed   int64      // the same, or the end of a gap that follows that record and ends the log
}

func newReader(q *Queue, name string, next int64) *Reader {
	return &Reader{queue: q, name: name, replaced: make(chan struct{}), place: next, returned: next, passed: next}
}

// Next waits until there is a record, and returns those that are there: up to limit, and about 16 MiB.
// It goes on from its last call, whether or not those records have been acknowledged.
// It fails with ctx's error or [ErrClosed], and after any error it may be called again.
//
// The records are the caller's. Neighbours share memory, so clone what you keep of a few for long.
func (r *Reader) Next(ctx context.Context, limit int) ([]record.Record, error) {
	if limit < 1 {
		return nil, fmt.Errorf("queue: the limit is %d; it must be at least 1", limit)
	}
	if !r.reading.LockUnless(ctx.Done()) {
		return nil, ctx.Err()
	}
	defer r.reading.Unlock()
	for {
		grown := r.queue.store.grown.next()
		switch {
		case isClosed(r.queue.closing):
			return nil, ErrClosed
		case isClosed(r.replaced):
			return nil, fmt.Errorf("%w: %q", ErrReplaced, r.name)
		case ctx.Err() != nil:
			return nil, ctx.Err()
		}
		records, err := r.take(limit)
		if len(records) > 0 {
			r.noteReturned(records[len(records)-1].Offset + 1)
			return records, nil // the next call meets the error again
		}
		if err == nil {
			err = r.passGapAtEnd()
		}
		if err != nil {
			return nil, err
		}
		select {
		case <-grown:
		case <-ctx.Done():
		case <-r.replaced:
		case <-r.queue.closing:
		}
	}
}

// take returns the records that are there, without waiting.
func (r *Reader) take(limit int) (records []record.Record, err error) {
	var next record.Record
	for bytes := 0; len(records) < limit && bytes < maxNextBytes; {
		found, err := r.fetched.next(&next)
		switch {
		case err != nil:
			r.fetched = fetched{}
			return records, err
		case found:
			if records == nil {
				records = make([]record.Record, 0, min(int64(limit), r.fetched.until-next.Offset, maxPresized))
			}
			r.skipTo(next.Offset)
			r.place++
			records, bytes = append(records, next), bytes+record.MaxSize(&next)
		default:
			if r.fetched.until > max(r.fetched.from, r.place) {
				r.gapEnd = r.fetched.until
			}
			r.skipTo(r.fetched.until)
			r.fetched = fetched{}
			if r.place >= r.queue.store.end.Load() {
				return records, nil
			}
			if err := r.fetchOrSalvage(); err != nil {
				return records, err
			}
		}
	}
	return records, nil
}

// skipTo moves the place up to an offset, past records that are gone.
func (r *Reader) skipTo(offset int64) {
	if offset > r.place {
		r.missed.Add(offset - r.place)
		r.place = offset
	}
}

// fetchOrSalvage takes what is sound of a segment that there is no room to repair.
func (r *Reader) fetchOrSalvage() error {
	err := r.queue.store.use(r.fetch)
	if sound, ok := errors.AsType[*salvage](err); ok && sound.until > r.place {
		r.fetched = fetched{batches: sound.batches, from: r.place, until: sound.until}
		return nil
	}
	return err
}

// fetch reads the batches at the place. It copies them, so that a reader who pauses keeps no deleted segment on the disk.
func (r *Reader) fetch(log *partition.Log) error {
	for {
		from := max(r.place, log.StartOffset())
		end := log.EndOffset()
		found, span, err := log.ReadCheckedBatches(from, end, fetchBytes, partition.Checks{})
		if errors.Is(err, partition.ErrOutOfRange) && from < log.StartOffset() {
			continue // DropOldest has just passed it
		}
		if err != nil {
			return err
		}
		if span.Bytes == 0 {
			r.fetched = fetched{from: from, until: end} // the rest has been dropped, or lost to damage
			return found.Close()
		}
		batches := make([]byte, span.Bytes)
		_, err = found.ReadAt(batches, 0)
		if err = errors.Join(err, found.Close()); err == nil {
			r.fetched = fetched{batches: batches, from: from, until: span.Next}
		}
		return err
	}
}

// fetched is batches whose CRCs have been checked, and a place among their records.
type fetched struct {
	batches     []byte // those after the cursor's
	cursor      record.Cursor
	from, until int64 // the offsets that they stand for; the first batch may start lower
}

func (f *fetched) next(r *record.Record) (found bool, err error) {
	for !f.cursor.Next(r) {
		if err := f.cursor.Err(); err != nil || len(f.batches) == 0 {
			return false, err
		}
		size, err := record.SizeOf(f.batches)
		if err != nil {
			return false, err
		}
		if err := f.cursor.Reset(f.batches[:min(size, len(f.batches))], 0); err != nil {
			return false, err
		}
		f.cursor.SkipTo(f.from)
		f.batches = f.batches[size:]
	}
	return true, nil
}

func (r *Reader) noteReturned(next int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.returned, r.passed = next, next
}

// passGapAtEnd lets the last record's acknowledgement cover a gap behind it. No later record
// may come to be acknowledged, and the gap would keep its segment from being deleted.
func (r *Reader) passGapAtEnd() error {
	r.mu.Lock()
	returned, isNew := r.returned, r.gapEnd > r.passed
	r.passed = max(r.passed, r.gapEnd)
	r.mu.Unlock()
	if isNew && r.queue.acks.all()[r.name] >= returned {
		return r.queue.acks.advance(r.name, r.gapEnd)
	}
	return nil
}

// Ack acknowledges all records below next, which is the Offset of the last one handled, plus one.
// An offset beyond what Next has returned is an error, and one that is acknowledged already changes nothing.
//
// It waits for no sync. The acknowledgement outlasts a killed process at once, and a power
// cut within about a second. Before that, a power cut has the records read again.
func (r *Reader) Ack(next int64) error {
	r.mu.Lock()
	returned, passed := r.returned, r.passed
	r.mu.Unlock()
	if next > passed {
		return fmt.Errorf("queue: %q cannot acknowledge up to offset %d, since it has been given the records only up to %d", r.name, next, returned)
	}
	if next >= returned {
		next = passed
	}
	return r.queue.acks.advance(r.name, next)
}

// Missed returns how many records this Reader's Next has had to pass, because [DropOldest] or damage took
// them first. That includes those taken while the queue's last user had not come so far.
func (r *Reader) Missed() int64 { return r.missed.Load() }
