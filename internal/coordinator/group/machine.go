// Package group is the group coordinator's state machine: the groups and committed
// offsets of one partition of __consumer_offsets. It does no I/O and reads no clock, so
// a seeded simulation or a script in testdata can drive it.
//
// A group speaks one of Kafka's two protocols, and changes only while it has no members:
//
//   - Under the classic protocol (classic.go), all members rejoin in each rebalance. The
//     leader among them assigns the partitions, and the coordinator passes that on.
//   - Under the consumer protocol of KIP-848 (consumer.go), the coordinator assigns, and
//     each member reconciles with its target assignment through its own heartbeats.
//
// These things always hold:
//
//   - A member that has been removed or is behind, by its generation or its member epoch,
//     cannot commit offsets.
//   - Changes of membership are made first and then noted. Offsets and deletions
//     are proposed, and take effect only in Apply, so a failed commit changes nothing.
//   - Deadlines are not stored. After a replay each member has a whole session again.
package group

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/coordinator/statemachine"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/record"
)

const (
	// maxNameBytes bounds the ids and names that a client chooses.
	maxNameBytes = 1 << 10
	// maxGroupBytes bounds the metadata of all members of a group.
	maxGroupBytes = 16 << 20
	// maxGroups bounds the groups in each partition of __consumer_offsets.
	maxGroups = 100_000
)

// Config is what a Machine needs.
type Config struct {
	settings.Groups
	Effects *statemachine.Effects
	// Image returns the latest metadata.
	Image func() *metadata.Image
	// OffsetRetention returns offsets.retention.minutes, which the cluster may change at any time.
	OffsetRetention func() time.Duration
	// NewID returns a string that it has not returned before, for a member id.
	NewID func() string
}

// A Client is who sent a request.
type Client struct {
	ID, Host string
	Viewer   Viewer // nil sees every topic
}

// A Machine has the groups of one partition.
type Machine struct {
	config Config
	groups map[string]*group
	timers statemachine.Timers // by group id; a timer may fire before its group has anything due
	// inTransaction lists the groups in which each producer has offsets pending.
	inTransaction map[int64][]*group
	// committedTo has every topic of which there are offsets, and may have others.
	committedTo map[metadata.ID]bool
	nextSweep   time.Time // for expired offsets
}

// A group has at most one of classic and consumer. With neither it only stores offsets,
// for clients that assign partitions themselves.
type group struct {
	*Machine
	id       string
	classic  *classicGroup
	consumer *consumerGroup

	offsets        map[records.TopicPartition]offset
	pendingOffsets map[int64]map[records.TopicPartition]offset // of open transactions, by producer id
	emptySince     time.Time
}

// A roster is the members of a group of either protocol.
type roster[M any] struct {
	members    map[string]*M
	byInstance map[string]*M // the static members (KIP-345)
	bytes      int           // of the members' metadata
}

func newRoster[M any]() roster[M] {
	return roster[M]{members: map[string]*M{}, byInstance: map[string]*M{}}
}

var (
	errUnknownMember  = kerrors.Refuse(kerr.UnknownMemberID, "the group has no such member")
	errFencedInstance = kerrors.Refuse(kerr.FencedInstanceID, "another member has taken this instance id")
)

// find returns the member that a request claims to be. A request whose instance id has since
// got another member id is from a process that was replaced. With that errFencedInstance,
// find returns the member that has the instance id.
func (r *roster[M]) find(id string, instance *string) (*M, error) {
	m := r.members[id]
	if instance != nil {
		m = r.byInstance[*instance]
	}
	switch {
	case m == nil:
		return nil, errUnknownMember
	case m != r.members[id]:
		return m, errFencedInstance
	}
	return m, nil
}

// New returns a machine without groups.
func New(config Config) *Machine {
	return &Machine{config: config, groups: map[string]*group{}, inTransaction: map[int64][]*group{}, committedTo: map[metadata.ID]bool{}}
}

func (m *Machine) ensure(id string) *group {
	g := m.groups[id]
	if g == nil {
		g = &group{Machine: m, id: id, offsets: map[records.TopicPartition]offset{}}
		m.groups[id] = g
	}
	return g
}

// admit checks that a group of this id may be made or joined.
func (m *Machine) admit(id string) error {
	switch {
	case len(id) > maxNameBytes:
		return kerrors.Refuse(kerr.InvalidGroupID, "a group's id can have at most %d bytes", maxNameBytes)
	case m.groups[id] == nil && len(m.groups) >= maxGroups:
		return kerrors.Refuse(kerr.PolicyViolation, "this coordinator has %d groups, which is its limit", maxGroups)
	}
	return nil
}

// dropIfUnused forgets a group of which nothing is left, in memory or in the log.
func (g *group) dropIfUnused() {
	if c := g.classic; c != nil && !c.stored && c.vacant() {
		g.classic = nil
	}
	if g.classic == nil && g.consumer == nil && len(g.offsets) == 0 && len(g.pendingOffsets) == 0 {
		delete(g.groups, g.id)
		g.timers.Set(g.id, time.Time{})
	}
}

func (g *group) hasMembers() bool {
	return g.classic != nil && g.classic.state != empty || g.consumer != nil && len(g.consumer.members) > 0
}

func (g *group) wakeBy(at time.Time) { g.timers.By(g.id, at) }

// note records a change that has been made. A nil value is a tombstone.
func (g *group) note(kind records.Kind, member string, value records.Value) {
	var data []byte
	if value != nil {
		data = value.AppendTo(nil)
	}
	g.config.Effects.Note(records.Key{Kind: kind, Group: g.id, Member: member}.Encode(), data)
}

// protocolKinds returns the kinds of record that a group without members has besides its
// offsets, in the order in which to delete them.
func (g *group) protocolKinds() []records.Kind {
	switch {
	case g.classic != nil:
		return []records.Kind{records.KindClassic}
	case g.consumer != nil:
		return []records.Kind{records.KindTargetEpoch, records.KindGroupEpoch}
	}
	return nil
}

// proposeDeletion deletes a group that has no members, apart from its offsets.
func (g *group) proposeDeletion() {
	for _, kind := range g.protocolKinds() {
		g.config.Effects.Propose(records.Key{Kind: kind, Group: g.id}.Encode(), nil)
	}
}

// dropProtocol leaves a group that has no members with only its offsets, so that it can
// take up the other protocol.
func (g *group) dropProtocol() {
	if g.classic == nil || g.classic.stored {
		for _, kind := range g.protocolKinds() {
			g.note(kind, "", nil)
		}
	}
	g.classic, g.consumer = nil, nil
}

// Apply takes a record of the log.
func (m *Machine) Apply(r *record.Record, producer int64) error {
	key, err := records.DecodeKey(r.Key)
	if err != nil {
		return err
	}
	var value records.Value
	if r.Value != nil {
		value = key.Kind.NewValue()
		if err := records.Decode(slices.Clone(r.Value), value); err != nil {
			return err
		}
	}
	g := m.ensure(key.Group)
	defer g.dropIfUnused()
	switch key.Kind {
	case records.KindOffset:
		committed, _ := value.(*kmsg.OffsetCommitValue)
		g.applyOffset(key.TopicPartition, committed, r.Offset, producer)
	case records.KindClassic:
		stored, _ := value.(*kmsg.GroupMetadataValue)
		g.applyClassic(stored)
	default:
		g.applyConsumer(key, value)
	}
	return nil
}

// Loaded gives every member a whole session in which to find the new coordinator.
func (m *Machine) Loaded(now time.Time) {
	for _, g := range m.groups {
		if g.classic != nil {
			for _, member := range g.classic.members {
				g.classic.renewSession(member, now)
			}
		}
		if g.consumer != nil {
			g.consumer.resume(now)
		}
	}
	m.nextSweep = now
}

// Deadline returns when Tick is next due, or the zero time.
func (m *Machine) Deadline() time.Time {
	if len(m.groups) == 0 {
		return time.Time{}
	}
	return earliest(m.timers.Next(), m.nextSweep)
}

// earliest returns the earlier of two deadlines, where the zero time means never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func passed(deadline, now time.Time) bool { return !deadline.IsZero() && !deadline.After(now) }

// Tick acts on the deadlines that have passed.
func (m *Machine) Tick(now time.Time) {
	due := m.timers.Due(now)
	for _, id := range due {
		g := m.groups[id]
		if g.classic != nil {
			g.classic.tick(now)
		} else if g.consumer != nil {
			g.consumer.tick(now)
		}
		g.dropIfUnused()
	}
	// The sweep gets an event of its own. If its proposals could not be stored, the
	// replies of the groups above would be dropped with them.
	if len(due) == 0 && passed(m.nextSweep, now) {
		m.sweep(now)
	}
}

func sortedValues[V any](byName map[string]V) []V {
	values := make([]V, 0, len(byName))
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		values = append(values, byName[name])
	}
	return values
}

func millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }

func text(nullable *string) string {
	if nullable == nil {
		return ""
	}
	return *nullable
}

func nullable(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
