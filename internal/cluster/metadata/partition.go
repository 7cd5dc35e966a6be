package metadata

// This file has the controller's rules for who is in sync and who leads.
//
// A record is committed once it is below the high watermark, and the aim is that every leader
// has every committed record. The controller never sees a log, so it goes by two sets:
//
//   - The ISR. A leader commits a record only once all of the ISR has it.
//   - The eligible leader replicas, as in Kafka's KIP-966. While the ISR is smaller than
//     min.insync.replicas, or than the replication factor if that is lower, the high watermark
//     stands still. So a replica that leaves an ISR which is then too small still has every
//     committed record, for as long as the ISR stays too small.
//
// A replica moves between them like this:
//
//	from           to        when
//	ISR            Eligible  it is fenced, lags, or restarts with all its records (leaveISR)
//	Eligible       neither   the ISR is large enough, which it may be at once
//	either         neither   it may have lost records, as to damage or a power cut (distrust)
//	any            ISR       its leader reports that it has caught up, or it is elected
//
// Commands edit these sets, and restoreInvariants runs after each edit. If the leader is then not
// in the ISR, it elects the first usable replica that is. If the ISR is empty, it elects the first
// usable one that is eligible. Without either, the partition has no leader. Only [Elect] names a
// leader itself.
//
// These things always hold:
//
//   - The leader, if there is one, is in the ISR, and no replica is in both sets.
//   - Only members of the two sets are elected, unless an election is asked to be unclean.
//   - Short of an unclean election, they all have every committed record, with one exception:
//     the only member left stays eligible even if it may have lost some, since no replica is
//     known to have more.
//   - The leader epoch rises with each change of leader. It also rises when a replica may
//     empty its log and copy it again, so that no earlier fetch of that replica counts as an
//     acknowledgement.

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/kafka/kerrors"
)

// A Partition says which brokers hold a partition, and which of them leads it.
type Partition struct {
	Replicas []int32  `json:"replicas"` // the preferred leader first
	Since    []uint64 `json:"since"`    // for each replica, the metadata index at which it was assigned
	ISR      []int32  `json:"isr"`
	// Eligible are the eligible leader replicas. There are none while [Partition.CanCommit].
	Eligible []int32 `json:"eligible,omitempty"`
	// MinISR is the min.insync.replicas that the leader goes by. A leader whose topic's setting
	// has changed asks for the new value here, and goes by it only once it is stored, so that the
	// leader and the controller agree on when the high watermark stands still.
	MinISR int `json:"minISR"`
	// Awaited is the id of a data directory that held the only eligible replica, and whose node
	// has since registered with an empty directory. Perhaps the old disk is merely not mounted,
	// so the partition stays leaderless. [RegisterBroker] sets this, and makes the replica
	// eligible again if that directory returns.
	Awaited ID `json:"awaited,omitzero"`
	// Offline are the replicas whose brokers have reported that they cannot use the files.
	Offline []int32 `json:"offline,omitempty"`

	Leader      int32 `json:"leader"`
	LeaderEpoch int32 `json:"leaderEpoch"`
	Version     int32 `json:"version"` // Kafka's partition epoch, which rises with every change

	// Target is the replicas that a reassignment in progress is to end with, and Adding those
	// of them that are new. Replicas is meanwhile the old replicas, followed by Adding.
	Target []int32 `json:"target,omitempty"`
	Adding []int32 `json:"adding,omitempty"`
	// Narrowed says that the last reassignment to another replication factor asked for a lower
	// one, even if it was cancelled. The controller then does not raise the factor, as it otherwise does for internal topics.
	Narrowed bool `json:"narrowed,omitempty"`
}

// Factor returns the replication factor, which a reassignment changes only at its end.
func (p *Partition) Factor() int { return len(p.Replicas) - len(p.Adding) }

// CanCommit reports whether the ISR is large enough for the high watermark to advance.
func (p *Partition) CanCommit() bool { return len(p.ISR) >= min(p.MinISR, p.Factor()) }

// Trusts reports whether a replica is in the ISR or eligible, and so may win a clean election.
func (p *Partition) Trusts(id int32) bool {
	return slices.Contains(p.ISR, id) || slices.Contains(p.Eligible, id)
}

// AssignedAt returns the metadata index at which a broker got its replica. A replica that
// has moved away and back has a later index.
func (p *Partition) AssignedAt(id int32) uint64 { return p.Since[slices.Index(p.Replicas, id)] }

// equal leaves out Since, Adding and Narrowed, which change only together with Replicas or Target.
func (p *Partition) equal(q *Partition) bool {
	return p.Leader == q.Leader && p.LeaderEpoch == q.LeaderEpoch && p.Version == q.Version && p.MinISR == q.MinISR && p.Awaited == q.Awaited &&
		slices.Equal(p.ISR, q.ISR) && slices.Equal(p.Eligible, q.Eligible) && slices.Equal(p.Offline, q.Offline) &&
		slices.Equal(p.Replicas, q.Replicas) && slices.Equal(p.Target, q.Target)
}

// filter, minus and plus never write to ids, since older images of the metadata share that slice.
func filter(ids []int32, keep func(int32) bool) []int32 {
	if !slices.ContainsFunc(ids, func(id int32) bool { return !keep(id) }) {
		return ids
	}
	return slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return !keep(id) })
}

func minus(ids []int32, id int32) []int32 {
	return filter(ids, func(other int32) bool { return other != id })
}

func plus(ids []int32, id int32) []int32 {
	if slices.Contains(ids, id) {
		return ids
	}
	return append(slices.Clip(ids), id)
}

func among(ids []int32) func(int32) bool {
	return func(id int32) bool { return slices.Contains(ids, id) }
}

// leaveISR takes out a replica that still has all that it acknowledged. The replica becomes
// eligible, and restoreInvariants undoes that if the ISR can commit without it.
func (p *Partition) leaveISR(id int32) {
	if slices.Contains(p.ISR, id) {
		p.ISR, p.Eligible = minus(p.ISR, id), plus(p.Eligible, id)
	}
}

// distrust takes out a replica that may have lost records. The replica stays eligible only
// if no other is in the ISR or eligible.
func (p *Partition) distrust(id int32) {
	p.leaveISR(id)
	if len(p.ISR) > 0 || len(p.Eligible) > 1 {
		p.Eligible = minus(p.Eligible, id)
	}
}

// Usable reports whether a replica could lead or follow now: it is neither fenced nor offline.
func (m *Image) Usable(p *Partition, id int32) bool {
	return m.Serves(id) && !slices.Contains(p.Offline, id)
}

// firstUsable returns the most preferred replica that is usable and passes a test.
func (m *Image) firstUsable(p *Partition, test func(int32) bool) int32 {
	for _, id := range p.Replicas {
		if test(id) && m.Usable(p, id) {
			return id
		}
	}
	return NoLeader
}

func (p *Partition) setLeader(id int32) {
	if id != p.Leader {
		p.Leader, p.LeaderEpoch = id, p.LeaderEpoch+1
	}
}

// restoreInvariants follows every edit. It ends a reassignment whose target is all in sync,
// elects a leader if the present one is not in the ISR, and drops the replicas that are no longer eligible.
func (m *Image) restoreInvariants(p *Partition) {
	if p.targetIsInSync() {
		p.keepOnly(p.Target)
	}
	if !slices.Contains(p.ISR, p.Leader) {
		if len(p.ISR) == 0 {
			if id := m.firstUsable(p, among(p.Eligible)); id != NoLeader {
				p.ISR = []int32{id}
				p.Leader = NoLeader // so that the epoch rises even if the same replica leads again
			}
		}
		p.setLeader(m.firstUsable(p, among(p.ISR)))
	}
	if len(p.ISR) > 0 {
		p.Awaited = ID{}
	}
	p.Eligible = filter(p.Eligible, func(id int32) bool { return !slices.Contains(p.ISR, id) })
	if p.CanCommit() {
		p.Eligible = nil
	}
}

func (p *Partition) targetIsInSync() bool {
	return p.Target != nil && len(filter(p.Target, among(p.ISR))) == len(p.Target)
}

// keepOnly ends a reassignment with these replicas.
func (p *Partition) keepOnly(replicas []int32) {
	since := make([]uint64, len(replicas))
	for i, id := range replicas {
		since[i] = p.AssignedAt(id)
	}
	kept := among(replicas)
	p.Replicas, p.Since, p.Target, p.Adding = replicas, since, nil, nil
	p.ISR, p.Eligible, p.Offline = filter(p.ISR, kept), filter(p.Eligible, kept), filter(p.Offline, kept)
}

// ChangeISRs is Kafka's AlterPartition: the changes that a leader asks for in its partitions.
type ChangeISRs struct {
	Changes []ISRChange `json:"changes"`
}

// An ISRChange counts only if the partition is still at Version. It then raises the version
// even if it changes nothing else, so that a delayed copy of it cannot count later.
type ISRChange struct {
	Ref
	Version int32   `json:"version"`
	Remove  []int32 `json:"remove,omitempty"`
	// Add has the broker epoch under which each replica was seen to have caught up.
	// A broker that has restarted since then may have lost records, and is not added.
	Add    map[int32]uint64 `json:"add,omitempty"`
	MinISR int              `json:"minISR"`
}

func (c ChangeISRs) apply(m *Image) error {
	editEach(m, c.Changes, func(c ISRChange, p *Partition) {
		if c.Version != p.Version {
			return
		}
		p.Version, p.MinISR = p.Version+1, max(c.MinISR, 1)
		for _, id := range p.Replicas {
			if epoch, ok := c.Add[id]; ok && m.Usable(p, id) && m.Brokers[id].Epoch == epoch {
				p.ISR = plus(p.ISR, id)
			} else if slices.Contains(c.Remove, id) {
				p.leaveISR(id)
			}
		}
	})
	return nil
}

// ReportReplicas tells which of a broker's replicas have gone offline, or come back.
type ReportReplicas struct {
	Incarnation
	Down []Ref `json:"down,omitempty"`
	Up   []Ref `json:"up,omitempty"`
}

func (c ReportReplicas) apply(m *Image) error {
	if err := c.check(m); err != nil {
		return err
	}
	editEach(m, c.Up, func(_ Ref, p *Partition) { p.Offline = minus(p.Offline, c.ID) })
	editEach(m, c.Down, func(_ Ref, p *Partition) {
		if slices.Contains(p.Replicas, c.ID) && !slices.Contains(p.Offline, c.ID) {
			p.distrust(c.ID)
			// The replica may now throw its log away, so its earlier fetches must not count.
			p.Offline, p.LeaderEpoch = plus(p.Offline, c.ID), p.LeaderEpoch+1
		}
	})
	return nil
}

// Elect gives partitions their preferred leader, if that is in the ISR. An unclean election
// instead gives leaderless partitions any usable replica, and so may lose committed records.
type Elect struct {
	Partitions []Ref `json:"partitions"`
	Unclean    bool  `json:"unclean,omitempty"`
}

// Winner returns the replica that would be elected, or Kafka's error for why none would.
func (c Elect) Winner(m *Image, p *Partition) (int32, error) {
	switch preferred := p.Replicas[0]; {
	case c.Unclean && p.Leader != NoLeader, !c.Unclean && p.Leader == preferred:
		return NoLeader, kerr.ElectionNotNeeded
	case !c.Unclean && !slices.Contains(p.ISR, preferred):
		return NoLeader, kerr.PreferredLeaderNotAvailable
	case !c.Unclean:
		return preferred, nil
	}
	if id := m.firstUsable(p, among(p.Replicas)); id != NoLeader {
		return id, nil
	}
	return NoLeader, kerr.EligibleLeadersNotAvailable
}

func (c Elect) apply(m *Image) error {
	editEach(m, c.Partitions, func(_ Ref, p *Partition) {
		if id, err := c.Winner(m, p); err == nil {
			p.setLeader(id)
			if c.Unclean {
				p.ISR, p.Eligible = []int32{id}, nil
			}
		}
	})
	return nil
}

// Reassign moves partitions. The new replicas are added at once and copy the log. The old
// ones go when the whole target is in the ISR. A move replaces any that is in progress.
type Reassign struct {
	Moves []Move `json:"moves"`
}

// A Move is the reassignment of one partition. A nil Target cancels the one in progress.
type Move struct {
	Ref
	Target []int32 `json:"target"`
}

// Check returns why the move is refused. [Reassign] skips such a move, and applies the others.
func (c Move) Check(m *Image) error {
	p := m.Partition(c.Ref)
	switch {
	case p == nil:
		return kerrors.Refuse(kerr.UnknownTopicOrPartition, "there is no such partition")
	case c.Target == nil && p.Target == nil:
		return kerrors.Refuse(kerr.NoReassignmentInProgress, "the partition is not being moved")
	case c.Target != nil && len(c.Target) == 0:
		return kerrors.Refuse(kerr.InvalidReplicaAssignment, "a partition needs a replica")
	// Replacing a move drops its new replicas, which may by now be the only ones in sync.
	case len(p.Adding) > 0 && !slices.ContainsFunc(slices.Concat(p.Replicas[:p.Factor()], c.Target), p.Trusts):
		return kerrors.Refuse(kerr.InvalidReplicaAssignment, "only replicas that would be dropped have every record")
	}
	return m.checkReplicas(c.Target)
}

func (c Reassign) apply(m *Image) error {
	valid := slices.DeleteFunc(slices.Clone(c.Moves), func(move Move) bool { return move.Check(m) != nil })
	editEach(m, valid, func(move Move, p *Partition) {
		old := slices.Clone(p.Replicas[:p.Factor()])
		p.keepOnly(slices.Concat(old, filter(p.Adding, among(move.Target))))
		for _, id := range move.Target {
			if !slices.Contains(p.Replicas, id) {
				p.Replicas, p.Since = append(p.Replicas, id), append(p.Since, m.Index)
				p.LeaderEpoch++ // the broker may have had a replica before, whose fetches must not count
			}
		}
		p.Target, p.Adding = move.Target, p.Replicas[len(old):]
		if move.Target != nil && len(move.Target) != len(old) {
			p.Narrowed = len(move.Target) < len(old)
		}
	})
	return nil
}
