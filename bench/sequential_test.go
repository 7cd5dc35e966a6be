package bench

// These two benchmarks write the same bytes to the same file, and differ only in where. They use no
// log, and show what this disk gives for writing in order, as a log does.

import (
	"math/rand/v2"
	"testing"

	"github.com/kauri/kauri/bench/internal/rig"
)

// BenchmarkSequentialWrite puts each write right after the one before.
func BenchmarkSequentialWrite(b *testing.B) {
	writeToFile(b, func(write, places int64) int64 { return write % places })
}

// BenchmarkRandomWrite puts each write at a random place, as a store that updates in place would.
func BenchmarkRandomWrite(b *testing.B) {
	writeToFile(b, func(_, places int64) int64 { return rand.Int64N(places) })
}

// writeToFile measures writes of each size, without and with a sync after each. The file has
// -log-mib, and is written beforehand and cached, so that no write has to grow it or read it.
func writeToFile(b *testing.B, choose func(write, places int64) (place int64)) {
	eachMode(b, allSizes, func(b *testing.B, size int, sync bool) {
		fileBytes := *logMiB << 20
		dir := newScratch(b, fileBytes+logOverheadBytes)
		file, err := rig.CreateRaw(dir.path, sync)
		must(b, err)
		for i := range *logMiB {
			must(b, file.Append(rig.Payload(i, 1<<20)))
		}
		must(b, rig.FlushDisk(dir.path))

		b.SetBytes(int64(size))
		for write := int64(0); b.Loop(); write++ {
			position := choose(write, fileBytes/int64(size)) * int64(size)
			must(b, file.Overwrite(rig.Payload(write, size), position))
		}
		reportRecords(b, 1)
		must(b, file.Close())
	})
}
