package partition_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"sync"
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

func TestASetKeepsFewSegmentsOpenForReadsAndScrubs(t *testing.T) {
	const logCount, segments, bound = 20, 10, 5
	for name, read := range map[string]func(*partition.Log){
		"read":  func(l *partition.Log) { wantFilled(t, l, 0, segments) },
		"scrub": func(l *partition.Log) { noError(t, errOf(verifyAll(l, 1<<20))) },
	} {
		disk := vfs.NewMemory()
		s := openSet(t, "/set", partition.SetOptions{FS: disk, MaxOpenSegments: bound})
		var logs []*partition.Log
		for i := range logCount {
			l, err := s.Open(fmt.Sprint(i), partition.Options{SegmentBytes: 1})
			noError(t, err)
			fill(t, l, segments, 1)
			logs = append(logs, l)
		}
		unread := disk.OpenHandles()
		for _, l := range logs {
			read(l)
		}
		if kept := disk.OpenHandles() - unread; kept > bound {
			t.Errorf("a %s of %d segments keeps %d files and mappings open", name, logCount*segments, kept)
		}
	}
}

func TestASetCompactsOnlyAsManyLogsAsItsMemoryAllows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keyMapBytes, fitting = 4000, 2
		s := openSet(t, "/set", partition.SetOptions{FS: vfs.NewMemory(), CompactionBytes: fitting * keyMapBytes})
		var begun atomic.Int64
		var cleaning sync.WaitGroup
		goOn := make(chan struct{})
		for i := range 16 {
			l, err := s.Open(fmt.Sprint(i), partition.WithoutBackground(partition.Options{
				SegmentBytes: 1, Retention: retention.Policy{Compact: true, KeyMapBytes: keyMapBytes},
				KeepTombstonesFrom: func() int64 {
					begun.Add(1)
					<-goOn
					return 0
				},
			}))
			noError(t, err)
			for range 3 {
				noError(t, errOf(l.Append(record.Record{Key: []byte("key"), Value: []byte("value")})))
			}
			cleaning.Go(func() {
				if err := l.Clean(); err != nil || l.Stats().CompactionPasses == 0 {
					t.Errorf("log %d was not compacted: %v", i, err)
				}
			})
		}
		synctest.Wait()
		atOnce := begun.Load()
		close(goOn)
		cleaning.Wait()
		wantEqual(t, "the compactions at once", atOnce, fitting)
	})
}

// On a real disk, each call that hangs would keep a thread.
func TestAStalledDiskUnderManyBusyLogsHoldsFewCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const logCount = 600
		disk := vfs.NewMemory()
		logs := openMany(t, openSet(t, "/set", partition.SetOptions{FS: disk, JournalBytes: smallJournal}), logCount)
		var hung atomic.Int64
		goOn := make(chan struct{})
		disk.Intercept(func(op vfs.Op) error {
			if op.Kind == vfs.OpSync {
				hung.Add(1)
				<-goOn
			}
			return nil
		})
		var writing sync.WaitGroup
		writing.Go(func() { fillTogether(t, logs, 1) })
		synctest.Wait()
		if calls := hung.Load(); calls == 0 || calls > logCount/4 {
			t.Errorf("%d calls hang under %d logs", calls, logCount)
		}
		close(goOn)
		writing.Wait()
	})
}

func TestManyLogsShareFewDescriptorsAndSyncs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const logCount, descriptors, writers, turns = 256, 64, 32, 10
		disk := vfs.NewMemory()
		segmentSyncs := slowSyncs(disk)
		s := openSet(t, "/set", partition.SetOptions{FS: disk, MaxOpenFiles: descriptors, JournalBytes: 16 << 20})
		logs := openMany(t, s, logCount)
		locks := logCount // which on Linux are one descriptor
		appendToAll := func() (syncs int64) {
			before := segmentSyncs.Load() + s.Stats().JournalSyncs
			for first := 0; first < logCount; first += writers {
				fillTogether(t, logs[first:first+writers], 1)
				if open := disk.OpenHandles() - locks; open > 2*descriptors {
					t.Fatalf("%d files are open", open)
				}
			}
			return segmentSyncs.Load() + s.Stats().JournalSyncs - before
		}
		for range 3 { // a log syncs in place until it has noted its dependence on the journal
			appendToAll()
		}
		var syncs int64
		for range turns {
			syncs += appendToAll()
		}
		if syncs > turns*logCount/4 {
			t.Errorf("%d appends took %d syncs", turns*logCount, syncs)
		}
	})
}

func TestALogThatHoldsNextToNothingReservesOneBlock(t *testing.T) {
	disk := vfs.NewMemory()
	l := openLog(t, "/log", partition.Options{FS: disk})
	empty := disk.Used()
	fill(t, l, 5, 1)
	wantEqual(t, "the space that five small records take", disk.Used()-empty, 4<<10)
}

func TestASetClosesWhileTheProcessHasFewDescriptorsLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const logs, free = 300, 3
		disk := vfs.NewMemory()
		s := openSet(t, "/set", partition.SetOptions{FS: disk, MaxOpenFiles: 512})
		disk.Intercept(func(op vfs.Op) error {
			switch op.Kind {
			case vfs.OpSync:
				time.Sleep(time.Millisecond) // so that the gates fill
			case vfs.OpOpen, vfs.OpEdit, vfs.OpCreate:
				if disk.OpenHandles() >= free {
					return syscall.EMFILE
				}
			default:
			}
			return nil
		})
		for i := range logs {
			fill(t, openIn(t, s, fmt.Sprint("t-", i)), 1, 1)
		}
		noError(t, s.Close())
	})
}

func TestTheJournalTakesItsDescriptorsFromIdleLogs(t *testing.T) {
	const logs, free = 20, 16
	var logged bytes.Buffer
	disk := vfs.NewMemory()
	s := openSet(t, "/set", partition.SetOptions{
		FS: disk, MaxOpenFiles: 512, EagerJournal: true, JournalBytes: smallJournal, Logger: slog.New(slog.NewTextHandler(&logged, nil)),
	})
	disk.Intercept(func(op vfs.Op) error {
		if opens := op.Kind == vfs.OpOpen || op.Kind == vfs.OpEdit || op.Kind == vfs.OpCreate; opens && disk.OpenHandles() >= free {
			return syscall.EMFILE
		}
		return nil
	})
	var last *partition.Log
	for i := range logs {
		last = openIn(t, s, fmt.Sprint("t-", i))
	}
	fill(t, last, 100, 1)
	noError(t, s.Close())
	wantEqual(t, "the warnings", logged.String(), "")
}
