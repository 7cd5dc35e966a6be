package partition_test

import (
	"bytes"
	"errors"
	"log/slog"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/vfs"
)

// cleanBatchBytes is the size of a batch like "a=1".
const cleanBatchBytes = 70

func TestCleanWithoutAPolicyKeepsEverything(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := compactOpen(t, partition.Options{SegmentBytes: 1})
		l.put("a=1", "a=2", "a")
		compactWait(1000 * compactDay)
		l.clean()
		l.want("0:a=1 1:a=2 2:a")
	})
}

func TestCleanByAgeEmptiesAnIdleLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := compactOpen(t, partition.Options{SegmentBytes: 1, Retention: retention.Policy{MaxAge: time.Minute}})
		l.put("a=1")
		compactWait(30 * time.Second)
		l.put("b=1")
		compactWait(30 * time.Second)
		l.want("0:a=1 1:b=1")
		compactWait(6 * time.Second)
		l.want("1:b=1")
		compactWait(30 * time.Second)
		l.want("")

		l.crash(0)
		wantError(t, errOf(l.Get(1)), partition.ErrOutOfRange)
		l.put("c=1")
		l.want("2:c=1")
	})
}

func TestCleanBySizeNeedsNoTick(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const maxBytes, segmentBytes = 20 * cleanBatchBytes, 8 * cleanBatchBytes
		l := compactOpen(t, partition.Options{SegmentBytes: segmentBytes, Retention: retention.Policy{MaxBytes: maxBytes}})
		for i := range 100 {
			l.put("a=1")
			synctest.Wait()
			if size := l.Stats().Bytes; size >= maxBytes+segmentBytes || i >= 20 && size < maxBytes {
				t.Fatalf("%d bytes after %d appends", size, i+1)
			}
		}
	})
}

func TestCleanS11FutureTimestampHoldsBackOnlyAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logged bytes.Buffer
		l := compactOpen(t, partition.WithoutBackground(partition.Options{
			SegmentBytes: 1, Retention: retention.Policy{MaxAge: time.Hour, MaxBytes: 2 * cleanBatchBytes},
			Logger: slog.New(slog.NewTextHandler(&logged, nil)),
		}))
		l.must(errOf(l.Append(record.Record{Key: []byte("a"), Value: []byte("1"), Timestamp: time.Now().AddDate(10, 0, 0)})))
		l.put("b=1")
		time.Sleep(compactDay)
		l.clean()
		l.clean()
		l.want("0:a=1 1:b=1")
		if n := strings.Count(logged.String(), "in the future"); n != 1 {
			t.Errorf("reported %d times:\n%s", n, &logged)
		}
		l.put("c=1")
		l.clean()
		l.want("2:c=1")
	})
}

func TestCleanBelowHoldsBackExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var below atomic.Int64
		below.Store(2)
		l := compactOpen(t, partition.Options{SegmentBytes: 1, CleanBelow: below.Load, Retention: retention.Policy{MaxAge: time.Minute}})
		l.put("a=1", "b=1 c=1", "d=1")
		compactWait(time.Hour)
		l.want("1:b=1 2:c=1 3:d=1")
		below.Store(3)
		compactWait(time.Minute)
		l.want("3:d=1")
	})
}

func TestCleanS14ReaderOnAnExpiredSegment(t *testing.T) {
	l := compactOpen(t, partition.WithoutBackground(partition.Options{SegmentBytes: 1, Retention: retention.Policy{MaxBytes: 1}}))
	l.put("a=1 b=1", "c=1", "d=1", "e=1")
	var last error
	var held int64
	for r, err := range l.Scan(0) {
		if last = err; r.Offset == 0 {
			l.clean()
			held = l.fs.Used()
		} else if err == nil {
			t.Errorf("read %s", compactWord(r))
		}
	}
	wantError(t, last, partition.ErrOutOfRange)
	if l.fs.Used() >= held {
		t.Error("the reader's segment still takes space")
	}
}

func TestCleanReportsErrorsAndTriesAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reported := make(chan error, 100)
		l := compactOpen(t, partition.Options{
			SegmentBytes: 1, Retention: retention.Policy{MaxAge: time.Minute},
			OnError: func(err error) { reported <- err },
		})
		l.put("a=1")
		compactWait(30 * time.Second)
		l.put("b=1")
		onOp(l.fs, vfs.OpRemove, "", func() error { return syscall.EACCES })
		if err := <-reported; !errors.Is(err, syscall.EACCES) {
			t.Errorf("reported %v", err)
		}
		l.fs.Intercept(nil)
		compactWait(7 * time.Second)
		if names := l.names(".log"); len(names) != 1 || l.Stats().Err != nil {
			t.Errorf("the log has %v and the error %v", names, l.Stats().Err)
		}
	})
}

func TestCleanAgeAndCompactionTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := compactTimed(t, 0, retention.Policy{MaxAge: time.Hour})
		l.put("old=1")
		for range 13 { // each run could merge the old record into a younger segment
			l.put("a=1")
			l.clean()
			compactWait(10 * time.Minute)
		}
		l.want("13:a=1")
	})
}

func TestCleanCostsNoGoroutineWhileIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := compactTimed(t, 1, retention.Policy{MaxAge: time.Hour, MaxBytes: 1 << 20})
		l.put("a=1", "a=2")
		compactWait(time.Minute)
		stacks := make([]byte, 1<<20)
		if stacks = stacks[:runtime.Stack(stacks, true)]; bytes.Contains(stacks, []byte("kauri/partition.")) {
			t.Errorf("a goroutine is left:\n%s", stacks)
		}
	})
}
