package main

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"github.com/kauri/kauri/bench/internal/rig"
)

// maxTrialBytes ends a trial early, to bound the disk used.
const maxTrialBytes = 768 << 20

// writing appends to an empty store. Opening and closing are not timed.
type writing struct {
	perCall, writers int
	durability       durability
	pipelines        *contestant // this contestant is pipelined, and so ends up durable, whatever durability says
}

func (w writing) try(t trial) (_ float64, err error) {
	dir, err := os.MkdirTemp(t.dir, t.who.name)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	asked := setup{durability: w.durability, shared: w.writers > 1}
	if t.who == w.pipelines {
		asked.durability = pipelined
	}
	s, err := t.who.open(dir, asked)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, s.close()) }()

	var written atomic.Int64
	result, err := t.measure(func(stop *atomic.Bool) (int64, error) {
		var group sync.WaitGroup
		failures := make([]error, w.writers)
		share := int64(maxTrialBytes / t.size / w.writers)
		for writer := range w.writers {
			group.Go(func() {
				n, err := write(s, int64(writer)*share, share, t.size, w.perCall, stop)
				written.Add(n)
				failures[writer] = err
			})
		}
		group.Wait()
		return written.Load(), errors.Join(errors.Join(failures...), s.wait())
	})
	if err != nil {
		return 0, err
	}
	return result, w.verify(s, written.Load(), t.size)
}

// write appends payloads from first on, until there are count or stop is set.
func write(s store, first, count int64, size, perCall int, stop *atomic.Bool) (written int64, err error) {
	values := make([][]byte, perCall)
	for {
		for i := range values {
			values[i] = rig.Payload(first+written, size)
			written++
		}
		if err := s.append(values); err != nil || written >= count || stop.Load() {
			return written, err
		}
	}
}

// verify checks that the store has what it was credited with.
func (w writing) verify(s store, written int64, size int) error {
	count, err := s.count(size)
	if err != nil {
		return err
	}
	if count != written {
		return fmt.Errorf("it holds %d records of %d", count, written)
	}
	r, ok := s.(reader)
	if !ok || w.writers > 1 { // the order of several writers' records is unknown
		return nil
	}
	return checkedGet(r, written-1, size)
}
