package group

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// rebalance starts gathering the members, or ends that if all are there.
func (c *classic) rebalance(now time.Time) {
	if c.state != preparing {
		for _, m := range c.inOrder() {
			if m.mustSync = false; m.sync != nil {
				m.sync(&kmsg.SyncGroupResponse{ErrorCode: kerr.RebalanceInProgress.Code, MemberAssignment: []byte{}})
				m.sync = nil
				c.renew(m, now)
			}
		}
		c.joinBy, c.syncBy = now.Add(c.rebalanceTimeout()), time.Time{}
		if c.state == empty && c.config.InitialDelay > 0 {
			c.delayedTo, c.moreArrived = now.Add(c.config.InitialDelay), false
		}
		c.state = preparing
		c.wakeBy(earliest(c.joinBy, c.delayedTo))
	}
	if len(c.members) == 0 || c.joined == len(c.members) && len(c.invited) == 0 && c.delayedTo.IsZero() {
		c.nextGeneration(now)
	}
}

func (c *classic) rebalanceTimeout() (longest time.Duration) {
	for _, m := range c.members {
		longest = max(longest, m.rebalance)
	}
	return longest
}

// nextGeneration ends the gathering. Static members that are absent keep their
// place until their session ends.
func (c *classic) nextGeneration(now time.Time) {
	var present []*classicMember
	for _, m := range c.inOrder() {
		if m.join != nil {
			present = append(present, m)
		} else if m.instance == "" {
			c.remove(m)
		}
	}
	c.joinBy, c.delayedTo = time.Time{}, time.Time{}
	if len(present) == 0 && len(c.members) > 0 { // nobody could lead
		c.joinBy = now.Add(max(c.rebalanceTimeout(), time.Second))
		c.wakeBy(c.joinBy)
		return
	}
	if c.generation++; len(c.members) == 0 {
		c.state, c.protocol, c.emptySince = empty, "", now
		c.record(now)
		return
	}
	if leader := c.members[c.leader]; leader == nil || leader.join == nil {
		c.leader = present[0].id
	}
	c.state, c.protocol, c.syncBy = completing, c.vote(), now.Add(max(c.rebalanceTimeout(), time.Millisecond))
	c.wakeBy(c.syncBy)
	for _, m := range present {
		m.isNew, m.mustSync = false, true
		c.answerJoin(m, c.generationFor(m))
		c.renew(m, now)
	}
}

func (c *classic) expel(now time.Time, members ...*classicMember) {
	for _, m := range members {
		c.remove(m)
	}
	if len(members) > 0 || c.state == preparing {
		c.rebalance(now)
	}
}

// deadline is when a member is given up. One that waits for us is not.
func (m *classicMember) deadline() time.Time {
	if m.sync != nil || m.join != nil && !m.isNew {
		return time.Time{}
	}
	return m.expires
}

func (c *classic) tick(now time.Time) {
	maps.DeleteFunc(c.invited, func(_ string, until time.Time) bool { return passed(until, now) })
	if passed(c.delayedTo, now) {
		if c.delayedTo = (time.Time{}); c.moreArrived {
			c.delayedTo, c.moreArrived = now.Add(c.config.InitialDelay), false
		}
	}
	// First, since by default a newcomer's patience ends at the same moment.
	if c.state == preparing && passed(c.joinBy, now) {
		c.nextGeneration(now)
	}
	syncOverdue := passed(c.syncBy, now)
	if syncOverdue {
		c.syncBy = time.Time{}
	}
	c.expel(now, slices.DeleteFunc(c.inOrder(), func(m *classicMember) bool {
		return !passed(m.deadline(), now) && (!syncOverdue || !m.mustSync)
	})...)

	next := earliest(c.joinBy, earliest(c.syncBy, c.delayedTo))
	for _, m := range c.members {
		next = earliest(next, m.deadline())
	}
	for _, until := range c.invited {
		next = earliest(next, until)
	}
	c.wakeBy(next)
}

// SyncGroup replies with the member's part of the leader's plan, once that is stored.
func (m *Machine) SyncGroup(now time.Time, q *kmsg.SyncGroupRequest, reply func(*kmsg.SyncGroupResponse)) {
	c := m.classicOf(q.Group)
	member, refusal := c.findIn(q.Generation, q.MemberID, q.InstanceID)
	switch {
	case q.Group == "":
		refusal = kerr.InvalidGroupID
	case q.Version >= 5 && (q.ProtocolType == nil || q.Protocol == nil):
		refusal = kerr.InconsistentGroupProtocol
	case refusal != nil:
	case q.ProtocolType != nil && *q.ProtocolType != c.protocolType || q.Protocol != nil && *q.Protocol != c.protocol:
		refusal = kerr.InconsistentGroupProtocol
	case c.state == preparing:
		refusal = kerr.RebalanceInProgress
	}
	if refusal != nil {
		reply(&kmsg.SyncGroupResponse{ErrorCode: refusal.Code, MemberAssignment: []byte{}})
		return
	}
	c.refuseWaiting(member, kerr.RebalanceInProgress)
	member.sync, member.mustSync = reply, false
	if c.state == stable {
		c.answerSync(member, now)
		return
	}
	if member.id != c.leader {
		return
	}
	for _, other := range c.members {
		other.assignment = nil
	}
	for _, part := range q.GroupAssignment {
		if other := c.members[part.MemberID]; other != nil {
			other.assignment = slices.Clone(part.MemberAssignment) // or it would pin the whole request
		}
	}
	c.state = stable
	c.record(now)
	for _, other := range c.inOrder() {
		if other.sync != nil {
			c.answerSync(other, now)
		}
	}
}

func (c *classic) answerSync(m *classicMember, now time.Time) {
	m.sync(&kmsg.SyncGroupResponse{ProtocolType: new(c.protocolType), Protocol: new(c.protocol), MemberAssignment: m.assignment})
	m.sync = nil
	c.renew(m, now)
}

// Heartbeat renews a classic member's session.
func (m *Machine) Heartbeat(now time.Time, q *kmsg.HeartbeatRequest) error {
	c := m.classicOf(q.Group)
	member, refusal := c.findIn(q.Generation, q.MemberID, q.InstanceID)
	switch {
	case q.Group == "":
		return kerr.InvalidGroupID
	case refusal != nil:
		return refusal
	}
	if c.renew(member, now); c.state == preparing {
		return kerr.RebalanceInProgress
	}
	return nil
}

// LeaveGroup removes members, which an operator may name by instance alone.
func (m *Machine) LeaveGroup(now time.Time, q *kmsg.LeaveGroupRequest) *kmsg.LeaveGroupResponse {
	if q.Group == "" {
		return &kmsg.LeaveGroupResponse{ErrorCode: kerr.InvalidGroupID.Code}
	}
	if q.Version < 3 {
		q.Members = []kmsg.LeaveGroupRequestMember{{MemberID: q.MemberID}}
	}
	response := new(kmsg.LeaveGroupResponse)
	for _, leaving := range q.Members {
		response.Members = append(response.Members,
			kmsg.LeaveGroupResponseMember{MemberID: leaving.MemberID, InstanceID: leaving.InstanceID, ErrorCode: kerr.UnknownMemberID.Code})
	}
	if g := m.groups[q.Group]; g != nil && g.classic != nil {
		g.classic.dismiss(now, response.Members)
	} else if g != nil && g.modern != nil {
		g.modern.dismiss(now, response.Members)
	}
	if q.Version < 3 {
		response.ErrorCode = response.Members[0].ErrorCode
	}
	return response
}

// dismiss removes the members that the answers name, and fills in their codes.
func (c *classic) dismiss(now time.Time, answers []kmsg.LeaveGroupResponseMember) {
	defer c.tidy()
	var someLeft bool
	for i := range answers {
		answer := &answers[i]
		id := answer.MemberID
		if static := c.byInstance[text(answer.InstanceID)]; static != nil && id == "" {
			id = static.id
		}
		answer.ErrorCode = 0
		if _, invited := c.invited[id]; invited {
			delete(c.invited, id)
		} else if member, refusal := c.find(id, answer.InstanceID); refusal != nil {
			answer.ErrorCode = refusal.Code
		} else {
			c.remove(member)
			someLeft = true
		}
	}
	if someLeft || c.state == preparing {
		c.rebalance(now)
	}
}
