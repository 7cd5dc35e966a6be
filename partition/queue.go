package partition

// The queue gives out offsets, and gathers records into groups that each share one
// write and one sync. At most two groups exist. The group in flight is being stored
// by one goroutine, the flusher, which does not hold the queue's mutex meanwhile.
// Arrivals, which are the calls that append, join the pending group, which is stored next.
// Groups go to the tail: the last segment, which is awake while it is open for writing.
//
//	                     a group is pending
//	         +--------+ --------------------> +----------+ ---+ another group
//	         |  idle  |                       | flushing |    | is pending
//	         +--------+ <-------------------- +----------+ <--+
//	           ^    |    no group is pending       |
//	    resume |    | pause                        | pause
//	           |    v                              v
//	         +--------+                       +----------+ ---+ another group
//	         | paused | <-------------------- | draining |    | is pending
//	         +--------+  no group is pending  +----------+ <--+
//
//	state     flushing  paused  arrivals                the tail belongs to
//	idle      false     false   are admitted            nobody
//	flushing  true      false   join the pending group  the flusher
//	draining  true      true    wait                    the flusher
//	paused    false     true    wait                    the caller of pause
//
// Arrivals also wait while the pending group is very large, and during a stall: a
// moment in which one goroutine reserves disk space, or undoes a write that failed on a
// full disk. A pause waits for a stall to end as it does for the flusher. Reserving space
// changes none of the tail's bytes, so an arrival may do that beside the flusher. One arrival
// at a time may also write to the tail while the flusher waits for a sync; see flush.go.
//
// These things always hold:
//
//   - Groups are stored in the order of their offsets, so what survives a crash is a
//     prefix of what was admitted.
//   - An arrival gets its offsets only once the tail is awake, is empty or has room under
//     SegmentBytes, and has disk space reserved. So a group never spans two segments, and
//     a full disk usually fails a call before that call has changed anything. Where the file
//     system cannot keep a reservation, the write fails instead; see [queue.takeBack].
//   - While a group is pending there is a flusher. No timer delays a flush.
//
// This file has admission and pauses, and flush.go has the flusher.

import (
	"fmt"
	"math"
	"sync"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

const (
	// noOffset is a ceiling: every offset is below it.
	noOffset = math.MaxInt64
	// anyOffset stands for an offset that the caller leaves to the log.
	anyOffset = -1

	// mergedBatchBytes bounds a batch that several calls share. A lookup reads
	// and checks a whole batch, so larger ones would slow it.
	mergedBatchBytes = 16 << 10
	// maxBacklogBytes is the size of the pending group at which arrivals wait.
	maxBacklogBytes = 4 << 20
	// directBytes is the size from which copying a batch into a group costs more
	// than giving the batch a write of its own.
	directBytes = 16 << 10
	// writeAheadBytes is how much of the pending group is worth a write of its own during a sync.
	writeAheadBytes = 256 << 10

	blockBytes      = 4 << 10 // the least that a file system gives a file
	minReserveBytes = 64 << 10
	maxReserveBytes = 16 << 20
)

type queue struct {
	health      *health
	tail        *tail
	upkeep      *upkeep
	codec       record.Codec
	mergeBytes  int      // mergedBatchBytes, or MaxBatchBytes if that is less
	directBytes int      // more than the constant in a Set, whose journal needs the copy
	settings    Settings // changes only during a pause

	mu      sync.Mutex // guards the rest
	changed sync.Cond  // something that arrivals or a pause wait for has ended

	flushing, paused, stalled bool
	syncing                   bool // the flusher is done with the tail, but for the sync
	writingEarly              bool // an arrival is writing the start of the pending group
	pending, inFlight         group

	batch    record.Builder // the unfinished batch at the end of pending.data
	building bool           // whether there is one

	// The tail, as it will be once both groups are written.
	base           int64
	next           int64 // the offset that is given out next
	size           int64 // without the unfinished batch
	firstTimestamp int64
	reserved       int64 // disk space is reserved up to this position
}

// An arrival is what the queue must know of one call before it admits it.
type arrival struct {
	end    int64 // the log end offset that the caller insists on, or anyOffset
	first  int64 // the base offset of a batch that is replicated from another log, or anyOffset
	span   int64 // how many offsets it uses; 0 for an append of no records, which only checks end
	bytes  int64 // its size: exact for an encoded batch, and an upper bound for records
	newest int64 // its largest timestamp
	waits  bool  // the caller stays to hear how the flush ends
}

// addRecords admits records to the pending group, where small calls share a batch,
// and returns their first offset. A caller that waits either flushes the group itself, and
// gets the flush's error, or is told to wait for another goroutine's flush by joined.
func (q *queue) addRecords(a *arrival, records []record.Record, now int64) (first int64, joined *outcome, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	first, err = q.admit(a)
	if err == nil && q.building && int64(q.batch.Size())+a.bytes > int64(q.mergeBytes) {
		err = q.finishBatch()
	}
	if err != nil || len(records) == 0 {
		return first, nil, err
	}
	if !q.building {
		q.batch.Reset(*q.pending.buffer(), first, record.Options{Codec: q.codec})
		q.building = true
	}
	for i := range records {
		q.batch.Add(&records[i], now)
	}
	q.next += a.span
	q.pending.end = q.next
	if a.waits {
		joined, err = q.flushOrJoin()
	} else {
		q.flushLater()
		q.writeAhead()
	}
	return first, joined, err
}

// addBatch admits an encoded batch, and returns its first offset. Usually it copies
// the batch into the pending group. But if the tail is free and the batch already has its
// offsets, the copy is spared where no sharing would repay it: for a large batch, and under
// NoSync, where there is no sync to share.
func (q *queue) addBatch(a *arrival, batch record.Batch) (first int64, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	first, err = q.admit(a)
	if err == nil {
		err = q.finishBatch()
	}
	if err != nil {
		return -1, err
	}
	expected := q.next
	q.size += a.bytes
	q.next = first + a.span
	q.pending.end = q.next
	if first == expected && batch.BaseOffset() == first {
		switch large := len(batch) >= q.directBytes; {
		case !q.flushing && (large || q.settings.NoSync):
			q.writeDirect(batch)
			return first, nil
		case large && q.pending.data == nil && q.mayWriteAhead():
			q.writeEarly(batch, true)
			return first, nil
		}
	}
	data := q.pending.buffer()
	*data = append(*data, batch...)
	stored := record.Batch((*data)[len(*data)-len(batch):])
	if a.first == anyOffset {
		stored.SetBaseOffset(first)
	}
	q.pending.gap = q.pending.gap || stored.BaseOffset() != expected
	q.flushLater()
	q.writeAhead()
	return first, nil
}

// admit waits until the tail can take an arrival, and returns its first offset.
// The caller holds the mutex, which admit releases whenever it has to wait.
func (q *queue) admit(a *arrival) (int64, error) {
	for {
		if err := q.health.writable(); err != nil {
			return -1, err
		}
		if q.paused || q.stalled || q.backlogFull() {
			q.changed.Wait()
			continue
		}
		// A truncation or compaction has been committed, but some of its files are still to be changed.
		if q.upkeep.unfinished.Load() != nil {
			if err := q.unlocked(q.upkeep.finish); err != nil {
				return -1, err
			}
			continue
		}
		first := max(a.first, q.next)
		switch {
		case a.end != anyOffset && a.end != q.next:
			return -1, &ConflictError{Expected: a.end, End: q.next}
		case a.first != anyOffset && a.first < q.next:
			return -1, &ConflictError{Expected: a.first, End: q.next}
		case a.span == 0:
			return first, nil
		case a.span >= noOffset-first:
			return -1, fmt.Errorf("%w: the log has run out of offsets", ErrOutOfRange)
		}
		mustRoll := q.mustRoll(a, first)
		if !mustRoll && q.tail.awake() {
			if q.end() == 0 {
				q.firstTimestamp = a.newest // as in Kafka, segment.ms counts from the first batch's largest timestamp
			}
			return first, q.reserve(a.bytes)
		}
		if err := q.prepareTail(mustRoll, a, first); err != nil {
			return -1, err
		}
	}
}

// mustRoll reports whether an arrival needs a new segment: by segment.bytes, by
// segment.ms, or because an index holds offsets in 31 bits above the base.
func (q *queue) mustRoll(a *arrival, first int64) bool {
	if first+a.span-1-q.base > segment.MaxSpan {
		return true
	}
	size := q.end()
	return size > 0 && (size+a.bytes > q.settings.SegmentBytes ||
		q.firstTimestamp != record.NoTimestamp && a.newest-q.firstTimestamp > q.settings.SegmentAge.Milliseconds())
}

// prepareTail pauses the queue, and rolls or else wakes the tail for an arrival. It may
// also do neither and return nil, so admit decides again afterwards.
func (q *queue) prepareTail(roll bool, a *arrival, first int64) error {
	next := q.next
	q.pauseLocked()
	defer q.resumeLocked()
	if err := q.health.failed(); err != nil || q.next != next {
		return err // nil if a failed write gave its offsets back during the pause
	}
	if !roll {
		return q.unlocked(q.tail.wake)
	}
	base := next
	if first+a.span-1-base > segment.MaxSpan {
		base = first // the gap before a copied batch is too wide for one segment
	}
	return q.unlocked(func() error { return q.tail.roll(base) })
}

// reserve makes sure of disk space for bytes more, so that a full disk shows
// before an offset is given out. It takes larger steps as the segment grows.
func (q *queue) reserve(bytes int64) error {
	from, need := q.reserved, q.end()+bytes
	if need <= from {
		return nil
	}
	step := min(max(need, minReserveBytes), maxReserveBytes)
	want := max(need, min(need+step, q.settings.SegmentBytes))
	if need <= blockBytes {
		// Thousands of logs that hold next to nothing then take no space that a stop or a recovery must free.
		want = min(want, blockBytes)
	}
	err := q.stall(func() error {
		err := q.tail.file.Reserve(from, want-from)
		if vfs.IsFull(err) && want > need {
			want = need
			err = q.tail.file.Reserve(from, want-from)
		}
		return err
	})
	if err != nil {
		return err
	}
	q.reserved = want
	q.tail.dir.usage.claimTail(want)
	// The flusher may have failed during the stall, and nothing may be written after that.
	return q.health.failed()
}

// end returns the position at which the next batch would start.
func (q *queue) end() int64 {
	if q.building {
		return q.size + int64(q.batch.Size())
	}
	return q.size
}

// gathered returns how many bytes of the pending group are in memory.
func (q *queue) gathered() int64 {
	if q.pending.data == nil {
		return 0
	}
	return int64(len(*q.pending.data)) + q.end() - q.size
}

func (q *queue) backlogFull() bool { return q.gathered() >= maxBacklogBytes }

// finishBatch encodes the unfinished batch, if there is one. Its offsets have been
// given out, so an error ends writing.
func (q *queue) finishBatch() error {
	if !q.building {
		return nil
	}
	data, err := q.batch.Finish()
	q.batch, q.building = record.Builder{}, false
	if err != nil {
		return q.health.fail(err)
	}
	q.size += int64(len(data) - len(*q.pending.data))
	*q.pending.data = data
	return nil
}

// unlocked releases the mutex for the length of work that may wait for the disk.
func (q *queue) unlocked(work func() error) error {
	q.mu.Unlock()
	defer q.mu.Lock()
	return work()
}

// stall runs work as [queue.unlocked] does, but admits no arrival and grants no pause meanwhile.
// The queue must not be stalled already.
func (q *queue) stall(work func() error) error {
	q.stalled = true
	err := q.unlocked(work)
	q.stalled = false
	q.changed.Broadcast()
	return err
}

// whilePaused runs a change to the tail once all enqueued records are stored, and
// holds back new records meanwhile. It refuses if the log takes no changes.
func (q *queue) whilePaused(change func() error) error {
	q.pause()
	defer q.resume()
	if err := q.health.writable(); err != nil {
		return err
	}
	return change()
}

// pause returns in the paused state. The caller owns the tail until it resumes.
func (q *queue) pause() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pauseLocked()
}

func (q *queue) pauseLocked() {
	for q.paused {
		q.changed.Wait()
	}
	q.paused = true
	for q.flushing || q.stalled {
		q.changed.Wait()
	}
}

func (q *queue) resume() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.resumeLocked()
}

func (q *queue) resumeLocked() {
	q.align()
	q.paused = false
	q.changed.Broadcast()
}

// align makes an empty queue go on from where the tail ends. It forgets the reservation,
// since a roll or a truncation during the pause may have released that space.
func (q *queue) align() {
	tail := q.tail.summary()
	q.base, q.next = tail.Base, tail.Next
	q.size, q.reserved, q.firstTimestamp = tail.Size, tail.Size, tail.FirstTimestamp
}
