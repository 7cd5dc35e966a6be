package partition_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
)

func TestANewPolicyStartsAndStopsTheCleanerAndKeepsTheGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := compactOpen(t, partition.Options{CleanInterval: graceInterval})
		l.putBackdated("a", 60, 0)
		l.must(l.SetRetention(retention.Policy{MaxAge: compactDay}))
		compactWait(graceInterval - time.Second)
		l.want("0:a=1 1:a=1")
		compactWait(2 * time.Second)
		l.want("1:a=1")
		l.must(l.SetRetention(retention.Policy{}))
		compactWait(2 * compactDay)
		l.want("1:a=1")
	})
}

func TestNewSettingsAreCheckedAndFilledInAsOpenDoes(t *testing.T) {
	l := compactOpen(t, partition.WithoutBackground(partition.Options{}))
	if l.SetRetention(retention.Policy{MaxAge: -1}) == nil || l.Reconfigure(partition.Settings{SegmentBytes: -1}) == nil {
		t.Fatal("a negative setting was taken")
	}
	l.put("?=1", "a=1")
	l.must(l.SetRetention(retention.Policy{MaxBytes: 8, Compact: true})) // so SegmentBytes is 1
	l.put("a=2")
	wantEqual(t, "the segments", l.Stats().Segments, 2)
	if _, err := l.Append(record.Record{}); err == nil {
		t.Fatal("a compacted log took a record without a key")
	}
	l.must(l.Reconfigure(partition.Settings{}))
	l.put("?=2")
	wantEqual(t, "the segments", l.Stats().Segments, 2)
}

func TestAScanThatCompactionWasTurnedOnUnderMissesNoKey(t *testing.T) {
	l := compactOpen(t, partition.WithoutBackground(partition.Options{SegmentBytes: 1}))
	l.put("a=1", "b=1")
	var last string
	for r, err := range l.Scan(0) {
		l.must(err)
		if r.Offset == 0 {
			l.must(l.SetRetention(retention.Policy{Compact: true}))
			l.put("b=2")
			l.clean()
		}
		last = compactWord(r)
	}
	wantEqual(t, "the last record", last, "2:b=2")
}

func TestCallsThatRaceWithCloseSucceedOrSaySo(t *testing.T) {
	for range 20 {
		var l *compactLog
		l = compactOpen(t, partition.Options{SegmentBytes: 200, OnAppend: func(end int64) {
			if l.StartOffset() != 0 || l.EndOffset() != end {
				t.Errorf("OnAppend was told %d, but the log ends at %d", end, l.EndOffset())
			}
		}})
		l.put("a=1")
		wait := repeatUntilClosed(t, 0, l.Sync, l.Clean,
			func() error { return errOf(l.Append(compactRecords("b=1")...)) },
			func() error { return errOf(l.Get(0)) },
			func() error { return errOf(scanAll(l.Log, 0)) },
			func() error { return l.SetRetention(retention.Policy{Compact: true}) },
			func() error { return l.Reconfigure(partition.Settings{SegmentBytes: 200, NoSync: true}) })
		l.put("c=1", "c=2", "c=3")
		l.must(l.Close())
		wait()
		if l.EndOffset() < 4 {
			t.Errorf("the closed log ends at %d", l.EndOffset())
		}
	}
}
