package replica

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/kafka/kerrors"
)

// waiters are the requests that wait for a replica's offsets or role to change. The replica's mu guards them.
type waiters struct {
	changed  chan struct{} // closed at the next change; nil while nobody waits for it
	watchers map[Watcher]struct{}
}

func (w *waiters) nextChange() <-chan struct{} {
	if w.changed == nil {
		w.changed = make(chan struct{})
	}
	return w.changed
}

func (w *waiters) wake() {
	if w.changed != nil {
		close(w.changed)
		w.changed = nil
	}
	for watcher := range w.watchers {
		signal(watcher)
	}
}

// signal leaves a signal in a channel of one slot, unless one is already there.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// A Watcher lets one fetch wait for many replicas. It is signalled when the fetch might
// get another answer, and needs room for one signal.
type Watcher chan struct{}

// Watch has a replica signal w until [Watcher.Unwatch].
func (w Watcher) Watch(r *Replica) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiters.watchers == nil {
		r.waiters.watchers = map[Watcher]struct{}{}
	}
	r.waiters.watchers[w] = struct{}{}
}

// Unwatch ends a Watch.
func (w Watcher) Unwatch(r *Replica) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.waiters.watchers, w)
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
		changed, durable, err := p.poll()
		if changed == nil {
			if err == nil && p.flushed != nil {
				err = <-p.flushed
			}
			return err
		}
		if durable && timeout == nil && !p.deadline.IsZero() {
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
func (p *Pending) poll() (changed <-chan struct{}, durable bool, err error) {
	r := p.replica
	r.mu.Lock()
	defer r.mu.Unlock()
	durable = r.durableEnd() > p.last
	switch {
	case r.fault != nil:
		return nil, durable, r.fault
	case r.term != p.term:
		return nil, durable, errNotLeader
	case durable && (!p.allReplicas || r.isr.HighWatermark > p.last):
		return nil, durable, nil
	case durable && r.isr.UnderMinISR():
		return nil, durable, kerrors.Refuse(kerr.NotEnoughReplicasAfterAppend, "the batch is in the log, but too few replicas are now in sync")
	}
	return r.waiters.nextChange(), durable, nil
}

// Committed waits until all that the leader has now is committed.
func (r *Replica) Committed(ctx context.Context) error {
	r.lockOpened()
	p := Pending{replica: r, term: r.term, last: r.next - 1, allReplicas: true}
	r.mu.Unlock()
	return p.Wait(ctx)
}
