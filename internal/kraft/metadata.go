// Package kraft reads the metadata log of a stopped Kafka, and its snapshots. It
// changes no file, and keeps no credentials.
package kraft

import (
	"maps"
	"slices"

	"github.com/kauri/kauri/internal/controller"
	"github.com/kauri/kauri/internal/settings"
)

// Metadata is a cluster as one copy of the log has it.
type Metadata struct {
	// Epoch and End say how far that copy goes.
	Epoch int32
	End   int64

	Brokers map[int32]bool
	Topics  map[controller.ID]*Topic
	// Settings are those made while the cluster ran.
	Settings       map[Resource]settings.Values
	NextProducerID int64

	others map[otherKey]string
}

// A Topic has its partitions by index.
type Topic struct {
	Name       string
	Partitions map[int32]*Partition
}

// A Partition says which brokers have every committed record.
type Partition struct {
	ISR, Eligible []int32
	// LastLeader stays when the partition loses its leader.
	LastLeader  int32
	LeaderEpoch int32
}

// Complete returns those brokers, in order.
func (p *Partition) Complete() []int32 {
	ids := slices.Concat(p.ISR, p.Eligible)
	if p.LastLeader >= 0 {
		ids = append(ids, p.LastLeader)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// A Resource is what has settings. The broker named "" stands for all.
type Resource struct {
	Kind ResourceKind
	Name string
}

// A ResourceKind has Kafka's number.
type ResourceKind int8

// The kinds whose settings kauri has.
const (
	OfTopic  ResourceKind = 2
	OfBroker ResourceKind = 4
)

type otherKey struct {
	kind recordKind
	id   string
}

// Others describes the users, ACLs, quotas and tokens, and what kauri cannot read.
func (m *Metadata) Others() []string { return slices.Sorted(maps.Values(m.others)) }

func newMetadata() *Metadata {
	return &Metadata{
		Brokers: map[int32]bool{}, Topics: map[controller.ID]*Topic{},
		Settings: map[Resource]settings.Values{}, others: map[otherKey]string{},
	}
}
