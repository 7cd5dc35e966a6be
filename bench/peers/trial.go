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
	try(t trial) (sample, error)
}

// A trial is one contestant's turn in one round of a row.
type trial struct {
	*config
	who   *contestant
	row   string
	size  int
	round int
}

// A sample is the outcome of a trial.
type sample struct {
	rate        float64 // records a second
	allocations float64 // a record
}

// measure times loop, which goes on until stop is set and returns how many
// records it dealt with. A flag is cheaper to poll than the clock.
func (t trial) measure(loop func(stop *atomic.Bool) (int64, error)) (sample, error) {
	if err := rig.Settle(t.dir); err != nil {
		return sample{}, err
	}
	runtime.GC()
	var (
		before, after runtime.MemStats
		stop          atomic.Bool
		records       int64
		elapsed       time.Duration
		err           error
	)
	pprof.Do(context.Background(), pprof.Labels("store", t.who.name, "row", t.row), func(context.Context) {
		runtime.ReadMemStats(&before)
		defer time.AfterFunc(t.duration, func() { stop.Store(true) }).Stop()
		start := time.Now()
		records, err = loop(&stop)
		elapsed = time.Since(start)
		runtime.ReadMemStats(&after)
	})
	return sample{
		rate:        float64(records) / elapsed.Seconds(),
		allocations: float64(after.Mallocs-before.Mallocs) / float64(records),
	}, err
}
