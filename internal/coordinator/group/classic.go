package group

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/records"
)

// A state is a group's, by Kafka's name.
type state string

const (
	empty       state = "Empty"
	preparing   state = "PreparingRebalance"
	completing  state = "CompletingRebalance"
	stable      state = "Stable"
	assigning   state = "Assigning"
	reconciling state = "Reconciling"
	dead        state = "Dead"
)

const consumerProtocol = "consumer"

// classic is a group whose leader assigns. Members join and wait, are given a
// generation, and sync to get the leader's plan.
type classic struct {
	*group
	state                  state
	generation             int32
	protocolType, protocol string
	leader                 string
	recorded               bool

	members    map[string]*classicMember
	byInstance map[string]*classicMember
	supporters map[string]int // of each protocol
	bytes      int            // of the members' metadata
	joined     int            // members whose JoinGroup waits
	arrivals   int

	// invited have been given an id and have yet to join with it.
	invited     map[string]time.Time
	inviteOrder []string

	joinBy, syncBy time.Time
	// A group that was empty waits until delayedTo, and again if more arrive.
	delayedTo   time.Time
	moreArrived bool
}

type classicMember struct {
	id, instance       string
	client             Client
	arrival            int
	session, rebalance time.Duration
	protocols          []kmsg.JoinGroupRequestProtocol
	assignment         []byte

	expires  time.Time
	isNew    bool // it has not been in a generation
	mustSync bool
	join     func(*kmsg.JoinGroupResponse) // set while that request waits
	sync     func(*kmsg.SyncGroupResponse)
}

func newClassic(g *group) *classic {
	return &classic{
		group: g, state: empty, members: map[string]*classicMember{}, byInstance: map[string]*classicMember{},
		supporters: map[string]int{}, invited: map[string]time.Time{},
	}
}

func (c *classic) vacant() bool { return c.state == empty && len(c.invited) == 0 }

// inOrder returns the members as they arrived.
func (c *classic) inOrder() []*classicMember {
	members := make([]*classicMember, 0, len(c.members))
	for _, m := range c.members {
		members = append(members, m)
	}
	slices.SortFunc(members, func(a, b *classicMember) int { return cmp.Compare(a.arrival, b.arrival) })
	return members
}

func (c *classic) add(m *classicMember) {
	c.arrivals++
	m.arrival, c.members[m.id] = c.arrivals, m
	if m.instance != "" {
		c.byInstance[m.instance] = m
	}
	c.leader = cmp.Or(c.leader, m.id)
}

func metadataBytes(client Client, protocols []kmsg.JoinGroupRequestProtocol) (size int) {
	for _, p := range protocols {
		const overhead = 64
		size += overhead + len(client.ID) + len(p.Name) + len(p.Metadata)
	}
	return size
}

// describeAs replaces what a member has said of itself. Protocols have distinct names.
func (c *classic) describeAs(m *classicMember, client Client, protocols []kmsg.JoinGroupRequestProtocol) {
	for _, p := range m.protocols {
		if c.supporters[p.Name]--; c.supporters[p.Name] == 0 {
			delete(c.supporters, p.Name)
		}
	}
	c.bytes += metadataBytes(client, protocols) - metadataBytes(m.client, m.protocols)
	m.client, m.protocols = client, protocols
	for _, p := range protocols {
		c.supporters[p.Name]++
	}
}

// remove takes a member out, and tells it why if it is waiting.
func (c *classic) remove(m *classicMember) {
	c.refuseWaiting(m, kerr.UnknownMemberID)
	c.describeAs(m, Client{}, nil)
	delete(c.members, m.id)
	delete(c.byInstance, m.instance)
	if c.leader == m.id {
		c.leader = ""
	}
}

func (c *classic) refuseWaiting(m *classicMember, code *kerr.Error) {
	if m.join != nil {
		c.answerJoin(m, joinRefusal(m.id, code))
	}
	if m.sync != nil {
		m.sync(&kmsg.SyncGroupResponse{ErrorCode: code.Code, MemberAssignment: []byte{}})
		m.sync = nil
	}
}

func (c *classic) answerJoin(m *classicMember, response *kmsg.JoinGroupResponse) {
	m.join(response)
	m.join = nil
	c.joined--
}

func (c *classic) renew(m *classicMember, now time.Time) {
	m.expires = now.Add(m.session)
	c.wakeBy(m.expires)
}

// find returns the member that a request claims to be.
func (c *classic) find(id string, instance *string) (*classicMember, *kerr.Error) {
	if c == nil {
		return nil, kerr.UnknownMemberID
	}
	m := c.members[id]
	if text(instance) != "" {
		if m = c.byInstance[*instance]; m != nil && m.id != id {
			return nil, kerr.FencedInstanceID
		}
	}
	if m == nil {
		return nil, kerr.UnknownMemberID
	}
	return m, nil
}

// findIn is find, for a request that names a generation.
func (c *classic) findIn(generation int32, id string, instance *string) (*classicMember, *kerr.Error) {
	m, refusal := c.find(id, instance)
	if refusal == nil && generation != c.generation {
		return nil, kerr.IllegalGeneration
	}
	return m, refusal
}

func (m *Machine) classicOf(id string) *classic {
	if g := m.groups[id]; g != nil {
		return g.classic
	}
	return nil
}

func (m *classicMember) metadata(protocol string) []byte {
	for _, p := range m.protocols {
		if p.Name == protocol {
			return p.Metadata
		}
	}
	return nil
}

func sameProtocols(a, b []kmsg.JoinGroupRequestProtocol) bool {
	return slices.EqualFunc(a, b, func(a, b kmsg.JoinGroupRequestProtocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
}

// subscriptions returns the members' topics, or false if those cannot be known.
func (c *classic) subscriptions() (topics map[string]bool, known bool) {
	topics = map[string]bool{}
	for _, m := range c.members {
		if c.protocolType != consumerProtocol {
			return nil, false
		}
		for _, p := range m.protocols {
			r := kbin.Reader{Src: p.Metadata}
			r.Int16() // every version starts with the topics
			for count := r.ArrayLen(); count > 0 && r.Ok(); count-- {
				topics[r.String()] = true
			}
			if !r.Ok() {
				return nil, false
			}
		}
	}
	return topics, true
}

// record notes the group as a restart should find it: stable, or empty.
func (c *classic) record(now time.Time) {
	stored := kmsg.GroupMetadataValue{
		Version: 3, ProtocolType: c.protocolType, Generation: c.generation,
		Protocol: nullable(c.protocol), Leader: nullable(c.leader), CurrentStateTimestamp: now.UnixMilli(),
	}
	for _, m := range c.inOrder() {
		stored.Members = append(stored.Members, kmsg.GroupMetadataValueMember{
			MemberID: m.id, InstanceID: nullable(m.instance), ClientID: m.client.ID, ClientHost: m.client.Host,
			RebalanceTimeoutMillis: int32(m.rebalance.Milliseconds()), SessionTimeoutMillis: int32(m.session.Milliseconds()),
			Subscription: m.metadata(c.protocol), Assignment: m.assignment,
		})
	}
	c.recorded = true
	c.note(records.KindClassic, "", &stored)
}

func (g *group) applyClassic(stored *kmsg.GroupMetadataValue) {
	if g.classic = nil; stored == nil {
		return
	}
	c := newClassic(g)
	g.classic, g.modern = c, nil
	c.recorded, c.generation, c.leader = true, stored.Generation, text(stored.Leader)
	c.protocolType, c.protocol = stored.ProtocolType, text(stored.Protocol)
	g.emptySince = time.UnixMilli(max(stored.CurrentStateTimestamp, 0))
	for _, s := range stored.Members {
		m := &classicMember{
			id: s.MemberID, instance: text(s.InstanceID), assignment: s.Assignment,
			session: millis(s.SessionTimeoutMillis), rebalance: millis(cmp.Or(s.RebalanceTimeoutMillis, s.SessionTimeoutMillis)),
		}
		c.state = stable
		c.add(m)
		c.describeAs(m, Client{ID: s.ClientID, Host: s.ClientHost}, []kmsg.JoinGroupRequestProtocol{{Name: c.protocol, Metadata: s.Subscription}})
	}
}

func (c *classic) resume(now time.Time) {
	for _, m := range c.members {
		c.renew(m, now)
	}
}
