package group

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/kerrors"
)

// What a JoinGroup does depends on the ids that it brings:
//
//	member id  instance id  the client is
//	none       none         new. From version 4 it only gets an id, and must join again.
//	pending    none         new, and back with that id.
//	none       unknown      a new static member (KIP-345).
//	none       known        a static member's next process, which fences the last one.
//	known      any          a member that rejoins.

const (
	// maxPendingMembers bounds the member ids that are given out and not yet used. Beyond
	// it, the oldest is dropped.
	maxPendingMembers = 10_000
	maxProtocols      = 100
	// newMemberTimeout removes a new member whose first JoinGroup has waited this long.
	newMemberTimeout = 5 * time.Minute
)

func joinRefusal(member string, err error) *kmsg.JoinGroupResponse {
	return &kmsg.JoinGroupResponse{ErrorCode: kerrors.Code(err), Generation: -1, MemberID: member}
}

func syncRefusal(err error) *kmsg.SyncGroupResponse {
	return &kmsg.SyncGroupResponse{ErrorCode: kerrors.Code(err), MemberAssignment: []byte{}}
}

// JoinGroup replies once the member has a generation. It returns what to call if
// the client goes away before that.
func (m *Machine) JoinGroup(now time.Time, client Client, q *kmsg.JoinGroupRequest, reply func(*kmsg.JoinGroupResponse)) (abandon func(now time.Time)) {
	abandon = func(time.Time) {}
	c, err := m.classicToJoin(q)
	if err != nil {
		reply(joinRefusal(q.MemberID, err))
		return abandon
	}
	defer c.dropIfUnused()
	j := joinAttempt{JoinGroupRequest: q, now: now, client: client, reply: reply}
	if err := c.join(&j); err != nil {
		reply(joinRefusal(q.MemberID, err))
	}
	if member := j.anonymous; member != nil {
		// The client never learnt its member id, so it can only come back as a new member.
		abandon = func(now time.Time) {
			if c.members[member.id] == member && member.isNew {
				c.expel(now, member)
				c.dropIfUnused()
			}
		}
	}
	return abandon
}

// A joinAttempt is one JoinGroup request while it is handled.
type joinAttempt struct {
	*kmsg.JoinGroupRequest
	now       time.Time
	client    Client
	reply     func(*kmsg.JoinGroupResponse)
	anonymous *classicMember // set if the client became a member without knowing its id
}

// classicToJoin checks a request, drops its repeated protocols, and returns its group,
// which it creates if need be.
func (m *Machine) classicToJoin(q *kmsg.JoinGroupRequest) (*classicGroup, error) {
	g, session := m.groups[q.Group], millis(q.SessionTimeoutMillis)
	names := map[string]bool{}
	q.Protocols = slices.DeleteFunc(q.Protocols, func(p kmsg.JoinGroupRequestProtocol) (again bool) {
		again, names[p.Name] = names[p.Name], true
		return again
	})
	long := func(p kmsg.JoinGroupRequestProtocol) bool { return len(p.Name) > maxNameBytes }
	switch err := m.admit(q.Group); {
	case q.Group == "":
		return nil, kerr.InvalidGroupID
	case err != nil:
		return nil, err
	case session < m.config.MinSession || session > m.config.MaxSession:
		return nil, kerr.InvalidSessionTimeout
	case len(q.Protocols) > maxProtocols || max(len(q.ProtocolType), len(text(q.InstanceID))) > maxNameBytes || slices.ContainsFunc(q.Protocols, long):
		return nil, kerr.InvalidRequest
	case g != nil && g.consumer != nil && g.hasMembers():
		return nil, kerr.InconsistentGroupProtocol
	case (g == nil || g.classic == nil) && q.MemberID != "":
		return nil, kerr.UnknownMemberID
	case q.ProtocolType == "" || len(q.Protocols) == 0:
		return nil, kerr.InconsistentGroupProtocol
	}
	g = m.ensure(q.Group)
	if g.classic == nil {
		g.dropProtocol()
		g.classic = newClassicGroup(g)
	}
	return g.classic, nil
}

func (c *classicGroup) join(j *joinAttempt) error {
	_, pending := c.pendingMembers[j.MemberID]
	existing := c.byInstance[text(j.InstanceID)]
	if j.MemberID != "" && !pending {
		var err error
		if existing, err = c.find(j.MemberID, unlessEmpty(j.InstanceID)); err != nil {
			return err
		}
	}
	if err := c.checkJoin(j, existing); err != nil {
		return err
	}
	switch {
	case pending && text(j.InstanceID) != "":
		return kerr.UnknownMemberID
	case existing != nil && j.MemberID != "":
		c.rejoin(j, existing)
	case existing != nil:
		c.replaceStatic(j, existing)
	case pending:
		delete(c.pendingMembers, j.MemberID)
		c.addNewMember(j, j.MemberID)
	case text(j.InstanceID) != "":
		c.addNewMember(j, c.newMemberID(*j.InstanceID))
	case j.Version >= 4:
		// KIP-394: a client that times out and retries then leaves no member behind.
		id := c.newMemberID(j.client.ID)
		c.addPending(id, j.now.Add(millis(j.SessionTimeoutMillis)))
		j.reply(joinRefusal(id, kerr.MemberIDRequired))
	default:
		j.anonymous = c.addNewMember(j, c.newMemberID(j.client.ID))
	}
	return nil
}

func (c *classicGroup) newMemberID(prefix string) string {
	return strings.ToValidUTF8(prefix[:min(len(prefix), maxNameBytes/2)], "") + "-" + c.config.NewID()
}

// checkJoin checks that the group has room for a client, and shares a protocol with it.
// existing is the member whose place the client takes, if any.
func (c *classicGroup) checkJoin(j *joinAttempt, existing *classicMember) error {
	others, bytes := len(c.members), c.bytes+metadataBytes(j.client, j.Protocols)
	if existing != nil {
		others, bytes = others-1, bytes-metadataBytes(existing.client, existing.protocols)
	}
	sharedByOthers := func(p kmsg.JoinGroupRequestProtocol) bool {
		supporters := c.supporters[p.Name]
		if existing != nil && slices.ContainsFunc(existing.protocols, func(own kmsg.JoinGroupRequestProtocol) bool { return own.Name == p.Name }) {
			supporters--
		}
		return supporters == others
	}
	switch {
	case existing == nil && others >= c.config.MaxSize || bytes > maxGroupBytes:
		return kerr.GroupMaxSizeReached
	case len(c.members) > 0 && (j.ProtocolType != c.protocolType || !slices.ContainsFunc(j.Protocols, sharedByOthers)):
		return kerr.InconsistentGroupProtocol
	}
	return nil
}

func (c *classicGroup) addPending(id string, until time.Time) {
	c.pendingMembers[id], c.pendingOrder = until, append(c.pendingOrder, id)
	for len(c.pendingOrder) > 0 {
		if _, open := c.pendingMembers[c.pendingOrder[0]]; open && len(c.pendingOrder) <= maxPendingMembers {
			break
		}
		delete(c.pendingMembers, c.pendingOrder[0])
		c.pendingOrder = c.pendingOrder[1:]
	}
	c.wakeBy(until)
}

func (c *classicGroup) update(j *joinAttempt, m *classicMember) {
	protocols := slices.Clone(j.Protocols)
	for i := range protocols { // the slices would keep the whole request in memory, beyond maxGroupBytes
		protocols[i].Metadata = slices.Clone(protocols[i].Metadata)
	}
	c.setMetadata(m, j.client, protocols)
	m.session, m.rebalance = millis(j.SessionTimeoutMillis), millis(j.RebalanceTimeoutMillis)
	if j.Version == 0 || m.rebalance < 0 { // version 0 has no rebalance timeout
		m.rebalance = m.session
	}
}

// awaitGeneration holds a member's JoinGroup until the next generation, and starts a
// rebalance if none is under way.
func (c *classicGroup) awaitGeneration(j *joinAttempt, m *classicMember) {
	if m.join != nil { // an earlier JoinGroup, on a connection that the client gave up
		c.answerJoin(m, joinRefusal(m.id, kerr.RebalanceInProgress))
	}
	m.join = j.reply
	c.joined++
	c.rebalance(j.now)
}

func (c *classicGroup) addNewMember(j *joinAttempt, id string) *classicMember {
	m := &classicMember{id: id, instance: text(j.InstanceID), isNew: true, expires: j.now.Add(newMemberTimeout)}
	c.protocolType, c.moreArrived = j.ProtocolType, true
	c.add(m)
	c.update(j, m)
	c.wakeBy(m.expires)
	c.awaitGeneration(j, m)
	return m
}

func (c *classicGroup) rejoin(j *joinAttempt, m *classicMember) {
	// A member that rejoins unchanged has missed its answer, and gets that again. But the
	// leader of a stable group rejoins to assign anew, as when a topic has grown.
	if sameProtocols(m.protocols, j.Protocols) && (c.state == completing || c.state == stable && m.id != c.leader) {
		c.renewSession(m, j.now)
		j.reply(c.joinResponse(m))
		return
	}
	c.update(j, m)
	c.awaitGeneration(j, m)
}

// replaceStatic gives a static member's place to its next process, under a new member id
// that fences the old process. A stable group needs no rebalance, unless its protocol changes.
func (c *classicGroup) replaceStatic(j *joinAttempt, m *classicMember) {
	c.refuseWaiting(m, kerr.FencedInstanceID)
	oldID := m.id
	delete(c.members, oldID)
	m.id = c.newMemberID(m.instance)
	c.members[m.id] = m
	if c.leader == oldID {
		c.leader = m.id
	}
	c.update(j, m)
	if c.state != stable || c.vote() != c.protocol {
		c.awaitGeneration(j, m)
		return
	}
	c.renewSession(m, j.now)
	c.store(j.now)
	response := c.joinResponse(m)
	// A leader must not assign now, since a stable group would ignore the result. KIP-814
	// has a flag for that; an older client is told that another member leads.
	response.SkipAssignment = m.id == c.leader && j.Version >= 9
	if m.id == c.leader && j.Version < 9 {
		response.LeaderID, response.Members = oldID, nil
	}
	j.reply(response)
}

func (c *classicGroup) joinResponse(m *classicMember) *kmsg.JoinGroupResponse {
	response := &kmsg.JoinGroupResponse{
		Generation: c.generation, ProtocolType: new(c.protocolType), Protocol: new(c.protocol), LeaderID: c.leader, MemberID: m.id,
	}
	if m.id == c.leader {
		for _, other := range c.inOrder() {
			response.Members = append(response.Members,
				kmsg.JoinGroupResponseMember{MemberID: other.id, InstanceID: nullable(other.instance), ProtocolMetadata: other.metadata(c.protocol)})
		}
	}
	return response
}

// vote picks the group's protocol. Each member votes for its first choice among the
// protocols that all support. In a tie, the earlier member's choice wins.
func (c *classicGroup) vote() string {
	votes := map[string]int{}
	var chosen []string
	for _, m := range c.inOrder() {
		i := slices.IndexFunc(m.protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return c.supporters[p.Name] == len(c.members) })
		chosen = append(chosen, m.protocols[i].Name)
		votes[m.protocols[i].Name]++
	}
	return slices.MaxFunc(chosen, func(a, b string) int { return cmp.Compare(votes[a], votes[b]) })
}
