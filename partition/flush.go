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

import (
	"cmp"
	"runtime"
	"sync"

	"github.com/kauri/kauri/vfs"
)

// A group is the records that share one write and one sync.
type group struct {
	data     *[]byte
	end      int64    // the offset after its last record
	written  bool     // its first batch is in the file already, and not in data
	sync     bool     // sync it even under NoSync
	gap      bool     // one of its batches starts above the offset that was next
	promised bool     // a caller knows its offsets and is not waiting to hear of failure
	outcome  *outcome // nil until somebody other than the flusher waits
}

// An outcome tells a group's waiters how its flush ended.
type outcome struct {
	done chan struct{}
	err  error
}

// wait takes the two results of [queue.flushOrJoin], and returns how the flush ended.
func (o *outcome) wait(ownErr error) error {
	if o == nil {
		return ownErr
	}
	<-o.done
	return o.err
}

func (g *group) empty() bool { return g.data == nil && !g.sync && !g.written }

func (g *group) join() *outcome {
	if g.outcome == nil {
		g.outcome = &outcome{done: make(chan struct{})}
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
	if g.data != nil && cap(*g.data) <= 4*maxBacklogBytes {
		*g.data = (*g.data)[:0]
		groupBuffers.Put(g.data)
	}
	*g = group{}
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

// writeDirect writes a batch from the caller's own memory, as the start of the
// pending group. Only a sync is worth leaving to a goroutine.
func (q *queue) writeDirect(batch []byte) {
	if err := q.tail.writer.Append(batch); err != nil {
		_ = q.health.fail(err) // the flush reports it
	}
	if !q.settings.NoSync {
		go q.drain()
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	_ = q.flushOwn() // as in drain
}

// drain flushes until no group is pending.
func (q *queue) drain() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.pending.empty() {
		waiters := q.pending.outcome != nil
		_ = q.flush() // the group's waiters hear of it, and so does OnError if it is final
		if waiters {
			// Let the writers just woken join the next group.
			q.mu.Unlock()
			runtime.Gosched()
			q.mu.Lock()
		}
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
	if g.data != nil {
		if err := q.tail.writer.Append(*g.data); err != nil {
			return true, err
		}
	}
	// Recovery takes a gap in offsets above the mark for a torn write, so the mark
	// must cover a gap durably before anyone is told, also under NoSync.
	if !q.settings.NoSync || g.sync || g.gap {
		if err := q.tail.makeDurable(g.gap); err != nil {
			return false, err
		}
	}
	if g.data != nil || g.written {
		q.tail.publishGrowth()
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
