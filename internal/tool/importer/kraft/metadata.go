// Package kraft reads the metadata log of a stopped Kafka, and its snapshots. It
// decodes only the records that an import needs, by hand from Kafka's schemas, and refuses
// a version of those that it does not know. It changes no file, and its errors hold no secret.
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
	// Epoch is the leader epoch of the last record in that copy, and End the offset after it.
	Epoch int32
	End   int64

	Brokers map[int32]*Broker
	Topics  map[metadata.ID]*Topic
	// Settings are the dynamic configs, which were set while the cluster ran.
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
	// current is what the batch or snapshot that is being applied has held so far.
	current batchContents
}

// batchContents notes which of two records a batch or a snapshot holds; see endBatch.
type batchContents struct{ minISR, eligibleLeaders bool }

// A Topic has its partitions by index.
type Topic struct {
	Name       string
	Partitions map[int32]*Partition
}

// A Partition is what the controller knew of one partition.
type Partition struct {
	ISR, Eligible []int32
	// LastLeader is the leader, or the last leader of a partition that has none, or -1.
	LastLeader  int32
	LeaderEpoch int32
}

// Complete returns, in order, the brokers that have every committed record: the ISR, the eligible
// leader replicas and the last leader.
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

// A ResourceKind is Kafka's config resource type.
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

// A Broker is a broker's latest registration with the controller.
type Broker struct {
	// Endpoints are its advertised listeners. The controllers' are not among them.
	Endpoints []Endpoint
	// Release is the highest metadata.version that its program supports, or 0 if it did not say.
	Release int16
}

// Release4 is the [Broker.Release] of Kafka 4.0, which changed some defaults.
const Release4 = 22

// An Endpoint is one advertised listener.
type Endpoint struct {
	Name, Host string
	Port       int
	Protocol   string
}
