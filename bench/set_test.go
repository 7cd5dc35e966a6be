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

const (
	scatteringWriters = 64
	appendsEach       = 200 // of a writer, in one operation
	journalBytes      = 260 << 20
)

// BenchmarkScatteredAppend has 64 writers make durable appends of one record, each to a random log.
// The logs of a Set share their syncs, and have 1,024 descriptors in all. Logs that are opened alone
// sync one by one, and need some descriptors each.
func BenchmarkScatteredAppend(b *testing.B) {
	for _, layout := range []layout{{1, false}, {128, false}, {128, true}, {2000, false}, {2000, true}} {
		for _, size := range smallSizes {
			b.Run(fmt.Sprintf("logs=%d/set=%t/%s", layout.logs, layout.inSet, sizeName(size)), func(b *testing.B) {
				if layout.inSet {
					limitDescriptors(b, 1024)
				} else if layout.logs > 128 {
					limitDescriptors(b, 4*uint64(layout.logs))
				}
				lap := layout.open(b, size)
				for b.Loop() {
					if lap.roundsLeft == 0 {
						b.StopTimer()
						lap.close()
						lap = layout.open(b, size)
						b.StartTimer()
					}
					lap.round()
				}
				reportRecords(b, scatteringWriters*appendsEach)
				lap.close()
			})
		}
	}
}

func limitDescriptors(b *testing.B, most uint64) {
	restore, err := rig.LimitDescriptors(most)
	if err != nil {
		b.Skipf("it needs ulimit -n %d: %v", most, err)
	}
	b.Cleanup(func() { must(b, restore()) })
}

type layout struct {
	logs  int
	inSet bool
}

// A scatterLap is open logs, in a directory with room for so many more rounds of appends.
type scatterLap struct {
	b          *testing.B
	dir        scratch
	set        *partition.Set // or nil
	logs       []*partition.Log
	size       int
	roundsLeft int
}

// open also takes a first round, in which the logs wake and join the journal.
func (l layout) open(b *testing.B, size int) *scatterLap {
	overheadBytes := int64(l.logs) * logOverheadBytes
	if l.inSet {
		overheadBytes += journalBytes
	}
	dir, appends := newLap(b, overheadBytes, size)
	lap := &scatterLap{b: b, dir: dir, size: size, roundsLeft: appends / (scatteringWriters * appendsEach)}
	open := func(name string, opts partition.Options) (*partition.Log, error) {
		return partition.Open(filepath.Join(dir.path, name), opts)
	}
	if l.inSet {
		var err error
		lap.set, err = partition.OpenSet(dir.path, partition.SetOptions{})
		must(b, err)
		open = lap.set.Open
	}
	for i := range l.logs {
		log, err := open(strconv.Itoa(i), partition.Options{})
		must(b, err)
		lap.logs = append(lap.logs, log)
	}
	lap.round()
	must(b, rig.FlushDisk(dir.path))
	return lap
}

func (l *scatterLap) round() {
	l.roundsLeft--
	var writers sync.WaitGroup
	for writer := range scatteringWriters {
		writers.Go(func() {
			for i := range appendsEach {
				log := l.logs[rand.IntN(len(l.logs))]
				if _, err := log.Append(record.Record{Value: rig.Payload(int64(writer*appendsEach+i), l.size)}); err != nil {
					l.b.Error(err)
					return
				}
			}
		})
	}
	writers.Wait()
}

func (l *scatterLap) close() {
	l.dir.check()
	if l.set != nil {
		must(l.b, l.set.Close())
	} else {
		for _, log := range l.logs {
			must(l.b, log.Close())
		}
	}
	l.dir.remove()
}
