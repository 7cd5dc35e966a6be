// Package kvstore is a key-value store in memory, made durable by a write-ahead
// log and checkpoints.
//
// Three rules make it right after a crash at any point:
//
//   - The map changes only by replaying the log. So it holds only durable
//     changes, in the order that recovery will find them.
//   - A checkpoint holds the map together with the offset to replay from.
//   - The log is truncated only once that checkpoint is durable.
package kvstore

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"sync"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

// Only whole segments are deleted, so smaller ones give space back sooner.
const segmentBytes = 16 << 20

// A Store is safe for concurrent use.
type Store struct {
	fsys vfs.FS
	dir  string
	log  *partition.Log

	// checkpointing keeps an older checkpoint from replacing a newer one, and
	// Close from unlocking the directory under either. It is taken before mu.
	checkpointing sync.Mutex

	mu    sync.RWMutex
	state state
}

// state is the result of every record below Next.
type state struct {
	Next   int64
	Values map[string]string
}

// Open recovers the store in dir, or creates it.
func Open(dir string) (*Store, error) { return open(vfs.OS(), dir) }

func open(fsys vfs.FS, dir string) (*Store, error) {
	// The log comes first, because its lock guards the checkpoint too.
	log, err := partition.Open(filepath.Join(dir, "wal"), partition.Options{FS: fsys, SegmentBytes: segmentBytes})
	if err != nil {
		return nil, err
	}
	s := &Store{fsys: fsys, dir: dir, log: log}
	if s.state, err = readCheckpoint(fsys, dir); err == nil {
		err = s.replay()
	}
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return s, nil
}

// Get returns the key's value, if it has one.
func (s *Store) Get(key string) (value string, ok bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	value, ok = s.state.Values[key]
	return value, ok
}

// Put durably sets the key. After an error it may or may not be set.
func (s *Store) Put(key, value string) error {
	return s.write(record.Record{Key: []byte(key), Value: []byte(value)})
}

// Delete durably removes the key. After an error it may or may not be removed.
func (s *Store) Delete(key string) error {
	return s.write(record.Record{Key: []byte(key), Value: nil})
}

func (s *Store) write(change record.Record) error {
	// No lock is held here, so concurrent writers share a sync. They return in
	// any order, which is why none applies its own change directly.
	if _, err := s.log.Append(change); err != nil {
		return err
	}
	return s.replay()
}

// replay brings the map up to the log's end.
func (s *Store) replay() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Starting at Next, and not at partition.Oldest, turns a lost checkpoint or
	// a lost log into ErrOutOfRange.
	err := s.log.Visit(s.state.Next, partition.Newest, func(change *record.Record) error {
		if change.Value == nil {
			delete(s.state.Values, string(change.Key))
		} else {
			s.state.Values[string(change.Key)] = string(change.Value)
		}
		s.state.Next = change.Offset + 1
		return nil
	})
	if err != nil {
		return fmt.Errorf("replay %s: %w", s.dir, err)
	}
	return nil
}

// Checkpoint saves the map and drops the log that led to it, which bounds disk
// use and the time to recover. Writers wait only while the map is copied.
func (s *Store) Checkpoint() error {
	s.checkpointing.Lock()
	defer s.checkpointing.Unlock()
	// This fails after Close, when the directory may be someone else's.
	if err := s.replay(); err != nil {
		return err
	}

	s.mu.RLock()
	snapshot := state{Next: s.state.Next, Values: maps.Clone(s.state.Values)}
	s.mu.RUnlock()

	if err := writeCheckpoint(s.fsys, s.dir, snapshot); err != nil {
		return err
	}
	// A crash here only leaves records that replay does not read.
	return s.log.TruncateBefore(snapshot.Next)
}

// Close releases the directory. Every write is durable without it.
func (s *Store) Close() error {
	s.checkpointing.Lock()
	defer s.checkpointing.Unlock()
	return s.log.Close()
}
