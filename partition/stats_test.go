package partition_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

// liveBytes adds up the batches that end at or after the log's start.
func (l *compactLog) liveBytes() (live int64) {
	for _, batch := range l.batches() {
		if batch.LastOffset() >= l.StartOffset() {
			live += int64(len(batch))
		}
	}
	return live
}

func TestStatsKnowsTheLiveBytesAndThoseOnDiskWithoutAskingTheDisk(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 6))
			l := compactManual(t, partition.Options{SegmentBytes: 1 << (11 + seed)})
			reader := openLog(t, compactDir, partition.Options{FS: l.fs, ReadOnly: true})
			for step := range 40 {
				switch random.IntN(20) {
				case 0:
					l.must(l.Reset(l.EndOffset() / 2))
				case 1, 2, 3:
					l.must(l.TruncateBefore(l.StartOffset() + random.Int64N(l.EndOffset()-l.StartOffset()+1)))
				default:
					l.changeAtRandom(random)
				}
				l.fs.Intercept(func(op vfs.Op) error {
					t.Errorf("Stats made the call %v", op)
					return nil
				})
				stats := l.Stats()
				l.fs.Intercept(nil)
				wantEqual(t, fmt.Sprint("DiskBytes at step ", step), stats.DiskBytes, l.fs.Used())
				wantEqual(t, fmt.Sprint("LiveBytes at step ", step), stats.LiveBytes, l.liveBytes())
				wantEqual(t, "LiveBytes of a ReadOnly log", reader.Stats().LiveBytes, stats.LiveBytes)
			}
			l.must(l.Close())
			wantEqual(t, "DiskBytes after Close", l.Stats().DiskBytes, l.fs.Used())
			wantEqual(t, "DiskBytes of a ReadOnly log", reader.Stats().DiskBytes, l.fs.Used())
		})
	}
}

func TestDiskBytesCountsTheOutputOfARunningCompaction(t *testing.T) {
	l, _ := compactDirty(t)
	looked := false
	onOp(l.fs, vfs.OpSync, ".cleaned", func() error {
		looked = true
		wantEqual(t, "DiskBytes", l.Stats().DiskBytes, l.fs.Used())
		return nil
	})
	l.clean()
	wantEqual(t, "whether there was an output", looked, true)
}
