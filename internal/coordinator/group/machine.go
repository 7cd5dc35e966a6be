// Package group is the state machine of consumer groups and their offsets, for
// one partition of __consumer_offsets. It does no I/O and reads no clock, so a
// seeded simulation can drive it.
//
// A group speaks one protocol at a time. Under the classic one the members assign
// partitions, and the group carries their plan. Under KIP-848's the group assigns,
// and gives no partition to a member before its last owner has let go.
package group

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/coordinator"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/record"
)

const (
	// maxNameBytes bounds the ids and names that a client chooses.
	maxNameBytes = 1 << 10
	// maxGroupBytes bounds what a group's members say of themselves.
	maxGroupBytes = 16 << 20
	// maxGroups is for each partition of the topic.
	maxGroups = 100_000
)

// Config is what a Machine needs.
type Config struct {
	settings.Groups
	Journal *coordinator.Journal
	// Image returns the latest metadata.
	Image func() *metadata.Image
	// OffsetRetention returns offsets.retention.minutes, which the cluster may change at any time.
	OffsetRetention func() time.Duration
	// NewID returns text that has not been returned before.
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
	timers coordinator.Timers // by group; one may be early
	// inTransaction lists the groups in which each producer has offsets pending.
	inTransaction map[int64][]*group
	nextSweep     time.Time
}

// A group has at most one of classic and modern. With neither it only has offsets.
type group struct {
	*Machine
	id      string
	classic *classic
	modern  *modern

	offsets    map[topicPartition]offset
	pending    map[int64]map[topicPartition]offset // by producer
	emptySince time.Time
}

// New returns a machine without groups.
func New(config Config) *Machine {
	return &Machine{config: config, groups: map[string]*group{}, inTransaction: map[int64][]*group{}}
}

func (m *Machine) ensure(id string) *group {
	g := m.groups[id]
	if g == nil {
		g = &group{Machine: m, id: id, offsets: map[topicPartition]offset{}}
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

// tidy forgets a group of which nothing is left, in memory or in the log.
func (g *group) tidy() {
	if c := g.classic; c != nil && !c.recorded && c.vacant() {
		g.classic = nil
	}
	if g.classic == nil && g.modern == nil && len(g.offsets) == 0 && len(g.pending) == 0 {
		delete(g.groups, g.id)
		g.timers.Set(g.id, time.Time{})
	}
}

func (g *group) hasMembers() bool {
	return g.classic != nil && g.classic.state != empty || g.modern != nil && len(g.modern.members) > 0
}

func (g *group) wakeBy(at time.Time) { g.timers.By(g.id, at) }

// note records a change that has been made. A nil value deletes.
func (g *group) note(kind records.Kind, member string, value records.Value) {
	var data []byte
	if value != nil {
		data = value.AppendTo(nil)
	}
	g.config.Journal.Note(records.Key{Kind: kind, Group: g.id, Member: member}.Encode(), data)
}

// dropProtocol leaves a group without members with only its offsets.
func (g *group) dropProtocol() {
	if g.classic != nil && g.classic.recorded {
		g.note(records.KindClassic, "", nil)
	}
	if g.modern != nil {
		g.note(records.KindTargetEpoch, "", nil)
		g.note(records.KindGroupEpoch, "", nil)
	}
	g.classic, g.modern = nil, nil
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
	defer g.tidy()
	switch key.Kind {
	case records.KindOffset:
		committed, _ := value.(*kmsg.OffsetCommitValue)
		g.applyOffset(topicPartition{key.Topic, key.Partition}, committed, r.Offset, producer)
	case records.KindClassic:
		stored, _ := value.(*kmsg.GroupMetadataValue)
		g.applyClassic(stored)
	default:
		g.applyModern(key, value)
	}
	return nil
}

// Loaded gives every member a whole session in which to show itself.
func (m *Machine) Loaded(now time.Time) {
	for _, g := range m.groups {
		if g.classic != nil {
			g.classic.resume(now)
		}
		if g.modern != nil {
			g.modern.resume(now)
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

// earliest takes the zero time for never.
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
		} else if g.modern != nil {
			g.modern.tick(now)
		}
		g.tidy()
	}
	// By itself, since the replies above must not fail with its proposals.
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
