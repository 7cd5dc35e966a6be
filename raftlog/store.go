// Package raftlog stores the log, term and vote of a hashicorp/raft node in one
// directory, on a [partition.Log].
//
// These things always hold:
//
//   - An entry's index is its offset, so logdump shows and verifies the log.
//   - What a call stored or deleted survives a power cut, and one StoreLogs is
//     stored whole or not at all.
//   - Every entry that is read has passed a CRC. Raft panics if it cannot read
//     one, so [Open] reads them all and reports damage itself.
//   - Saving a term or a vote needs no free disk space, unless the file system
//     copies on write.
//
// Every method is safe for concurrent use.
package raftlog

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strings"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

const (
	defaultSegmentBytes = 64 << 20
	// A follower may get in one StoreLogs call what its leader stored in many, so the limit
	// on a call is the largest that a partition allows.
	maxCallBytes = 1 << 30
)

// Options configure a store. The zero Options are safe.
type Options struct {
	// SegmentBytes is the size of a file. Deleted entries give back their disk
	// space a file at a time. The default is 64 MiB.
	SegmentBytes int64
	// NoSync stores entries without waiting for the disk. Raft's guarantees then
	// do not survive a power cut, so it is for tests.
	NoSync bool
	// Logger gets messages about recovery. Nil discards them.
	Logger *slog.Logger
	// FS is the file system. The default is the operating system's.
	FS vfs.FS

	_ struct{}
}

// A Store is a [raft.LogStore] and a [raft.StableStore].
type Store struct {
	log    *partition.Log
	stable *stable
	cache  cache

	// Appends do not hold removing, so a reader never waits for their sync.
	writing  iolock.Mutex   // held for every change, and taken first
	removing iolock.RWMutex // held to remove entries, and shared to read them
}

var (
	_ raft.LogStore          = (*Store)(nil)
	_ raft.MonotonicLogStore = (*Store)(nil)
	_ raft.StableStore       = (*Store)(nil)
)

// Open opens the store in dir, and creates both if need be. Its errors are those
// of [partition.Open]: damage matches [partition.ErrCorrupt].
func Open(dir string, opts Options) (*Store, error) {
	files := manifest.Dir{FS: cmp.Or(opts.FS, vfs.OS()), Path: dir}
	if err := checkLogAndStable(files); err != nil {
		return nil, err
	}
	log, err := partition.Open(dir, partition.Options{
		SegmentBytes:  cmp.Or(opts.SegmentBytes, defaultSegmentBytes),
		MaxBatchBytes: maxCallBytes,
		NoSync:        opts.NoSync,
		Logger:        opts.Logger,
		FS:            files.FS,
	})
	if err != nil {
		return nil, adviseTruncate(err)
	}
	s := &Store{log: log}
	err = adviseTruncate(s.readThrough(dir))
	if err == nil {
		s.stable, err = openStable(files)
	}
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return s, nil
}

// adviseTruncate adds --truncate to the repair command that ends a CorruptError's text. A
// plain repair would leave a gap, which a raft log cannot have.
func adviseTruncate(err error) error {
	if _, ok := errors.AsType[*partition.CorruptError](err); ok {
		return fmt.Errorf("%w --truncate", err)
	}
	return err
}

// checkLogAndStable refuses a directory that has the log without the stable file, or the
// reverse. A node that lost its entries or its vote must not act as if it never had any,
// and another program's log must be left as it is.
//
// A crash in the first Open can leave only an empty log, since that is made first.
func checkLogAndStable(dir manifest.Dir) error {
	names, err := dir.FS.List(dir.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if slices.Contains(names, stableName) {
		ofLog := func(name string) bool { return name == manifest.MarkName || strings.HasSuffix(name, segment.LogExt) }
		if !slices.ContainsFunc(names, ofLog) {
			return fmt.Errorf("%s: %w: it has %s, but the log is gone", dir.Path, partition.ErrCorrupt, stableName)
		}
		return nil
	}
	for _, name := range names {
		base, ext, _ := segment.ParseName(name)
		if ext != segment.LogExt {
			continue
		}
		info, err := dir.FS.Stat(dir.File(name))
		if err != nil {
			return err
		}
		if base > 0 || info.Size > 0 {
			return fmt.Errorf("%s: %w: the file with the node's term and vote is gone, or this is no raft log",
				dir.File(stableName), partition.ErrCorrupt)
		}
	}
	return nil
}

// readThrough checks that every entry decodes, and that none is missing.
func (s *Store) readThrough(dir string) error {
	for _, err := range scanEntries(s.log, dir) {
		if err != nil {
			return err
		}
	}
	return nil
}

// Close releases the directory. Shut raft down first.
func (s *Store) Close() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.removing.Lock()
	defer s.removing.Unlock()
	s.cache.clear()
	return errors.Join(s.stable.close(), s.log.Close())
}

// Err returns the failure after which the log takes no more entries until it is
// opened again, or nil. A full disk that refuses a whole call is no such failure.
func (s *Store) Err() error { return s.log.Stats().Err }

// IsMonotonic tells raft that the log can have no gap.
func (s *Store) IsMonotonic() bool { return true }

// FirstIndex returns the lowest index, or 0 if there is no entry.
func (s *Store) FirstIndex() (uint64, error) {
	s.removing.RLock()
	defer s.removing.RUnlock()
	first, _ := s.bounds()
	return first, nil
}

// LastIndex returns the highest index, or 0 if there is no entry.
func (s *Store) LastIndex() (uint64, error) {
	s.removing.RLock()
	defer s.removing.RUnlock()
	_, last := s.bounds()
	return last, nil
}

// bounds returns the first and last index. The caller holds writing or removing.
func (s *Store) bounds() (first, last uint64) {
	start, end := s.log.StartOffset(), s.log.EndOffset()
	if start == end {
		return 0, 0
	}
	return uint64(start), uint64(end - 1)
}

// GetLog fills entry with a copy of the one at index, or returns
// [raft.ErrLogNotFound].
func (s *Store) GetLog(index uint64, entry *raft.Log) error {
	s.removing.RLock()
	defer s.removing.RUnlock()
	if first, last := s.bounds(); index == 0 || index < first || index > last {
		return raft.ErrLogNotFound
	}
	r, err := s.cache.get(s.log, int64(index))
	if err != nil {
		return err
	}
	if *entry, err = decodeEntry(r); err != nil {
		return err
	}
	entry.Data, entry.Extensions = slices.Clone(entry.Data), slices.Clone(entry.Extensions)
	return nil
}

// StoreLog is [Store.StoreLogs] for one entry.
func (s *Store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

// StoreLogs stores entries with consecutive indexes. An empty log takes any.
// An index that is in use, or below those, is [partition.ErrConflict].
//
// Entries past a gap replace the whole log. Raft sends those when it crashed
// between installing a snapshot and deleting the entries that the snapshot covers.
func (s *Store) StoreLogs(entries []*raft.Log) error {
	if len(entries) == 0 {
		return nil
	}
	records, err := encodeEntries(entries)
	if err != nil {
		return err
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	index := entries[0].Index
	if int64(index) != s.log.EndOffset() {
		if _, last := s.bounds(); index <= last {
			return fmt.Errorf("%w: cannot store entry %d, since the last is %d", partition.ErrConflict, index, last)
		}
		if err := s.remove(func() error { return s.log.Reset(int64(index)) }); err != nil {
			return err
		}
	}
	return s.log.AppendAt(int64(index), records...)
}

// DeleteRange deletes the entries from low to high, both included. They must
// reach one end of the log.
func (s *Store) DeleteRange(low, high uint64) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	first, last := s.bounds()
	switch {
	case last == 0 || low > high || low > last || high < first:
		return nil
	case low <= first:
		return s.remove(func() error { return s.log.TruncateBefore(int64(min(high, last)) + 1) })
	case high >= last:
		return s.remove(func() error { return s.log.TruncateFrom(int64(low)) })
	default:
		return fmt.Errorf("cannot delete entries %d to %d from the middle of %d to %d", low, high, first, last)
	}
}

func (s *Store) remove(change func() error) error {
	s.removing.Lock()
	defer s.removing.Unlock()
	s.cache.clear()
	return change()
}
