package partition

// The flusher stores the queue's groups, one at a time, each in four steps:
//
//  1. Write the group's bytes to the tail.
//  2. Make the group durable. Under NoSync this step is left out.
//  3. Show the group to readers.
//  4. Tell the callers that wait for the group.
//
// No goroutine is kept for this. A caller that waits and finds the queue idle is the
// flusher of its own group, so a lone writer never changes goroutine. Whatever
// gathers meanwhile, or is enqueued by a caller that does not wait, goes to a
// goroutine that lives until no group is pending.
//
// While the segment is being synced the flusher only waits for the disk. So callers that do
// not wait then take step 1 for the pending group themselves, a large piece at a time, and
// the disk has the next group's bytes on their way before this group's sync is over.

import (
	"cmp"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/vfs"
)

// A group is the records that share one write and one sync.
type group struct {
	data     *[]byte
	end      int64    // the offset after its last record
	written  int      // how many of its first bytes are in the file already, and not in data
	sync     bool     // sync it even under NoSync
	gap      bool     // one of its batches starts above the offset that was next
	promised bool     // a caller knows its offsets and is not waiting to hear of failure
	outcome  *outcome // nil until somebody other than the flusher waits
}

// An outcome tells a group's waiters how its flush ended.
type outcome struct {
	done chan struct{}
	err  error

	asleep atomic.Int32  // the callers in wait, also those that have been woken and have yet to run
	allRan chan struct{} // gets a signal from the last of them
}

// wait takes the two results of [queue.flushOrJoin], and returns how the flush ended.
func (o *outcome) wait(ownErr error) error {
	if o == nil {
		return ownErr
	}
	o.asleep.Add(1)
	<-o.done
	if o.asleep.Add(-1) == 0 {
		select {
		case o.allRan <- struct{}{}:
		default:
		}
	}
	return o.err
}

// letWaitersRun returns once the callers that were just woken have run, or at the latest after
// longest. Those that append again at once then share the next sync. Gosched alone is not enough:
// an idle processor resumes the flusher before it runs any of them, and a third miss that sync.
func (o *outcome) letWaitersRun(longest time.Duration) {
	if o.asleep.Load() > 0 && longest > 0 {
		timer := time.NewTimer(longest)
		defer timer.Stop()
		select {
		case <-o.allRan:
		case <-timer.C:
		}
	}
	runtime.Gosched() // for the last of them, and for those in WaitDurable
}

func (g *group) empty() bool { return g.data == nil && !g.sync && g.written == 0 }

func (g *group) join() *outcome {
	if g.outcome == nil {
		g.outcome = &outcome{done: make(chan struct{}), allRan: make(chan struct{}, 1)}
	}
	return g.outcome
}

// groupBuffers is shared by all logs, so that an idle log holds no buffer.
var groupBuffers = sync.Pool{New: func() any { return new([]byte) }}

func (g *group) buffer() *[]byte {
	if g.data == nil {
		g.data, _ = groupBuffers.Get().(*[]byte)
	}
	return g.data
}

// finish tells the waiters, and leaves the group empty.
func (g *group) finish(err error) {
	if g.outcome != nil {
		g.outcome.err = err
		close(g.outcome.done)
	}
	recycle(g.data)
	*g = group{}
}

func recycle(buffer *[]byte) {
	if buffer != nil && cap(*buffer) <= 4*maxBacklogBytes {
		*buffer = (*buffer)[:0]
		groupBuffers.Put(buffer)
	}
}

// outcomeFor returns the outcome of the group that holds offset. If no group does,
// it returns nil for a record that is stored already, and an error otherwise.
func (q *queue) outcomeFor(offset int64) (*outcome, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	v := q.tail.views.load()
	switch {
	case offset < 0:
	case offset < v.summary.Next:
		return nil, nil
	case offset < q.inFlight.end:
		return q.inFlight.join(), nil
	case offset < q.pending.end:
		return q.pending.join(), nil
	}
	return nil, cmp.Or(q.health.writable(), outOfRange(offset, v.start, q.next))
}

// syncAll makes every record that has been admitted durable.
func (q *queue) syncAll() error {
	q.mu.Lock()
	for q.paused || q.stalled {
		q.changed.Wait()
	}
	var joined *outcome
	err := q.health.writable()
	if err == nil && q.tail.awake() { // a resting tail is synced
		q.pending.sync = true
		joined, err = q.flushOrJoin()
	}
	q.mu.Unlock()
	return joined.wait(err)
}

// flushOrJoin is for a caller that waits for the pending group. If there is a
// flusher, it returns the outcome to wait for once the mutex is released. If there
// is none, it flushes the group itself and returns the error.
func (q *queue) flushOrJoin() (*outcome, error) {
	if q.flushing {
		return q.pending.join(), nil
	}
	q.flushing = true
	return nil, q.flushOwn()
}

// flushOwn has a caller flush one group, and leaves later groups to a goroutine.
func (q *queue) flushOwn() error {
	err := q.flush()
	if q.pending.empty() {
		q.stopFlushing()
	} else {
		go q.drain()
	}
	return err
}

// flushLater is for a caller that leaves with its offsets and does not wait.
func (q *queue) flushLater() {
	q.pending.promised = true
	if !q.flushing {
		q.flushing = true
		go q.drain()
	}
}

// writeDirect has the caller of an idle queue write a batch from its own memory, as the
// start of the pending group. Only a sync is worth leaving to a goroutine.
func (q *queue) writeDirect(batch []byte) {
	q.flushing = true
	q.writeEarly(batch, false)
	if q.settings.NoSync {
		_ = q.flushOwn() // as in drain
	} else {
		go q.drain()
	}
}

// mayWriteAhead reports whether an arrival may write to the tail while the group in flight is synced.
func (q *queue) mayWriteAhead() bool {
	return q.syncing && !q.writingEarly && q.pending.written < maxBacklogBytes
}

// writeAhead writes what the pending group has gathered, if that is much and the tail is free.
func (q *queue) writeAhead() {
	if !q.mayWriteAhead() || q.gathered() < writeAheadBytes || q.finishBatch() != nil {
		return
	}
	data := q.pending.data
	q.pending.data = nil
	q.changed.Broadcast() // the backlog may have been full
	q.writeEarly(*data, true)
	recycle(data)
}

// writeEarly takes step 1 for bytes of the pending group that follow all that is written. The
// caller leaves with its offsets, so a failure ends writing. It releases the mutex meanwhile.
func (q *queue) writeEarly(bytes []byte, startWriteback bool) {
	q.writingEarly, q.pending.promised = true, true
	q.pending.written += len(bytes)
	q.mu.Unlock()
	if err := q.tail.writer.Append(bytes); err != nil {
		_ = q.health.fail(err) // the flush reports it
	} else if startWriteback {
		q.tail.writer.StartWriteback()
	}
	q.mu.Lock()
	q.writingEarly = false
	q.changed.Broadcast()
}

func (q *queue) noteSyncing() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.syncing = true
}

// drain flushes until no group is pending.
func (q *queue) drain() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.pending.empty() {
		woken, began := q.pending.outcome, time.Now()
		_ = q.flush() // the group's waiters hear of it, and so does OnError if it is final
		if woken == nil {
			continue
		}
		// A writer that misses the next group waits a whole sync longer, so holding that group for half a sync pays.
		var worthWaiting time.Duration
		if !q.settings.NoSync {
			worthWaiting = time.Since(began) / 2
		}
		q.mu.Unlock()
		woken.letWaitersRun(worthWaiting)
		q.mu.Lock()
	}
	q.stopFlushing()
}

func (q *queue) stopFlushing() {
	q.flushing = false
	if q.paused {
		q.changed.Broadcast()
	}
}

// flush puts the pending group in flight and sees it through all four steps.
func (q *queue) flush() error {
	for q.writingEarly {
		q.changed.Wait()
	}
	if q.backlogFull() { // asked first, since compression may shrink the backlog
		q.changed.Broadcast()
	}
	_ = q.finishBatch() // it ends writing, which store reports
	q.inFlight, q.pending = q.pending, group{}

	var writeFailed bool
	err := q.unlocked(func() (err error) {
		writeFailed, err = q.store(&q.inFlight)
		return err
	})
	q.syncing = false
	if writeFailed {
		err = q.takeBack(err)
	}
	q.inFlight.finish(err)
	return err
}

// store takes the first three steps. Any error but that of the write has ended writing.
func (q *queue) store(g *group) (writeFailed bool, err error) {
	if err := q.health.failed(); err != nil {
		return false, err
	}
	var bytes []byte
	if g.data != nil {
		bytes = *g.data
		if err := q.tail.writer.Append(bytes); err != nil {
			return true, err
		}
	}
	stored, indexes := q.tail.written(), q.tail.indexer.Indexes()
	// Recovery takes a gap in offsets above the mark for a torn write, so the mark
	// must cover a gap durably before anyone is told, also under NoSync.
	if !q.settings.NoSync || g.sync || g.gap {
		if err := q.tail.makeDurable(stored, bytes, g.gap, q.noteSyncing); err != nil {
			return false, err
		}
	}
	if g.data != nil || g.written > 0 {
		q.tail.publishGrowth(&stored.Summary, indexes)
	}
	return false, nil
}

// takeBack handles a failed write. If the disk is full in spite of the reservation,
// it fails both groups and gives their offsets out again. It cannot do so once
// Enqueue has returned one of those offsets, for WaitDurable would then vouch for
// another record. That case, like any other error, ends writing.
func (q *queue) takeBack(cause error) error {
	for q.stalled {
		q.changed.Wait()
	}
	if !vfs.IsFull(cause) || q.inFlight.promised || q.pending.promised {
		return q.health.fail(cause)
	}
	if err := q.stall(q.tail.discardFailedWrite); err != nil {
		return err
	}
	q.building = false
	q.pending.finish(cause)
	q.align()
	return cause
}
