package partition_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/vfs"
)

// compactWait lets time pass, and the background finish what that starts.
func compactWait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestCompactWaitsForTheDirtyRatio(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := compactTimed(t, 1, retention.Policy{})
		l.put("a=1", "b=1", "c=1")
		l.clean()
		l.put("a=2", "b=2", "d=1")
		compactWait(time.Hour)
		l.want("0:a=1 1:b=1 2:c=1 3:a=2 4:b=2 5:d=1")
		l.put("c=2")
		synctest.Wait()
		l.want("2:c=1 3:a=2 4:b=2 5:d=1 6:c=2")
	})
}

func TestCompactWaitsForMinLag(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := compactTimed(t, 1, retention.Policy{MinLag: time.Minute})
		l.put("a=1 a=2", "b=1 b=2")
		compactWait(59 * time.Second)
		l.clean()
		l.want("0:a=1 1:a=2 2:b=1 3:b=2")
		compactWait(7 * time.Second)
		l.want("1:a=2 2:b=1 3:b=2")
		l.clean()
		l.want("1:a=2 3:b=2")
	})
}

func TestCompactMaxLagSealsTheLastSegment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := compactTimed(t, 0, retention.Policy{MaxLag: 10 * time.Second, DirtyRatio: 1})
		l.put("a=1")
		l.clean()
		l.put("a=2")
		compactWait(9 * time.Second)
		l.want("0:a=1 1:a=2")
		compactWait(2 * time.Second)
		l.want("1:a=2")
	})
}

func TestCompactGivesBackdatedRecordsNoSegmentEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := compactTimed(t, 0, retention.Policy{MaxLag: time.Minute})
		for range 100 {
			l.must(errOf(l.Append(record.Record{Key: []byte("a"), Value: []byte("1"), Timestamp: time.Unix(1, 0)})))
			compactWait(time.Second)
		}
		if rolls := l.Stats().Rolls; rolls != 2 {
			t.Errorf("%d rolls in 100 seconds", rolls)
		}
	})
}

func TestCompactS18TombstonesExpireOnAnIdleLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := compactTimed(t, 0, retention.Policy{TombstoneAge: time.Minute})
		l.put("a=1", "a b=1")
		l.clean()
		compactWait(30 * time.Second)
		l.put("c d=1")
		l.clean()
		l.reopen()
		compactWait(29 * time.Second)
		l.want("1:a 2:b=1 3:c 4:d=1")
		compactWait(7 * time.Second)
		l.want("2:b=1 3:c 4:d=1")
		compactWait(time.Hour)
		l.want("2:b=1 4:d=1")
		if passes := l.Stats().CompactionPasses; passes != 2 {
			t.Errorf("%d passes for two deadlines", passes)
		}
	})
}

func TestCompactDoesNotKeepLookingForACappedTombstone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var below atomic.Int64
		below.Store(2)
		l := compactOpen(t, partition.Options{CleanBelow: below.Load, Retention: retention.Policy{Compact: true}})
		l.put("a=1", "b")
		l.clean()
		below.Store(1)
		compactWait(compactDay + time.Hour)
		l.want("0:a=1 1:b")
		if passes := l.Stats().CompactionPasses; passes != 2 {
			t.Errorf("%d passes", passes)
		}
		below.Store(2)
		compactWait(time.Minute)
		l.want("0:a=1")
	})
}

// compactStalled returns a log whose background compaction waits, until resume
// is called, to create its output.
func compactStalled(t *testing.T) (l *compactLog, resume func()) {
	t.Helper()
	l = compactOpen(t, partition.Options{SegmentBytes: 200})
	l.put("a=1", "a=2", "a=3")
	l.must(l.Close())
	stalled, resumed := make(chan struct{}), make(chan struct{})
	stall := sync.OnceFunc(func() { close(stalled); <-resumed })
	l.fs.Intercept(func(op vfs.Op) error {
		if strings.HasSuffix(op.Path, ".cleaned") {
			stall()
		}
		return nil
	})
	l.opts.Retention.Compact = true
	l.opts.OnError = func(err error) { t.Error(err) }
	l.open()
	<-stalled
	return l, func() { close(resumed) }
}

func TestCompactHoldsUpNoAppendOrRead(t *testing.T) {
	l, resume := compactStalled(t)
	l.put("b=1", "b=2")
	l.want("0:a=1 1:a=2 2:a=3 3:b=1 4:b=2")
	resume()
	l.clean()
	l.want("2:a=3 4:b=2")
}

func TestCompactGivesWay(t *testing.T) {
	for name, call := range map[string]func(*compactLog) error{
		"Close":          func(l *compactLog) error { return l.Close() },
		"TruncateBefore": func(l *compactLog) error { return l.TruncateBefore(2) },
		"SetRetention":   func(l *compactLog) error { return l.SetRetention(retention.Policy{}) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l, resume := compactStalled(t)
				done := make(chan error)
				go func() { done <- call(l) }()
				synctest.Wait()
				resume()
				l.must(<-done)
				if stats, left := l.Stats(), l.names(".cleaned"); stats.CompactedRecords > 0 || len(left) > 0 {
					t.Errorf("it dropped %d records and left %v", stats.CompactedRecords, left)
				}
			})
		})
	}
}

func TestCompactBesideAppendsAndReads(t *testing.T) {
	const keys, appends = 10, 1500
	l := compactOpen(t, partition.Options{
		SegmentBytes: 2000, Retention: retention.Policy{Compact: true, KeyMapBytes: 300},
		OnError: func(err error) { t.Error(err) },
	})
	var readers sync.WaitGroup
	readers.Go(func() {
		last := int64(-1)
		for r, err := range l.Follow(t.Context(), 0) {
			if err != nil || r.Offset <= last || string(r.Value) != fmt.Sprint(r.Offset) {
				t.Errorf("after offset %d came %s, %v", last, compactWord(r), err)
			}
			if last = r.Offset; last == appends-1 {
				return
			}
		}
	})
	readers.Go(func() {
		for end := l.EndOffset(); end < appends && !t.Failed(); end = l.EndOffset() {
			if _, err := l.Get(end / 2); err != nil && end > 0 && !errors.Is(err, partition.ErrNotFound) {
				t.Error(err)
			}
		}
	})
	for i := range appends {
		l.put(fmt.Sprintf("k%d=%d", i%keys, i))
	}
	readers.Wait()
	l.clean()
	if words := l.words(); len(words) != keys {
		t.Errorf("the log holds %v", words)
	}
}
