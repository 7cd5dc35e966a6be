package quorum

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/raftlog"
)

// DirName is the directory of raft's log and snapshot, within a data directory. It is
// named like a partition, so that logdump checks it with the others.
const DirName = metadata.MetadataTopic + "-0"

const segmentBytes = 8 << 20

// openStorage opens raft's log and snapshot, and reports whether both are empty. Metadata
// that a registered node has lost is [partition.ErrCorrupt], and never a fresh start.
func (c *consensus) openStorage() (empty bool, err error) {
	dir := manifest.Dir{FS: c.config.FS, Path: filepath.Join(c.config.DataDir, DirName)}
	mayBeEmpty := c.config.Cluster == metadata.ID{} || c.config.Rejoins
	names, err := dir.FS.List(dir.Path)
	if err == nil && c.config.Rejoins {
		err = errors.Join(dir.RemoveAll(names), dir.Sync())
	}
	if missing := errors.Is(err, fs.ErrNotExist); missing && !mayBeEmpty {
		return false, fmt.Errorf("%s: %w: the cluster's metadata is gone", dir.Path, partition.ErrCorrupt)
	} else if err != nil && !missing {
		return false, err
	}
	store, err := raftlog.Open(dir.Path, raftlog.Options{FS: dir.FS, Logger: c.config.Logger, SegmentBytes: segmentBytes})
	if err != nil {
		return false, err
	}
	c.log = &failStopLog{Store: store, running: c.running, halt: c.machine.halt}
	c.log.healthy, c.log.endHealth = context.WithCancelCause(context.Background())
	c.machine.logFailure = c.log.failure
	c.snapshots = &snapshots{dir: dir}
	var covered uint64 // the last index in the snapshot
	if latest, _, err := c.snapshots.read(); err == nil {
		c.snapshots.latest, covered = latest, latest.Index
	} else if !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	first, _ := c.log.FirstIndex() // it cannot fail
	empty = first == 0 && covered == 0
	if first > covered+1 || empty && !mayBeEmpty {
		return false, fmt.Errorf("%s: %w: the metadata after entry %d is gone", dir.Path, partition.ErrCorrupt, covered)
	}
	return empty, nil
}

// Found makes a data directory without metadata into a cluster of one, by durably
// storing the founding image as raft's first snapshot.
func Found(dataDir manifest.Dir, f *metadata.Founding) error {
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
	if err := errors.Join(store.SetUint64([]byte(termKey), term), store.Close()); err != nil {
		return err
	}
	members := allVoting(Member{ID: f.NodeID, Directory: f.Directory})
	sink, err := (&snapshots{dir: dir}).Create(raft.SnapshotVersionMax, metadata.FoundingIndex, term, members, metadata.FoundingIndex, nil)
	if err == nil {
		err = snapshot{image}.Persist(sink)
	}
	if err != nil {
		return err
	}
	return sink.Close()
}
