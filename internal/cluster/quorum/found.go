package quorum

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/internal/security/acl"
	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/raftlog"
)

// FoundingIndex is the index of the image that a [Founding] makes.
const FoundingIndex = 1

// A Founding is a cluster of one that starts with topics.
type Founding struct {
	Self    Member
	Cluster ID
	// Defaults become the cluster's stored settings, each under its main name.
	Defaults       map[string]string
	NextProducerID int64
	Topics         []FoundedTopic

	Users auth.Users
	ACLs  acl.Set
	// Enforced is the least that a start of any node must enforce.
	Enforced settings.Enforcement
}

// A FoundedTopic has for each partition a leader epoch, which its first leader will pass.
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
	m.Starts = map[int32]Start{f.Self.ID: {Enforced: f.Enforced}}
	register := RegisterBroker{Broker: Broker{ID: f.Self.ID, Directory: f.Self.Directory}, ClusterID: f.Cluster, Voters: []int32{f.Self.ID}}
	if err := register.apply(m); err != nil {
		return nil, err
	}
	for _, t := range f.Topics {
		placement := Placement{Count: int32(len(t.Epochs)), Replicas: 1, Limit: math.MaxInt}
		if err := (CreateTopic{Name: t.Name, ID: t.ID, Settings: t.Settings, Placement: placement}).apply(m); err != nil {
			return nil, err
		}
		m.editPartitions(m.Topic(t.Name), func(index int32, p *Partition) { p.LeaderEpoch = t.Epochs[index] })
	}
	return m, nil
}

// Write durably stores the image as raft's first snapshot, in a data directory that has no metadata.
func (f *Founding) Write(dataDir manifest.Dir) error {
	const term = 1
	image, err := f.Image()
	if err != nil {
		return err
	}
	dir := manifest.Dir{FS: dataDir.FS, Path: filepath.Join(dataDir.Path, DirName)}
	store, err := raftlog.Open(dir.Path, raftlog.Options{FS: dir.FS, SegmentBytes: segmentBytes})
	if err != nil {
		return err
	}
	if err := errors.Join(store.SetUint64([]byte("CurrentTerm"), term), store.Close()); err != nil {
		return err
	}
	members := raft.Configuration{Servers: []raft.Server{{ID: f.Self.raftID(), Address: f.Self.raftAddress()}}}
	sink, err := (&snapshots{dir: dir}).Create(raft.SnapshotVersionMax, FoundingIndex, term, members, FoundingIndex, nil)
	if err == nil {
		err = json.NewEncoder(sink).Encode(image)
	}
	if err != nil {
		return err
	}
	return sink.Close()
}
