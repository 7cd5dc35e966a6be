package group

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/kerrors"
)

// rebalance moves the group to PreparingRebalance, and on from there if it has nobody
// to wait for.
func (c *classicGroup) rebalance(now time.Time) {
	if c.state != preparing {
		for _, m := range c.inOrder() {
			m.mustSync = false
			if m.sync != nil {
				c.answerSync(m, now, syncRefusal(kerr.RebalanceInProgress))
			}
		}
		c.joinDeadline, c.syncDeadline = now.Add(c.rebalanceTimeout()), time.Time{}
		if c.state == empty && c.config.InitialDelay > 0 {
			c.delayEnd, c.moreArrived = now.Add(c.config.InitialDelay), false
		}
		c.state = preparing
		c.wakeBy(earliest(c.joinDeadline, c.delayEnd))
	}
	if len(c.members) == 0 || c.joined == len(c.members) && len(c.pendingMembers) == 0 && c.delayEnd.IsZero() {
		c.completeJoin(now)
	}
}

func (c *classicGroup) rebalanceTimeout() (longest time.Duration) {
	for _, m := range c.members {
		longest = max(longest, m.rebalance)
	}
	return longest
}

// completeJoin starts the next generation. It removes the members that have not rejoined,
// but static members keep their place until their session times out.
func (c *classicGroup) completeJoin(now time.Time) {
	var present []*classicMember
	for _, m := range c.inOrder() {
		if m.join != nil {
			present = append(present, m)
		} else if m.instance == "" {
			c.remove(m)
		}
	}
	c.joinDeadline, c.delayEnd = time.Time{}, time.Time{}
	if len(present) == 0 && len(c.members) > 0 { // only absent static members are left, and none of them can lead
		c.joinDeadline = now.Add(max(c.rebalanceTimeout(), time.Second))
		c.wakeBy(c.joinDeadline)
		return
	}
	c.generation++
	if len(c.members) == 0 {
		c.state, c.protocol, c.emptySince = empty, "", now
		c.store(now)
		return
	}
	if leader := c.members[c.leader]; leader == nil || leader.join == nil {
		c.leader = present[0].id
	}
	c.state, c.protocol, c.syncDeadline = completing, c.vote(), now.Add(max(c.rebalanceTimeout(), time.Millisecond))
	c.wakeBy(c.syncDeadline)
	for _, m := range present {
		m.isNew, m.mustSync = false, true
		c.answerJoin(m, c.joinResponse(m))
		c.renewSession(m, now)
	}
}

// expel removes members and rebalances. With none, it still completes a rebalance that
// was waiting only for a pending member or the initial delay.
func (c *classicGroup) expel(now time.Time, members ...*classicMember) {
	for _, m := range members {
		c.remove(m)
	}
	if len(members) > 0 || c.state == preparing {
		c.rebalance(now)
	}
}

// deadline returns when a member times out. A member cannot heartbeat while its request
// waits here, so then it has no deadline, except for a new member's newMemberTimeout.
func (m *classicMember) deadline() time.Time {
	if m.sync != nil || m.join != nil && !m.isNew {
		return time.Time{}
	}
	return m.expires
}

func (c *classicGroup) tick(now time.Time) {
	maps.DeleteFunc(c.pendingMembers, func(_ string, until time.Time) bool { return passed(until, now) })
	if passed(c.delayEnd, now) {
		c.delayEnd = time.Time{}
		if c.moreArrived {
			c.delayEnd, c.moreArrived = now.Add(c.config.InitialDelay), false
		}
	}
	// This comes before the timeouts of members. The default rebalance timeout equals
	// newMemberTimeout, and a new member that has waited for all of it must get in.
	if c.state == preparing && passed(c.joinDeadline, now) {
		c.completeJoin(now)
	}
	syncOverdue := passed(c.syncDeadline, now)
	if syncOverdue {
		c.syncDeadline = time.Time{}
	}
	c.expel(now, slices.DeleteFunc(c.inOrder(), func(m *classicMember) bool {
		return !passed(m.deadline(), now) && (!syncOverdue || !m.mustSync)
	})...)

	next := earliest(c.joinDeadline, earliest(c.syncDeadline, c.delayEnd))
	for _, m := range c.members {
		next = earliest(next, m.deadline())
	}
	for _, until := range c.pendingMembers {
		next = earliest(next, until)
	}
	c.wakeBy(next)
}

// SyncGroup replies with the member's assignment, once the leader has sent it.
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
		reply(syncRefusal(refusal))
		return
	}
	c.refuseWaiting(member, kerr.RebalanceInProgress)
	member.sync, member.mustSync = reply, false
	if c.state == stable {
		c.answerSync(member, now, c.syncResponse(member))
		return
	}
	if member.id != c.leader {
		return
	}
	for _, other := range c.members {
		other.assignment = nil
	}
	for _, assigned := range q.GroupAssignment {
		if other := c.members[assigned.MemberID]; other != nil {
			other.assignment = slices.Clone(assigned.MemberAssignment) // the slice would keep the whole request in memory
		}
	}
	c.state = stable
	c.store(now)
	for _, other := range c.inOrder() {
		if other.sync != nil {
			c.answerSync(other, now, c.syncResponse(other))
		}
	}
}

func (c *classicGroup) syncResponse(m *classicMember) *kmsg.SyncGroupResponse {
	return &kmsg.SyncGroupResponse{ProtocolType: new(c.protocolType), Protocol: new(c.protocol), MemberAssignment: m.assignment}
}

func (c *classicGroup) answerSync(m *classicMember, now time.Time, response *kmsg.SyncGroupResponse) {
	m.sync(response)
	m.sync = nil
	c.renewSession(m, now)
}

// Heartbeat renews a classic member's session.
func (m *Machine) Heartbeat(now time.Time, q *kmsg.HeartbeatRequest) error {
	c := m.classicOf(q.Group)
	member, refusal := c.findIn(q.Generation, q.MemberID, q.InstanceID)
	switch {
	case q.Group == "":
		return kerr.InvalidGroupID
	case refusal != nil && m.expectsRedirected(now, q.Group):
		return kerr.RebalanceInProgress
	case refusal != nil:
		return refusal
	}
	c.renewSession(member, now)
	if c.state == preparing {
		return kerr.RebalanceInProgress
	}
	return nil
}

// LeaveGroup removes members of either protocol. Clients of the classic protocol send it
// for themselves, and an operator may name a static member by its instance id alone.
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
	} else if g != nil && g.consumer != nil {
		g.consumer.dismiss(now, response.Members)
	}
	if q.Version < 3 {
		response.ErrorCode = response.Members[0].ErrorCode
	}
	return response
}

// dismiss removes the members that the answers name, and fills in their error codes.
func (c *classicGroup) dismiss(now time.Time, answers []kmsg.LeaveGroupResponseMember) {
	defer c.dropIfUnused()
	before := len(c.members)
	for i := range answers {
		answer := &answers[i]
		id := answer.MemberID
		if static := c.byInstance[text(answer.InstanceID)]; static != nil && id == "" {
			id = static.id
		}
		answer.ErrorCode = 0
		if _, pending := c.pendingMembers[id]; pending {
			delete(c.pendingMembers, id)
		} else if member, refusal := c.find(id, unlessEmpty(answer.InstanceID)); refusal != nil {
			answer.ErrorCode = kerrors.Code(refusal)
		} else {
			c.remove(member)
		}
	}
	if len(c.members) < before || c.state == preparing {
		c.rebalance(now)
	}
}
