package partition

import (
	"context"
	"runtime"

	"github.com/kauri/kauri/vfs"
)

// WaitDurable waits until the record at offset is as safe as [Log.Append]
// would have left it: synced, or under NoSync written. An offset that has not
// been given out is [ErrOutOfRange]. If ctx ends first the record may still be
// stored.
func (l *Log) WaitDurable(ctx context.Context, offset int64) error {
	if l.opts.ReadOnly {
		return ErrReadOnly
	}
	q := &l.queue
	q.mu.Lock()
	var flushed *outcome
	switch v := l.views.load(); {
	case offset >= 0 && offset < v.summary.Next:
		q.mu.Unlock()
		return nil
	case offset >= 0 && offset < q.inFlight.end:
		flushed = q.inFlight.await()
	case offset >= 0 && offset < q.pending.end:
		flushed = q.pending.await()
	default:
		end := q.next
		q.mu.Unlock()
		if err := l.writable(); err != nil {
			return err
		}
		return outOfRange(offset, v.start, end)
	}
	q.mu.Unlock()
	select {
	case <-flushed.done:
		return flushed.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Sync makes every record enqueued so far durable, also under NoSync.
func (l *Log) Sync() error {
	q := &l.queue
	q.mu.Lock()
	for q.paused {
		q.changed.Wait()
	}
	if err := l.writable(); err != nil || q.file == nil {
		q.mu.Unlock()
		return err
	}
	q.pending.sync = true
	return l.flushAndUnlock()
}

// flushAndUnlock returns once the pending group is flushed. A caller that finds
// nobody flushing does the work itself, so a lone writer never changes goroutine.
func (l *Log) flushAndUnlock() error {
	q := &l.queue
	if q.flushing {
		flushed := q.pending.await()
		q.mu.Unlock()
		<-flushed.done
		return flushed.err
	}
	q.flushing = true
	return l.flushOwnAndUnlock()
}

func (l *Log) flushOwnAndUnlock() error {
	q := &l.queue
	err := l.flush()
	if q.pending.empty() {
		q.stopFlushing()
	} else {
		go l.drain()
	}
	q.mu.Unlock()
	return err
}

// writeAndUnlock has an idle log write the caller's own bytes, which begin the
// pending group. Only a sync is left to a goroutine.
func (l *Log) writeAndUnlock(batch []byte) {
	q := &l.queue
	q.flushing, q.pending.end, q.pending.written, q.pending.promised = true, q.next, true, true
	q.mu.Unlock()
	if err := l.tail.writer.Append(batch); err != nil {
		_ = l.fail(err) // the flush reports it
	}
	if !l.opts.NoSync {
		go l.drain()
		return
	}
	q.mu.Lock()
	_ = l.flushOwnAndUnlock() // as in drain
}

// flushLaterAndUnlock leaves the pending group to a goroutine.
func (l *Log) flushLaterAndUnlock() {
	q := &l.queue
	q.pending.promised = true
	if !q.flushing {
		q.flushing = true
		go l.drain()
	}
	q.mu.Unlock()
}

// drain flushes until nothing is pending.
func (l *Log) drain() {
	q := &l.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.pending.empty() {
		waiters := q.pending.outcome != nil
		_ = l.flush() // the group's waiters hear of it, and so does OnError if it is final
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

// flush stores the pending group. It lets go of the queue's lock meanwhile.
func (l *Log) flush() error {
	q := &l.queue
	if q.backlogFull() { // asked first, since compression may shrink it
		q.changed.Broadcast()
	}
	if err := q.closeBatch(); err != nil {
		_ = l.fail(err) // store reports it
	}
	q.inFlight, q.pending = q.pending, group{}
	var data []byte
	if q.inFlight.data != nil {
		data = *q.inFlight.data
	}
	// Recovery takes a gap above the mark for a torn offset, so the mark must
	// cover it durably before anyone is told.
	gap := q.inFlight.gap
	sync, grows := !l.opts.NoSync || q.inFlight.sync || gap, len(data) > 0 || q.inFlight.written

	q.mu.Unlock()
	written, err := l.store(data, sync, gap, grows)
	q.mu.Lock()

	if !written {
		err = l.takeBack(err)
	}
	q.inFlight.finish(err)
	return err
}

// store writes a group and shows it to readers. written is false if the write
// itself failed.
func (l *Log) store(data []byte, sync, commitMark, grows bool) (written bool, err error) {
	if err := l.failed(); err != nil {
		return true, err
	}
	t := &l.tail
	if len(data) > 0 {
		if err := t.writer.Append(data); err != nil {
			return false, err
		}
	}
	summary := t.indexer.Summary()
	if sync {
		if err := t.writer.Sync(); err != nil {
			return true, l.fail(err)
		}
		l.counters.syncs.Add(1)
		if err := l.advance(&summary, commitMark); err != nil {
			return true, err
		}
	}
	l.views.grow(&summary, t.indexer.Indexes())
	if l.opts.OnAppend != nil && grows {
		l.opts.OnAppend(summary.Next)
	}
	l.cleanIfGrown(summary.Size)
	return true, nil
}

// takeBack handles a failed write. On a full disk it fails both groups and
// gives their offsets out again. It cannot once Enqueue has returned one of
// them, for WaitDurable would then vouch for another record.
func (l *Log) takeBack(cause error) error {
	q := &l.queue
	if !vfs.IsFull(cause) || q.inFlight.promised || q.pending.promised {
		return l.fail(cause)
	}
	if err := l.tail.writer.Trim(); err != nil {
		return l.fail(err)
	}
	summary := l.tail.summary()
	l.ledger.mu.Lock()
	defer l.ledger.mu.Unlock()
	mark := l.ledger.mark.Mark()
	mark.Tail.Summary = summary
	mark.Cuts, mark.LastCut = mark.Cuts+1, summary.Next // a ReadOnly log may have seen some batches
	if err := l.commit(mark); err != nil {
		return err
	}
	q.building = false
	q.pending.finish(cause)
	q.align(l.tail.file, summary)
	q.changed.Broadcast()
	return cause
}
