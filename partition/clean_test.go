package partition_test

import (
	"bytes"
	"fmt"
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
		last = err
		if r.Offset == 0 {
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
		wantError(t, <-reported, syscall.EACCES)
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

const graceInterval = 5 * time.Minute

// openWeekLong opens a log that keeps a week, as a broker's topic does by default.
func openWeekLong(t *testing.T) *compactLog {
	return compactOpen(t, partition.Options{Retention: retention.Policy{MaxAge: 7 * compactDay}, CleanInterval: graceInterval})
}

// putBackdated appends a record for each age in days, and lets the background finish.
func (l *compactLog) putBackdated(key string, days ...int) {
	l.t.Helper()
	for _, age := range days {
		l.must(errOf(l.Append(record.Record{Key: []byte(key), Value: []byte("1"), Timestamp: time.Now().AddDate(0, 0, -age)})))
		synctest.Wait()
	}
}

func TestBackdatedRecordsStayForOneCheckInterval(t *testing.T) {
	for name, meanwhile := range map[string]func(*compactLog){
		"left open": func(*compactLog) {},
		"reopened":  (*compactLog).reopen,
		"power cut": func(l *compactLog) { l.crash(0) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := openWeekLong(t)
				compactWait(graceInterval - time.Second) // the timer is about to fire
				l.putBackdated("a", 60, 45, 30, 15, 0)
				compactWait(time.Minute)
				meanwhile(l)
				compactWait(graceInterval - time.Minute - time.Second)
				wantEqual(t, "the start just before the interval is over", l.StartOffset(), 0)
				compactWait(2 * time.Second)
				wantEqual(t, "the start just after it", l.StartOffset(), 4)
			})
		})
	}
}

func TestALogThatIsOnlyEverOpenBrieflyStillExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := openWeekLong(t)
		l.putBackdated("a", 60, 0)
		l.must(l.Close())
		compactWait(graceInterval)
		l.open()
		synctest.Wait()
		wantEqual(t, "the start", l.StartOffset(), 1)
	})
}

func TestCleanAndTheSizeLimitGiveNoGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := openWeekLong(t)
		l.putBackdated("a", 60, 0)
		l.clean()
		wantEqual(t, "the start after Clean", l.StartOffset(), 1)

		l = compactOpen(t, partition.Options{SegmentBytes: 1, Retention: retention.Policy{MaxAge: time.Hour, MaxBytes: 2 * cleanBatchBytes}})
		l.putBackdated("a", 60, 60, 60, 60)
		compactWait(time.Second)
		if start := l.StartOffset(); start != 1 && start != 2 {
			t.Errorf("a log with room for two of four records starts at %d", start)
		}
	})
}

func TestRecordsWrittenAfterATruncationGetTheirOwnGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := openWeekLong(t)
		l.putBackdated("a", 0, 0, 0)
		compactWait(3*graceInterval - time.Second)
		l.must(l.TruncateFrom(0))
		l.putBackdated("b", 60, 45)
		compactWait(graceInterval - time.Second)
		l.want("0:b=1 1:b=1")
	})
}

func TestRewritingASegmentDoesNotDelayItsExpiryForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy := retention.Policy{MaxAge: 7 * compactDay, Compact: true, DirtyRatio: 0.001}
		l := compactOpen(t, partition.Options{Retention: policy, CleanInterval: graceInterval, SegmentBytes: 1})
		var old []record.Record
		for i := range 30 {
			old = append(old, record.Record{Key: fmt.Append(nil, i), Value: []byte("1"), Timestamp: time.Now().AddDate(0, 0, -60)})
		}
		l.must(errOf(l.Append(old...)))
		for minute := range 16 {
			l.putBackdated(fmt.Sprint(minute), 0) // replaces a key of the first segment
			compactWait(time.Minute)
		}
		if stats := l.Stats(); stats.StartOffset < 30 || stats.CompactedRecords < 3 {
			t.Errorf("the log starts at %d, and compaction dropped %d records", stats.StartOffset, stats.CompactedRecords)
		}
	})
}

func TestTheGraceCanBeLongerThanTheCheckInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy := retention.Policy{MaxAge: 7 * compactDay, Compact: true}
		l := compactOpen(t, partition.Options{Retention: policy, CleanInterval: 15 * time.Second, ExpiryGrace: graceInterval})
		l.putBackdated("a", 60)
		compactWait(graceInterval - time.Second)
		l.want("0:a=1")
		compactWait(2 * time.Second)
		l.want("")
	})
}
