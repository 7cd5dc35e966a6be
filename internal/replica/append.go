package replica

import (
	"cmp"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/replica/producers"
	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/record"
)

// A leader appends a batch in four steps:
//
//  1. [Replica.Append] validates the records under no lock, so that many batches are validated at once.
//  2. Under the writer's lock, the batch is checked against the role and the producer state.
//  3. Still under that lock it is enqueued in the log, and added to the producer state. So
//     each batch is checked against all the batches before it, durable or not.
//  4. [Pending.Wait] waits for the disk and the followers, while later batches are appended.
//
// A follower takes only step 3, with the leader's offsets, and waits for its own disk.

// An Append is a batch on its way into a replica.
type Append struct {
	// Batch has passed [OneBatch]. Its header is changed in place.
	Batch record.Batch
	// AllReplicas is acks=all.
	AllReplicas bool
	// Timeout, if above 0, bounds the wait for the other replicas.
	Timeout time.Duration
	// LeaderEpoch must be the current one, unless it is [AnyEpoch].
	LeaderEpoch int32

	// These are as in [producers.Write]. The guard comes from [Replica.NeedsVerifying].
	Own, StartsAtZero bool
	Verified          *producers.Guard
}

func (a *Append) write() producers.Write {
	return producers.Write{Batch: a.Batch, Own: a.Own, Verified: a.Verified, StartsAtZero: a.StartsAtZero}
}

// NeedsVerifying reports whether a transactional batch of this producer would
// begin a transaction here, so that its coordinator must be asked first.
func (r *Replica) NeedsVerifying(id int64, epoch int16) (producers.Guard, bool) {
	r.lockOpened()
	defer r.mu.Unlock()
	return r.producers.Guard(id, r.term), !r.producers.InTransaction(id, epoch)
}

// Append checks a batch and gives it its offsets, in the order of the calls. It
// keeps none of the bytes. A retried batch gets the offsets that it had.
func (r *Replica) Append(a Append) (p Pending, err error) {
	r.lockOpened()
	topic := r.settings
	err = cmp.Or(r.manager.turnedAway.check(r, &a), r.admit(&a))
	r.mu.Unlock()
	if err == nil && !a.Own {
		err = r.checkRoom(a.AllReplicas)
	}
	now := time.Now()
	switch {
	case err != nil:
	case !a.Own:
		a.Batch, err = r.manager.validate(a.Batch, topic, now.UnixMilli())
	case !a.Batch.Control(): // to refuse a control marker would hang its transaction
		err = checkSize(a.Batch, topic)
	}
	if err == nil {
		err = r.use(func(log *openLog) (err error) {
			p, err = r.writer.append(log, &a, topic.LogAppendTime, now)
			return err
		})
	}
	return p, err
}

// ExpectAgain says that a client's batch was not appended, and will be sent again.
func (r *Replica) ExpectAgain(batch record.Batch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.producers.ExpectAgain(batch, time.Now().UnixMilli())
}

// A writer puts a replica's batches in order.
type writer struct {
	r *Replica

	lock      iolock.Mutex // held from a batch's checks until the producer state has it
	epochFile epochFile
	clock     appendClock
}

// drain waits for the write that is in progress, if there is one.
func (w *writer) drain() {
	w.lock.Lock()
	defer w.lock.Unlock()
}

// admit checks the role and the size of the ISR. It needs mu.
func (r *Replica) admit(a *Append) error {
	if err := cmp.Or(r.checkLeader(a.LeaderEpoch), r.unwritable); err != nil {
		return err
	}
	if r.mirror.copies || r.mirror.readOnly && !a.Own {
		return r.refuseAhead(ErrMirrored) // a deposed leader may have missed the promotion
	}
	if a.AllReplicas && r.isr.UnderMinISR() {
		return kerrors.Refuse(kerr.NotEnoughReplicas, "%d replica(s) are in sync, and min.insync.replicas is %d", len(r.isr.Role.ISR), r.isr.MinISR())
	}
	return nil
}

// append takes steps 2 and 3.
func (w *writer) append(log *openLog, a *Append, logAppendTime bool, now time.Time) (Pending, error) {
	r := w.r
	w.lock.Lock()
	defer w.lock.Unlock()
	p := Pending{replica: r, allReplicas: a.AllReplicas, LogAppendTime: none, LogStart: log.StartOffset()}
	if a.Timeout > 0 {
		p.deadline = now.Add(a.Timeout)
	}
	namesake, err := r.meetsNamesake(log, a)
	if err != nil {
		return p, err
	}

	r.mu.Lock()
	original, retried, err := r.producers.Check(a.write(), r.term, namesake)
	if errors.Is(err, kerr.OutOfOrderSequenceNumber) {
		err = r.refuseAhead(err)
	}
	err = cmp.Or(r.admit(a), err)
	if err == nil && r.log != log {
		err = errNotLeader
	}
	epoch := r.isr.Role.LeaderEpoch
	p.term = r.term
	r.mu.Unlock()
	if err != nil {
		return p, err
	}
	if retried {
		p.Offset, p.last = original.First, original.Last
		if logAppendTime {
			p.LogAppendTime, err = w.clock.ofRetry(log.Log, original.Last, now.UnixMilli())
		}
		return p, err
	}

	if logAppendTime {
		if p.LogAppendTime, err = w.clock.stamp(log.Log, a.Batch, now.UnixMilli()); err != nil {
			return p, err
		}
	}
	a.Batch.SetLeaderEpoch(epoch)
	if p.Offset, p.flushed, err = w.store(log, a.Batch, false, now); err != nil {
		return p, err
	}
	p.last = p.Offset + a.Batch.LastOffset() - a.Batch.BaseOffset()
	r.traffic.RecordsIn.Add(p.last - p.Offset + 1)
	r.traffic.BytesIn.Add(int64(len(a.Batch)))
	return p, nil
}

// meetsNamesake reports whether the state of a batch's producer id is evidently that of
// another producer; see [producers.MayHaveNamesake]. It needs the writer's lock.
func (r *Replica) meetsNamesake(log *openLog, a *Append) (bool, error) {
	if !producers.MayHaveNamesake(a.Batch.Producer().ID) || a.Batch.Control() {
		return false, nil
	}
	r.mu.Lock()
	outranked := r.producers.Outranked(a.write(), r.term)
	stored, seemsRetried := r.producers.Duplicate(a.write())
	r.mu.Unlock()
	if outranked || !seemsRetried {
		return outranked, nil
	}
	original, err := batchAt(log.Log, stored.Last)
	return original != nil && !producers.MayBeRetryOf(a.Batch, original), err
}

// store enqueues a batch at the log's end or, if it was copied from the leader, at its own
// offsets. It needs the writer's lock.
func (w *writer) store(log *openLog, batch record.Batch, copied bool, now time.Time) (first int64, flushed chan error, err error) {
	r := w.r
	r.mu.Lock()
	first = r.next
	if copied {
		first = batch.BaseOffset()
	}
	history := r.epochs.with(batch.LeaderEpoch(), first)
	r.mu.Unlock()
	if log.settings.NoSync {
		err = r.manager.config.Data.NoteUnsynced()
	}
	if err == nil {
		err = w.epochFile.save(history)
	}
	if err == nil && copied {
		err = log.EnqueueCopy(batch)
	} else if err == nil {
		batch.SetBaseOffset(first) // which spares the log a copy
		first, err = log.EnqueueBatch(batch)
	}
	if err != nil {
		return none, nil, err
	}
	w.clock.note(batch)
	r.manager.NoteProducerID(batch.Producer().ID)

	r.mu.Lock()
	defer r.mu.Unlock()
	next := first + batch.LastOffset() - batch.BaseOffset() + 1
	log.checker.written.add(r.next, next, now)
	r.epochs, r.next = history, next
	r.producers.Add(batch, first, now.UnixMilli())
	if end := r.durableEnd(); end > first { // the log was quicker, and onDurable has left this to do
		r.advance(end)
	}
	log.snapshotter.count(len(batch))
	return first, r.flusher.count(next - first), nil
}

// onDurable hears from the log that the batches below end are as safe as the settings ask.
func (r *Replica) onDurable(end int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.files.reopenPauses = nil
	if end <= r.next && r.log != nil {
		r.advance(end)
	}
}

// Overlap runs n steps, each of which may append to one replica, and keeps the
// order of each replica's steps. The first append of a leader epoch waits for the syncs of
// leader-epoch-checkpoint, so such appends run side by side: after a failover, one request may bring hundreds.
func Overlap(n int, replicaOf func(i int) *Replica, step func(i int)) {
	var slow map[*Replica][]int
	for i := range n {
		r := replicaOf(i)
		if n == 1 || r == nil || slow[r] == nil && r.hasBegunEpoch() {
			step(i)
			continue
		}
		if slow == nil {
			slow = map[*Replica][]int{}
		}
		slow[r] = append(slow[r], i)
	}
	if slow == nil {
		return
	}
	var work errgroup.Group
	work.SetLimit(concurrentSyncs)
	for _, steps := range slow {
		work.Go(func() error {
			for _, i := range steps {
				step(i)
			}
			return nil
		})
	}
	_ = work.Wait() // each step has its own outcome
}

func (r *Replica) hasBegunEpoch() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.epochs.latest() == r.isr.Role.LeaderEpoch
}
