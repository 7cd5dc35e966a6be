package quorum

// This file reads and replaces the metadata of a stopped node, for a recovery from a lost majority.

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/raftlog"
)

// Stored is the metadata that a stopped node has.
type Stored struct {
	// Image has every entry of the log applied. Raft does not store which of them were committed, and
	// one that was must not be dropped. The others are changes whose senders were told that they may still act.
	Image *metadata.Image
	// Deleted are the topics that those entries deleted, in order.
	Deleted []DeletedTopic
	// Members is raft's last configuration.
	Members []Member

	LastIndex, LastTerm uint64
	// LastAppended is when a controller made the last entry, or zero if there is only a snapshot.
	LastAppended time.Time
}

// A DeletedTopic is a topic as it was before the entry at Index deleted it.
type DeletedTopic struct {
	*metadata.Topic
	Index uint64
}

// ReadStored reads a data directory's metadata, and changes nothing. Damage matches [partition.ErrCorrupt].
func ReadStored(dataDir manifest.Dir) (*Stored, error) {
	dir := manifest.Dir{FS: dataDir.FS, Path: dataDir.File(DirName)}
	s := &Stored{Image: metadata.NewImage()}
	// A log that still has its first entry can do without the snapshot.
	snapshotErr := s.readSnapshot(dir)
	if snapshotErr != nil && !errors.Is(snapshotErr, partition.ErrCorrupt) {
		return nil, snapshotErr
	}
	quiet := slog.New(slog.NewTextHandler(io.Discard, nil)) // without a logger, some messages go to the default one
	for entry, err := range raftlog.Entries(dir.Path, raftlog.Options{FS: dir.FS, Logger: quiet}) {
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil, fmt.Errorf("%s: %w: the cluster's metadata is gone", dir.Path, partition.ErrCorrupt)
		case err != nil:
			return nil, err
		case entry.Index > s.LastIndex+1:
			return nil, errors.Join(snapshotErr, fmt.Errorf("%s: %w: the metadata after entry %d is gone", dir.Path, partition.ErrCorrupt, s.LastIndex))
		case entry.Index > s.LastIndex:
			if err := s.apply(&entry); err != nil {
				return nil, fmt.Errorf("entry %d of the metadata log: %w", entry.Index, err)
			}
		}
		s.LastAppended = entry.AppendedAt
	}
	if s.LastIndex == 0 && snapshotErr != nil {
		return nil, snapshotErr
	}
	return s, nil
}

func (s *Stored) readSnapshot(dir manifest.Dir) error {
	meta, data, err := (&snapshots{dir: dir}).read()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	s.LastIndex, s.LastTerm = meta.Index, meta.Term
	s.setMembers(meta.Configuration)
	s.Image, err = metadata.DecodeImage(data)
	return err
}

func (s *Stored) setMembers(c raft.Configuration) {
	s.Members = nil
	for _, server := range c.Servers {
		s.Members = append(s.Members, memberOf(server))
	}
}

func (s *Stored) apply(entry *raft.Log) error {
	s.LastIndex, s.LastTerm = entry.Index, entry.Term
	if entry.Type == raft.LogConfiguration {
		s.setMembers(raft.DecodeConfiguration(entry.Data))
	}
	if entry.Type != raft.LogCommand {
		return nil
	}
	command, err := metadata.DecodeCommand(entry.Data)
	if err != nil {
		return err
	}
	if deletion, ok := command.(*metadata.DeleteTopic); ok && s.Image.TopicByID(deletion.ID) != nil {
		s.Deleted = append(s.Deleted, DeletedTopic{s.Image.TopicByID(deletion.ID), entry.Index})
	}
	s.Image, _ = s.Image.Apply(entry.Index, command) // a refused command was refused on every node
	return nil
}

// recoveryTermGap takes a recovered cluster's term past those of the old nodes, so that no entry of theirs
// can pass for one of its own. The ids of the directories and of the cluster already keep those nodes out.
const recoveryTermGap = 1_000_000

// Refound durably replaces a data directory's metadata by an image in which self is the only voter.
// lastTerm is that of the old metadata. It is not atomic, and may be repeated after a failure.
func Refound(dataDir manifest.Dir, self Member, image *metadata.Image, lastTerm uint64) error {
	dir, term := manifest.Dir{FS: dataDir.FS, Path: dataDir.File(DirName)}, lastTerm+recoveryTermGap
	// The snapshot comes first. The first release cannot read it, and so never starts on what is half done.
	sink, err := (&snapshots{dir: dir}).Create(raft.SnapshotVersionMax, image.Index, term, allVoting(self), image.Index, nil)
	if err == nil {
		err = snapshot{image}.Persist(sink)
	}
	if err == nil {
		err = sink.Close()
	}
	if err != nil {
		return err
	}
	names, err := dir.FS.List(dir.Path)
	if err != nil {
		return err
	}
	stays := func(name string) bool {
		info, err := dir.FS.Stat(dir.File(name))
		return name == snapshotName || name == reserveName || manifest.IsAside(name) || err == nil && info.IsDir
	}
	if err := errors.Join(dir.RemoveAll(slices.DeleteFunc(names, stays)), dir.Sync()); err != nil {
		return err
	}
	store, err := raftlog.Open(dir.Path, raftlog.Options{FS: dir.FS, SegmentBytes: segmentBytes})
	if err != nil {
		return err
	}
	return errors.Join(store.SetUint64([]byte(termKey), term), store.Close())
}
