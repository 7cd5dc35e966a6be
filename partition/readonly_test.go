package partition_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

func TestReadOnlyWritesAndMapsNothingEvenAfterACrash(t *testing.T) {
	fsys := vfs.NewMemory()
	fill(t, openLog(t, "log", partition.Options{FS: fsys, SegmentBytes: 10_000}), 100, 10)
	killed := fsys.Clone()
	noError(t, killed.Remove("log/00000000000000000000.index"))
	killed.Intercept(func(op vfs.Op) error {
		if op.Kind.Mutates() || op.Kind == vfs.OpMap || op.Kind == vfs.OpLock || op.Kind == vfs.OpEdit {
			t.Errorf("%s of %s", op.Kind, op.Path)
		}
		return nil
	})
	l := openLog(t, "log", partition.Options{FS: killed, ReadOnly: true})
	wantFilled(t, l, 0, 1000)
	_, appendErr := l.Append(record.Record{})
	for _, err := range []error{appendErr, l.Sync(), l.TruncateBefore(1), l.TruncateFrom(1), l.Reset(1), l.Clean(), l.WaitDurable(t.Context(), 0)} {
		wantError(t, err, partition.ErrReadOnly)
	}
	noError(t, l.Close())
	wantEqual(t, "open files", killed.OpenHandles(), 0)
}

func TestReadOnlyKeepsUpWithEveryChange(t *testing.T) {
	dir := t.TempDir()
	writer := openLog(t, dir, partition.Options{SegmentBytes: 1500})
	reader := openLog(t, dir, partition.Options{ReadOnly: true})
	fill(t, writer, 10, 10)
	wantFilled(t, reader, 0, 100)

	rest := pausedReader(t, reader.Scan(0), 50)
	noError(t, writer.TruncateFrom(45))
	fill(t, writer, 3, 7)
	wantError(t, errOf(rest()), partition.ErrTruncated)
	wantFilled(t, reader, 0, 66)

	// The mark names only the latest cut, and the start has since passed the first.
	rest = pausedReader(t, reader.Scan(0), 40)
	noError(t, writer.TruncateFrom(38))
	fill(t, writer, 3, 10)
	noError(t, errors.Join(writer.TruncateFrom(66), writer.TruncateBefore(40)))
	wantFilled(t, reader, 40, 66)
	wantError(t, errOf(rest()), partition.ErrTruncated)
	noError(t, writer.Reset(7))
	fill(t, writer, 1, 1)
	noError(t, writer.Close())
	wantFilled(t, reader, 7, 8)
}

func TestReadersRacingEveryChangeSeeOnlyTrueRecords(t *testing.T) {
	dir := t.TempDir()
	writer := openLog(t, dir, partition.Options{SegmentBytes: 6000, NoSync: true})
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	check := func(r record.Record, err error) {
		overtaken := errors.Is(err, partition.ErrOutOfRange) || errors.Is(err, partition.ErrTruncated) || errors.Is(err, context.Canceled)
		if !overtaken && (err != nil || string(r.Value) != valueAt(r.Offset)) {
			t.Errorf("offset %d holds %q: %v", r.Offset, r.Value, err)
			cancel()
		}
	}
	for _, l := range []*partition.Log{writer, openLog(t, dir, partition.Options{ReadOnly: true})} {
		wg.Go(func() {
			for ctx.Err() == nil {
				previous := int64(-1)
				for r, err := range l.Follow(ctx, partition.Oldest) {
					check(r, err)
					if err == nil && previous >= 0 && r.Offset != previous+1 {
						t.Errorf("offset %d came after %d", r.Offset, previous)
					}
					previous = r.Offset
				}
			}
		})
		wg.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(100 * time.Microsecond) {
				check(l.Get(l.EndOffset() - 1))
				check(l.Get(l.StartOffset()))
			}
		})
	}
	random := rand.New(rand.NewPCG(4, 4))
	for range 150 {
		fill(t, writer, 5, 1+random.IntN(20))
		start, end := writer.StartOffset(), writer.EndOffset()
		switch offset := start + random.Int64N(end-start+1); random.IntN(8) {
		case 0, 1:
			noError(t, writer.TruncateBefore(offset))
		case 2:
			noError(t, writer.TruncateFrom(offset))
		case 3:
			noError(t, writer.Sync())
		}
	}
}
