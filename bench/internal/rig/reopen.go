package rig

import (
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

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
