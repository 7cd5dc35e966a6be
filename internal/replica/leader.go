package replica

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
)

// leadership is what a leader knows of its followers, under one epoch.
type leadership struct {
	followers map[int32]*progress
	// proposed has been sent to the controller, or is about to be. Those it adds
	// already hold the high watermark back, since they may be elected at any time.
	proposed *metadata.ISRChange
}

type progress struct {
	start, end  int64 // none until it has fetched
	brokerEpoch uint64
	caughtUp    time.Time

	// Its last fetch, and where the leader's log then ended.
	fetched   time.Time
	leaderEnd int64
	stuck     int // fetches in a row that were given records and took none
}

// A Follower is the sender of a Fetch that is a replica's.
type Follower struct {
	metadata.Incarnation
	Start int64 // of its log
	// Again marks another look for a request that has already been counted.
	Again bool
}

// takeRole needs mu.
func (r *Replica) takeRole(role metadata.Partition) {
	was := r.role
	if r.role = role; role.Leader != was.Leader {
		r.term++
	}
	if role.LeaderEpoch != was.LeaderEpoch || role.Leader != was.Leader {
		r.leadership = leadership{}
	}
	if slices.Contains(role.ISR, r.manager.config.Self.ID) {
		r.wentBack = false
	}
	r.mayLackRecords = r.mayLackRecords && isTrustedWithOthers(&role, r.manager.config.Self.ID)
	if role.Version != was.Version {
		r.proposed = nil
	}
	if r.leads() && len(role.Replicas) > 1 {
		if r.followers == nil {
			r.followers = map[int32]*progress{}
		}
		maps.DeleteFunc(r.followers, func(id int32, _ *progress) bool { return !slices.Contains(role.Replicas, id) })
		for _, id := range role.Replicas {
			if id != role.Leader && r.followers[id] == nil {
				r.followers[id] = &progress{start: none, end: none, caughtUp: time.Now()}
			} else if id != role.Leader && slices.Contains(role.ISR, id) && !slices.Contains(was.ISR, id) {
				r.followers[id].caughtUp = time.Now()
			}
		}
	}
	if r.leads() && !r.agreesOnMinISR() || (r.fault != nil) != slices.Contains(role.Offline, r.manager.config.Self.ID) {
		r.manager.needsAttention(r)
	}
}

// agreesOnMinISR reports whether the controller has the minimum that the settings give.
func (r *Replica) agreesOnMinISR() bool { return min(r.role.MinISR, r.role.Factor()) == r.minInSync() }

// advanceHighWatermark reports whether it moved. It needs mu.
func (r *Replica) advanceHighWatermark() (moved bool) {
	if r.leads() && r.role.CanCommit() && len(r.role.ISR) >= r.minInSync() {
		// The log may store a batch before its producer is noted, and a
		// transaction's first batch must not pass for stable meanwhile.
		committed := min(r.stored, r.next)
		for _, id := range r.role.Replicas {
			if f := r.followers[id]; f != nil && r.countsAsInSync(id) {
				committed = min(committed, f.end)
			}
		}
		if moved = committed > r.highWatermark; moved {
			r.highWatermark = committed
		}
	}
	r.producers.forgetEnded(r.highWatermark)
	return moved
}

func (r *Replica) countsAsInSync(id int32) bool {
	if r.proposed != nil {
		if _, added := r.proposed.Add[id]; added {
			return true
		}
	}
	return slices.Contains(r.role.ISR, id)
}

// epochStart returns where the current leader's records begin. It needs mu.
func (r *Replica) epochStart() int64 {
	if r.epochs.latest() == r.role.LeaderEpoch {
		return r.epochs[len(r.epochs)-1].Start
	}
	return r.next
}

// replicatedEverywhere needs mu.
func (r *Replica) replicatedEverywhere() int64 {
	if r.leads() {
		r.everywhere = r.highWatermark
		for _, f := range r.followers {
			r.everywhere = min(r.everywhere, max(f.end, 0))
		}
	}
	return r.everywhere
}

// noteFetch takes a follower's fetch as its word that it has all below. It needs mu.
func (r *Replica) noteFetch(fetch Fetch) error {
	f, from := r.followers[fetch.Follower.ID], fetch.Follower
	switch {
	case f == nil || fetch.LeaderEpoch == AnyEpoch || from.Epoch < f.brokerEpoch:
		return kerrors.Refuse(kerr.NotLeaderForPartition, "broker %d is no follower here", from.ID)
	case from.Again:
		return nil
	}
	now := time.Now()
	switch {
	case fetch.Offset >= r.stored:
		f.caughtUp = now
	case fetch.Offset >= f.leaderEnd && f.fetched.After(f.caughtUp):
		f.caughtUp = f.fetched
	}
	if f.stuck++; fetch.Offset != f.end || fetch.Offset >= f.leaderEnd {
		f.stuck = 0
	} else if f.stuck == stuckFetches {
		go r.scrubFrom(fetch.Offset, 2*fetch.MaxBytes) // what it is sent may be damaged
	}
	startMoved := f.start != from.Start
	f.start, f.end, f.brokerEpoch, f.fetched, f.leaderEnd = from.Start, fetch.Offset, from.Epoch, now, r.stored
	if r.advanceHighWatermark() || startMoved {
		r.announce()
	}
	if !r.countsAsInSync(from.ID) && r.hasCaughtUp(f) && !slices.Contains(r.role.Offline, from.ID) {
		r.manager.needsAttention(r)
	}
	return nil
}

const stuckFetches = 5

func (r *Replica) hasCaughtUp(f *progress) bool { return f.end >= max(r.highWatermark, r.epochStart()) }

// proposal returns the change of the ISR that the leader wants, or nil. One that
// has not shown in the metadata is repeated as it was.
func (r *Replica) proposal(image *metadata.Image, now time.Time) *metadata.ISRChange {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.proposed != nil || !r.leads() || r.fault != nil {
		return r.proposed
	}
	c := metadata.ISRChange{Ref: r.ref(), Version: r.role.Version, MinISR: r.settings.MinInSync}
	maxLag := r.manager.config.Broker.Cluster.MaxLag
	for _, id := range r.role.Replicas {
		switch f, inSync := r.followers[id], slices.Contains(r.role.ISR, id); {
		case f == nil:
		case inSync && f.end != r.stored && now.Sub(f.caughtUp) > maxLag:
			c.Remove = append(c.Remove, id)
		case !inSync && r.hasCaughtUp(f) && now.Sub(f.fetched) < maxLag && image.Usable(&r.role, id) && image.Brokers[id].Epoch == f.brokerEpoch:
			if c.Add == nil {
				c.Add = map[int32]uint64{}
			}
			c.Add[id] = f.brokerEpoch
		}
	}
	if c.Add != nil || c.Remove != nil || !r.agreesOnMinISR() {
		r.proposed = &c
	}
	return r.proposed
}

// awaitFollowersFrom waits until no replica in sync has a record below offset.
func (r *Replica) awaitFollowersFrom(ctx context.Context, offset int64) error {
	for {
		r.mu.Lock()
		err, moved := r.serves(AnyEpoch), r.nextMove()
		behind := slices.ContainsFunc(r.role.ISR, func(id int32) bool { return r.followers[id] != nil && max(r.followers[id].start, 0) < offset })
		r.mu.Unlock()
		if err != nil || !behind {
			return err
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return kerrors.Refuse(kerr.RequestTimedOut, "the leader has deleted the records, and not every follower yet")
		}
	}
}
