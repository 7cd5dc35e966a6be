package group

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/records"
)

// A group of the consumer protocol (KIP-848) has three kinds of epoch:
//
//  1. The group epoch rises when a member joins or leaves, a subscription changes, or a
//     subscribed topic does.
//  2. The next heartbeat has the assignor compute a target assignment for that epoch.
//  3. Each member's own heartbeats reconcile its current assignment with its target, and
//     bring its member epoch up to the target's epoch.
//
// The group is Assigning between 1 and 2, Reconciling during 3, and then Stable. When its
// target changes, a member goes through these states, and skips those that it does not need:
//
//	       must give up         reports them               their last owners have
//	        partitions            revoked                       revoked them
//	Stable ------------> Unrevoked ------> Unreleased --------------------------> Stable
//	                    (old epoch)       (new epoch, lacks some of its partitions)
//
// A partition always has at most one owner: a member is given no partition that another
// still has assigned or has yet to revoke. A member that does not revoke within its
// rebalance timeout is removed.

// Member epochs with a meaning of their own.
const (
	joinEpoch        = 0
	leaveEpoch       = -1
	staticLeaveEpoch = -2 // a static member's partitions wait for its return until its session times out
)

// A consumerGroup is a group of the consumer protocol.
type consumerGroup struct {
	*group
	epoch       records.Epoch
	targetEpoch int32

	roster[consumerMember]
	owners map[records.TopicIDPartition]*consumerMember

	subscriptions
}

type consumerMember struct {
	id string
	records.Member
	records.Current
	target       records.Assignment
	subscription *subscription
	viewer       Viewer // not stored, so nil until the member's first heartbeat to this machine
	size         int    // its share of the group's bytes

	expires, revokeDeadline time.Time
}

func newConsumerGroup(g *group) *consumerGroup {
	return &consumerGroup{group: g, roster: newRoster[consumerMember](), owners: map[records.TopicIDPartition]*consumerMember{}}
}

func (c *consumerGroup) setMetadata(m *consumerMember, described records.Member) {
	size := len(m.id) + len(described.AppendTo(nil))
	c.bytes, m.size, m.Member = c.bytes+size-m.size, size, described
	if described.InstanceID != nil {
		c.byInstance[*described.InstanceID] = m
	}
	m.subscription = c.subscribe(m.subscription, described.Topics, text(described.Regex), m.viewer)
}

// setAssignment replaces a member's current assignment, and keeps owners in step.
func (c *consumerGroup) setAssignment(m *consumerMember, current records.Current) {
	for _, p := range slices.Concat(m.Assigned, m.Revoking) {
		if c.owners[p] == m {
			delete(c.owners, p)
		}
	}
	m.Current = current
	for _, p := range slices.Concat(m.Assigned, m.Revoking) {
		c.owners[p] = m
	}
}

func (c *consumerGroup) remove(m *consumerMember) {
	c.setAssignment(m, records.Current{})
	c.unsubscribe(m.subscription)
	c.bytes -= m.size
	delete(c.members, m.id)
	if m.InstanceID != nil && c.byInstance[*m.InstanceID] == m {
		delete(c.byInstance, *m.InstanceID)
	}
}

// noteRemoval writes tombstones for a member's records.
func (c *consumerGroup) noteRemoval(id string) {
	for _, kind := range []records.Kind{records.KindCurrent, records.KindTarget, records.KindMember} {
		c.note(kind, id, nil)
	}
}

func (c *consumerGroup) expel(m *consumerMember, now time.Time) {
	c.remove(m)
	c.noteRemoval(m.id)
	c.bumpEpoch()
	c.emptySince = now // read only once the last member has gone
}

func (c *consumerGroup) bumpEpoch() {
	c.epoch = records.Epoch{Epoch: c.epoch.Epoch + 1, TopicsHash: c.topicsHash(c.config.Image())}
	c.note(records.KindGroupEpoch, "", &c.epoch)
}

// applyConsumer takes records in any order, since compaction leaves them so. A nil value
// is a tombstone.
func (g *group) applyConsumer(key records.Key, value records.Value) {
	if g.consumer == nil && value != nil {
		g.consumer, g.classic = newConsumerGroup(g), nil
	}
	c := g.consumer
	if c == nil {
		return
	}
	m := c.members[key.Member]
	if value == nil {
		switch {
		case key.Kind == records.KindGroupEpoch:
			g.consumer = nil
		case key.Kind == records.KindMember && m != nil:
			c.remove(m)
		case key.Kind == records.KindTarget && m != nil:
			m.target = nil
		}
		return
	}
	if m == nil && key.Kind != records.KindGroupEpoch && key.Kind != records.KindTargetEpoch {
		m = &consumerMember{id: key.Member}
		c.members[m.id] = m
		c.setMetadata(m, records.Member{})
	}
	switch v := value.(type) {
	case *records.Member:
		c.setMetadata(m, *v)
	case *records.Target:
		m.target = v.Partitions
	case *records.Current:
		c.setAssignment(m, *v)
	case *records.Epoch:
		if key.Kind == records.KindGroupEpoch {
			c.epoch = *v
		} else {
			c.targetEpoch = v.Epoch
		}
	}
}

func (c *consumerGroup) resume(now time.Time) {
	c.emptySince = now // the log does not say when the last member left, so retention starts over
	for _, m := range c.members {
		c.renewSession(m, now)
		c.setRevokeDeadline(m, now)
	}
}

func (c *consumerGroup) renewSession(m *consumerMember, now time.Time) {
	m.expires = now.Add(c.config.ConsumerSession)
	c.wakeBy(m.expires)
}

func (c *consumerGroup) setRevokeDeadline(m *consumerMember, now time.Time) {
	m.revokeDeadline = time.Time{}
	if m.Progress == records.Unrevoked {
		m.revokeDeadline = now.Add(millis(m.RebalanceTimeoutMillis))
		c.wakeBy(m.revokeDeadline)
	}
}

func (c *consumerGroup) tick(now time.Time) {
	for _, m := range sortedValues(c.members) {
		if deadline := earliest(m.expires, m.revokeDeadline); passed(deadline, now) {
			c.expel(m, now)
		} else {
			c.wakeBy(deadline)
		}
	}
}

func (c *consumerGroup) state() state {
	switch {
	case len(c.members) == 0:
		return empty
	case c.epoch.Epoch > c.targetEpoch:
		return assigning
	}
	for _, m := range c.members {
		if m.Epoch != c.targetEpoch || m.Progress != records.Stable {
			return reconciling
		}
	}
	return stable
}

func (c *consumerGroup) checkEpoch(id string, epoch int32) error {
	switch m := c.members[id]; {
	case m == nil:
		return kerr.UnknownMemberID
	case m.Epoch != epoch:
		return kerr.StaleMemberEpoch
	}
	return nil
}

func (c *consumerGroup) checkCommitter(q *kmsg.OffsetCommitRequest, transactional bool) error {
	err := c.checkEpoch(q.MemberID, q.Generation)
	switch {
	case c.members[q.MemberID] == nil:
	case transactional && err != nil:
		return kerr.IllegalGeneration // the code that TxnOffsetCommit has for it
	case !transactional && q.Version < 9:
		return kerr.UnsupportedVersion
	}
	return err
}

// assignor returns the assignor that most members ask for, or else the first of
// group.consumer.assignors.
func (c *consumerGroup) assignor() string {
	votes := map[string]int{}
	for _, m := range c.members {
		votes[text(m.Assignor)]++
	}
	return slices.MaxFunc(c.config.Assignors, func(a, b string) int { return cmp.Compare(votes[a], votes[b]) })
}

// computeTarget makes the target assignment for the group epoch.
func (c *consumerGroup) computeTarget() {
	members := sortedValues(c.members)
	// Assignors go by order, and a static member must keep its place under a new member id.
	slices.SortStableFunc(members, func(a, b *consumerMember) int { return strings.Compare(a.place(), b.place()) })
	assignees := make([]assignee, len(members))
	for i, m := range members {
		assignees[i] = assignee{m.subscription, m.target}
	}
	for i, target := range assignors[c.assignor()](assignees) {
		if m := members[i]; !slices.Equal(m.target, target) {
			m.target = target
			c.note(records.KindTarget, m.id, &records.Target{Partitions: target})
		}
	}
	c.targetEpoch = c.epoch.Epoch
	c.note(records.KindTargetEpoch, "", &records.Epoch{Epoch: c.targetEpoch})
}

func (m *consumerMember) place() string { return cmp.Or(text(m.InstanceID), m.id) }

// reconcile moves a member a step towards its target. owned is the partitions that its
// heartbeat reports, or nil if the heartbeat leaves them out because they have not changed.
func (c *consumerGroup) reconcile(m *consumerMember, owned records.Assignment, now time.Time) {
	stillOwns := func(some records.Assignment) bool { return owned == nil || slices.ContainsFunc(some, owned.Has) }
	if m.Progress == records.Stable && m.Epoch == c.targetEpoch || m.Progress == records.Unrevoked && stillOwns(m.Revoking) {
		return
	}
	next := records.Current{Epoch: m.Epoch, PreviousEpoch: m.Epoch, Progress: records.Unrevoked}
	for _, p := range m.Assigned {
		if m.target.Has(p) {
			next.Assigned = append(next.Assigned, p)
		} else {
			next.Revoking = append(next.Revoking, p)
		}
	}
	if len(next.Revoking) == 0 || !stillOwns(next.Revoking) { // it takes what is free of its target
		next = records.Current{Epoch: c.targetEpoch, PreviousEpoch: m.Epoch}
		for _, p := range m.target {
			if owner := c.owners[p]; owner == nil || owner == m {
				next.Assigned = append(next.Assigned, p)
			} else {
				next.Progress = records.Unreleased
			}
		}
	}
	if next.Epoch == m.Epoch && next.Progress == m.Progress && len(m.Revoking) == 0 && slices.Equal(next.Assigned, m.Assigned) {
		return // it still waits for the same partitions, so there is nothing to store
	}
	c.setAssignment(m, next)
	c.setRevokeDeadline(m, now)
	c.note(records.KindCurrent, m.id, &next)
}
