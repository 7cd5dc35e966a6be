package group

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/records"
)

// A group of the classic protocol goes through these states:
//
//	                     all have rejoined,
//	      JoinGroup      or the timeout passes              leader's SyncGroup
//	Empty -----> PreparingRebalance -----> CompletingRebalance -----> Stable
//	  ^              |       ^                      |                   |
//	  +--------------+       +----------------------+-------------------+
//	  no member is left       a member joins, leaves, times out or changes its metadata
//
// In PreparingRebalance, heartbeats get REBALANCE_IN_PROGRESS, which tells the members to
// rejoin, and each JoinGroup waits. Leaving that state starts a new generation: every
// JoinGroup is answered, and the leader's answer has all members' metadata. In
// CompletingRebalance each SyncGroup waits, until the leader's brings the assignment.
//
// These things always hold:
//
//   - The group is stored only when it is Stable or Empty. After a crash in a rebalance,
//     the coordinator has the last such generation, and the members join again.
//   - All members support at least one common protocol, such as an assignor's name.
//   - A member has at most one JoinGroup and one SyncGroup waiting, and each gets an answer.

// A state is a group's state, by Kafka's name.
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

// consumerProtocol is the protocol type of groups that read topics, as opposed to those of
// Kafka Connect, for example. It is also the name of KIP-848's group type.
const consumerProtocol = "consumer"

// A classicGroup is a group of the classic protocol.
type classicGroup struct {
	*group
	state                  state
	generation             int32
	protocolType, protocol string
	leader                 string
	stored                 bool // whether the log has a record of the group

	roster[classicMember]
	supporters map[string]int // how many members support each protocol
	joined     int            // members whose JoinGroup waits
	arrivals   int            // numbers the members as they arrive

	// pendingMembers have been given an id by MEMBER_ID_REQUIRED, and have until the
	// time here to join with it. A rebalance waits for them.
	pendingMembers map[string]time.Time
	pendingOrder   []string // oldest first; may hold ids that are no longer pending

	// The rebalance timeout bounds both phases of a rebalance.
	joinDeadline, syncDeadline time.Time
	// A group that was empty waits for group.initial.rebalance.delay.ms, until delayEnd,
	// and waits again if more members arrived meanwhile.
	delayEnd    time.Time
	moreArrived bool
}

type classicMember struct {
	id, instance       string
	client             Client
	arrival            int
	session, rebalance time.Duration // its timeouts
	protocols          []kmsg.JoinGroupRequestProtocol
	assignment         []byte

	expires  time.Time
	isNew    bool                          // it has not been in a generation
	mustSync bool                          // it has yet to send this generation's SyncGroup
	join     func(*kmsg.JoinGroupResponse) // set while that request waits
	sync     func(*kmsg.SyncGroupResponse)
}

func newClassicGroup(g *group) *classicGroup {
	return &classicGroup{group: g, state: empty, roster: newRoster[classicMember](), supporters: map[string]int{}, pendingMembers: map[string]time.Time{}}
}

func (c *classicGroup) vacant() bool { return c.state == empty && len(c.pendingMembers) == 0 }

// inOrder returns the members as they arrived.
func (c *classicGroup) inOrder() []*classicMember {
	return slices.SortedFunc(maps.Values(c.members), func(a, b *classicMember) int { return cmp.Compare(a.arrival, b.arrival) })
}

func (c *classicGroup) add(m *classicMember) {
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

// setMetadata replaces a member's client and protocols, whose names must be distinct.
func (c *classicGroup) setMetadata(m *classicMember, client Client, protocols []kmsg.JoinGroupRequestProtocol) {
	for _, p := range m.protocols {
		c.supporters[p.Name]--
		if c.supporters[p.Name] == 0 {
			delete(c.supporters, p.Name)
		}
	}
	c.bytes += metadataBytes(client, protocols) - metadataBytes(m.client, m.protocols)
	m.client, m.protocols = client, protocols
	for _, p := range protocols {
		c.supporters[p.Name]++
	}
}

// remove takes a member out, and answers its waiting requests with UNKNOWN_MEMBER_ID.
func (c *classicGroup) remove(m *classicMember) {
	c.refuseWaiting(m, kerr.UnknownMemberID)
	c.setMetadata(m, Client{}, nil)
	delete(c.members, m.id)
	delete(c.byInstance, m.instance)
	if c.leader == m.id {
		c.leader = ""
	}
}

func (c *classicGroup) refuseWaiting(m *classicMember, code *kerr.Error) {
	if m.join != nil {
		c.answerJoin(m, joinRefusal(m.id, code))
	}
	if m.sync != nil {
		m.sync(syncRefusal(code))
		m.sync = nil
	}
}

func (c *classicGroup) answerJoin(m *classicMember, response *kmsg.JoinGroupResponse) {
	m.join(response)
	m.join = nil
	c.joined--
}

func (c *classicGroup) renewSession(m *classicMember, now time.Time) {
	m.expires = now.Add(m.session)
	c.wakeBy(m.expires)
}

// findIn is [roster.find], for a request that names a generation. c may be nil.
func (c *classicGroup) findIn(generation int32, id string, instance *string) (*classicMember, error) {
	if c == nil {
		return nil, errUnknownMember
	}
	m, err := c.find(id, unlessEmpty(instance))
	if err == nil && generation != c.generation {
		return nil, kerr.IllegalGeneration
	}
	return m, err
}

// unlessEmpty returns nil for an empty instance id, which in the classic protocol is none.
func unlessEmpty(instance *string) *string { return nullable(text(instance)) }

func (m *Machine) classicOf(id string) *classicGroup {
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

// subscriptions returns the members' topics. Those are not known unless the members are
// consumers whose metadata can be read.
func (c *classicGroup) subscriptions() (topics map[string]bool, known bool) {
	topics = map[string]bool{}
	for _, m := range c.members {
		if c.protocolType != consumerProtocol {
			return nil, false
		}
		for _, p := range m.protocols {
			r := kbin.Reader{Src: p.Metadata}
			r.Int16() // the version; in all of them the topics come next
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

// store notes the group's record. The group must be Stable or Empty.
func (c *classicGroup) store(now time.Time) {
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
	c.stored = true
	c.note(records.KindClassic, "", &stored)
}

func (g *group) applyClassic(stored *kmsg.GroupMetadataValue) {
	if stored == nil {
		g.classic = nil
		return
	}
	c := newClassicGroup(g)
	g.classic, g.consumer = c, nil
	c.stored, c.generation, c.leader = true, stored.Generation, text(stored.Leader)
	c.protocolType, c.protocol = stored.ProtocolType, text(stored.Protocol)
	g.emptySince = time.UnixMilli(max(stored.CurrentStateTimestamp, 0))
	for _, s := range stored.Members {
		m := &classicMember{
			id: s.MemberID, instance: text(s.InstanceID), assignment: s.Assignment,
			session: millis(s.SessionTimeoutMillis), rebalance: millis(cmp.Or(s.RebalanceTimeoutMillis, s.SessionTimeoutMillis)),
		}
		c.state = stable
		c.add(m)
		c.setMetadata(m, Client{ID: s.ClientID, Host: s.ClientHost}, []kmsg.JoinGroupRequestProtocol{{Name: c.protocol, Metadata: s.Subscription}})
	}
}
