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

const reopenRow = "reopen"

// reopenTable shows what it costs to open a large log. It has no peers.
func (c *config) reopenTable() (string, error) {
	text := "\n### Opening a large log\n" + heading("Work", "Record", "Time", "Read", "Heap")
	for _, size := range c.sizes {
		cost, err := c.reopen(size)
		if err != nil {
			return "", fmt.Errorf("%s: %w", reopenRow, err)
		}
		text += line("reopen after `Close`, "+byteSize(c.reopenMiB<<20), byteSize(int64(size)),
			cost.Time.Round(time.Microsecond).String(), byteSize(cost.ReadBytes), byteSize(cost.HeapBytes))
	}
	return text, nil
}

// reopen returns the median time and the most bytes of all rounds.
func (c *config) reopen(size int) (worst rig.OpenCost, err error) {
	c.progress(reopenRow, size)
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
