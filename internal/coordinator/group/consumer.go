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

// Member epochs with a meaning of their own.
const (
	joinEpoch        = 0
	leaveEpoch       = -1
	staticLeaveEpoch = -2 // its partitions wait for it until its session ends
)

// modern is a group of KIP-848. Each change raises its epoch and gives it a new
// target, towards which each heartbeat moves one member.
type modern struct {
	*group
	epoch       records.Epoch
	targetEpoch int32

	members    map[string]*member
	byInstance map[string]*member
	owners     map[records.Partition]*member
	bytes      int // of what the members have said of themselves

	subscriptions
}

type member struct {
	id string
	records.Member
	records.Current
	target       records.Assignment
	subscription *subscription
	viewer       Viewer // not stored, so nil until its first heartbeat here
	size         int

	expires, revokeBy time.Time
}

func newModern(g *group) *modern {
	return &modern{group: g, members: map[string]*member{}, byInstance: map[string]*member{}, owners: map[records.Partition]*member{}}
}

func (c *modern) describeAs(m *member, described records.Member) {
	size := len(m.id) + len(described.AppendTo(nil))
	c.bytes, m.size, m.Member = c.bytes+size-m.size, size, described
	if described.InstanceID != nil {
		c.byInstance[*described.InstanceID] = m
	}
	m.subscription = c.subscribe(m.subscription, described.Topics, text(described.Regex), m.viewer)
}

// hold replaces what a member has.
func (c *modern) hold(m *member, current records.Current) {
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

func (c *modern) forget(m *member) {
	c.hold(m, records.Current{})
	c.unsubscribe(m.subscription)
	c.bytes -= m.size
	delete(c.members, m.id)
	if m.InstanceID != nil && c.byInstance[*m.InstanceID] == m {
		delete(c.byInstance, *m.InstanceID)
	}
}

func (c *modern) noteGone(id string) {
	for _, kind := range []records.Kind{records.KindCurrent, records.KindTarget, records.KindMember} {
		c.note(kind, id, nil)
	}
}

func (c *modern) expel(m *member, now time.Time) {
	c.forget(m)
	c.noteGone(m.id)
	c.raiseEpoch()
	c.emptySince = now // which counts only if it is
}

func (c *modern) raiseEpoch() {
	c.epoch = records.Epoch{Epoch: c.epoch.Epoch + 1, TopicsHash: c.topicsHash(c.config.Image())}
	c.note(records.KindGroupEpoch, "", &c.epoch)
}

// applyModern takes records in any order, since compaction leaves them so.
func (g *group) applyModern(key records.Key, value records.Value) {
	if g.modern == nil && value != nil {
		g.modern, g.classic = newModern(g), nil
	}
	c := g.modern
	if c == nil {
		return
	}
	m := c.members[key.Member]
	if value == nil {
		switch {
		case key.Kind == records.KindGroupEpoch:
			g.modern = nil
		case key.Kind == records.KindMember && m != nil:
			c.forget(m)
		case key.Kind == records.KindTarget && m != nil:
			m.target = nil
		}
		return
	}
	if m == nil && key.Kind != records.KindGroupEpoch && key.Kind != records.KindTargetEpoch {
		m = &member{id: key.Member}
		c.members[m.id] = m
		c.describeAs(m, records.Member{})
	}
	switch v := value.(type) {
	case *records.Member:
		c.describeAs(m, *v)
	case *records.Target:
		m.target = v.Partitions
	case *records.Current:
		c.hold(m, *v)
	case *records.Epoch:
		if key.Kind == records.KindGroupEpoch {
			c.epoch = *v
		} else {
			c.targetEpoch = v.Epoch
		}
	}
}

func (c *modern) resume(now time.Time) {
	c.emptySince = now // the log does not say
	for _, m := range c.members {
		c.renew(m, now)
		c.startRevoking(m, now)
	}
}

func (c *modern) renew(m *member, now time.Time) {
	m.expires = now.Add(c.config.ConsumerSession)
	c.wakeBy(m.expires)
}

func (c *modern) startRevoking(m *member, now time.Time) {
	if m.revokeBy = (time.Time{}); m.Progress == records.Unrevoked {
		m.revokeBy = now.Add(millis(m.RebalanceTimeoutMillis))
		c.wakeBy(m.revokeBy)
	}
}

func (c *modern) tick(now time.Time) {
	for _, m := range sortedValues(c.members) {
		if deadline := earliest(m.expires, m.revokeBy); passed(deadline, now) {
			c.expel(m, now)
		} else {
			c.wakeBy(deadline)
		}
	}
}

func (c *modern) state() state {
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

func (c *modern) checkEpoch(id string, epoch int32) error {
	switch m := c.members[id]; {
	case m == nil:
		return kerr.UnknownMemberID
	case m.Epoch != epoch:
		return kerr.StaleMemberEpoch
	}
	return nil
}

func (c *modern) checkCommitter(q *kmsg.OffsetCommitRequest, transactional bool) error {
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

// assignor is the one that most members name, or else the first that is configured.
func (c *modern) assignor() string {
	votes := map[string]int{}
	for _, m := range c.members {
		votes[text(m.Assignor)]++
	}
	best := c.config.Assignors[0]
	for _, name := range c.config.Assignors {
		if votes[name] > votes[best] {
			best = name
		}
	}
	return best
}

// retarget assigns for the group's epoch.
func (c *modern) retarget() {
	members := sortedValues(c.members)
	// A static member keeps its place among the others when it comes back under a new id.
	slices.SortStableFunc(members, func(a, b *member) int { return strings.Compare(a.place(), b.place()) })
	seats := make([]seat, len(members))
	for i, m := range members {
		seats[i] = seat{m.subscription, m.target}
	}
	for i, target := range assignors[c.assignor()](seats) {
		if m := members[i]; !slices.Equal(m.target, target) {
			m.target = target
			c.note(records.KindTarget, m.id, &records.Target{Partitions: target})
		}
	}
	c.targetEpoch = c.epoch.Epoch
	c.note(records.KindTargetEpoch, "", &records.Epoch{Epoch: c.targetEpoch})
}

func (m *member) place() string { return cmp.Or(text(m.InstanceID), m.id) }

// reconcile moves a member a step towards its target. owned is what it says it
// has, and nil if it does not say.
func (c *modern) reconcile(m *member, owned records.Assignment, now time.Time) {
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
	if len(next.Revoking) == 0 || !stillOwns(next.Revoking) {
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
		return // it is still waiting
	}
	c.hold(m, next)
	c.startRevoking(m, now)
	c.note(records.KindCurrent, m.id, &next)
}
