package bench

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/kauri/kauri/bench/internal/rig"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// eachLog runs a benchmark on logs of several record and batch sizes.
func eachLog(b *testing.B, run func(b *testing.B, log *partition.Log, size int)) {
	for _, perCall := range []int{1, 16, 100} {
		for _, size := range smallSizes {
			b.Run(fmt.Sprintf("batch=%d/%s", perCall, sizeName(size)), func(b *testing.B) {
				b.ReportAllocs()
				run(b, filledLog(b, size, perCall), size)
			})
		}
	}
}

// BenchmarkScan reads records in order. An operation is the whole log.
func BenchmarkScan(b *testing.B) {
	eachLog(b, func(b *testing.B, log *partition.Log, size int) {
		for b.Loop() {
			for r, err := range log.Scan(partition.Oldest) {
				must(b, err)
				must(b, rig.Check(r.Offset, size, r.Value))
			}
		}
		b.SetBytes(log.EndOffset() * int64(size))
		reportRecords(b, int(log.EndOffset()))
	})
}

// BenchmarkVisit is BenchmarkScan with records that are only lent.
func BenchmarkVisit(b *testing.B) {
	eachLog(b, func(b *testing.B, log *partition.Log, size int) {
		for b.Loop() {
			must(b, log.Visit(partition.Oldest, partition.Newest, func(r *record.Record) error {
				return rig.Check(r.Offset, size, r.Value)
			}))
		}
		b.SetBytes(log.EndOffset() * int64(size))
		reportRecords(b, int(log.EndOffset()))
	})
}

// BenchmarkScanBack is BenchmarkScan from the newest record to the oldest.
func BenchmarkScanBack(b *testing.B) {
	eachLog(b, func(b *testing.B, log *partition.Log, size int) {
		for b.Loop() {
			scanBack(b, log, size, 0)
		}
		b.SetBytes(log.EndOffset() * int64(size))
		reportRecords(b, int(log.EndOffset()))
	})
}

// BenchmarkLastTen reads the newest ten records.
func BenchmarkLastTen(b *testing.B) {
	eachLog(b, func(b *testing.B, log *partition.Log, size int) {
		for b.Loop() {
			scanBack(b, log, size, log.EndOffset()-10)
		}
	})
}

func scanBack(b *testing.B, log *partition.Log, size int, downTo int64) {
	for r, err := range log.ScanBack(partition.Newest) {
		must(b, err)
		must(b, rig.Check(r.Offset, size, r.Value))
		if r.Offset == downTo {
			return
		}
	}
	b.Fatalf("the scan did not reach offset %d", downTo)
}

// BenchmarkGet looks up random offsets.
func BenchmarkGet(b *testing.B) {
	eachLog(b, func(b *testing.B, log *partition.Log, size int) { getAtRandom(b, log, log.EndOffset(), size) })
}

func getAtRandom(b *testing.B, log *partition.Log, end int64, size int) {
	random := rand.New(rand.NewPCG(1, 1))
	for b.Loop() {
		offset := random.Int64N(end)
		r, err := log.Get(offset)
		must(b, err)
		must(b, rig.Check(offset, size, r.Value))
	}
}

// BenchmarkOffsetAt looks up random times.
func BenchmarkOffsetAt(b *testing.B) {
	eachLog(b, func(b *testing.B, log *partition.Log, _ int) {
		random, end := rand.New(rand.NewPCG(1, 1)), log.EndOffset()
		for b.Loop() {
			want := random.Int64N(end)
			if got, err := log.OffsetAt(rig.Stamp(want)); got != want {
				b.Fatalf("got offset %d and error %v, want %d", got, err, want)
			}
		}
	})
}

// BenchmarkReopen opens a log of -reopen-mib after Close. B/op includes closing
// it again; the other figures do not.
func BenchmarkReopen(b *testing.B) {
	const size = 1 << 10
	dir := filled(b, partition.Options{}, *reopenMiB<<20/size, size, 16)
	b.ReportAllocs()
	var spent time.Duration
	var readBytes, heapBytes int64
	for b.Loop() {
		cost, err := rig.Reopen(dir)
		must(b, err)
		spent += cost.Time
		readBytes, heapBytes = max(readBytes, cost.ReadBytes), max(heapBytes, cost.HeapBytes)
	}
	b.ReportMetric(float64(spent)/float64(b.N), "ns/op")
	b.ReportMetric(float64(readBytes), "read-B")
	b.ReportMetric(float64(heapBytes), "heap-B")
}

// BenchmarkGrowth shows what ten times the data does to a random Get and to Open.
func BenchmarkGrowth(b *testing.B) {
	const size, perCall = 1 << 10, 16
	for _, mib := range []int64{40, 400, 4000} {
		b.Run(fmt.Sprint(mib), func(b *testing.B) {
			count := mib << 20 / size
			dir := filled(b, partition.Options{}, count, size, perCall)
			cost, err := rig.Reopen(dir)
			must(b, err)
			log, err := partition.Open(dir, partition.Options{})
			must(b, err)
			getAtRandom(b, log, count, size)
			b.ReportMetric(float64(cost.Time)/float64(time.Microsecond), "open-µs")
			must(b, log.Close())
		})
	}
}
