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

const (
	// maxInvited bounds the ids that are out and unused. The oldest lapses first.
	maxInvited   = 10_000
	maxProtocols = 100
	// newMemberPatience drops a newcomer whose first rebalance never ends.
	newMemberPatience = 5 * time.Minute
)

func joinRefusal(member string, err error) *kmsg.JoinGroupResponse {
	return &kmsg.JoinGroupResponse{ErrorCode: kerrors.Code(err), Generation: -1, MemberID: member}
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
	defer c.tidy()
	j := joining{JoinGroupRequest: q, now: now, client: client, reply: reply}
	if err := c.join(&j); err != nil {
		reply(joinRefusal(q.MemberID, err))
	}
	if member := j.anonymous; member != nil {
		// It never learnt its id, so it can only come back as another.
		abandon = func(now time.Time) {
			if c.members[member.id] == member && member.isNew {
				c.expel(now, member)
				c.tidy()
			}
		}
	}
	return abandon
}

type joining struct {
	*kmsg.JoinGroupRequest
	now       time.Time
	client    Client
	reply     func(*kmsg.JoinGroupResponse)
	anonymous *classicMember
}

func (m *Machine) classicToJoin(q *kmsg.JoinGroupRequest) (*classic, error) {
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
	case g != nil && g.modern != nil && g.hasMembers():
		return nil, kerr.InconsistentGroupProtocol
	case (g == nil || g.classic == nil) && q.MemberID != "":
		return nil, kerr.UnknownMemberID
	case q.ProtocolType == "" || len(q.Protocols) == 0:
		return nil, kerr.InconsistentGroupProtocol
	}
	if g = m.ensure(q.Group); g.classic == nil {
		g.dropProtocol()
		g.classic = newClassic(g)
	}
	return g.classic, nil
}

func (c *classic) join(j *joining) error {
	_, invited := c.invited[j.MemberID]
	existing := c.byInstance[text(j.InstanceID)]
	if j.MemberID != "" && !invited {
		var refusal *kerr.Error
		if existing, refusal = c.find(j.MemberID, j.InstanceID); refusal != nil {
			return refusal
		}
	}
	if err := c.hasRoom(j, existing); err != nil {
		return err
	}
	switch {
	case invited && text(j.InstanceID) != "":
		return kerr.UnknownMemberID
	case existing != nil && j.MemberID != "":
		c.rejoin(j, existing)
	case existing != nil:
		c.replaceStatic(j, existing)
	case invited:
		delete(c.invited, j.MemberID)
		c.welcome(j, j.MemberID)
	case text(j.InstanceID) != "":
		c.welcome(j, c.newMemberID(*j.InstanceID))
	case j.Version >= 4:
		// So a client that gives up and tries again does not leave a member behind.
		id := c.newMemberID(j.client.ID)
		c.invite(id, j.now.Add(millis(j.SessionTimeoutMillis)))
		j.reply(joinRefusal(id, kerr.MemberIDRequired))
	default:
		j.anonymous = c.welcome(j, c.newMemberID(j.client.ID))
	}
	return nil
}

func (c *classic) newMemberID(prefix string) string {
	return strings.ToValidUTF8(prefix[:min(len(prefix), maxNameBytes/2)], "") + "-" + c.config.NewID()
}

func (c *classic) hasRoom(j *joining, existing *classicMember) error {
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

func (c *classic) invite(id string, until time.Time) {
	c.invited[id], c.inviteOrder = until, append(c.inviteOrder, id)
	for len(c.inviteOrder) > 0 {
		if _, open := c.invited[c.inviteOrder[0]]; open && len(c.inviteOrder) <= maxInvited {
			break
		}
		delete(c.invited, c.inviteOrder[0])
		c.inviteOrder = c.inviteOrder[1:]
	}
	c.wakeBy(until)
}

func (c *classic) update(j *joining, m *classicMember) {
	protocols := slices.Clone(j.Protocols)
	for i := range protocols { // or they would pin the whole request, which is not counted
		protocols[i].Metadata = slices.Clone(protocols[i].Metadata)
	}
	c.describeAs(m, j.client, protocols)
	if m.session, m.rebalance = millis(j.SessionTimeoutMillis), millis(j.RebalanceTimeoutMillis); j.Version == 0 || m.rebalance < 0 {
		m.rebalance = m.session
	}
}

// park makes a member wait for the next generation.
func (c *classic) park(j *joining, m *classicMember) {
	if m.join != nil { // an earlier try, on a connection that it gave up
		c.answerJoin(m, joinRefusal(m.id, kerr.RebalanceInProgress))
	}
	m.join = j.reply
	c.joined++
	c.rebalance(j.now)
}

func (c *classic) welcome(j *joining, id string) *classicMember {
	m := &classicMember{id: id, instance: text(j.InstanceID), isNew: true, expires: j.now.Add(newMemberPatience)}
	c.protocolType, c.moreArrived = j.ProtocolType, true
	c.add(m)
	c.update(j, m)
	c.wakeBy(m.expires)
	c.park(j, m)
	return m
}

func (c *classic) rejoin(j *joining, m *classicMember) {
	// A leader rejoins when it wants to assign anew. Anyone else missed our answer.
	if sameProtocols(m.protocols, j.Protocols) && (c.state == completing || c.state == stable && m.id != c.leader) {
		c.renew(m, j.now)
		j.reply(c.generationFor(m))
		return
	}
	c.update(j, m)
	c.park(j, m)
}

// replaceStatic lets a restarted member take its own place, and fences the old process.
func (c *classic) replaceStatic(j *joining, m *classicMember) {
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
		c.park(j, m)
		return
	}
	c.renew(m, j.now)
	c.record(j.now)
	response := c.generationFor(m)
	if response.SkipAssignment = m.id == c.leader; response.SkipAssignment && j.Version < 9 {
		response.LeaderID, response.Members = oldID, nil // so that it does not assign
	}
	j.reply(response)
}

func (c *classic) generationFor(m *classicMember) *kmsg.JoinGroupResponse {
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

// vote counts each member's first choice among the protocols that all support.
// In a tie, the one that an earlier member chose wins.
func (c *classic) vote() string {
	votes := map[string]int{}
	var chosen []string
	for _, m := range c.inOrder() {
		i := slices.IndexFunc(m.protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return c.supporters[p.Name] == len(c.members) })
		if name := m.protocols[i].Name; votes[name] == 0 {
			chosen = append(chosen, name)
		}
		votes[m.protocols[i].Name]++
	}
	return slices.MaxFunc(chosen, func(a, b string) int { return cmp.Compare(votes[a], votes[b]) })
}
