package queue_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/queue"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

func TestRecordsComeBackWholeAndStayTheCallers(t *testing.T) {
	q := open(t, vfs.NewMemory(), queue.Options{Readers: readers("a")})
	at := time.UnixMilli(1_700_000_000_000)
	want := []record.Record{
		{Offset: 0, Timestamp: at, Key: []byte("k"), Value: []byte{}, Headers: []record.Header{{Key: "h", Value: []byte("v")}}},
		{Offset: 1, Timestamp: at.Add(1000 * 24 * time.Hour)},
	}
	r := reader(t, q, "a")
	var got []record.Record
	for _, next := range want {
		_, err := q.Put(t.Context(), next)
		must(t, err)
		records, err := r.Next(t.Context(), 10)
		must(t, err)
		got = append(got, records...)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestEachReaderResumesAtItsOwnAcknowledgement(t *testing.T) {
	disk, opts := vfs.NewMemory(), queue.Options{Readers: readers("a", "b")}
	q := open(t, disk, opts)
	put(t, q, 10)
	a := reader(t, q, "a")
	wantNext(t, a, 3, 0, 3)
	wantNext(t, a, 4, 3, 7)
	must(t, a.Ack(5))
	must(t, a.Ack(2)) // which does not move it back
	wantError(t, a.Ack(8), nil, "only up to 7")
	must(t, q.Close())

	q = open(t, disk.Crash(0), opts)
	if lag := q.Stats().Lag; lag["a"] != 5 || lag["b"] != 10 {
		t.Errorf("the lag is %v", lag)
	}
	wantNext(t, reader(t, q, "a"), 100, 5, 10)
	wantNext(t, reader(t, q, "b"), 100, 0, 10)
}

func TestASecondReaderOfANameRepeatsWhatIsNotAcknowledgedAndEndsTheFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := open(t, vfs.NewMemory(), queue.Options{Readers: readers("a")})
		put(t, q, 4)
		first := reader(t, q, "a")
		wantNext(t, first, 10, 0, 4)
		must(t, first.Ack(1))
		ended := make(chan error)
		go func() {
			_, err := first.Next(t.Context(), 1)
			ended <- err
		}()
		synctest.Wait()
		second := reader(t, q, "a")
		wantError(t, <-ended, queue.ErrReplaced)
		wantNext(t, second, 10, 1, 4)
	})
}

func TestNextWaitsForAPutOrItsContextOrClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := open(t, vfs.NewMemory(), queue.Options{Readers: readers("a")})
		r := reader(t, q, "a")
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		_, err := r.Next(ctx, 1)
		wantError(t, err, context.DeadlineExceeded)

		time.AfterFunc(time.Hour, func() { put(t, q, 1) })
		wantNext(t, r, 100, 0, 1)

		time.AfterFunc(time.Hour, func() { must(t, q.Close()) })
		_, err = r.Next(t.Context(), 1)
		wantError(t, err, queue.ErrClosed)
		time.Sleep(time.Second)
		wantError(t, r.Ack(1), queue.ErrClosed)
		wantError(t, putNext(t.Context(), q), queue.ErrClosed)
		_, err = q.Reader("a")
		wantError(t, err, queue.ErrClosed)
		wantError(t, q.Close(), queue.ErrClosed)
	})
}

func TestALargeBatchIsReadOnceHoweverSmallTheLimit(t *testing.T) {
	disk := vfs.NewMemory()
	q := open(t, disk, queue.Options{Readers: readers("a")})
	records := make([]record.Record, 2000)
	for i := range records {
		records[i].Value = valueAt(int64(i))
	}
	_, err := q.Put(t.Context(), records...)
	must(t, err)
	r := reader(t, q, "a")
	wantNext(t, r, 1, 0, 1)
	disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpRead {
			t.Errorf("it reads %s again", op.Path)
		}
		return nil
	})
	for offset := int64(1); offset < 2000; offset++ {
		wantNext(t, r, 1, offset, offset+1)
	}
}

func TestNextStopsShortOfItsLimitAtSixteenMiB(t *testing.T) {
	q := open(t, vfs.NewMemory(), queue.Options{Readers: readers("a")})
	for range 3 {
		_, err := q.Put(t.Context(), record.Record{Value: make([]byte, 8<<20)})
		must(t, err)
	}
	records, err := reader(t, q, "a").Next(t.Context(), 1<<30)
	if must(t, err); len(records) != 2 {
		t.Errorf("got %d records", len(records))
	}
}

func TestSpaceComesBackWithDefaultOptionsOnceAllHaveAcknowledged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMemory()
		q := open(t, disk, queue.Options{Readers: readers("a", "b")})
		put(t, q, 200)
		for _, name := range readers("a", "b") {
			time.Sleep(time.Hour)
			if used := disk.Used(); used < 200*valueBytes {
				t.Fatalf("%s has acknowledged nothing, and the queue has %d bytes", name, used)
			}
			r := reader(t, q, name)
			wantNext(t, r, 200, 0, 200)
			must(t, r.Ack(200))
		}
		time.Sleep(1100 * time.Millisecond)
		if used, counted := disk.Used(), q.Stats().DiskBytes; used > counted || counted > 32<<10 {
			t.Errorf("the empty queue has %d bytes, and counts %d", used, counted)
		}

		disk.Intercept(func(op vfs.Op) error { t.Errorf("an idle queue calls %v", op); return nil })
		time.Sleep(time.Hour)
		disk.Intercept(nil)
	})
}

func TestASteadyTrickleDoesNotPileUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMemory()
		holdTo(t, disk, 3<<20)
		q := open(t, disk, queue.Options{Readers: readers("a")})
		r := reader(t, q, "a")
		for end := int64(8); end <= 4000; end += 8 {
			put(t, q, 8)
			wantNext(t, r, 8, end-8, end)
			must(t, r.Ack(end))
			time.Sleep(70 * time.Millisecond)
		}
	})
}

func TestNoSlipWithTheReadersDeletesARecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMemory()
		q := open(t, disk, queue.Options{})
		put(t, q, 6)
		time.Sleep(time.Hour)
		_, err := q.Reader("audit")
		wantError(t, err, nil, `"audit"`, "Options.Readers")
		must(t, q.Close())

		q = open(t, disk, queue.Options{Readers: readers("audit", "ship")})
		for name, next := range map[string]int64{"audit": 2, "ship": 6} {
			r := reader(t, q, name)
			wantNext(t, r, 10, 0, 6)
			must(t, r.Ack(next))
		}
		must(t, q.Close())

		_, err = queue.Open(dir, queue.Options{FS: disk, Readers: readers("Audit", "ship")})
		wantError(t, err, nil, `"audit"`, "Retired")

		q = open(t, disk, queue.Options{})
		time.Sleep(time.Hour)
		wantNext(t, reader(t, q, "audit"), 10, 2, 6)
		must(t, q.Close())

		// A reader that takes another's place goes on from there.
		q = open(t, disk, queue.Options{Readers: readers("archive", "ship"), Retired: readers("audit", "never there")})
		wantNext(t, reader(t, q, "archive"), 10, 2, 6)
		must(t, q.Close())

		q = open(t, disk, queue.Options{Retired: readers("archive")})
		time.Sleep(time.Second)
		if stats := q.Stats(); len(stats.Lag) != 1 || len(contents(t, disk, filesOf(t, disk, ".log")[0])) > 0 {
			t.Errorf("a retired reader holds records back: %+v", stats)
		}
	})
}

func TestBadOptionsAreRefusedBeforeAnythingIsMade(t *testing.T) {
	var crowd []string
	for i := range 200 {
		crowd = append(crowd, fmt.Sprint("reader-", i))
	}
	for cause, opts := range map[string]queue.Options{
		"at least 262144":     {MaxBytes: 1000},
		"MaxBytes is -1":      {MaxBytes: -1},
		"WhenFull is 7":       {MaxBytes: smallCap, WhenFull: 7},
		"without MaxBytes":    {WhenFull: queue.DropOldest},
		"not empty":           {Readers: readers("")},
		`named "\xff"`:        {Readers: readers("\xff")},
		`"a" twice`:           {Readers: readers("a", "a")},
		"Readers and Retired": {Readers: readers("a"), Retired: readers("a")},
		"names of 200":        {Readers: crowd},
		"FileMode":            {FileMode: 0o400},
	} {
		disk := vfs.NewMemory()
		opts.FS = disk
		_, err := queue.Open(dir, opts)
		wantError(t, err, nil, cause)
		if names, _ := disk.List("/"); len(names) > 0 {
			t.Errorf("%s: it has made %v", cause, names)
		}
	}
}

func TestAnyTextNamesAReader(t *testing.T) {
	disk, names := vfs.NewMemory(), readers("../up", "a\"\n\x00<b>", "ü "+strings.Repeat("x", 500))
	must(t, open(t, disk, queue.Options{Readers: names}).Close())
	q := open(t, disk, queue.Options{})
	for _, name := range names {
		reader(t, q, name)
	}
}

func TestADirectoryWithAnotherUseIsRefused(t *testing.T) {
	disk := vfs.NewMemory()
	for path, cause := range map[string]string{"/log": "is not a queue", "/parent/records": "kauri.readers is missing"} {
		log, err := partition.Open(path, partition.Options{FS: disk})
		must(t, err)
		_, err = log.Append(record.Record{})
		must(t, err)
		must(t, log.Close())
		_, err = queue.Open(strings.TrimSuffix(path, "/records"), queue.Options{FS: disk, Readers: readers("a")})
		wantError(t, err, nil, cause)
	}
	open(t, disk, queue.Options{})
	_, err := queue.Open(dir, queue.Options{FS: disk})
	wantError(t, err, queue.ErrLocked)
}

func TestAFullDiskRefusesPutsAndCanBeDrained(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, opts := vfs.NewMemory(), queue.Options{Readers: readers("a")}
		disk.SetCapacity(300 << 10)
		end := fill(t, open(t, disk, opts))

		disk = disk.Clone()
		disk.SetCapacity(disk.Used())
		q := open(t, disk, opts)
		disk.SetCapacity(disk.Used())
		err := putNext(t.Context(), q)
		wantError(t, err, queue.ErrFull)
		wantError(t, err, syscall.ENOSPC)
		r := reader(t, q, "a")
		wantNext(t, r, 1000, 0, end)
		must(t, r.Ack(end))
		put(t, q, 100) // at once, and not only when the background has deleted
	})
}

func TestWritersAndReadersRaceOnRealFiles(t *testing.T) {
	const writers, each = 8, 40
	names := readers("a", "b")
	q, err := queue.Open(t.TempDir(), queue.Options{Readers: names, MaxBytes: 256 << 10})
	must(t, err)
	var all sync.WaitGroup
	for writer := range byte(writers) {
		all.Go(func() {
			for n := range byte(each) {
				if _, err := q.Put(t.Context(), record.Record{Key: []byte{writer, n}, Value: make([]byte, 2000)}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	for i, name := range names {
		r := reader(t, q, name)
		all.Go(func() {
			for seen := make([]byte, writers); slices.Min(seen) < each; {
				records, err := r.Next(t.Context(), 1+i*20)
				if err != nil {
					t.Error(err)
					return
				}
				for _, got := range records {
					if writer, n := got.Key[0], got.Key[1]; n != seen[writer] {
						t.Errorf("%s got record %d of a writer, and wants %d", name, n, seen[writer])
					}
					seen[got.Key[0]]++
				}
				if err := r.Ack(records[len(records)-1].Offset + 1); err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
	must(t, q.Close())
}
