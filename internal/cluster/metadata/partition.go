package metadata

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/kafka/kerrors"
)

// A Partition says who holds a partition and who leads it.
//
// Every member of ISR and of Eligible has every committed record, and only those
// are elected, unless an election is asked to be unclean.
type Partition struct {
	Replicas []int32  `json:"replicas"` // the preferred leader first
	Since    []uint64 `json:"since"`    // for each, the index at which it was assigned
	ISR      []int32  `json:"isr"`
	// Eligible left the ISR when it fell below MinISR. A leader commits nothing
	// while that lasts, so they miss nothing.
	Eligible []int32 `json:"eligible,omitempty"`
	MinISR   int     `json:"minISR"`
	// Awaited is the directory of the last that was trusted, once its node has come
	// back with another. It may only have been mislaid.
	Awaited ID `json:"awaited,omitzero"`
	// Offline have said that they cannot use their files.
	Offline []int32 `json:"offline,omitempty"`

	Leader      int32 `json:"leader"`
	LeaderEpoch int32 `json:"leaderEpoch"`
	Version     int32 `json:"version"` // rises with every change

	// During a reassignment, Replicas is the old ones and then Adding.
	Target []int32 `json:"target,omitempty"`
	Adding []int32 `json:"adding,omitempty"`
	// Narrowed says that a reassignment has lowered the replication factor.
	Narrowed bool `json:"narrowed,omitempty"`
}

// Factor returns the replication factor, which a reassignment changes only at its end.
func (p *Partition) Factor() int { return len(p.Replicas) - len(p.Adding) }

// CanCommit reports whether enough replicas are in sync.
func (p *Partition) CanCommit() bool { return len(p.ISR) >= min(p.MinISR, p.Factor()) }

// Trusts reports whether a replica may be elected for what it has.
func (p *Partition) Trusts(id int32) bool {
	return slices.Contains(p.ISR, id) || slices.Contains(p.Eligible, id)
}

// AssignedAt returns the index at which a broker got its replica.
func (p *Partition) AssignedAt(id int32) uint64 { return p.Since[slices.Index(p.Replicas, id)] }

func (p *Partition) equal(q *Partition) bool {
	return p.Leader == q.Leader && p.LeaderEpoch == q.LeaderEpoch && p.Version == q.Version && p.MinISR == q.MinISR && p.Awaited == q.Awaited &&
		slices.Equal(p.ISR, q.ISR) && slices.Equal(p.Eligible, q.Eligible) && slices.Equal(p.Offline, q.Offline) &&
		slices.Equal(p.Replicas, q.Replicas) && slices.Equal(p.Target, q.Target)
}

func only(ids []int32, keep func(int32) bool) []int32 {
	if !slices.ContainsFunc(ids, func(id int32) bool { return !keep(id) }) {
		return ids
	}
	return slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return !keep(id) })
}

func minus(ids []int32, id int32) []int32 {
	return only(ids, func(other int32) bool { return other != id })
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

// leave takes a replica that has all it acknowledged out of the ISR. It stays
// eligible, if settle finds that nothing can be committed without it.
func (p *Partition) leave(id int32) {
	if slices.Contains(p.ISR, id) {
		p.ISR, p.Eligible = minus(p.ISR, id), plus(p.Eligible, id)
	}
}

// doubt is for a replica that may have lost some. It stays eligible only if no other is.
func (p *Partition) doubt(id int32) {
	if p.leave(id); len(p.ISR) > 0 || len(p.Eligible) > 1 {
		p.Eligible = minus(p.Eligible, id)
	}
}

// Usable reports whether a replica could lead or follow now.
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

func (p *Partition) lead(id int32) {
	if id != p.Leader {
		p.Leader, p.LeaderEpoch = id, p.LeaderEpoch+1
	}
}

// settle makes a partition whole after any edit.
func (m *Image) settle(p *Partition) {
	if p.Target != nil && len(only(p.Target, among(p.ISR))) == len(p.Target) {
		p.keepOnly(p.Target)
	}
	if !slices.Contains(p.ISR, p.Leader) {
		if len(p.ISR) == 0 {
			if id := m.firstUsable(p, among(p.Eligible)); id != NoLeader {
				p.ISR = []int32{id}
				p.Leader = NoLeader // so that it too gets a new epoch
			}
		}
		p.lead(m.firstUsable(p, among(p.ISR)))
	}
	if len(p.ISR) > 0 {
		p.Awaited = ID{}
	}
	if p.Eligible = only(p.Eligible, func(id int32) bool { return !slices.Contains(p.ISR, id) }); p.CanCommit() {
		p.Eligible = nil
	}
}

// keepOnly ends a reassignment with these replicas.
func (p *Partition) keepOnly(replicas []int32) {
	since := make([]uint64, len(replicas))
	for i, id := range replicas {
		since[i] = p.AssignedAt(id)
	}
	kept := among(replicas)
	p.Replicas, p.Since, p.Target, p.Adding = replicas, since, nil, nil
	p.ISR, p.Eligible, p.Offline = only(p.ISR, kept), only(p.Eligible, kept), only(p.Offline, kept)
}

// ChangeISRs is what leaders ask for their partitions.
type ChangeISRs struct {
	Changes []ISRChange `json:"changes"`
}

// An ISRChange counts only if the partition is still at Version. It then raises
// the version whatever else it does, so that no copy of it counts later.
type ISRChange struct {
	Ref
	Version int32   `json:"version"`
	Remove  []int32 `json:"remove,omitempty"`
	// Add has the broker epoch under which each was seen to have caught up.
	Add    map[int32]uint64 `json:"add,omitempty"`
	MinISR int              `json:"minISR"`
}

func (ChangeISRs) kind() string { return "changeISRs" }

func (c ChangeISRs) apply(m *Image) error {
	editEach(m, c.Changes, func(c ISRChange) Ref { return c.Ref }, func(c ISRChange, p *Partition) {
		if c.Version != p.Version {
			return
		}
		p.Version, p.MinISR = p.Version+1, max(c.MinISR, 1)
		for _, id := range p.Replicas {
			if epoch, ok := c.Add[id]; ok && m.Usable(p, id) && m.Brokers[id].Epoch == epoch {
				p.ISR = plus(p.ISR, id)
			} else if slices.Contains(c.Remove, id) {
				p.leave(id)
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

func (ReportReplicas) kind() string { return "reportReplicas" }

func (c ReportReplicas) apply(m *Image) error {
	if err := c.check(m); err != nil {
		return err
	}
	editEach(m, c.Up, self, func(_ Ref, p *Partition) { p.Offline = minus(p.Offline, c.ID) })
	editEach(m, c.Down, self, func(_ Ref, p *Partition) {
		if slices.Contains(p.Replicas, c.ID) && !slices.Contains(p.Offline, c.ID) {
			p.doubt(c.ID)
			// It may now throw its log away, so no fetch from before may vouch for it.
			p.Offline, p.LeaderEpoch = plus(p.Offline, c.ID), p.LeaderEpoch+1
		}
	})
	return nil
}

func self(ref Ref) Ref { return ref }

// Elect gives partitions their preferred leader. If it is unclean, it gives those
// without a leader any replica that is up, and so may lose records.
type Elect struct {
	Partitions []Ref `json:"partitions"`
	Unclean    bool  `json:"unclean,omitempty"`
}

func (Elect) kind() string { return "elect" }

// Winner returns who would be elected, or why nobody.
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
	editEach(m, c.Partitions, self, func(_ Ref, p *Partition) {
		if id, err := c.Winner(m, p); err == nil {
			if p.lead(id); c.Unclean {
				p.ISR, p.Eligible = []int32{id}, nil
			}
		}
	})
	return nil
}

// Reassign moves partitions. The new replicas copy, and the old ones go once all
// of the new are in sync.
type Reassign struct {
	Moves []Move `json:"moves"`
}

// A Move with a nil Target cancels.
type Move struct {
	Ref
	Target []int32 `json:"target"`
}

func (Reassign) kind() string { return "reassign" }

// Check returns why the move would be passed over on m.
func (c Move) Check(m *Image) error {
	p := m.Partition(c.Ref)
	switch {
	case p == nil:
		return kerrors.Refuse(kerr.UnknownTopicOrPartition, "there is no such partition")
	case c.Target == nil && p.Target == nil:
		return kerrors.Refuse(kerr.NoReassignmentInProgress, "the partition is not being moved")
	case c.Target != nil && len(c.Target) == 0:
		return kerrors.Refuse(kerr.InvalidReplicaAssignment, "a partition needs a replica")
	case len(p.Adding) > 0 && !slices.ContainsFunc(slices.Concat(p.Replicas[:p.Factor()], c.Target), p.Trusts):
		return kerrors.Refuse(kerr.InvalidReplicaAssignment, "only replicas that would be dropped have every record")
	}
	return m.checkReplicas(c.Target)
}

func (c Reassign) apply(m *Image) error {
	sound := slices.DeleteFunc(slices.Clone(c.Moves), func(move Move) bool { return move.Check(m) != nil })
	editEach(m, sound, func(move Move) Ref { return move.Ref }, func(move Move, p *Partition) {
		old := slices.Clone(p.Replicas[:p.Factor()])
		p.keepOnly(slices.Concat(old, only(p.Adding, among(move.Target))))
		for _, id := range move.Target {
			if !slices.Contains(p.Replicas, id) {
				p.Replicas, p.Since = append(p.Replicas, id), append(p.Since, m.Index)
				p.LeaderEpoch++ // it may have had a replica before, whose fetches must not count
			}
		}
		p.Target, p.Adding = move.Target, p.Replicas[len(old):]
		if move.Target != nil && len(move.Target) != len(old) {
			p.Narrowed = len(move.Target) < len(old)
		}
	})
	return nil
}
