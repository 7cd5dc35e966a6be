package partition_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

func TestCompactAbortedRecordsShadowNothing(t *testing.T) {
	for _, segmentBytes := range []int64{1, 0} {
		synctest.Test(t, func(t *testing.T) {
			l := compactManual(t, partition.Options{SegmentBytes: segmentBytes})
			l.transact(1, "a=1")
			l.transact(2, "a=2 b=2")
			l.end(1, true)
			l.end(2, false)
			l.transact(2, "c=1")
			l.end(2, true)
			l.clean()
			l.want("0:a=1 5:c=1")
			l.wantBatches("0:data 3:commit 4:abort* 5:data 6:commit")

			time.Sleep(compactDay)
			l.put("a=3")
			l.clean()
			l.wantBatches("3:commit* 5:data 6:commit 7:data")
			time.Sleep(compactDay)
			l.clean()
			l.wantBatches("5:data 6:commit 7:data")
		})
	}
}

func TestCompactStopsAtAnOpenTransaction(t *testing.T) {
	l := compactManual(t, partition.Options{})
	l.put("a=1", "a=2")
	l.transact(1, "a=3")
	l.put("b=1", "b=2")
	l.clean()
	l.want("1:a=2 2:a=3 3:b=1 4:b=2")
	l.reopen()
	l.end(1, false)
	l.clean()
	l.want("1:a=2 4:b=2")
}

func TestCompactTrustsNoMarkerAboveCleanBelow(t *testing.T) {
	for _, segmentBytes := range []int64{1, 0} {
		l := compactManual(t, partition.Options{SegmentBytes: segmentBytes, CleanBelow: func() int64 { return 2 }})
		l.put("a=1")
		l.transact(1, "a=2")
		l.end(1, true)
		l.clean()
		l.want("0:a=1 1:a=2")
	}
}

func TestCompactSyncsAMarkerBeforeActingOnIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := partition.Options{NoSync: true}
		opts.Retention.MinLag = time.Hour
		l := compactManual(t, opts)
		l.put("a=1")
		l.transact(1, "a=2")
		time.Sleep(8 * compactDay) // the marker starts a segment, too young to be sealed
		l.end(1, true)
		l.clean()
		l.crash(0)
		l.wantBatches("1:data 2:commit")
	})
}

func TestCompactKeepsAProducersLastHeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		active := true
		l := compactManual(t, partition.Options{KeepHeader: func(producer record.Producer, lastOffset int64) bool {
			return active && producer.ID == 7 && lastOffset == 2
		}})
		l.transact(7, "a=1")
		l.transact(7, "a=2 a=3")
		l.end(7, false)
		l.put("b=1")
		l.clean()
		time.Sleep(compactDay)
		l.clean()
		l.wantBatches("1:bare 3:abort 4:data")
		aborted, err := segment.ParseTxnIndex(l.file(segment.Name(0, segment.TxnIndexExt)))
		if err != nil || len(aborted) != 1 || aborted[0].FirstOffset != 1 {
			t.Errorf("the transaction index holds %v, %v", aborted, err)
		}

		active = false
		l.clean()
		l.wantBatches("3:abort* 4:data")
		if names := l.names(segment.TxnIndexExt); len(names) > 0 {
			t.Errorf("left %v", names)
		}
	})
}

func TestCompactLeavesOtherControlBatches(t *testing.T) {
	l := compactManual(t, partition.Options{})
	control := l.encode(0, record.Options{}, "a")
	control[22] |= 0x20
	l.copyIn(compactResealed(control))
	l.put("a=1", "a=2")
	l.clean()
	l.wantBatches("0:control 2:data")
}

func TestCompactScansNoSegmentForAbsentTransactions(t *testing.T) {
	l := compactManual(t, partition.Options{SegmentBytes: 1})
	l.put("a=1", "b=1", "c=1")
	l.clean()
	if stats := l.Stats(); stats.CompactionReadBytes != 2*stats.Bytes {
		t.Errorf("read %d bytes of %d, want one reading to map and one to filter", stats.CompactionReadBytes, stats.Bytes)
	}
}
