package replica

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/kafka/kerrors"
)

// signal leaves a signal in a channel of one slot, unless one is already there.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Pending is a batch that has its offsets, and may not be durable or committed yet.
type Pending struct {
	Offset        int64
	LogAppendTime int64 // -1 unless message.timestamp.type is LogAppendTime
	LogStart      int64

	replica     *Replica
	term        uint64
	last        int64 // the batch's last offset
	allReplicas bool
	deadline    time.Time
	flushed     chan error // set if flush.messages asks for a sync
}

var errNotInTime = kerrors.Refuse(kerr.RequestTimedOut, "the batch has its offsets, but was not stored everywhere in time")

// Wait returns once the batch is as safe as was asked. After an error it may or
// may not be in the log. The timeout bounds only the wait for the followers, not for this disk.
func (p *Pending) Wait(ctx context.Context) error {
	var timeout <-chan time.Time
	for {
		changed, awaitsFollowers, err := p.poll()
		if changed == nil {
			if err == nil && p.flushed != nil {
				err = <-p.flushed
			}
			return err
		}
		if awaitsFollowers && timeout == nil && !p.deadline.IsZero() {
			timeout = time.After(time.Until(p.deadline))
		}
		select {
		case <-changed:
		case <-timeout:
			return errNotInTime
		case <-ctx.Done():
			return errNotInTime
		}
	}
}

// poll returns the outcome, or a channel to wait on.
func (p *Pending) poll() (changed <-chan struct{}, awaitsFollowers bool, err error) {
	r := p.replica
	r.mu.Lock()
	defer r.mu.Unlock()
	over, durable, err := p.outcome()
	if over {
		return nil, false, err
	}
	// Without followers too, a batch is durable a moment before the log reports that and it is committed.
	return r.waiters.nextChange(), durable && r.isr.Replicated(), nil
}

// overElseWatch reports whether the wait for the log and the followers is over. If it is not, it sets a watch.
func (p *Pending) overElseWatch(watch *Watch) bool {
	r := p.replica
	r.mu.Lock()
	defer r.mu.Unlock()
	over, _, _ := p.outcome()
	if !over {
		watch.set(r, nil)
	}
	return over
}

// outcome needs mu.
func (p *Pending) outcome() (over, durable bool, err error) {
	r := p.replica
	durable = r.durableEnd() > p.last
	switch {
	case r.fault != nil:
		return true, durable, r.fault
	case r.term != p.term:
		return true, durable, errNotLeader
	case durable && (!p.allReplicas || r.isr.HighWatermark > p.last):
		return true, durable, nil
	case r.unwritable != nil:
		return true, durable, r.unwritable
	case durable && r.isr.UnderMinISR():
		return true, durable, kerrors.Refuse(kerr.NotEnoughReplicasAfterAppend, "the batch is in the log, but too few replicas are now in sync")
	}
	return false, durable, nil
}

// Committed waits until all that the leader has now is committed.
func (r *Replica) Committed(ctx context.Context) error {
	r.lockOpened()
	p := Pending{replica: r, term: r.term, last: r.next - 1, allReplicas: true}
	r.mu.Unlock()
	return p.Wait(ctx)
}

// awaitAsLeader waits until holds is true, which it asks under mu. It fails once the replica
// no longer leads under a leader epoch, and with late when ctx ends.
func (r *Replica) awaitAsLeader(ctx context.Context, leaderEpoch int32, holds func() bool, late error) error {
	for {
		r.mu.Lock()
		err, done, changed := r.checkLeader(leaderEpoch), holds(), r.waiters.nextChange()
		r.mu.Unlock()
		if err != nil || done {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return late
		}
	}
}
