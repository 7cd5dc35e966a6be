package main

import (
	"sync"

	"github.com/tidwall/wal"
)

// tidwall uses Write for one record and a reused Batch for more, as its README
// shows. It has no checksums, so its reads check none. NoCopy stays off, since
// the rows ask for values that the caller may keep and change.
var tidwall = &contestant{"tidwall", func(dir string, s setup) (store, error) {
	opts := *wal.DefaultOptions
	opts.NoSync = s.durability == unsynced
	opts.SegmentCacheSize = max(opts.SegmentCacheSize, int(s.cacheBytes/int64(opts.SegmentSize)))
	log, err := wal.Open(dir, &opts)
	return &tidwallStore{log: log, shared: s.shared}, err
}}

type tidwallStore struct {
	log *wal.Log
	// The caller picks the indexes and they must arrive in order, so concurrent
	// writers need a mutex and share no sync.
	shared bool
	mu     sync.Mutex
	last   uint64
	batch  wal.Batch
}

func (t *tidwallStore) append(values [][]byte) error {
	if t.shared {
		t.mu.Lock()
		defer t.mu.Unlock()
	}
	if len(values) == 1 {
		t.last++
		return t.log.Write(t.last, values[0])
	}
	for _, value := range values {
		t.last++
		t.batch.Write(t.last, value)
	}
	return t.log.WriteBatch(&t.batch) // clears the batch
}

func (t *tidwallStore) count(int) (int64, error) {
	last, err := t.log.LastIndex()
	return int64(last), err
}

func (t *tidwallStore) wait() error                 { return nil }
func (t *tidwallStore) close() error                { return t.log.Close() }
func (t *tidwallStore) get(i int64) ([]byte, error) { return t.log.Read(uint64(i) + 1) }

func (t *tidwallStore) scan(count int64, visit func([]byte) error) error {
	return scanByGet(t, count, visit)
}
