package bench

import (
	"flag"
	"fmt"
	"testing"

	"github.com/kauri/kauri/bench/internal/rig"
	"github.com/kauri/kauri/partition"
)

var (
	diskMiB   = flag.Int64("disk-mib", 512, "the most disk that a benchmark may use")
	logMiB    = flag.Int64("log-mib", 128, "size of the logs that are read, and of the file that is overwritten")
	reopenMiB = flag.Int64("reopen-mib", 400, "size of the log that is reopened")
)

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

// inLaps divides b.N writes to so many logs into laps, each in a new directory, to bound the
// disk used. The timer is stopped but for what lap passes to timed.
func inLaps(b *testing.B, logs, bytesPerOp int, lap func(dir scratch, ops int)) {
	b.StopTimer()
	b.ReportAllocs()
	b.SetBytes(int64(bytesPerOp))
	for left := b.N; left > 0; {
		dir, ops := newLap(b, int64(logs)*logOverheadBytes, bytesPerOp)
		lap(dir, min(left, ops))
		dir.remove()
		left -= ops
	}
}

// timed also checks the disk used, while the logs are open and hold their reserved space.
func timed(b *testing.B, dir scratch, work func()) {
	must(b, rig.FlushDisk(dir.path))
	b.StartTimer()
	work()
	b.StopTimer()
	dir.check()
}

func reportRecords(b *testing.B, perOp int) {
	b.ReportMetric(float64(b.N)*float64(perOp)/b.Elapsed().Seconds(), "records/s")
}

// filled returns the directory of a new log that is closed.
func filled(b *testing.B, opts partition.Options, count int64, size, perCall int) string {
	dir := newScratch(b, count*int64(size+framingBytes)+reservedBytes)
	must(b, rig.Fill(dir.path, opts, count, size, perCall))
	return dir.path
}

// filledLog opens a log of -log-mib in four or five segments, so that reads
// meet sealed ones and the last.
func filledLog(b *testing.B, size, perCall int) *partition.Log {
	count, opts := *logMiB<<20/int64(size), partition.Options{SegmentBytes: *logMiB << 18}
	dir := filled(b, opts, count, size, perCall)
	log, err := partition.Open(dir, opts)
	must(b, err)
	b.Cleanup(func() { must(b, log.Close()) })
	return log
}
