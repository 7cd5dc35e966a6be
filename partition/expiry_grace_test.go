package partition_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
)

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

func TestRewritingASegmentDoesNotPutOffItsExpiryForEver(t *testing.T) {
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
