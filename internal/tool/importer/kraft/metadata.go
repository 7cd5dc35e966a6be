// Package kraft reads the metadata log of a stopped Kafka, and its snapshots. It
// changes no file, and no error of it holds a secret.
package kraft

import (
	"maps"
	"slices"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/security/acl"
	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/internal/settings"
)

// Metadata is a cluster as one copy of the log has it.
type Metadata struct {
	// Epoch and End say how far that copy goes.
	Epoch int32
	End   int64

	Brokers map[int32]*Broker
	Topics  map[metadata.ID]*Topic
	// Settings are those made while the cluster ran.
	Settings       map[Resource]settings.Values
	NextProducerID int64
	// MinISRGenerated says that the cluster-wide min.insync.replicas among the Settings may
	// be nobody's choice: Kafka writes one by itself when eligible leader replicas are turned on.
	MinISRGenerated bool

	// Users have one SCRAM credential for each hash, the strongest last.
	Users map[string][]auth.Credential
	ACLs  map[metadata.ID]acl.Rule

	// Unknown has the types of records that a later Kafka, or another vendor's, wrote.
	Unknown map[uint32]bool

	others map[otherKey]string
	// together is what the batch or snapshot that is being applied has held so far.
	together group
}

// A group notes which of two records a batch or a snapshot holds.
type group struct{ minISR, eligibleLeaders bool }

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

// Others describes the quotas and delegation tokens, which kauri does not have.
func (m *Metadata) Others() []string { return slices.Sorted(maps.Values(m.others)) }

func newMetadata() *Metadata {
	return &Metadata{
		Brokers: map[int32]*Broker{}, Topics: map[metadata.ID]*Topic{},
		Users: map[string][]auth.Credential{}, ACLs: map[metadata.ID]acl.Rule{}, Unknown: map[uint32]bool{},
		Settings: map[Resource]settings.Values{}, others: map[otherKey]string{},
	}
}
