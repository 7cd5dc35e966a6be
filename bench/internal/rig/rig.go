// Package rig is what the benchmarks and the comparison with other logs share:
// payloads, the raw baseline, and meters.
package rig

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

const (
	// MaxPayloadBytes bounds a payload.
	MaxPayloadBytes = 1 << 20
	// payloadCount is a prime, so that payloads of any size start at every
	// position before one repeats.
	payloadCount = 1048573
)

var noise = func() []byte {
	b := make([]byte, payloadCount+MaxPayloadBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
}()

// Payload returns the incompressible value of record i, which must not be changed.
func Payload(i int64, size int) []byte {
	start := int(i * int64(size) % payloadCount)
	return noise[start : start+size : start+size]
}

// Check returns an error unless got is the value of record i.
func Check(i int64, size int, got []byte) error {
	if !bytes.Equal(got, Payload(i, size)) {
		return fmt.Errorf("record %d read back wrong", i)
	}
	return nil
}

// Stamp returns the time that Fill gives record i.
func Stamp(i int64) time.Time { return time.UnixMilli(1_700_000_000_000 + i) }

// Fill writes a new log of at least count records, perCall at a time, and closes it.
func Fill(dir string, opts partition.Options, count int64, size, perCall int) error {
	opts.NoSync = true
	log, err := partition.Open(dir, opts)
	if err != nil {
		return err
	}
	records := make([]record.Record, perCall)
	for next := int64(0); next < count; {
		for i := range records {
			records[i] = record.Record{Timestamp: Stamp(next), Value: Payload(next, size)}
			next++
		}
		if _, err := log.Append(records...); err != nil {
			_ = log.Close() // the first error says more
			return err
		}
	}
	return log.Close()
}

// Raw is the baseline: a plain file with no framing, checksum or preallocation.
type Raw struct {
	file vfs.File
	sync bool
}

// CreateRaw makes an empty file in dir. With sync, each write is followed by
// the call that the log uses, which is fdatasync on Linux.
func CreateRaw(dir string, sync bool) (*Raw, error) {
	file, err := vfs.OS().Create(filepath.Join(dir, "raw"))
	if err != nil {
		return nil, err
	}
	return &Raw{file: file, sync: sync}, nil
}

// Append is one write(2) at the end.
func (r *Raw) Append(p []byte) error {
	if _, err := r.file.OSFile().Write(p); err != nil || !r.sync {
		return err
	}
	return r.file.Sync()
}

// Overwrite is one pwrite(2).
func (r *Raw) Overwrite(p []byte, position int64) error {
	if _, err := r.file.WriteAt(p, position); err != nil || !r.sync {
		return err
	}
	return r.file.Sync()
}

// Size returns the file's length.
func (r *Raw) Size() (int64, error) { return r.file.Size() }

// Close closes the file.
func (r *Raw) Close() error { return r.file.Close() }

// OpenCost is what it took to open a log.
type OpenCost struct {
	Time      time.Duration
	ReadBytes int64 // a mapped file counts in full
	HeapBytes int64 // all that was allocated, kept or not
}

// Reopen opens and closes the log in dir, and returns the cost of opening.
func Reopen(dir string) (OpenCost, error) {
	var read atomic.Int64
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	start := time.Now()
	log, err := partition.Open(dir, partition.Options{FS: meteredFS{vfs.OS(), &read}})
	if err != nil {
		return OpenCost{}, err
	}
	cost := OpenCost{Time: time.Since(start), ReadBytes: read.Load()}
	runtime.ReadMemStats(&after)
	cost.HeapBytes = int64(after.TotalAlloc - before.TotalAlloc)
	if log.EndOffset() == 0 {
		err = errors.New("the reopened log is empty")
	}
	return cost, errors.Join(err, log.Close())
}

type meteredFS struct {
	vfs.FS
	read *atomic.Int64
}

func (m meteredFS) Open(path string) (vfs.File, error)   { return m.meter(m.FS.Open(path)) }
func (m meteredFS) Edit(path string) (vfs.File, error)   { return m.meter(m.FS.Edit(path)) }
func (m meteredFS) Create(path string) (vfs.File, error) { return m.meter(m.FS.Create(path)) }

func (m meteredFS) meter(file vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	return meteredFile{file, m.read}, nil
}

type meteredFile struct {
	vfs.File
	read *atomic.Int64
}

func (f meteredFile) ReadAt(p []byte, position int64) (int, error) {
	n, err := f.File.ReadAt(p, position)
	f.read.Add(int64(n))
	return n, err
}

func (f meteredFile) Map() (vfs.Mapping, error) {
	mapping, err := f.File.Map()
	if err == nil {
		f.read.Add(int64(len(mapping.Bytes())))
	}
	return mapping, err
}
