package raftlog

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

const (
	// A leader reads the log at one place for each follower, and at one more to apply entries.
	maxRuns        = 8
	maxCachedBytes = 16 << 20
	readAheadBytes = 64 << 10
)

// cache holds the batches last read. Raft asks for one entry at a time, and a CRC covers a
// whole batch, so without the cache a batch would be read once for each entry.
//
// It keeps one run for each place at which the log is being read. A miss just past a run's
// end shows a sequential reader, which gets a read-ahead.
type cache struct {
	mu   sync.Mutex
	runs []run // the most recently used is last
}

// A run is consecutive records, and never changes.
type run struct {
	records []record.Record
	bytes   int64
}

func (r run) first() int64 { return r.records[0].Offset }
func (r run) end() int64   { return r.first() + int64(len(r.records)) }

// get returns the record at an offset that the log holds. Do not change it.
func (c *cache) get(log *partition.Log, offset int64) (*record.Record, error) {
	found, sequential := c.find(offset)
	if found != nil {
		return found, nil
	}
	var ahead int64
	if sequential {
		ahead = readAheadBytes
	}
	r, err := readRun(log, offset, ahead)
	if err != nil {
		// An error from raw batches names no file or byte, and one from Get does.
		_, located := log.Get(offset)
		if located == nil && sequential {
			r, err = readRun(log, offset, 0) // the damage lies further on
		}
		if err != nil {
			return nil, cmp.Or(located, err)
		}
	}
	c.add(r)
	return &r.records[offset-r.first()], nil
}

func (c *cache) find(offset int64) (found *record.Record, sequential bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, r := range slices.Backward(c.runs) {
		if offset >= r.first() && offset < r.end() {
			c.runs = append(slices.Delete(c.runs, i, i+1), r)
			return &r.records[offset-r.first()], false
		}
		sequential = sequential || offset == r.end()
	}
	return nil, sequential
}

func (c *cache) add(r run) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Drop the run that this reader has just finished, so that it evicts no other reader's.
	c.runs = slices.DeleteFunc(c.runs, func(old run) bool { return old.end() == r.first() })
	keep, bytes := len(c.runs), r.bytes
	for ; keep > 0 && len(c.runs)-keep < maxRuns-1; keep-- {
		bytes += c.runs[keep-1].bytes
		if bytes > maxCachedBytes {
			break
		}
	}
	c.runs = append(slices.Delete(c.runs, 0, keep), r)
}

func (c *cache) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.runs = nil
}

// readRun reads the batch that holds offset, and more up to maxBytes.
func readRun(log *partition.Log, offset, maxBytes int64) (run, error) {
	stored, _, err := log.ReadBatches(offset, math.MaxInt64, maxBytes)
	if err != nil {
		return run{}, err
	}
	data := make([]byte, stored.Len())
	_, err = stored.ReadAt(data, 0)
	if err = errors.Join(err, stored.Close()); err != nil {
		return run{}, err
	}
	r := run{bytes: int64(len(data))}
	for len(data) > 0 {
		size, err := record.SizeOf(data)
		if err != nil {
			return run{}, err
		}
		batch := record.Batch(data[:min(size, len(data))])
		if err := r.extend(batch); err != nil {
			return run{}, err
		}
		data = data[len(batch):]
	}
	if len(r.records) == 0 || offset < r.first() || offset >= r.end() {
		return run{}, fmt.Errorf("%w: entry %d is missing", partition.ErrCorrupt, offset)
	}
	return r, nil
}

func (r *run) extend(batch record.Batch) error {
	r.records = slices.Grow(r.records, max(min(int(batch.Count()), len(batch)/extensionsAt), 0))
	for next, err := range batch.Records(maxCallBytes) {
		if err != nil {
			return err
		}
		if len(r.records) > 0 && next.Offset != r.end() {
			return fmt.Errorf("%w: entry %d is missing", partition.ErrCorrupt, r.end())
		}
		r.records = append(r.records, next)
	}
	return nil
}
