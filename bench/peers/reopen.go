package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/kauri/kauri/bench/internal/rig"
	"github.com/kauri/kauri/partition"
)

const (
	reopenRow       = "reopen"
	reopenTargetMiB = 10 << 10
)

// reopenTable has no peers, because its target is absolute.
func (c *config) reopenTable() (string, error) {
	text := heading("Work", "Record", "Time", "Read", "Heap", "Target", "Result")
	for _, size := range c.sizes {
		cost, err := c.reopen(size)
		if err != nil {
			return "", fmt.Errorf("%s: %w", reopenRow, err)
		}
		result := verdict(cost.ReadBytes < 1<<20 && cost.HeapBytes < 16<<20)
		if c.reopenMiB < reopenTargetMiB {
			result = "too small to tell"
		}
		text += line("reopen after `Close`, "+byteSize(c.reopenMiB<<20), byteSize(int64(size)),
			cost.Time.Round(time.Microsecond).String(), byteSize(cost.ReadBytes), byteSize(cost.HeapBytes),
			"at 10 GiB, read under 1 MiB and heap under 16 MiB", result)
	}
	return text, nil
}

// reopen returns the median time and the most bytes of all rounds.
func (c *config) reopen(size int) (worst rig.OpenCost, err error) {
	c.progress(fmt.Sprintf("%s, %s", reopenRow, byteSize(int64(size))))
	dir := filepath.Join(c.dir, reopenRow)
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if err := rig.Fill(dir, partition.Options{}, c.reopenMiB<<20/int64(size), size, max(16<<10/size, 1)); err != nil {
		return worst, err
	}
	var times []float64
	for range c.rounds {
		cost, err := rig.Reopen(dir)
		if err != nil {
			return worst, err
		}
		times = append(times, float64(cost.Time))
		worst.ReadBytes, worst.HeapBytes = max(worst.ReadBytes, cost.ReadBytes), max(worst.HeapBytes, cost.HeapBytes)
	}
	worst.Time = time.Duration(median(times))
	return worst, nil
}
