package main

import (
	"context"
	"runtime"
	"runtime/pprof"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/bench/internal/rig"
)

// A work is something that a contestant can be timed at.
type work interface {
	try(t trial) (recordsPerSecond float64, err error)
}

// A trial is one contestant's turn in one round of a row.
type trial struct {
	*config
	who   *contestant
	row   string
	size  int
	round int
}

// measure returns the records a second of loop, which goes on until stop is set and returns how
// many records it dealt with. A flag is cheaper to poll than the clock.
func (t trial) measure(loop func(stop *atomic.Bool) (int64, error)) (rate float64, err error) {
	if err := rig.FlushDisk(t.dir); err != nil {
		return 0, err
	}
	runtime.GC()
	pprof.Do(context.Background(), pprof.Labels("store", t.who.name, "row", t.row), func(context.Context) {
		var stop atomic.Bool
		defer time.AfterFunc(t.duration, func() { stop.Store(true) }).Stop()
		start := time.Now()
		var records int64
		records, err = loop(&stop)
		rate = float64(records) / time.Since(start).Seconds()
	})
	return rate, err
}
