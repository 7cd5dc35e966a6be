package partition_test

import (
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/vfs"
)

func TestOnlyLogsOnTheRealDiskAndClockShareTheProcessBudgets(t *testing.T) {
	onDisk := partition.Options{FS: vfs.OS()}
	wantEqual(t, "sharing on the disk", partition.SharesWithTheProcess(onDisk), true)
	wantEqual(t, "sharing in memory", partition.SharesWithTheProcess(partition.Options{FS: vfs.NewMemory()}), false)
	synctest.Test(t, func(t *testing.T) {
		wantEqual(t, "sharing in a bubble", partition.SharesWithTheProcess(onDisk), false)
	})
}

// logsOfManySegments returns logs at rest that share a bound on open segments.
func logsOfManySegments(t *testing.T, fsys vfs.FS, count, maxOpenSegments int) (logs []*partition.Log) {
	t.Helper()
	opts := partition.SharingBudgets(maxOpenSegments, 0)(partition.Options{FS: fsys, SegmentBytes: 1})
	for i := range count {
		dir := fmt.Sprint("log-", i)
		l := openLog(t, dir, opts)
		fill(t, l, 10, 1)
		noError(t, l.Close())
		logs = append(logs, openLog(t, dir, opts))
	}
	return logs
}

func TestLogsShareOneBoundOnOpenSegments(t *testing.T) {
	const bound = 5
	fsys := vfs.NewMemory()
	logs := logsOfManySegments(t, fsys, 8, bound)
	unread := fsys.OpenHandles()
	var readers sync.WaitGroup
	for _, l := range append(logs, logs...) {
		readers.Go(func() {
			for i := range int64(100) {
				if r, err := l.Get(i % 10); err != nil || string(r.Value) != valueAt(i%10) {
					t.Errorf("offset %d holds %q: %v", i%10, r.Value, err)
				}
			}
		})
	}
	readers.Wait()
	wantEqual(t, "files and mappings kept open", fsys.OpenHandles()-unread, bound)
	for _, l := range logs {
		noError(t, l.Close())
	}
	wantEqual(t, "files left open", fsys.OpenHandles(), 0)
}

func TestASegmentInUseStaysOpenWhileAnotherLogIsReadThrough(t *testing.T) {
	fsys := vfs.NewMemory()
	logs := logsOfManySegments(t, fsys, 2, 3)
	opens := 0
	onOp(fsys, vfs.OpOpen, "log-0/00000000000000000000.log", func() error { opens++; return nil })
	for offset := range int64(10) {
		noError(t, errOf(logs[0].Get(0)))
		noError(t, errOf(logs[1].Get(offset)))
	}
	wantEqual(t, "opens of the busy segment", opens, 1)
}

// A stalledCompaction is a log whose Clean has begun to compact if began is closed, and
// then waits for finish.
type stalledCompaction struct {
	*compactLog
	began  chan struct{}
	finish func()
}

func stallCompaction(t *testing.T, opts partition.Options) stalledCompaction {
	t.Helper()
	began, resumed, done := make(chan struct{}), make(chan struct{}), make(chan error)
	opts.KeepTombstonesFrom = func() int64 {
		close(began)
		<-resumed
		return 0
	}
	l := compactManual(t, opts)
	l.put("a=1", "a=2")
	go func() { done <- l.Clean() }()
	synctest.Wait()
	return stalledCompaction{l, began, func() {
		close(resumed)
		l.must(<-done)
		l.want("1:a=2")
		synctest.Wait()
	}}
}

func (s stalledCompaction) running() bool {
	select {
	case <-s.began:
		return true
	default:
		return false
	}
}

func TestCompactionsTakeTurnsWithinTheirBudget(t *testing.T) {
	for name, test := range map[string]struct {
		keyMapBytes []int64
		begun       []int // how many, before each in turn finishes
	}{
		"two fit":              {[]int64{4000, 4000, 4000, 4000}, []int{2, 3, 4, 4}},
		"one above the budget": {[]int64{4000, 50_000, 1000, 1000}, []int{1, 2, 4, 4}},
		"many small ones":      {[]int64{1, 1, 1, 1, 1, 1, 1, 1, 1}, []int{8, 9, 9, 9, 9, 9, 9, 9, 9}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sharing := partition.SharingBudgets(0, 8000)
				var logs []stalledCompaction
				for _, bytes := range test.keyMapBytes {
					logs = append(logs, stallCompaction(t, sharing(partition.Options{Retention: retention.Policy{KeyMapBytes: bytes}})))
				}
				for turn, begun := range test.begun {
					for i, l := range logs {
						wantEqual(t, fmt.Sprintf("in turn %d, that log %d has begun", turn, i), l.running(), i < begun)
					}
					logs[turn].finish()
				}
			})
		})
	}
}

// dueForCompaction returns a log whose background has tried to compact it.
func dueForCompaction(t *testing.T, opts partition.Options) *compactLog {
	t.Helper()
	opts.SegmentBytes, opts.Retention.Compact = 1, true
	l := compactOpen(t, opts)
	l.put("a=1", "a=2", "b=1")
	synctest.Wait()
	return l
}

func TestALogThatWaitsToCompactHoldsUpNothing(t *testing.T) {
	for name, call := range map[string]func(*compactLog) (ofClean error){
		"Close":          func(l *compactLog) error { l.must(l.Close()); return partition.ErrClosed },
		"TruncateBefore": func(l *compactLog) error { l.must(l.TruncateBefore(3)); return nil },
		"SetRetention":   func(l *compactLog) error { l.must(l.SetRetention(retention.Policy{})); return nil },
		"expiry":         func(l *compactLog) error { compactWait(2 * time.Hour); l.want(""); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sharing := partition.SharingBudgets(0, 1000)
				first := stallCompaction(t, sharing(partition.Options{}))
				waiting := dueForCompaction(t, sharing(partition.Options{Retention: retention.Policy{MaxAge: time.Hour}}))
				cleaned := make(chan error, 1)
				go func() { cleaned <- waiting.Clean() }()
				last := dueForCompaction(t, sharing(partition.Options{}))
				last.want("0:a=1 1:a=2 2:b=1")

				want := call(waiting)
				first.finish()
				wantError(t, <-cleaned, want)
				wantEqual(t, "passes of the log that waited", waiting.Stats().CompactionPasses, 0)
				last.want("1:a=2 2:b=1") // no time has passed, so it was woken
			})
		})
	}
}
