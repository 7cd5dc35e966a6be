package main

import (
	"context"
	"fmt"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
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

func (c *config) runAll(ctx context.Context, report *strings.Builder) error {
	fmt.Fprintf(report, "Records a second: medians of %d rounds of %v, with %s on %s/%s and %d CPUs.\n"+
		"Logs that are read hold %d MiB; peers' caches, %d MiB. Spread is the lowest and highest ratio of a round.\n",
		c.rounds, c.duration, runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0), c.logMiB, c.cacheMiB)
	for _, t := range tables {
		if err := c.runTable(ctx, &t, report); err != nil {
			return err
		}
	}
	if !slices.Contains(c.rows, reopenRow) || !slices.Contains(c.stores, kauri.name) {
		return nil
	}
	text, err := c.reopenTable()
	report.WriteString(text)
	return err
}

func (c *config) runTable(ctx context.Context, t *table, report *strings.Builder) error {
	heading := t.heading()
	for _, r := range t.rows {
		entrants := slices.DeleteFunc(slices.Clone(t.columns), func(who *contestant) bool {
			return !slices.Contains(c.stores, who.name) || slices.Contains(r.absent, who)
		})
		if !slices.Contains(c.rows, r.id) || len(entrants) == 0 {
			continue
		}
		sizes := c.sizes
		if r.size != 0 {
			sizes = []int{r.size}
		}
		for _, size := range sizes {
			got, err := c.runRow(ctx, &r, size, entrants)
			if err == nil && c.json != "" {
				err = got.save(c.json, fmt.Sprint(r.id, " ", size))
			}
			if err != nil {
				return err
			}
			report.WriteString(heading + t.lines(&r, size, got))
			heading = ""
		}
	}
	return nil
}

func (c *config) runRow(ctx context.Context, r *row, size int, entrants []*contestant) (results, error) {
	c.progress(r.id, size)
	got := results{}
	for round := range c.rounds {
		for turn := range entrants {
			if ctx.Err() != nil {
				return nil, context.Cause(ctx)
			}
			who := entrants[(round+turn)%len(entrants)]
			rate, err := r.work.try(trial{config: c, who: who, row: r.id, size: size, round: round})
			if err != nil {
				return nil, fmt.Errorf("%s: %s: %w", r.id, who.name, err)
			}
			got[who] = append(got[who], rate)
		}
	}
	return got, nil
}
