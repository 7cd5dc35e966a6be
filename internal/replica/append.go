package replica

import (
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// An Append is a batch on its way into a replica.
type Append struct {
	// Batch has passed [OneBatch]. Its header is changed in place.
	Batch record.Batch
	// Own marks a batch that this broker built. It has no sequence to check.
	Own bool
	// AllReplicas is acks=all.
	AllReplicas bool
	// Timeout, if above 0, bounds the wait for the other replicas.
	Timeout time.Duration
	// LeaderEpoch must be the current one, unless it is [AnyEpoch].
	LeaderEpoch int32
	// Verified comes from [Replica.NeedsVerifying], if that said yes and the
	// coordinator then did too.
	Verified *Guard
	// StartsAtZero is for a producer whose sequences begin anew with each
	// transaction. If it is not known here, a later batch has overtaken its first.
	StartsAtZero bool
}

// A Guard shows whether a transaction has ended on the replica since.
type Guard struct {
	term       uint64
	lastMarker int64
}

// NeedsVerifying reports whether a transactional batch of this producer would
// begin a transaction here, so that its coordinator must be asked first.
func (r *Replica) NeedsVerifying(id int64, epoch int16) (Guard, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.guard(id), !r.inTransaction(id, epoch)
}

func (r *Replica) guard(id int64) Guard {
	if p := r.producers.byID[id]; p != nil {
		return Guard{r.term, p.lastMarker}
	}
	return Guard{r.term, none}
}

func (r *Replica) inTransaction(id int64, epoch int16) bool {
	_, open := r.producers.open[id]
	return open && r.producers.byID[id].epoch == epoch
}

// Pending is a batch that has its offsets.
type Pending struct {
	Offset        int64
	LogAppendTime int64 // -1 unless the topic has those
	LogStart      int64

	replica     *Replica
	term        uint64
	last        int64
	allReplicas bool
	deadline    time.Time
	flushed     chan error // if flush.messages asks for a sync
}

// Append checks a batch and gives it its offsets, in the order of the calls. It
// keeps none of the bytes. A retried batch gets the offsets that it had.
func (r *Replica) Append(a Append) (p Pending, err error) {
	r.mu.Lock()
	topic := r.settings
	err = cmp.Or(r.checkTurn(&a), r.admits(&a))
	r.mu.Unlock()
	now := time.Now().UnixMilli()
	switch {
	case err != nil:
	case !a.Own:
		a.Batch, err = r.manager.prepare(a.Batch, topic, now)
	case !a.Batch.Control(): // to refuse a marker would hang its transaction
		err = checkSize(a.Batch, topic)
	}
	if err == nil {
		err = r.use(func(log *partition.Log) (err error) {
			p, err = r.enqueue(log, &a, topic.LogAppendTime, now)
			return err
		})
	}
	return p, err
}

// admits needs mu.
func (r *Replica) admits(a *Append) error {
	if err := r.serves(a.LeaderEpoch); err != nil {
		return err
	}
	if a.AllReplicas && len(r.role.ISR) < r.minInSync() {
		return kerrors.Refuse(kerr.NotEnoughReplicas, "%d replica(s) are in sync, and min.insync.replicas is %d", len(r.role.ISR), r.minInSync())
	}
	return nil
}

func (r *Replica) minInSync() int { return min(r.settings.MinInSync, r.role.Factor()) }

func (r *Replica) enqueue(log *partition.Log, a *Append, logAppendTime bool, now int64) (Pending, error) {
	r.appending.Lock()
	defer r.appending.Unlock()
	p := Pending{replica: r, allReplicas: a.AllReplicas, LogAppendTime: none, LogStart: log.StartOffset()}
	if a.Timeout > 0 {
		p.deadline = time.UnixMilli(now).Add(a.Timeout)
	}
	namesake, err := r.meetsNamesake(log, a)
	if err != nil {
		return p, err
	}

	r.mu.Lock()
	earlier, retried, err := r.checkProducer(a, namesake)
	epoch := r.role.LeaderEpoch
	p.term = r.term
	r.mu.Unlock()
	if err != nil || retried {
		p.Offset, p.last = earlier.first, earlier.last
		if retried && logAppendTime {
			var original record.Batch
			original, err = batchAt(log, earlier.last)
			p.LogAppendTime = r.appendClock.ofRetry(original, now)
		}
		return p, err
	}

	if logAppendTime {
		if p.LogAppendTime, err = r.appendClock.stamp(log, a.Batch, now); err != nil {
			return p, err
		}
	}
	a.Batch.SetLeaderEpoch(epoch)
	p.Offset, p.flushed, err = r.store(log, a.Batch, false, now)
	if p.last = p.Offset + a.Batch.LastOffset() - a.Batch.BaseOffset(); err == nil {
		r.traffic.RecordsIn.Add(p.last - p.Offset + 1)
		r.traffic.BytesIn.Add(int64(len(a.Batch)))
	}
	return p, err
}

// ExpectAgain says that a client's batch was not appended, and will be sent again.
func (r *Replica) ExpectAgain(batch record.Batch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.producers.expectAgain(batch, time.Now().UnixMilli())
}

// store puts a batch in the log, at the end or, if it is a copy, at its own
// offsets. It needs appending.
func (r *Replica) store(log *partition.Log, batch record.Batch, copied bool, now int64) (first int64, flushed chan error, err error) {
	r.mu.Lock()
	if first = r.next; copied {
		first = batch.BaseOffset()
	}
	history, syncs := r.epochs.with(batch.LeaderEpoch(), first), r.settings.SyncsEach()
	r.mu.Unlock()
	if !syncs {
		err = r.manager.config.Data.NoteUnsynced()
	}
	if err == nil {
		err = r.epochFile.save(history)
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
	r.appendClock.note(batch)
	r.manager.noteProducerID(batch.Producer().ID)

	r.mu.Lock()
	defer r.mu.Unlock()
	r.epochs, r.next = history, first+batch.LastOffset()-batch.BaseOffset()+1
	r.producers.add(batch, first, now)
	if r.stored > first {
		r.advanceHighWatermark()
		r.announce()
	}
	if r.unsnapshotted += int64(len(batch)); r.unsnapshotted >= snapshotBytes {
		r.snapshotSoon()
	}
	return first, r.countUnflushed(r.next - first), nil
}

// checkProducer returns where a batch already is, or why it must not be appended. With
// namesake, what is known of its producer id is about another producer. It needs mu.
func (r *Replica) checkProducer(a *Append, namesake bool) (earlier span, retried bool, err error) {
	from := a.Batch.Producer()
	if err := r.admits(a); err != nil || from.ID < 0 {
		return span{}, false, err
	}
	known := r.producers
	if namesake {
		known = newProducers()
	}
	if earlier, retried = known.duplicate(a.Batch); retried && !a.Own {
		return earlier, true, nil
	}
	if err := known.checkEpoch(a.Batch); err != nil {
		return span{}, false, err
	}
	if err := r.checkVerified(a); err != nil || a.Own {
		return span{}, false, err
	}
	return span{}, false, known.checkSequence(a.Batch, a.StartsAtZero)
}

// checkVerified lets a batch begin a transaction only on the coordinator's word. It needs mu.
func (r *Replica) checkVerified(a *Append) error {
	from := a.Batch.Producer()
	switch {
	case !a.Batch.Transactional() || a.Batch.Control() || r.inTransaction(from.ID, from.Epoch):
		return nil
	case a.Verified != nil && a.Verified.term != r.term:
		// That is no fault of the producer, and its retry is verified anew.
		return kerrors.Refuse(kerr.NotLeaderForPartition, "the partition had another leader, or was offline, while the transaction was verified")
	case a.Verified == nil || *a.Verified != r.guard(from.ID):
		return kerrors.Refuse(kerr.InvalidTxnState, "the partition is not part of an open transaction of producer %d", from.ID)
	}
	return nil
}

// Wait returns once the batch is as safe as was asked. After an error it may or
// may not be in the log.
func (p *Pending) Wait(ctx context.Context) error {
	var timeout <-chan time.Time
	for {
		moved, stored, err := p.poll()
		if moved == nil {
			if err == nil && p.flushed != nil {
				err = <-p.flushed
			}
			return err
		}
		if stored && timeout == nil && !p.deadline.IsZero() {
			timeout = time.After(time.Until(p.deadline))
		}
		select {
		case <-moved:
		case <-timeout:
			return errNotInTime
		case <-ctx.Done():
			return errNotInTime
		}
	}
}

var errNotInTime = kerrors.Refuse(kerr.RequestTimedOut, "the batch has its offsets, but was not stored everywhere in time")

// poll returns the outcome, or a channel to wait on.
func (p *Pending) poll() (moved <-chan struct{}, stored bool, err error) {
	r := p.replica
	r.mu.Lock()
	defer r.mu.Unlock()
	switch stored = r.stored > p.last; {
	case r.term != p.term && r.fault != nil:
		return nil, stored, r.fault
	case r.term != p.term:
		return nil, stored, errNotLeader
	case stored && (!p.allReplicas || r.highWatermark > p.last):
		return nil, stored, nil
	case stored && len(r.role.ISR) < r.minInSync():
		return nil, stored, kerrors.Refuse(kerr.NotEnoughReplicasAfterAppend, "the batch is in the log, but too few replicas are now in sync")
	}
	return r.nextMove(), stored, nil
}

// nextMove needs mu.
func (r *Replica) nextMove() <-chan struct{} {
	if r.moved == nil {
		r.moved = make(chan struct{})
	}
	return r.moved
}

// Committed waits until all that the leader has now is committed.
func (r *Replica) Committed(ctx context.Context) error {
	r.mu.Lock()
	p := Pending{replica: r, term: r.term, last: r.next - 1, allReplicas: true}
	r.mu.Unlock()
	return p.Wait(ctx)
}

// flushing is for a topic that does not sync each append.
type flushing struct {
	unflushed  int64 // records
	flushTimer *time.Timer
}

// countUnflushed starts a sync if flush.messages is reached. It needs mu.
func (r *Replica) countUnflushed(records int64) (flushed chan error) {
	if r.settings.SyncsEach() {
		return nil
	}
	if r.unflushed += records; r.unflushed < r.settings.FlushMessages {
		if r.unflushed == records {
			r.flushInTime()
		}
		return nil
	}
	r.unflushed = 0
	flushed = make(chan error, 1)
	go func() { flushed <- r.use((*partition.Log).Sync) }()
	return flushed
}

// flushInTime starts the clock of flush.ms. It needs mu.
func (r *Replica) flushInTime() {
	if r.unflushed == 0 || r.settings.FlushInterval == settings.Forever {
		return
	}
	if r.flushTimer != nil {
		r.flushTimer.Stop()
	}
	r.flushTimer = time.AfterFunc(r.settings.FlushInterval, func() {
		r.mu.Lock()
		r.unflushed = 0
		r.mu.Unlock()
		_ = r.use((*partition.Log).Sync) // a failure takes the replica offline
	})
}
