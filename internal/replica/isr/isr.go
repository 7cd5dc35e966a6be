// Package isr has the rules for one partition's in-sync replicas (ISR) and high watermark.
// It is pure: the caller gives it the partition's metadata, the followers' fetches, the
// log's offsets and the time, and does the locking.
//
// A follower acknowledges records by fetching from the offset after them. The leader raises
// the high watermark to the lowest log end offset in the ISR. Only the controller changes
// the ISR, so the leader proposes a change, and learns the outcome from the metadata.
//
// These things always hold:
//
//   - Every replica that might be elected has every record below the high watermark. So a
//     follower holds the high watermark back from the moment that its return is proposed,
//     and until its removal shows in the metadata.
//   - No replica that might be elected has a record whose deletion was acknowledged. So a deletion
//     waits for all of those, and a follower takes the log start offset before it returns.
//   - The high watermark stands still while the ISR is smaller than min.insync.replicas.
//     The replicas that left last therefore miss nothing, and are eligible leader replicas.
//   - At most one proposal is pending. It is repeated unchanged until the partition's version
//     moves, since the controller may still receive an earlier copy of it.
//
// The scripts in testdata show each rule at work.
package isr

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
)

// stuckFetches is how many fetches in a row a follower may be sent records and store none.
const stuckFetches = 5

// State is one replica's view of its partition's replication.
type State struct {
	// Role is the partition's metadata. Only [State.SetRole] changes it.
	Role metadata.Partition
	// HighWatermark is the offset below which records are committed. This package only
	// raises it. The caller lowers it when the log is truncated.
	HighWatermark int64

	self       int32
	ref        metadata.Ref
	minISR     int   // the topic's min.insync.replicas
	everywhere int64 // see [State.ReplicatedEverywhere]

	// A leader has these, and forgets them with its leader epoch.
	followers map[int32]*progress
	proposed  *metadata.ISRChange
}

// progress is what a leader knows of one follower.
type progress struct {
	logStart, logEnd int64 // -1 until the follower has fetched
	brokerEpoch      uint64
	caughtUp         time.Time // when the follower last had all that the leader had

	fetched   time.Time // the time of the last fetch
	leaderEnd int64     // the leader's log end offset at that time
	stuck     int       // see stuckFetches
}

// Log is where the leader's log stands.
type Log struct {
	// Start is the log start offset.
	Start int64
	// End is the log end offset, without the records that are still on their way to the disk.
	End int64
	// EpochStart is the offset at which the current leader epoch begins.
	EpochStart int64
}

// New returns the state of broker self's replica of a partition, which has no role yet.
func New(self int32, ref metadata.Ref, highWatermark int64) State {
	return State{self: self, ref: ref, HighWatermark: highWatermark, Role: metadata.Partition{Leader: metadata.NoLeader}}
}

// SetRole takes the partition's latest metadata, and the topic's min.insync.replicas.
func (s *State) SetRole(role metadata.Partition, minISR int, now time.Time) {
	was := s.Role
	s.Role, s.minISR = role, minISR
	if role.LeaderEpoch != was.LeaderEpoch || role.Leader != was.Leader {
		s.followers, s.proposed = nil, nil
	}
	if role.Version != was.Version {
		s.proposed = nil
	}
	if !s.Leads() || !s.Replicated() {
		s.followers = nil
		return
	}
	if s.followers == nil {
		s.followers = map[int32]*progress{}
	}
	maps.DeleteFunc(s.followers, func(id int32, _ *progress) bool { return !slices.Contains(role.Replicas, id) })
	// A follower that is new, or new in the ISR, gets the whole of replica.lag.time.max.ms.
	for _, id := range role.Replicas {
		switch {
		case id == s.self:
		case s.followers[id] == nil:
			s.followers[id] = &progress{logStart: -1, logEnd: -1, caughtUp: now}
		case slices.Contains(role.ISR, id) && !slices.Contains(was.ISR, id):
			s.followers[id].caughtUp = now
		}
	}
}

// Leads reports whether this replica is the leader.
func (s *State) Leads() bool { return s.Role.Leader == s.self }

// Replicated reports whether the partition has other replicas.
func (s *State) Replicated() bool { return len(s.Role.Replicas) > 1 }

// InSync reports whether this replica is in the ISR.
func (s *State) InSync() bool { return slices.Contains(s.Role.ISR, s.self) }

// AnotherInSync reports whether the ISR has a replica other than this one.
func (s *State) AnotherInSync() bool {
	return slices.ContainsFunc(s.Role.ISR, func(id int32) bool { return id != s.self })
}

// Electable reports whether this replica is in the ISR or an eligible leader replica.
func (s *State) Electable() bool { return s.Role.Trusts(s.self) }

// ReportedOffline reports whether the controller has this replica down as offline.
func (s *State) ReportedOffline() bool { return slices.Contains(s.Role.Offline, s.self) }

// MinISR returns min.insync.replicas, or the replication factor if that is lower.
func (s *State) MinISR() int { return min(s.minISR, s.Role.Factor()) }

// UnderMinISR reports whether the ISR is too small for acks=all.
func (s *State) UnderMinISR() bool { return len(s.Role.ISR) < s.MinISR() }

// MinISRIsStale reports whether this leader has yet to tell the controller of a change of
// min.insync.replicas, by which the controller picks the eligible leader replicas.
func (s *State) MinISRIsStale() bool {
	return s.Leads() && min(s.Role.MinISR, s.Role.Factor()) != s.MinISR()
}

// Advance raises a leader's high watermark as far as the ISR allows, and reports whether it
// moved. The ISR must meet both the topic's minimum and the one that the controller knows.
func (s *State) Advance(logEnd int64) bool {
	if !s.Leads() || !s.Role.CanCommit() || s.UnderMinISR() {
		return false
	}
	committed := logEnd
	for _, id := range s.Role.Replicas {
		if f := s.followers[id]; f != nil && s.mayBeInISR(id) {
			committed = min(committed, f.logEnd)
		}
	}
	moved := committed > s.HighWatermark
	s.HighWatermark = max(s.HighWatermark, committed)
	return moved
}

// mayBeInISR also counts a follower that the controller may have added already.
func (s *State) mayBeInISR(id int32) bool {
	if s.proposed != nil {
		if _, added := s.proposed.Add[id]; added {
			return true
		}
	}
	return slices.Contains(s.Role.ISR, id)
}

// CheckFollower refuses a fetch that proves nothing about a follower's log: one from a broker that
// has no replica, without the current leader epoch, or from before the follower's last restart.
func (s *State) CheckFollower(from metadata.Incarnation, leaderEpoch int32) error {
	if f := s.followers[from.ID]; f == nil || leaderEpoch != s.Role.LeaderEpoch || from.Epoch < f.brokerEpoch {
		return kerrors.Refuse(kerr.NotLeaderForPartition, "broker %d is no follower here", from.ID)
	}
	return nil
}

// Effects are what the leader has to do about a follower's fetch.
type Effects struct {
	// Moved says that the high watermark, the follower's log start offset or
	// [State.ReplicatedEverywhere] may have changed.
	Moved bool
	// MayJoin says that [State.Propose] may now add the follower to the ISR.
	MayJoin bool
	// Stuck says that the follower keeps refusing the same records, which may be damaged.
	Stuck bool
}

// Fetched takes a fetch as a follower's word that it has stored the offsets from logStart up
// to logEnd. The fetch has passed [State.CheckFollower], and does not diverge from the log.
func (s *State) Fetched(from metadata.Incarnation, logStart, logEnd int64, log Log, now time.Time) Effects {
	f := s.followers[from.ID]
	switch {
	case logEnd >= log.End:
		f.caughtUp = now
	case logEnd >= f.leaderEnd && f.fetched.After(f.caughtUp):
		// Under steady writes a follower is never at the end, only where the end was a fetch ago.
		f.caughtUp = f.fetched
	}
	if logEnd == f.logEnd && logEnd < f.leaderEnd {
		f.stuck++
	} else {
		f.stuck = 0
	}
	moved := f.logStart != logStart || f.logEnd != logEnd && min(f.logEnd, logEnd) < s.HighWatermark
	f.logStart, f.logEnd, f.brokerEpoch, f.fetched, f.leaderEnd = logStart, logEnd, from.Epoch, now, log.End
	return Effects{
		Moved:   s.Advance(log.End) || moved,
		MayJoin: s.mayJoin(from.ID, log),
		Stuck:   f.stuck == stuckFetches,
	}
}

func (s *State) mayJoin(id int32, log Log) bool {
	return !s.mayBeInISR(id) && s.couldLead(s.followers[id], log) && !slices.Contains(s.Role.Offline, id)
}

// Idle reports whether a fetch that has passed [State.CheckFollower] only repeats one that found the follower
// with the whole log. Until the log or the role changes, such fetches can be left to [State.FetchedAgain].
func (s *State) Idle(from metadata.Incarnation, logStart, logEnd int64, log Log) bool {
	f := s.followers[from.ID]
	repeats := f.brokerEpoch == from.Epoch && f.logStart == logStart && f.logEnd == logEnd && f.leaderEnd == log.End
	return repeats && logEnd >= log.End && !s.mayJoin(from.ID, log)
}

// FetchedAgain stands for any number of idle fetches, of which the last came at the given time.
func (s *State) FetchedAgain(from metadata.Incarnation, at time.Time) {
	f := s.followers[from.ID]
	if f == nil || f.brokerEpoch != from.Epoch || f.logEnd < f.leaderEnd || !at.After(f.fetched) {
		return
	}
	f.fetched = at
	if at.After(f.caughtUp) {
		f.caughtUp = at
	}
}

// couldLead reports whether a follower has every committed record and no deleted one. It also asks for the
// start of the leader epoch, since a new leader's high watermark may be behind what its predecessor committed.
func (s *State) couldLead(f *progress, log Log) bool {
	start := min(log.Start, s.HighWatermark) // a follower deletes no further than the high watermark
	return f.logEnd >= max(s.HighWatermark, log.EpochStart) && max(f.logStart, 0) >= start
}

// Propose returns the change of the ISR that a leader wants, or nil. It drops the followers that
// have not caught up within maxLag, and adds those that have every committed record. An addition
// names the follower's broker epoch, so the controller passes it over if the follower has restarted.
//
// The full brokers have no room for records. They leave the ISR, the leader too, as far as it can
// commit without them. They stay or return where it cannot, since offset commits and markers still fit.
func (s *State) Propose(image *metadata.Image, log Log, full []int32, maxLag time.Duration, now time.Time) *metadata.ISRChange {
	if s.proposed != nil || !s.Leads() {
		return s.proposed
	}
	c := metadata.ISRChange{Ref: s.ref, Version: s.Role.Version, MinISR: s.minISR}
	var caughtUp []int32
	for _, id := range s.Role.Replicas {
		f, inSync := s.followers[id], slices.Contains(s.Role.ISR, id)
		switch {
		case f == nil:
		case inSync && f.logEnd != log.End && now.Sub(f.caughtUp) > maxLag:
			c.Remove = append(c.Remove, id)
		case !inSync && s.couldLead(f, log) && now.Sub(f.fetched) < maxLag && image.Usable(&s.Role, id) && image.Brokers[id].Epoch == f.brokerEpoch:
			caughtUp = append(caughtUp, id)
		}
	}
	c.Remove = append(c.Remove, s.spareFull(full, c.Remove)...)
	for _, ofFullBrokers := range []bool{false, true} {
		for _, id := range caughtUp {
			needed := len(s.Role.ISR)-len(c.Remove)+len(c.Add) < s.MinISR()
			if slices.Contains(full, id) != ofFullBrokers || ofFullBrokers && !needed {
				continue
			}
			if c.Add == nil {
				c.Add = map[int32]uint64{}
			}
			c.Add[id] = s.followers[id].brokerEpoch
		}
	}
	if c.Add != nil || c.Remove != nil || s.MinISRIsStale() {
		s.proposed = &c
	}
	return s.proposed
}

// spareFull returns the full members that the ISR can commit without, once the lagging ones are gone.
// The leader comes last, and stays unless a member with room can take over.
func (s *State) spareFull(full, lagging []int32) (spare []int32) {
	if len(full) == 0 {
		return nil
	}
	left := slices.DeleteFunc(slices.Clone(s.Role.ISR), func(id int32) bool { return slices.Contains(lagging, id) })
	for _, id := range left {
		if id != s.self && slices.Contains(full, id) {
			spare = append(spare, id)
		}
	}
	if slices.Contains(full, s.self) && len(left) > len(spare)+1 {
		spare = append(spare, s.self)
	}
	return spare[:min(len(spare), max(len(left)-s.MinISR(), 0))]
}

// Follow takes the offsets in the leader's answer to a follower whose log ends at logEnd.
func (s *State) Follow(leadersHighWatermark, replicatedEverywhere, logEnd int64) {
	s.HighWatermark = max(s.HighWatermark, min(leadersHighWatermark, logEnd))
	s.everywhere = replicatedEverywhere
}

// ReplicatedEverywhere returns an offset below which every replica has the log, in the ISR or
// not. Compaction keeps the tombstones and control markers from there on.
func (s *State) ReplicatedEverywhere() int64 {
	if s.Leads() {
		s.everywhere = s.HighWatermark
		for _, f := range s.followers {
			s.everywhere = min(s.everywhere, max(f.logEnd, 0))
		}
	}
	return s.everywhere
}

// KeepsBelow reports whether a follower that might be elected may still have records below an offset.
func (s *State) KeepsBelow(offset int64) bool {
	for id, f := range s.followers {
		if (s.mayBeInISR(id) || s.Role.Trusts(id)) && max(f.logStart, 0) < offset {
			return true
		}
	}
	return false
}

// Agreed reports whether every replica that might be elected has exactly the leader's log, which ends at
// logEnd. The high watermark says less, since a follower that has yet to hear from this leader may have more.
func (s *State) Agreed(logEnd int64) bool {
	for id, f := range s.followers {
		if s.mayBeInISR(id) && f.logEnd != logEnd {
			return false
		}
	}
	return s.Role.CanCommit() && s.HighWatermark >= logEnd
}

// Lag returns the most offsets of the leader's log that any follower lacks.
func (s *State) Lag(logStart, logEnd int64) (most int64) {
	for _, f := range s.followers {
		most = max(most, logEnd-max(f.logEnd, logStart))
	}
	return most
}
