package partition_test

import (
	"context"
	"errors"
	"iter"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

func TestEveryOffsetIsFoundWhateverTheBatchSize(t *testing.T) {
	dir := t.TempDir()
	l := openLog(t, dir, partition.Options{SegmentBytes: 100 << 10, NoSync: true})
	random := rand.New(rand.NewPCG(1, 1))
	for range 120 {
		fill(t, l, 1, []int{1, 1, 3, 20, 110, 300}[random.IntN(6)])
	}
	end := l.EndOffset()
	wantFilled(t, l, 0, end)
	noError(t, l.Close())
	wantFilled(t, openLog(t, dir, partition.Options{}), 0, end)
}

func TestReadsOutsideTheLogAreOutOfRange(t *testing.T) {
	l := openLog(t, t.TempDir(), partition.Options{})
	fill(t, l, 1, 10)
	noError(t, l.TruncateBefore(3))
	for _, offset := range []int64{-1, 2, 11} {
		wantError(t, errOf(l.Get(offset)), partition.ErrOutOfRange)
		yields := 0
		for r, err := range l.Scan(offset) {
			wantError(t, err, partition.ErrOutOfRange)
			wantEqual(t, "the offset beside an error", r.Offset, -1)
			yields++
		}
		wantEqual(t, "yields", yields, 1)
	}
	records := recordsFrom(t, l, 10)
	wantEqual(t, "records at the end", len(records), 0)
}

func TestScanEndsWhereTheLogDidWhenItBegan(t *testing.T) {
	l := openLog(t, t.TempDir(), partition.Options{SegmentBytes: 300})
	fill(t, l, 10, 1)
	seen := 0
	for _, err := range l.Scan(0) {
		noError(t, err)
		fill(t, l, 1, 1)
		seen++
	}
	wantEqual(t, "records seen", seen, 10)
}

func TestOffsetAtGivesTheLowestOffsetWhenTimesAreOutOfOrder(t *testing.T) {
	for name, segmentBytes := range map[string]int64{"in one batch": 0, "across segments": 1} {
		t.Run(name, func(t *testing.T) {
			l := openLog(t, t.TempDir(), partition.Options{SegmentBytes: segmentBytes})
			var records []record.Record
			for _, millis := range []int64{100, 300, 200, 400} {
				records = append(records, record.Record{Timestamp: time.UnixMilli(millis)})
			}
			for call := range slices.Chunk(records, 4-3*int(segmentBytes)) {
				noError(t, errOf(l.Append(call...)))
			}
			for millis, want := range map[int64]int64{-5: 0, 100: 0, 150: 1, 250: 1, 350: 3, 400: 3, 401: 4} {
				wantOffsetAt(t, l, time.UnixMilli(millis), want)
			}
		})
	}
}

func TestOffsetAtAgreesWithAScan(t *testing.T) {
	for seed := range uint64(6) {
		random := rand.New(rand.NewPCG(seed, 2))
		opts := partition.Options{FS: vfs.NewMemory(), SegmentBytes: 60 << 10, NoSync: true}
		l := openLog(t, "log", opts)
		var times []int64
		for i := range 500 {
			records := make([]record.Record, 1+random.IntN(4))
			for j := range records {
				millis := int64(i/(1+int(seed)*10) + random.IntN(1+int(seed)*20))
				records[j] = record.Record{Timestamp: time.UnixMilli(millis), Value: make([]byte, random.IntN(400))}
				times = append(times, millis)
			}
			noError(t, errOf(l.Append(records...)))
			if random.IntN(60) == 0 {
				noError(t, l.Close())
				l = openLog(t, "log", opts)
			}
		}
		start := random.IntN(300)
		noError(t, l.TruncateBefore(int64(start)))
		for millis := range slices.Max(times) + 2 {
			want := len(times)
			if i := slices.IndexFunc(times[start:], func(at int64) bool { return at >= millis }); i >= 0 {
				want = start + i
			}
			wantOffsetAt(t, l, time.UnixMilli(millis), int64(want))
		}
		wantEqual(t, "index rebuilds", l.Stats().IndexRebuilds, 0)
	}
}

// pausedReader reads n records of an iterator, and returns a function that
// reads the rest and gives the offset it reached and the error it ended with.
func pausedReader(t *testing.T, records iter.Seq2[record.Record, error], n int64) (rest func() (int64, error)) {
	t.Helper()
	pull, stop := iter.Pull2(records)
	t.Cleanup(stop)
	for range n {
		_, err, _ := pull()
		noError(t, err)
	}
	return func() (int64, error) {
		for next := n; ; next++ {
			r, err, more := pull()
			if err != nil || !more {
				return next, err
			}
			wantEqual(t, "the value", string(r.Value), valueAt(next))
		}
	}
}

func TestAPausedScanLearnsWhatBecameOfItsPlace(t *testing.T) {
	for name, test := range map[string]struct {
		change  func(*partition.Log) error
		reaches int64
		err     error
	}{
		"segments deleted under it": {func(l *partition.Log) error { return l.TruncateBefore(70) }, 15, partition.ErrOutOfRange},
		"start moved just past it":  {func(l *partition.Log) error { return l.TruncateBefore(16) }, 15, partition.ErrOutOfRange},
		"start moved up to it":      {func(l *partition.Log) error { return l.TruncateBefore(15) }, 100, nil},
		"cut below it":              {func(l *partition.Log) error { return l.TruncateFrom(14) }, 15, partition.ErrTruncated},
		"cut at it":                 {func(l *partition.Log) error { return l.TruncateFrom(15) }, 15, nil},
		"cut in its batch":          {func(l *partition.Log) error { return l.TruncateFrom(18) }, 18, nil},
		"reset below it":            {func(l *partition.Log) error { return l.Reset(0) }, 15, partition.ErrTruncated},
		"reset above it":            {func(l *partition.Log) error { return l.Reset(500) }, 15, partition.ErrOutOfRange},
		"closed":                    {(*partition.Log).Close, 15, partition.ErrClosed},
		"cut below it and refilled": {func(l *partition.Log) error {
			defer fill(t, l, 5, 10)
			return l.TruncateFrom(5)
		}, 15, partition.ErrTruncated},
	} {
		t.Run(name, func(t *testing.T) {
			fsys := vfs.NewMemory()
			l := openLog(t, "log", partition.Options{FS: fsys, SegmentBytes: 1500})
			fill(t, l, 10, 10)
			rest := pausedReader(t, l.Scan(0), 15)
			noError(t, test.change(l))
			reached, err := rest()
			wantError(t, err, test.err)
			wantEqual(t, "the offset reached", reached, test.reaches)
			_ = l.Close() // one case has
			wantEqual(t, "open files", fsys.OpenHandles(), 0)
		})
	}
}

func TestFollowWaitsForMoreUntilItIsStopped(t *testing.T) {
	for _, want := range []error{context.Canceled, partition.ErrClosed, partition.ErrTruncated} {
		synctest.Test(t, func(t *testing.T) {
			l := openLog(t, "log", partition.Options{FS: vfs.NewMemory(), SegmentBytes: 300})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var seen int64
			var ended error
			go func() {
				for r, err := range l.Follow(ctx, partition.Oldest) {
					ended = err
					if err == nil && string(r.Value) == valueAt(seen) {
						seen++
					}
				}
			}()
			for range 10 {
				fill(t, l, 1, 2)
				synctest.Wait()
				wantEqual(t, "records seen", seen, l.EndOffset())
			}
			noError(t, map[error]func() error{
				context.Canceled:       func() error { cancel(); return nil },
				partition.ErrClosed:    l.Close,
				partition.ErrTruncated: func() error { return l.TruncateFrom(19) },
			}[want]())
			synctest.Wait()
			wantError(t, ended, want)
		})
	}
}

func TestReadsGoOnWhileASyncHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fsys := vfs.NewMemory()
		l := openLog(t, "log", partition.Options{FS: fsys})
		fill(t, l, 3, 3)
		defer holdSyncs(fsys)()
		noError(t, errOf(l.Enqueue(record.Record{})))
		synctest.Wait()
		wantFilled(t, l, 0, 9)
	})
}

func TestTimesBeyondMillisecondsDoNotWrapAround(t *testing.T) {
	l := openLog(t, t.TempDir(), partition.Options{})
	fill(t, l, 1, 3)
	for seconds, want := range map[int64]int64{1 << 54: 3, 1 << 62: 3, -1 << 54: 0, -1 << 62: 0} {
		at := time.Unix(seconds, 0)
		wantOffsetAt(t, l, at, want)
		if _, err := l.Append(record.Record{Timestamp: at}); err == nil {
			t.Errorf("a record dated %v was stored", at)
		}
	}
}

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
	slow.Test(t)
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
				previous := int64(-1)
				for r, err := range l.ScanBack(partition.Newest) {
					check(r, err)
					if err == nil && previous >= 0 && r.Offset != previous-1 {
						t.Errorf("going back, offset %d came after %d", r.Offset, previous)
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
