package partition_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/vfs"
)

func TestRecordsComeBackAsTheyWereAppended(t *testing.T) {
	at := time.UnixMilli(1_700_000_000_000)
	want := []record.Record{
		{Offset: 0, Timestamp: at, Key: []byte("k"), Value: []byte("v"), Headers: []record.Header{{Key: "h", Value: []byte("1")}, {Key: "nil"}}},
		{Offset: 1, Timestamp: at.Add(-time.Hour)},
		{Offset: 2, Timestamp: at, Key: []byte{}, Value: []byte{}, Headers: []record.Header{{Value: []byte{}}}},
	}
	for codec := record.None; codec <= record.Zstd; codec++ {
		t.Run(codec.String(), func(t *testing.T) {
			dir := t.TempDir()
			l := openLog(t, dir, partition.Options{Codec: codec})
			noError(t, errOf(l.Append(want...)))
			noError(t, l.Close())

			l = openLog(t, dir, partition.Options{})
			scanned := recordsFrom(t, l, 0)
			var fetched []record.Record
			for offset := range l.EndOffset() {
				r, err := l.Get(offset)
				noError(t, err)
				fetched = append(fetched, r)
			}
			wantSame(t, "the scanned records", scanned, want)
			wantSame(t, "the fetched records", fetched, want)
		})
	}
}

func TestAZeroTimestampMeansNow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := openLog(t, "log", partition.Options{FS: vfs.NewMemory()})
		fill(t, l, 1, 1)
		r, err := l.Get(0)
		noError(t, err)
		wantEqual(t, "the timestamp", r.Timestamp.UnixMilli(), time.Now().UnixMilli())
	})
}

func TestTheLogSharesNoBytesWithItsCaller(t *testing.T) {
	l := openLog(t, t.TempDir(), partition.Options{})
	value := []byte("first")
	noError(t, errOf(l.Enqueue(record.Record{Value: value})))
	copy(value, "XXXXX")
	noError(t, l.Sync())

	fetched, err := l.Get(0)
	noError(t, err)
	scanned := recordsFrom(t, l, 0)
	fill(t, l, 20, 500)
	_, err = scanAll(l, 1) // reuses the read buffers
	noError(t, err)
	wantEqual(t, "the fetched value", string(fetched.Value), "first")
	wantEqual(t, "the scanned value", string(scanned[0].Value), "first")
}

func TestConcurrentWritersGetDistinctOffsets(t *testing.T) {
	const writers, calls = 16, 60
	for _, noSync := range []bool{false, true} {
		l := openLog(t, t.TempDir(), partition.Options{SegmentBytes: 8 << 10, NoSync: noSync})
		var wg sync.WaitGroup
		for w := range writers {
			wg.Go(func() {
				for i := range calls {
					value := fmt.Sprint(w, "/", i)
					first, err := l.Append(record.Record{Value: []byte(value)}, record.Record{Value: []byte(value)})
					if err != nil {
						t.Error(err)
						return
					}
					if r, err := l.Get(first + 1); err != nil || string(r.Value) != value {
						t.Errorf("offset %d holds %q (%v), want %q", first+1, r.Value, err, value)
					}
				}
			})
		}
		wg.Wait()
		wantEqual(t, "the end", l.EndOffset(), 2*writers*calls)
	}
}

// holdSyncs makes every sync of a segment wait until release is called.
func holdSyncs(fsys *vfs.Memory) (release func()) {
	held := make(chan struct{})
	onOp(fsys, vfs.OpSync, ".log", func() error {
		<-held
		return nil
	})
	return sync.OnceFunc(func() { close(held) })
}

func TestWritersThatWaitTogetherShareASync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fsys := vfs.NewMemory()
		l := openLog(t, "log", partition.Options{FS: fsys})
		release := holdSyncs(fsys)
		var acknowledged atomic.Int32
		for range 50 {
			go func() {
				if _, err := l.Append(record.Record{}); err == nil {
					acknowledged.Add(1)
				}
			}()
			synctest.Wait()
		}
		wantEqual(t, "acknowledgements before the sync", acknowledged.Load(), 0)
		wantEqual(t, "the end before the sync", l.EndOffset(), 0)
		release()
		synctest.Wait()
		wantEqual(t, "acknowledgements", acknowledged.Load(), 50)
		wantEqual(t, "syncs", l.Stats().Syncs, 2)
	})
}

func TestEnqueueBlocksOnABoundedBacklog(t *testing.T) {
	// Compression shrinks a record only once the next one comes.
	for codec, size := range map[record.Codec]int{record.None: 1 << 20, record.Snappy: 4 << 20} {
		synctest.Test(t, func(t *testing.T) {
			fsys := vfs.NewMemory()
			l := openLog(t, "log", partition.Options{FS: fsys, Codec: codec})
			held := make(chan struct{})
			release := sync.OnceFunc(func() { close(held) })
			defer release()
			onOp(fsys, vfs.OpWrite, ".log", func() error {
				<-held
				return nil
			})
			noError(t, errOf(l.Enqueue(record.Record{})))
			synctest.Wait()

			var enqueued atomic.Int64
			go func() {
				for range 6 {
					if _, err := l.Enqueue(record.Record{Value: make([]byte, size)}); err == nil {
						enqueued.Add(int64(size))
					}
				}
			}()
			synctest.Wait()
			wantEqual(t, "bytes taken while the disk stood still", enqueued.Load(), 4<<20)

			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			wantError(t, l.WaitDurable(ctx, 0), context.DeadlineExceeded)
			wantError(t, l.WaitDurable(t.Context(), 100), partition.ErrOutOfRange)
			wantError(t, errOf(l.Get(0)), partition.ErrOutOfRange)

			release()
			synctest.Wait()
			noError(t, l.WaitDurable(t.Context(), 6))
			wantEqual(t, "the end", l.EndOffset(), 7)
		})
	}
}

func TestTheNextGroupIsWrittenDuringASyncAndShownOnlyAfterItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 1 << 20
		fsys := vfs.NewMemory()
		l := openLog(t, "log", partition.Options{FS: fsys})
		syncs := make(chan struct{})
		defer close(syncs)
		onOp(fsys, vfs.OpSync, ".log", func() error {
			<-syncs
			return nil
		})
		noError(t, errOf(l.Enqueue(record.Record{})))
		synctest.Wait()
		var enqueued atomic.Int64
		go func() {
			for range 10 {
				if _, err := l.Enqueue(record.Record{Value: make([]byte, size)}); err == nil {
					enqueued.Add(1)
				}
			}
		}()
		synctest.Wait()
		info, err := fsys.Stat("log/00000000000000000000.log")
		noError(t, err)
		wantEqual(t, "the records written", info.Size/size, 4)
		wantEqual(t, "the records written or gathered", enqueued.Load(), 8)

		syncs <- struct{}{}
		synctest.Wait()
		wantEqual(t, "the end after one sync", l.EndOffset(), 1)
		syncs <- struct{}{}
		synctest.Wait()
		wantEqual(t, "the end after two", l.EndOffset(), 9)
	})
}

func TestOnlyOneOfRacingAppendAtsWins(t *testing.T) {
	l := openLog(t, t.TempDir(), partition.Options{})
	for end := range int64(20) {
		var wins atomic.Int32
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				if err := l.AppendAt(end, record.Record{}); err == nil {
					wins.Add(1)
				} else if !errors.Is(err, partition.ErrConflict) {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		wantEqual(t, "winners", wins.Load(), 1)
	}
	wantError(t, l.AppendAt(-1, record.Record{}), partition.ErrConflict)
	wantError(t, l.AppendAt(21), partition.ErrConflict)
	noError(t, l.AppendAt(20))
}

func TestRefusedAppendsChangeNothing(t *testing.T) {
	dir := t.TempDir()
	l := openLog(t, dir, partition.Options{MaxBatchBytes: 1000, Retention: retention.Policy{Compact: true}})
	before, key := contentsOf(t, dir), []byte("k")
	many := make([]record.Record, 200)
	for i := range many {
		many[i].Key = key
	}
	for cause, records := range map[string][]record.Record{
		"the limit is 1000 (MaxBatchBytes)": {{Key: key, Value: make([]byte, 1000)}},
		"too large":                         many,
		"before 1970":                       {{Key: key}, {Key: key, Timestamp: time.Unix(-5, 0)}},
		"without a key":                     {{Key: key}, {}},
	} {
		wantErrorSaying(t, errOf(l.Append(records...)), cause)
	}
	wantContents(t, dir, before)
}

func TestTheBatchLimitIsExact(t *testing.T) {
	records := make([]record.Record, 100)
	batch, err := record.Encode(0, record.Options{}, records...)
	noError(t, err)
	noError(t, errOf(openLog(t, t.TempDir(), partition.Options{MaxBatchBytes: len(batch)}).Append(records...)))
	wantError(t, errOf(openLog(t, t.TempDir(), partition.Options{MaxBatchBytes: len(batch) - 1}).Append(records...)), partition.ErrTooLarge)
}

func TestCompressionNeverTakesABatchOverTheLimit(t *testing.T) {
	slow.Sweep(t)
	const limit = 200 << 10
	noise := make([]byte, limit)
	noError(t, errOf(rand.NewChaCha8([32]byte{}).Read(noise)))
	for codec := record.Gzip; codec <= record.Zstd; codec++ {
		l := openLog(t, "log", partition.Options{FS: vfs.NewMemory(), MaxBatchBytes: limit, Codec: codec})
		size := limit
		for ; l.EndOffset() == 0; size-- {
			if _, err := l.Append(record.Record{Value: noise[:size]}); err != nil {
				wantError(t, err, partition.ErrTooLarge)
			}
		}
		if stored := l.Stats().Bytes; stored > limit {
			t.Errorf("%v stored %d bytes under a limit of %d", codec, stored, limit)
		}
	}
}

func TestSegmentsRollBySize(t *testing.T) {
	dir := t.TempDir()
	l := openLog(t, dir, partition.Options{SegmentBytes: 1000})
	fill(t, l, 100, 1)
	fill(t, l, 1, 100) // larger than a segment, so alone in one
	fill(t, l, 1, 1)
	noError(t, l.Close())
	contents := contentsOf(t, dir)
	for name, data := range contents {
		if strings.HasSuffix(name, ".log") && len(data) > 1000 && name != "00000000000000000100.log" {
			t.Errorf("%s has %d bytes", name, len(data))
		}
	}
	if contents["00000000000000000200.log"] == "" {
		t.Error("the record after the large batch did not start a segment")
	}
	wantFilled(t, openLog(t, dir, partition.Options{}), 0, 201)
}

func TestSegmentsRollByTheAgeOfTheirFirstBatch(t *testing.T) {
	dir, began := t.TempDir(), time.UnixMilli(1_700_000_000_000)
	for _, step := range []struct {
		after    time.Duration
		segments int
	}{{0, 1}, {time.Hour, 1}, {time.Hour + time.Millisecond, 2}, {0, 2}, {3 * time.Hour, 3}} {
		l := openLog(t, dir, partition.Options{SegmentAge: time.Hour})
		noError(t, errOf(l.Append(record.Record{Timestamp: began.Add(step.after)})))
		wantEqual(t, "segments", l.Stats().Segments, step.segments)
		noError(t, l.Close())
	}
}

// A goroutine that waited for a mutex whose holder sleeps would stop the bubble's
// clock, and the test would time out.
func TestNoMutexIsHeldAcrossAWaitForTheDisk(t *testing.T) {
	for name, slow := range map[string]func(vfs.Op) bool{
		"slow syncs":      func(op vfs.Op) bool { return op.Kind == vfs.OpSync || op.Kind == vfs.OpSyncDir },
		"slow everything": func(vfs.Op) bool { return true },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := compactTimed(t, 300, retention.Policy{MaxBytes: 5000})
				reader := openLog(t, compactDir, partition.Options{FS: l.fs, ReadOnly: true})
				l.fs.Intercept(func(op vfs.Op) error {
					if slow(op) {
						time.Sleep(time.Millisecond)
					}
					return nil
				})
				put := func() error { return errOf(l.Append(compactRecords("a=1 b=1")...)) }
				scan := func() error { return errOf(scanAll(l.Log, partition.Oldest)) }
				look := func() error { reader.EndOffset(); return l.Sync() }
				truncate := func() error { return l.TruncateBefore(0) }
				wait := repeatUntilClosed(t, time.Millisecond, put, put, put, scan, scan, look, look, truncate, l.Clean)
				time.Sleep(time.Second)
				l.must(l.Close())
				wait()
				if stats := l.Stats(); stats.Rolls == 0 || stats.CompactedRecords == 0 {
					t.Errorf("the log did too little: %+v", stats)
				}
			})
		})
	}
}

// An arrival reserves space without the queue's mutex, so the write before it can fail meanwhile.
func TestNothingIsWrittenAfterAFailureDuringAReservation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fsys := vfs.NewMemory()
		l := openLog(t, "/log", partition.Options{FS: fsys, NoSync: true})
		enqueue := func(offset int64, size int) error {
			batch, _ := record.Encode(offset, record.Options{}, record.Record{Value: make([]byte, size)})
			return errOf(l.EnqueueBatch(batch))
		}
		noError(t, enqueue(0, 1))
		writes := 0
		fsys.Intercept(func(op vfs.Op) error {
			switch op.Kind {
			case vfs.OpReserve:
				time.Sleep(time.Minute)
			case vfs.OpWrite:
				writes++
				time.Sleep(time.Second)
				return syscall.EIO
			default:
			}
			return nil
		})
		go func() { _ = enqueue(1, 1) }()
		synctest.Wait()
		wantError(t, enqueue(2, 1<<20), syscall.EIO)
		wantEqual(t, "writes", writes, 1)
	})
}
