package metadata

import (
	"fmt"
	"math"

	"github.com/kauri/kauri/internal/security/acl"
	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/internal/settings"
)

// FoundingIndex is the index of the image that a [Founding] makes.
const FoundingIndex = 1

// A Founding describes a cluster of one that starts with topics, as an import from Kafka does.
type Founding struct {
	NodeID    int32
	Directory ID
	Cluster   ID
	// Defaults become the cluster's stored settings, each under its main name.
	Defaults       map[string]string
	NextProducerID int64
	Topics         []FoundedTopic

	Users auth.Users
	ACLs  acl.Set
	// Enforced is the least that a start of any node must enforce.
	Enforced settings.Enforcement
}

// A FoundedTopic has each partition's last leader epoch in Epochs. The first leader gets a higher one.
type FoundedTopic struct {
	Name     string
	ID       ID
	Settings map[string]string
	Epochs   []int32
}

// Image returns the metadata, with the node registered and fenced.
func (f *Founding) Image() (*Image, error) {
	if len(f.ACLs) > maxRules || len(f.Users.ByName) > maxUsers {
		return nil, fmt.Errorf("there are %d ACLs and %d users, and a cluster can have %d and %d", len(f.ACLs), len(f.Users.ByName), maxRules, maxUsers)
	}
	m := NewImage()
	m.Index, m.RaisedTo, m.NextProducerID = FoundingIndex, LatestVersion, f.NextProducerID
	m.Users, m.ACLs, m.StoredSettings = f.Users, f.ACLs, f.Defaults
	// Without a directory here, the node's next start counts as its first.
	m.Starts = map[int32]Start{f.NodeID: {Enforced: f.Enforced}}
	register := RegisterBroker{Broker: Broker{ID: f.NodeID, Directory: f.Directory}, ClusterID: f.Cluster, Voters: []int32{f.NodeID}}
	if err := register.apply(m); err != nil {
		return nil, err
	}
	for _, t := range f.Topics {
		placement := Placement{Count: int32(len(t.Epochs)), Replicas: 1, Limit: math.MaxInt}
		if err := (CreateTopic{Name: t.Name, ID: t.ID, Settings: t.Settings, Placement: placement}).apply(m); err != nil {
			return nil, err
		}
		made := m.Topic(t.Name)
		m.editPartitions(made, made.Partitions.Indexes(), func(index int32, p *Partition) { p.LeaderEpoch = t.Epochs[index] })
	}
	return m, nil
}
