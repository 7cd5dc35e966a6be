package bench

// This file keeps the package's promise about disk space. A benchmark gets a directory only by saying
// how much it needs. It is skipped if that is more than -disk-mib, and fails if it then takes more.

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/kauri/kauri/bench/internal/rig"
)

// These bound what logs take besides their records' values.
const (
	framingBytes     = 80        // of a batch with one record, and its share of the indexes
	logOverheadBytes = 384 << 10 // an open log's small files, and the zeros ahead of its tail
	reservedBytes    = 17 << 20  // all that a large log holds ahead of its tail
)

// A scratch is a directory whose disk space is bounded. It is checked and removed with the benchmark.
type scratch struct {
	b     *testing.B
	path  string
	bytes int64
}

func newScratch(b *testing.B, bytes int64) scratch {
	if bytes > *diskMiB<<20 {
		b.Skipf("it needs -disk-mib %d", bytes>>20+1)
	}
	s := scratch{b, b.TempDir(), bytes}
	b.Cleanup(s.check)
	return s
}

// newLap returns a directory for a benchmark that writes without end, and how many operations fit
// in it besides overheadBytes.
func newLap(b *testing.B, overheadBytes int64, bytesPerOp int) (dir scratch, ops int) {
	const leastBytes, mostBytes = 32 << 20, 512 << 20
	overheadBytes += reservedBytes
	// A small log reserves up to as much again as it holds.
	lapBytes := min(max((*diskMiB<<20-overheadBytes)/2, leastBytes), mostBytes)
	return newScratch(b, overheadBytes+2*lapBytes), int(lapBytes) / (bytesPerOp + framingBytes)
}

func (s scratch) check() {
	var used int64
	_ = filepath.WalkDir(s.path, func(path string, _ fs.DirEntry, _ error) error {
		used += rig.AllocatedBytes(path) // a file that has gone meanwhile has none
		return nil
	})
	if used > s.bytes {
		s.b.Errorf("the benchmark asked for %d MiB of disk, and took %d", s.bytes>>20, used>>20)
	}
}

func (s scratch) remove() { must(s.b, os.RemoveAll(s.path)) }
