package bench

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/kauri/kauri/bench/internal/rig"
	"github.com/kauri/kauri/partition"
)

var (
	logMiB    = flag.Int64("log-mib", 128, "size of the logs that are read, and of the file that is overwritten")
	reopenMiB = flag.Int64("reopen-mib", 512, "size of the log that is reopened")
)

// lapBytes is how much a benchmark writes before it starts over on new files.
const lapBytes = 512 << 20

func must(b *testing.B, err error) {
	if err != nil {
		b.Helper() // only here, for it is too slow for a timed loop
		b.Fatal(err)
	}
}

func sizeName(bytes int) string {
	switch {
	case bytes%(1<<20) == 0:
		return fmt.Sprintf("size=%dMiB", bytes>>20)
	case bytes%(1<<10) == 0:
		return fmt.Sprintf("size=%dKiB", bytes>>10)
	}
	return fmt.Sprintf("size=%dB", bytes)
}

// eachMode runs a benchmark for every size, without and with sync.
func eachMode(b *testing.B, sizes []int, run func(b *testing.B, size int, sync bool)) {
	for _, sync := range []bool{false, true} {
		for _, size := range sizes {
			b.Run(fmt.Sprintf("sync=%t/%s", sync, sizeName(size)), func(b *testing.B) { run(b, size, sync) })
		}
	}
}

// inLaps divides b.N writes into laps, each in a new directory, to bound the
// disk used. The timer is stopped but for what lap passes to timed.
func inLaps(b *testing.B, bytesPerOp int, lap func(dir string, ops int)) {
	b.StopTimer()
	b.ReportAllocs()
	b.SetBytes(int64(bytesPerOp))
	root := b.TempDir()
	const framingBytes = 72 // of a batch with one record
	perLap := lapBytes / (bytesPerOp + framingBytes)
	for left := b.N; left > 0; left -= perLap {
		dir, err := os.MkdirTemp(root, "")
		must(b, err)
		lap(dir, min(left, perLap))
		must(b, os.RemoveAll(dir))
	}
}

func timed(b *testing.B, dir string, work func()) {
	must(b, rig.FlushDisk(dir))
	b.StartTimer()
	work()
	b.StopTimer()
}

func reportRecords(b *testing.B, perOp int) {
	b.ReportMetric(float64(b.N)*float64(perOp)/b.Elapsed().Seconds(), "records/s")
}

// filledLog opens a log of -log-mib in four or five segments, so that reads
// meet sealed ones and the last.
func filledLog(b *testing.B, size, perCall int) *partition.Log {
	dir, opts := b.TempDir(), partition.Options{SegmentBytes: *logMiB << 18}
	must(b, rig.Fill(dir, opts, *logMiB<<20/int64(size), size, perCall))
	log, err := partition.Open(dir, opts)
	must(b, err)
	b.Cleanup(func() { must(b, log.Close()) })
	return log
}
