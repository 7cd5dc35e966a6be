// Package recovery is "kauri cluster recover": it makes the data directory of a stopped node, the
// survivor of a cluster that has lost its majority, into a new cluster of one.
//
// [NewPlan] reads the directory, and [Plan.Apply] changes it. [metadata.Recovery] has the rules for the
// new metadata, and package quorum keeps the old nodes out.
//
// The survivor's metadata may be stale: the others may have gone on without it. So these things always hold:
//
//   - No log is removed, cut or rewritten, and the new metadata gives the broker no cause to do so. A log with
//     its topic's id is served, wherever the metadata had its replicas. Any other is left alone.
//   - Nothing expires or is compacted until the operator says so, since the settings may be stale too.
//   - After a crash, the directory is the old one or the new one, or a start says to run the command again.
package recovery

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

// Config says what to recover.
type Config struct {
	DataDir string
	// FS defaults to the operating system's.
	FS vfs.FS
	// Quick reads only the end of each log, and so misses damage in older records.
	Quick bool
	// Network defaults to the operating system's.
	Network network.Network
	// Lost are the old nodes that count as down, whatever answers at their addresses.
	Lost []int32
}

// ErrAlone refuses a node that needs no other, such as one that has been recovered already.
var ErrAlone = errors.New("there is nothing to recover")

// A Plan is a recovery that has been worked out. It holds the directory's lock until Close.
type Plan struct {
	Report
	// Interrupted says that an earlier Apply began this plan, so that the directory needs it finished.
	Interrupted bool

	dir     manifest.Dir
	lock    io.Closer
	outcome outcome
}

// NewPlan reads a data directory, dials the other nodes that it names, and changes nothing.
func NewPlan(config Config) (*Plan, error) {
	p := &Plan{dir: manifest.Dir{FS: cmp.Or(config.FS, vfs.OS()), Path: config.DataDir}}
	node, err := datadir.ReadNode(p.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is no node's data directory: it has no kauri.node", p.dir.Path)
	} else if err != nil {
		return nil, explainDamage(err)
	}
	if p.lock, err = p.dir.FS.Lock(p.dir.Path); errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("the data directory %s is in use, so stop node %d first: %w", p.dir.Path, node.ID, vfs.ErrLocked)
	} else if err != nil {
		return nil, err
	}
	if p.Interrupted, err = p.readDecision(); err == nil && !p.Interrupted {
		err = p.decide(config.Quick)
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	p.Answering = answering(config, p.Peers) // last, since reading the logs may take long
	return p, nil
}

// Close unlocks the directory.
func (p *Plan) Close() error { return p.lock.Close() }

func (p *Plan) decide(quick bool) error {
	s, err := readSurvivor(p.dir)
	if err != nil {
		return err
	}
	if s.logs, err = surveyLogs(p.dir, quick); err != nil {
		return err
	}
	recovery := s.recovery()
	image := recovery.Image(s.Image)
	p.Report = s.report(image, recovery.Undeleted)
	p.outcome, err = s.outcome(image)
	return err
}

// A survivor is all that a stopped node's directory says.
type survivor struct {
	*quorum.Stored
	node datadir.Node
	logs map[string]*foundLog // by the directory's name
}

func readSurvivor(dir manifest.Dir) (s survivor, err error) {
	// The node may have been running when kauri.node was first read, before the lock was taken.
	if s.node, err = datadir.ReadNode(dir); err != nil {
		return s, err
	}
	if s.node.Cluster == (metadata.ID{}) {
		return s, fmt.Errorf("node %d has never been in a cluster with the directory %s, so recover another node", s.node.ID, dir.Path)
	}
	if s.Stored, err = quorum.ReadStored(dir); err != nil {
		return s, explainDamage(err)
	}
	if s.Image.ClusterID != s.node.Cluster {
		return s, explainDamage(fmt.Errorf("%s: %w: it does not hold the metadata of the cluster %s", dir.File(quorum.DirName), partition.ErrCorrupt, s.node.Cluster))
	}
	isAnotherVoter := func(m quorum.Member) bool { return m.Votes && m.Directory != s.node.Directory }
	if slices.Equal(s.Image.Nodes(), []int32{s.node.ID}) && !slices.ContainsFunc(s.Members, isAnotherVoter) && !s.metadataWentBack() {
		return s, fmt.Errorf("%w: node %d is the only node of its cluster, and 'kauri serve' starts it", ErrAlone, s.node.ID)
	}
	return s, nil
}

// explainDamage adds the ways out. To go on from the sound part of the metadata could bring back
// a user or a right that was removed, so that is the operator's choice.
func explainDamage(err error) error {
	if !errors.Is(err, partition.ErrCorrupt) {
		return err
	}
	return fmt.Errorf("%w\nthis node's metadata is damaged, so recover another node if one is left. Otherwise, if a repair is named above, "+
		"run it and then this command: the changes after the damage are lost, so the plan may take a replica for in sync that is not. "+
		"Failing that, a new node can adopt the partitions, as docs/broker.md shows", err)
}

// lastCommitted returns an index up to which the metadata is known to have been committed, since the node has acted on it.
func (s *survivor) lastCommitted() uint64 { return max(s.node.Epoch, s.node.Settled) }

// metadataWentBack reports whether the metadata lacks entries that the node once had, as after a repair.
func (s *survivor) metadataWentBack() bool { return s.LastIndex < s.lastCommitted() || s.node.Rejoins }

func (s *survivor) recovery() *metadata.Recovery {
	r := &metadata.Recovery{
		NodeID: s.node.ID, Directory: metadata.NewID(), Cluster: metadata.NewID(),
		HighestIndex: max(s.LastIndex, s.lastCommitted()), Held: map[metadata.Ref]metadata.HeldLog{},
	}
	held := map[metadata.ID]bool{}
	for _, log := range s.logs {
		r.HighestIndex, r.HighestProducerID = max(r.HighestIndex, log.assignedAt), max(r.HighestProducerID, log.ProducerID)
		// A directory with a topic's id and another name is somebody's copy, and none of the topic's partitions.
		if owner := s.Image.TopicByID(log.topicID); log.topicID != (metadata.ID{}) && (owner == nil || owner.Name == log.topic) {
			r.Held[metadata.Ref{Topic: log.topicID, Index: log.index}] = metadata.HeldLog{AssignedAt: log.assignedAt, LastEpoch: log.LeaderEpoch}
			held[log.topicID] = true
		}
	}
	// A node removes a topic's directories once it knows that the deletion is committed. If they are still
	// there, the others may have dropped that entry, and gone on using the topic.
	named := map[string]bool{}
	for _, t := range slices.Backward(s.Deleted) {
		if held[t.ID] && t.Index > s.lastCommitted() && s.Image.Topic(t.Name) == nil && !named[t.Name] {
			r.Undeleted = append(r.Undeleted, t.Topic)
		}
		named[t.Name] = true
	}
	return r
}
