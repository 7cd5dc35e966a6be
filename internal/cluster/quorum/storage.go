package quorum

import (
	"encoding/json"
	"errors"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/raftlog"
)

// Found durably stores a founding image as raft's first snapshot, in a data directory that has no metadata.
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
	if err := errors.Join(store.SetUint64([]byte("CurrentTerm"), term), store.Close()); err != nil {
		return err
	}
	self := Member{ID: f.NodeID, Directory: f.Directory}
	members := raft.Configuration{Servers: []raft.Server{{ID: self.raftID(), Address: self.raftAddress()}}}
	sink, err := (&snapshots{dir: dir}).Create(raft.SnapshotVersionMax, metadata.FoundingIndex, term, members, metadata.FoundingIndex, nil)
	if err == nil {
		err = json.NewEncoder(sink).Encode(image)
	}
	if err != nil {
		return err
	}
	return sink.Close()
}
