package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
)

const pebbleMemTableBytes = 64 << 20

// pebbleDB keys records by their number, big-endian, and commits a Batch for
// more than one. It gets a large memtable in place of the default 4 MiB, and no
// compression, which could only cost it time on these payloads.
//
// Two things favour it. Without sync it acknowledges from a buffer in the
// process, so unlike the others it loses records to a kill. And the flushes and
// compactions that are due when a trial ends are not timed.
var pebbleDB = &contestant{"pebble", func(dir string, s setup) (store, error) {
	opts := &pebble.Options{
		FormatMajorVersion: pebble.FormatNewest,
		MemTableSize:       pebbleMemTableBytes,
		// Memtables are charged to the cache, and would leave no room for blocks.
		CacheSize: 4 * pebbleMemTableBytes,
		Logger:    quietLogger{pebble.DefaultLogger},
	}
	if s.cacheBytes > 0 {
		// It will only be read, and the budget is all for blocks.
		opts.ReadOnly, opts.CacheSize = true, s.cacheBytes
	}
	opts.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	db, err := pebble.Open(dir, opts)
	return &pebbleStore{db: db, write: &pebble.WriteOptions{Sync: s.durability != unsynced}}, err
}}

// quietLogger drops Pebble's notes on recovery, and keeps its errors.
type quietLogger struct{ pebble.Logger }

func (quietLogger) Infof(string, ...any) {}

type pebbleStore struct {
	db    *pebble.DB
	write *pebble.WriteOptions
	next  atomic.Int64
	key   [8]byte // for get
}

func (p *pebbleStore) append(values [][]byte) error {
	first := p.next.Add(int64(len(values))) - int64(len(values))
	batch := p.db.NewBatch() // pooled, and what DB.Set does for one record
	for i, value := range values {
		op := batch.SetDeferred(8, len(value))
		binary.BigEndian.PutUint64(op.Key, uint64(first)+uint64(i))
		copy(op.Value, value)
		if err := op.Finish(); err != nil {
			return err
		}
	}
	if err := batch.Commit(p.write); err != nil {
		return err
	}
	return batch.Close()
}

// tidy leaves one sorted level, which is the fastest to read.
func (p *pebbleStore) tidy() error {
	if err := p.db.Flush(); err != nil {
		return err
	}
	return p.db.Compact(context.Background(), make([]byte, 8), binary.BigEndian.AppendUint64(nil, math.MaxUint64), true)
}

func (p *pebbleStore) count(int) (int64, error) {
	it, err := p.db.NewIter(nil)
	if err != nil {
		return 0, err
	}
	var count int64
	if it.Last() {
		count = int64(binary.BigEndian.Uint64(it.Key())) + 1
	}
	return count, it.Close()
}

func (p *pebbleStore) wait() error  { return nil }
func (p *pebbleStore) close() error { return p.db.Close() }

func (p *pebbleStore) get(i int64) ([]byte, error) {
	binary.BigEndian.PutUint64(p.key[:], uint64(i))
	value, closer, err := p.db.Get(p.key[:])
	if err != nil {
		return nil, err
	}
	value = bytes.Clone(value)
	return value, closer.Close()
}

func (p *pebbleStore) scan(_ int64, visit func([]byte) error) error {
	it, err := p.db.NewIter(nil)
	if err != nil {
		return err
	}
	var slab []byte // copies share allocations, as kauri's do
	for it.First(); it.Valid() && err == nil; it.Next() {
		value := it.Value()
		if len(value) > cap(slab)-len(slab) {
			slab = make([]byte, 0, max(len(value), 16<<10))
		}
		slab = append(slab, value...)
		err = visit(slab[len(slab)-len(value):])
	}
	return errors.Join(err, it.Close())
}
