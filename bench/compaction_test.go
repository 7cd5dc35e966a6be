package bench

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
)

const (
	compactionKeyBytes   = 16
	compactionValueBytes = 64
	compactionBatch      = 100
	compactionMemoryMiB  = 128
	// compactionDiskBytes is for a key: its two records, and their copies while a pass runs.
	compactionDiskBytes = 400
)

// BenchmarkCompaction cleans a log that holds each key twice, with the default
// policy, beside one writer of durable appends. MB/s counts the log's bytes
// once, however many passes read them. Run it with -benchtime 1x.
func BenchmarkCompaction(b *testing.B) {
	for _, millions := range []int64{1, 10} {
		b.Run(fmt.Sprintf("keys=%dM", millions), func(b *testing.B) {
			for range b.N {
				dir := newScratch(b, millions*1e6*compactionDiskBytes)
				compactionRun(b, dir.path, millions*1e6)
				dir.check()
				dir.remove()
			}
		})
	}
}

func compactionRun(b *testing.B, dir string, keys int64) {
	b.StopTimer()
	compactionFill(b, dir, keys)
	var below atomic.Int64 // holds the background back until the clock runs
	log, err := partition.Open(dir, partition.Options{Retention: retention.Policy{Compact: true}, CleanBelow: below.Load})
	must(b, err)
	before := log.Stats()

	idle := compactionAppendDuring(b, log, func() { time.Sleep(time.Second) })
	compactionResetPeak()
	busy := compactionAppendDuring(b, log, func() {
		b.StartTimer()
		below.Store(before.EndOffset)
		err = log.Clean()
		b.StopTimer()
	})
	after := log.Stats()
	must(b, errors.Join(err, log.Close()))
	if after.CompactedRecords != keys {
		b.Fatalf("dropped %d records, want %d", after.CompactedRecords, keys)
	}

	b.SetBytes(before.Bytes)
	b.ReportMetric(float64(after.CompactionPasses), "passes")
	b.ReportMetric(float64(after.CompactionReadBytes)/float64(before.Bytes), "read/byte")
	b.ReportMetric(float64(after.CompactionWrittenBytes)/float64(before.Bytes), "written/byte")
	b.ReportMetric(idle[len(idle)*99/100].Seconds()*1e3, "idle-p99-ms")
	b.ReportMetric(busy[len(busy)*99/100].Seconds()*1e3, "append-p99-ms")
	b.ReportMetric(busy[len(busy)-1].Seconds()*1e3, "append-max-ms")
	if peak, ok := compactionPeakMiB(); ok {
		b.ReportMetric(peak, "peak-RSS-MiB")
		if peak > compactionMemoryMiB {
			b.Errorf("the process reached %.0f MiB, and the limit is %d", peak, compactionMemoryMiB)
		}
	}
}

// compactionFill writes all keys, and then all again in another order, so that
// nearly every old batch loses a few records in each pass.
func compactionFill(b *testing.B, dir string, keys int64) {
	log, err := partition.Open(dir, partition.Options{NoSync: true})
	must(b, err)
	records := make([]record.Record, compactionBatch)
	for i := range records {
		records[i] = record.Record{Key: make([]byte, compactionKeyBytes), Value: make([]byte, compactionValueBytes)}
	}
	for _, stride := range []int64{1, 7_368_787} { // a prime, so it visits every key
		for n := int64(0); n < keys; n += compactionBatch {
			for i := range records {
				binary.BigEndian.PutUint64(records[i].Key, uint64((n+int64(i))*stride%keys))
			}
			_, err := log.Append(records...)
			must(b, err)
		}
	}
	must(b, log.Close())
}

// compactionAppendDuring appends about once a millisecond while work runs, and
// returns how long each append took, in order.
func compactionAppendDuring(b *testing.B, log *partition.Log, work func()) []time.Duration {
	var took []time.Duration
	var stop atomic.Bool
	done := make(chan error)
	go func() {
		r := record.Record{Key: []byte("writer"), Value: make([]byte, compactionValueBytes)}
		for {
			began := time.Now()
			_, err := log.Append(r)
			took = append(took, time.Since(began))
			if err != nil || stop.Load() {
				done <- err
				return
			}
			time.Sleep(time.Millisecond)
		}
	}()
	work()
	stop.Store(true)
	must(b, <-done)
	slices.Sort(took)
	return took
}

// compactionResetPeak forgets the memory that earlier benchmarks took.
func compactionResetPeak() {
	debug.FreeOSMemory()
	_ = os.WriteFile("/proc/self/clear_refs", []byte("5"), 0) // at worst the peak is overstated
}

// compactionPeakMiB returns the process's peak resident memory, on Linux.
func compactionPeakMiB() (peak float64, ok bool) {
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return 0, false
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &peak)
	return peak / 1024, err == nil
}
