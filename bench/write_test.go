package bench

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/kauri/kauri/bench/internal/rig"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

var (
	allSizes   = []int{100, 1 << 10, 4 << 10, 16 << 10, 1 << 20}
	smallSizes = []int{100, 1 << 10}
)

// BenchmarkAppend writes one record a call.
func BenchmarkAppend(b *testing.B) {
	eachMode(b, allSizes, func(b *testing.B, size int, sync bool) { appendFrom(b, 1, 1, size, sync) })
}

// BenchmarkAppendBatch writes 100 records a call.
func BenchmarkAppendBatch(b *testing.B) {
	eachMode(b, smallSizes, func(b *testing.B, size int, sync bool) { appendFrom(b, 1, 100, size, sync) })
}

// BenchmarkAppendWriters shows what group commit makes of concurrent calls.
func BenchmarkAppendWriters(b *testing.B) {
	for _, writers := range []int{8, 64, 512} {
		b.Run(fmt.Sprintf("writers=%d", writers), func(b *testing.B) {
			eachMode(b, smallSizes, func(b *testing.B, size int, sync bool) { appendFrom(b, writers, 1, size, sync) })
		})
	}
}

func appendFrom(b *testing.B, writers, perCall, size int, durable bool) {
	inLaps(b, 1, perCall*size, func(dir scratch, calls int) {
		log, err := partition.Open(dir.path, partition.Options{NoSync: !durable})
		must(b, err)
		timed(b, dir, func() {
			var group sync.WaitGroup
			for writer := range writers {
				group.Go(func() {
					records := make([]record.Record, perCall)
					for call := writer; call < calls; call += writers {
						for i := range records {
							records[i].Value = rig.Payload(int64(call*perCall+i), size)
						}
						if _, err := log.Append(records...); err != nil {
							b.Error(err)
							return
						}
					}
				})
			}
			group.Wait()
		})
		must(b, log.Close())
	})
	reportRecords(b, perCall)
}

// BenchmarkEnqueue writes one record a call from one goroutine, and then waits
// for the last.
func BenchmarkEnqueue(b *testing.B) {
	eachMode(b, smallSizes, func(b *testing.B, size int, sync bool) {
		inLaps(b, 1, size, func(dir scratch, calls int) {
			log, err := partition.Open(dir.path, partition.Options{NoSync: !sync})
			must(b, err)
			timed(b, dir, func() {
				var last int64
				for i := range int64(calls) {
					last, err = log.Enqueue(record.Record{Value: rig.Payload(i, size)})
					must(b, err)
				}
				must(b, log.WaitDurable(b.Context(), last))
			})
			must(b, log.Close())
		})
		reportRecords(b, 1)
	})
}

// BenchmarkRawAppend is BenchmarkAppend's baseline: write, and with sync
// fdatasync, of the same bytes to a plain file.
func BenchmarkRawAppend(b *testing.B) {
	eachMode(b, allSizes, func(b *testing.B, size int, sync bool) {
		inLaps(b, 1, size, func(dir scratch, calls int) {
			file, err := rig.CreateRaw(dir.path, sync)
			must(b, err)
			timed(b, dir, func() {
				for i := range int64(calls) {
					must(b, file.Append(rig.Payload(i, size)))
				}
			})
			must(b, file.Close())
		})
		reportRecords(b, 1)
	})
}

// BenchmarkScatterOverPartitions gives each of BenchmarkAppend's records to a
// random log.
func BenchmarkScatterOverPartitions(b *testing.B) {
	for _, count := range []int{16, 128} {
		b.Run(fmt.Sprintf("partitions=%d", count), func(b *testing.B) {
			eachMode(b, smallSizes, func(b *testing.B, size int, sync bool) {
				inLaps(b, count, size, func(dir scratch, calls int) {
					scatterOver(b, dir, count, calls, size, sync)
				})
				reportRecords(b, 1)
			})
		})
	}
}

func scatterOver(b *testing.B, dir scratch, count, calls, size int, sync bool) {
	logs := make([]*partition.Log, count)
	for i := range logs {
		log, err := partition.Open(filepath.Join(dir.path, strconv.Itoa(i)), partition.Options{NoSync: !sync})
		must(b, err)
		_, err = log.Append(record.Record{}) // opens its files
		must(b, err)
		logs[i] = log
	}
	random := rand.New(rand.NewPCG(1, 1))
	timed(b, dir, func() {
		for i := range int64(calls) {
			_, err := logs[random.IntN(count)].Append(record.Record{Value: rig.Payload(i, size)})
			must(b, err)
		}
	})
	for _, log := range logs {
		must(b, log.Close())
	}
}
