package quorum

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/internal/store/manifest"
)

const (
	snapshotName     = "kauri.image"
	snapshotMagic    = "kauriimg"
	maxSnapshotBytes = 1 << 30
)

// snapshots keeps raft's latest snapshot in one checksummed file. Raft's own store
// would pass over a damaged snapshot in silence, and cannot use vfs.
type snapshots struct {
	dir manifest.Dir

	mu     iolock.Mutex // guards the file and latest
	latest *raft.SnapshotMeta
}

// read returns the file's two parts: a line of JSON with raft's description, and the image.
func (s *snapshots) read() (*raft.SnapshotMeta, []byte, error) {
	block, err := s.dir.Read(snapshotName, maxSnapshotBytes)
	if err != nil {
		return nil, nil, err
	}
	body, err := s.dir.Unseal(snapshotName, snapshotMagic, block)
	if err != nil {
		return nil, nil, err
	}
	line, image, _ := bytes.Cut(body, []byte("\n"))
	meta := new(raft.SnapshotMeta)
	return meta, image, json.Unmarshal(line, meta)
}

func (s *snapshots) List() ([]*raft.SnapshotMeta, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest == nil {
		return nil, nil
	}
	return []*raft.SnapshotMeta{s.latest}, nil
}

func (s *snapshots) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	meta, image, err := s.read()
	if err == nil && meta.ID != id {
		err = fmt.Errorf("snapshot %s has given way to %s", id, meta.ID)
	}
	return meta, io.NopCloser(bytes.NewReader(image)), err
}

func (s *snapshots) Create(version raft.SnapshotVersion, index, term uint64,
	members raft.Configuration, membersIndex uint64, _ raft.Transport,
) (raft.SnapshotSink, error) {
	return &snapshotSink{store: s, meta: raft.SnapshotMeta{
		Version: version, ID: fmt.Sprintf("%d-%d", term, index), Index: index, Term: term,
		Configuration: members, ConfigurationIndex: membersIndex,
	}}, nil
}

// A snapshotSink gathers a snapshot in memory, and Close replaces the file atomically.
type snapshotSink struct {
	bytes.Buffer
	store *snapshots
	meta  raft.SnapshotMeta
}

func (k *snapshotSink) ID() string    { return k.meta.ID }
func (k *snapshotSink) Cancel() error { return nil }

func (k *snapshotSink) Close() error {
	s := k.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest != nil && s.latest.Index > k.meta.Index {
		return fmt.Errorf("snapshot %s is older than %s", k.meta.ID, s.latest.ID)
	}
	k.meta.Size = int64(k.Len())
	line, err := json.Marshal(k.meta)
	if err != nil {
		return err
	}
	if err := s.dir.Replace(snapshotName, manifest.Seal(snapshotMagic, append(append(line, '\n'), k.Bytes()...))); err != nil {
		return err
	}
	s.latest = &k.meta
	return s.dir.Sync()
}
