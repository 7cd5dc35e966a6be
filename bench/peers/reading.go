package main

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/kauri/kauri/bench/internal/rig"
)

// reading reads a store of -log-mib from one goroutine, and compares every value
// with what was written. The files are in the page cache for all alike.
type reading struct {
	perCall  int // when it was written
	random   bool
	cacheAll bool // in place of -cache-mib
}

func (w reading) try(t trial) (_ float64, err error) {
	count := max(t.logMiB<<20/int64(t.size*w.perCall), 1) * int64(w.perCall)
	dir, err := w.fill(t, count)
	if err != nil {
		return 0, err
	}
	asked := setup{cacheBytes: t.cacheMiB << 20}
	if w.cacheAll {
		asked.cacheBytes += 2 * t.logMiB << 20
	}
	s, err := t.who.open(dir, asked)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, s.close()) }()
	r, ok := s.(reader)
	if !ok {
		return 0, errors.New("it cannot be read")
	}
	// Reading a record in every 2 KiB opens every file, and fills any cache of blocks or segments.
	for i := int64(0); i < count; i += int64(max(2<<10/t.size, 1)) {
		if err := checkedGet(r, i, t.size); err != nil {
			return 0, err
		}
	}
	return t.measure(func(stop *atomic.Bool) (int64, error) {
		if w.random {
			return getAtRandom(r, count, t.size, uint64(t.round), stop)
		}
		return scanAgain(r, count, t.size, stop)
	})
}

// fill returns the directory of a full store, which later trials reuse.
func (w reading) fill(t trial, count int64) (string, error) {
	dir := filepath.Join(t.dir, fmt.Sprintf("%s-%d-%d", t.who.name, t.size, w.perCall))
	if err := os.Mkdir(dir, 0o750); errors.Is(err, fs.ErrExist) {
		return dir, nil
	} else if err != nil {
		return "", err
	}
	s, err := t.who.open(dir, setup{durability: unsynced})
	if err != nil {
		return "", err
	}
	_, err = write(s, 0, count, t.size, w.perCall, new(atomic.Bool))
	if tidier, ok := s.(tidier); ok && err == nil {
		err = tidier.tidy()
	}
	return dir, errors.Join(err, s.close())
}

func checkedGet(r reader, i int64, size int) error {
	value, err := r.get(i)
	if err != nil {
		return err
	}
	return rig.Check(i, size, value)
}

func getAtRandom(r reader, count int64, size int, seed uint64, stop *atomic.Bool) (int64, error) {
	random := rand.New(rand.NewPCG(seed, 1))
	for read := int64(1); ; read++ {
		if err := checkedGet(r, random.Int64N(count), size); err != nil || stop.Load() {
			return read, err
		}
	}
}

var errTimeUp = errors.New("time is up")

// scanAgain scans the store over and over.
func scanAgain(r reader, count int64, size int, stop *atomic.Bool) (read int64, err error) {
	for {
		var i int64
		err := r.scan(count, func(value []byte) error {
			err := rig.Check(i, size, value)
			i++
			if err == nil && stop.Load() {
				return errTimeUp
			}
			return err
		})
		read += i
		switch {
		case errors.Is(err, errTimeUp):
			return read, nil
		case err != nil:
			return read, err
		case i != count:
			return read, fmt.Errorf("a scan gave %d records of %d", i, count)
		}
	}
}
