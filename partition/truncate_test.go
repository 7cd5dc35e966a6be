package partition_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

func TestTruncationsAreExactAtEveryOffset(t *testing.T) {
	const end = 24
	for start := int64(0); start <= end; start++ {
		for cut := start; cut <= end; cut++ {
			opts := partition.Options{FS: vfs.NewMemory(), SegmentBytes: 500, Codec: record.Codec(cut % 3 * 2 % 4)}
			l := openLog(t, "log", opts)
			fill(t, l, end/3, 3)
			noError(t, l.TruncateBefore(start))
			noError(t, l.TruncateFrom(cut))
			wantFilled(t, l, start, cut)
			fill(t, l, 2, 2)
			noError(t, l.Close())
			wantFilled(t, openLog(t, "log", opts), start, cut+4)
		}
	}
}

func TestTruncationsOutsideTheLog(t *testing.T) {
	l := openLog(t, t.TempDir(), partition.Options{})
	fill(t, l, 1, 10)
	noError(t, l.TruncateBefore(4))
	noError(t, l.TruncateBefore(2))
	for _, err := range []error{l.TruncateBefore(-1), l.TruncateBefore(11), l.TruncateFrom(3), l.TruncateFrom(11), l.Reset(-1)} {
		wantError(t, err, partition.ErrOutOfRange)
	}
	wantFilled(t, l, 4, 10)
}

func TestACutInAGapStillEndsTheLogThere(t *testing.T) {
	dir := t.TempDir()
	l := openLog(t, dir, partition.Options{})
	fill(t, l, 1, 2)
	noError(t, l.EnqueueCopy(batchAt(t, 100, 1, record.Options{})))
	noError(t, l.TruncateFrom(50))
	noError(t, l.Close())
	noError(t, openLog(t, dir, partition.Options{}).AppendAt(50, record.Record{}))
}

func TestResetGoesOnAtAnyOffset(t *testing.T) {
	dir := t.TempDir()
	for _, next := range []int64{1000, 7, 7, 10, 0, 1 << 60} {
		l := openLog(t, dir, partition.Options{SegmentBytes: 1})
		noError(t, l.Reset(next))
		wantEqual(t, "segments on disk", len(filesWith(t, dir, ".log")), 1)
		wantFilled(t, l, next, next)
		fill(t, l, 3, 1)
		noError(t, l.Close())
		wantFilled(t, openLog(t, dir, partition.Options{ReadOnly: true}), next, next+3)
	}
}

func TestACutTakesKafkasSnapshotsOfWhatItRemoves(t *testing.T) {
	dir := t.TempDir()
	l := openLog(t, dir, partition.Options{})
	fill(t, l, 10, 1)
	for _, name := range []string{"00000000000000000003.snapshot", "00000000000000000008.snapshot"} {
		noError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o666))
	}
	noError(t, l.TruncateFrom(5))
	snapshots := filesWith(t, dir, ".snapshot")
	wantEqual(t, "snapshots", len(snapshots), 1)
	wantEqual(t, "the snapshot", filepath.Base(snapshots[0]), "00000000000000000003.snapshot")
}

func TestTheSegmentListStaysInProportionToTheLog(t *testing.T) {
	fsys := vfs.NewMemory()
	opts := partition.Options{FS: fsys, SegmentBytes: 1}
	l := openLog(t, "log", opts)
	for end := range int64(1000) {
		fill(t, l, 1, 1)
		noError(t, l.TruncateBefore(max(end-4, 0)))
	}
	noError(t, l.Close())
	list, err := fsys.Stat("log/kauri.segments")
	noError(t, err)
	if list.Size > 8<<10 {
		t.Errorf("the list has %d bytes for five segments", list.Size)
	}
	wantFilled(t, openLog(t, "log", opts), 995, 1000)
}

// The first append after Open reads older segments to learn which transactions are open.
func TestAnAppendIsNotFailedByADeletionOfOlderSegments(t *testing.T) {
	l := compactOpen(t, partition.Options{SegmentBytes: 3 * cleanBatchBytes})
	l.transact(7, "a=1")
	l.put("b=1", "c=1", "d=1")
	l.reopen()
	onOp(l.fs, vfs.OpOpen, "00.log", func() error {
		l.fs.Intercept(nil)
		l.must(l.TruncateBefore(3))
		return nil
	})
	l.put("e=1")
	l.want("3:d=1 4:e=1")
}
