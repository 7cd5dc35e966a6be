package main

import (
	"errors"
	"io"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	wal "github.com/hashicorp/raft-wal"
	"github.com/hashicorp/raft-wal/metadb"
	"go.etcd.io/bbolt"

	"github.com/kauri/kauri/raftlog"
)

// raftWAL runs with its defaults. It always syncs, so it sits out the unsynced
// rows. Its reads check no checksum, and it has no cache of its own.
var raftWAL = &contestant{"raft-wal", func(dir string, s setup) (store, error) {
	meta := new(metadb.BoltMetaDB)
	log, err := wal.Open(dir, wal.WithLogger(hclog.NewNullLogger()), wal.WithMetaStore(meta))
	return newRaftStore(closingWAL{log, meta}, s), err
}}

// raftLog runs with its defaults, and checks the CRC of all that it reads.
var raftLog = &contestant{"raftlog", func(dir string, s setup) (store, error) {
	log, err := raftlog.Open(dir, raftlog.Options{})
	return newRaftStore(log, s), err
}}

// raftBolt skips the freelist's sync, which is its faster setting. It reads
// through a mapping and checks no checksum.
var raftBolt = &contestant{"raft-boltdb", func(dir string, s setup) (store, error) {
	log, err := raftboltdb.New(raftboltdb.Options{
		Path:        filepath.Join(dir, "raft.db"),
		BoltOptions: &bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType},
	})
	return newRaftStore(log, s), err
}}

// closingWAL also closes the default meta store. WAL.Close leaves it locked,
// and the next Open would wait for ever.
type closingWAL struct {
	*wal.WAL
	meta io.Closer
}

func (w closingWAL) Close() error { return errors.Join(w.WAL.Close(), w.meta.Close()) }

type logStore interface {
	raft.LogStore
	io.Closer
}

// raftStore drives a raft.LogStore, with no raft.LogCache before it.
type raftStore struct {
	log logStore
	// The caller picks the indexes and they must arrive in order, so concurrent
	// writers need a mutex and share no sync.
	shared  bool
	mu      sync.Mutex
	last    uint64
	entries []*raft.Log
	read    raft.Log
}

func newRaftStore(log logStore, s setup) store { return &raftStore{log: log, shared: s.shared} }

func (r *raftStore) append(values [][]byte) error {
	if r.shared {
		r.mu.Lock()
		defer r.mu.Unlock()
	}
	for len(r.entries) < len(values) {
		r.entries = append(r.entries, new(raft.Log))
	}
	now := time.Now()
	for i, value := range values {
		r.last++
		*r.entries[i] = raft.Log{Index: r.last, Term: 1, Data: value, AppendedAt: now}
	}
	return r.log.StoreLogs(r.entries[:len(values)])
}

func (r *raftStore) count(int) (int64, error) {
	last, err := r.log.LastIndex()
	return int64(last), err
}

func (r *raftStore) wait() error  { return nil }
func (r *raftStore) close() error { return r.log.Close() }

func (r *raftStore) get(i int64) ([]byte, error) {
	r.read = raft.Log{} // or a store might reuse the last value's memory
	err := r.log.GetLog(uint64(i)+1, &r.read)
	return r.read.Data, err
}

func (r *raftStore) scan(count int64, visit func([]byte) error) error {
	return scanByGet(r, count, visit)
}
