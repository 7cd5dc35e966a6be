package partition_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

const smallJournal = 256 << 10

func openSet(t tester, dir string, opts partition.SetOptions) *partition.Set {
	t.Helper()
	s, err := partition.OpenSet(dir, opts)
	noError(t, err)
	t.Cleanup(func() { _ = s.Close() }) // many tests have closed or broken it
	return s
}

func eagerSet(t tester, dir string, fsys vfs.FS) *partition.Set {
	t.Helper()
	return openSet(t, dir, partition.SetOptions{FS: fsys, EagerJournal: true, JournalBytes: smallJournal})
}

func openIn(t tester, s *partition.Set, name string) *partition.Log {
	t.Helper()
	l, err := s.Open(name, partition.Options{})
	noError(t, err)
	return l
}

func copyDir(t tester, from, to string) {
	t.Helper()
	noError(t, os.RemoveAll(to))
	noError(t, os.CopyFS(to, os.DirFS(from)))
}

// slowSyncs makes each sync of a file take a millisecond, so that in a synctest bubble
// concurrent writers always meet. It counts the syncs of segments.
func slowSyncs(disk *vfs.Memory) (segmentSyncs *atomic.Int64) {
	segmentSyncs = new(atomic.Int64)
	disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpSync {
			time.Sleep(time.Millisecond)
			if strings.HasSuffix(op.Path, ".log") {
				segmentSyncs.Add(1)
			}
		}
		return nil
	})
	return segmentSyncs
}

func openMany(t tester, s *partition.Set, count int) (logs []*partition.Log) {
	t.Helper()
	for i := range count {
		logs = append(logs, openIn(t, s, fmt.Sprint("tenant-", i)))
	}
	return logs
}

func fillTogether(t tester, logs []*partition.Log, calls int) {
	var writers sync.WaitGroup
	for _, l := range logs {
		writers.Go(func() { fill(t, l, calls, 1) })
	}
	writers.Wait()
}

func TestBusyLogsShareTheirSyncsAndLoseNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMemory()
		segmentSyncs := slowSyncs(disk)
		s := openSet(t, "/set", partition.SetOptions{FS: disk, JournalBytes: 4 << 20})
		logs := openMany(t, s, 20)
		fillTogether(t, logs, 50)
		before, syncsBefore := s.Stats(), segmentSyncs.Load()
		fillTogether(t, logs, 500)
		stats := s.Stats()
		syncs := stats.JournalSyncs - before.JournalSyncs + segmentSyncs.Load() - syncsBefore
		if syncs > 20*500/5 || stats.Checkpoints == 0 || stats.DependentLogs != 20 {
			t.Errorf("10,000 appends took %d syncs: %+v", syncs, stats)
		}
		for seed := range uint64(4) {
			for _, l := range openMany(t, openSet(t, "/set", partition.SetOptions{FS: disk.Crash(seed)}), 20) {
				wantFilled(t, l, 0, 550)
			}
		}
	})
}

func TestALogThatIsAloneInBeingBusyWritesItsBytesOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMemory()
		slowSyncs(disk)
		s := openSet(t, "/set", partition.SetOptions{FS: disk, JournalBytes: smallJournal})
		logs := openMany(t, s, 5)
		fill(t, logs[0], 300, 1)
		wantEqual(t, "the Set's work", s.Stats(), partition.SetStats{OpenLogs: 5})

		fillTogether(t, logs, 100)
		fill(t, logs[0], 20, 1)
		groups := s.Stats().JournalGroups
		fill(t, logs[0], 100, 1)
		if after := s.Stats().JournalGroups; groups == 0 || after != groups {
			t.Errorf("the journal took %d groups of a crowd, and %d of a lone log", groups, after-groups)
		}
	})
}

func TestLargeGroupsAreSyncedInPlace(t *testing.T) {
	s := eagerSet(t, "/set", vfs.NewMemory())
	l := openIn(t, s, "a")
	fill(t, l, 1, 1)
	noError(t, errOf(l.Append(record.Record{Value: make([]byte, 128<<10)})))
	wantEqual(t, "the journal's groups", s.Stats().JournalGroups, 1)
	wantEqual(t, "the segment's syncs", l.Stats().Syncs, 1)
}

func TestAQuietSetMakesEachDirectoryWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMemory()
		s := eagerSet(t, "/set", disk)
		l := openIn(t, s, "a")
		fill(t, l, 10, 1)
		wantEqual(t, "the dependent logs", s.Stats().DependentLogs, 1)
		time.Sleep(7 * time.Second)
		wantEqual(t, "the dependent logs", s.Stats().DependentLogs, 0)
		alone := disk.Crash(0)
		noError(t, alone.Remove("/set/kauri.journal"))
		wantFilled(t, openLog(t, "/set/a", partition.Options{FS: alone}), 0, 10)

		fill(t, l, 10, 1)
		wantEqual(t, "the journal's groups", s.Stats().JournalGroups, 20)
	})
}

func TestAfterAPowerCutEveryWayOfOpeningShowsAllRecords(t *testing.T) {
	disk := vfs.NewMemory()
	fill(t, openIn(t, eagerSet(t, "/set", disk), "a"), 10, 3)
	cut := disk.Crash(0)
	info, err := cut.Stat("/set/a/00000000000000000000.log")
	noError(t, err)
	wantEqual(t, "the bytes in the segment", info.Size, 0)

	reader := openLog(t, "/set/a", partition.Options{FS: cut, ReadOnly: true})
	wantFilled(t, reader, 0, 30)
	wantFilled(t, openLog(t, "/set/a", partition.Options{FS: disk.Crash(0)}), 0, 30)

	// The reader must drop the journal's bytes once others take their place.
	l := openIn(t, eagerSet(t, "/set", cut), "a")
	wantFilled(t, l, 0, 30)
	noError(t, l.TruncateFrom(6))
	fill(t, l, 30, 1)
	wantFilled(t, reader, 0, 36)
}

func TestCloseRecoversTheLogsThatNobodyOpened(t *testing.T) {
	disk := vfs.NewMemory()
	fill(t, openIn(t, eagerSet(t, "/set", disk), "a"), 10, 1)
	disk = disk.Crash(0)
	noError(t, eagerSet(t, "/set", disk).Close())
	names, err := disk.List("/set")
	noError(t, err)
	wantSame(t, "the Set's files", names, []string{"a", "kauri.journal"})
	noError(t, disk.Remove("/set/kauri.journal"))
	wantFilled(t, openLog(t, "/set/a", partition.Options{FS: disk}), 0, 10)
}

func TestAnUnopenedLogKeepsItsRecordsWhileOthersReuseTheJournal(t *testing.T) {
	disk := vfs.NewMemory()
	fill(t, openIn(t, eagerSet(t, "/set", disk), "a"), 10, 1)
	disk = disk.Crash(0)
	s := eagerSet(t, "/set", disk)
	fill(t, openIn(t, s, "b"), 200, 1)
	if stats := s.Stats(); stats.JournalBytes < 2*smallJournal {
		t.Fatalf("the journal was not reused: %+v", stats)
	}
	wantFilled(t, openLog(t, "/set/a", partition.Options{FS: disk.Crash(0), ReadOnly: true}), 0, 10)
	wantFilled(t, openIn(t, eagerSet(t, "/set", disk.Crash(0)), "a"), 0, 10)
	wantFilled(t, openIn(t, s, "a"), 0, 10)
}

func TestACopyIsWholeOrRefused(t *testing.T) {
	dir, elsewhere := t.TempDir(), filepath.Join(t.TempDir(), "a")
	l := openIn(t, eagerSet(t, dir, nil), "a")
	fill(t, l, 10, 1)
	copyDir(t, filepath.Join(dir, "a"), elsewhere)
	for _, opts := range []partition.Options{{}, {ReadOnly: true}} {
		_, err := partition.Open(elsewhere, opts)
		wantError(t, err, partition.ErrCorrupt)
		wantErrorSaying(t, err, "copy it together with that Set's kauri.journal* files")
	}
	other := eagerSet(t, filepath.Dir(elsewhere), nil)
	fill(t, openIn(t, other, "b"), 1, 1)
	wantErrorSaying(t, errOf(other.Open("a", partition.Options{})), "is another Set's")
	noError(t, other.Close())

	noError(t, l.Close())
	copyDir(t, filepath.Join(dir, "a"), elsewhere)
	wantFilled(t, openLog(t, elsewhere, partition.Options{}), 0, 10)
}

func TestAnOlderCopyPutBackIsDamage(t *testing.T) {
	for _, closedFirst := range []bool{false, true} {
		dir, old := t.TempDir(), filepath.Join(t.TempDir(), "a")
		s := eagerSet(t, dir, nil)
		l := openIn(t, s, "a")
		fill(t, l, 10, 1)
		if closedFirst {
			noError(t, l.Close())
			l = openIn(t, s, "a")
		}
		copyDir(t, filepath.Join(dir, "a"), old)
		fill(t, l, 10, 1)
		noError(t, s.Close())
		copyDir(t, old, filepath.Join(dir, "a"))
		alone := errOf(partition.Open(filepath.Join(dir, "a"), partition.Options{}))
		readOnly := errOf(partition.Open(filepath.Join(dir, "a"), partition.Options{ReadOnly: true}))
		for _, err := range []error{alone, readOnly, errOf(eagerSet(t, dir, nil).Open("a", partition.Options{}))} {
			wantError(t, err, partition.ErrCorrupt)
			wantErrorSaying(t, err, "older copy")
		}
	}
}

func TestABackupOpensOnceItsLogHasBeenRemoved(t *testing.T) {
	dir, backup := t.TempDir(), filepath.Join(t.TempDir(), "a")
	s := eagerSet(t, dir, nil)
	l := openIn(t, s, "a")
	fill(t, l, 10, 1)
	noError(t, l.Close())
	copyDir(t, filepath.Join(dir, "a"), backup)
	fill(t, openIn(t, s, "a"), 10, 1)
	noError(t, s.Close())
	s = eagerSet(t, dir, nil)
	noError(t, errors.Join(s.Remove("a"), s.Close()))
	copyDir(t, backup, filepath.Join(dir, "a"))
	wantFilled(t, openLog(t, filepath.Join(dir, "a"), partition.Options{ReadOnly: true}), 0, 10)
	wantFilled(t, openIn(t, eagerSet(t, dir, nil), "a"), 0, 10)
}

func TestAMissingDirectoryIsAwaitedUntilItIsBackOrRemoved(t *testing.T) {
	disk := vfs.NewMemory()
	s := eagerSet(t, "/set", disk)
	fill(t, openIn(t, s, "moved"), 10, 1)
	fill(t, openIn(t, s, "given up"), 10, 1)
	disk = disk.Crash(0)
	noError(t, errors.Join(disk.Rename("/set/moved", "/set/away"), disk.Rename("/set/given up", "/set/gone")))
	for range 2 {
		s = eagerSet(t, "/set", disk)
		wantError(t, errOf(s.Open("moved", partition.Options{})), fs.ErrNotExist)
		noError(t, s.Close())
	}
	noError(t, disk.Rename("/set/away", "/set/moved"))
	s = eagerSet(t, "/set", disk)
	wantFilled(t, openIn(t, s, "moved"), 0, 10)
	noError(t, s.Remove("given up"))
	wantFilled(t, openIn(t, s, "given up"), 0, 0)
	noError(t, s.Close())
	names, err := disk.List("/set")
	noError(t, err)
	wantSame(t, "the Set's files", names, []string{"given up", "gone", "kauri.journal", "moved"})
}

func TestReplayUndoesNoTruncationAndFeedsNoNewLog(t *testing.T) {
	disk := vfs.NewMemory()
	s := eagerSet(t, "/set", disk)
	cut, removed := openIn(t, s, "cut"), openIn(t, s, "removed")
	fill(t, cut, 10, 1)
	fill(t, removed, 10, 1)
	noError(t, cut.TruncateFrom(4))
	fill(t, cut, 1, 2)
	noError(t, s.Remove("removed"))
	wantError(t, errOf(removed.Append(record.Record{})), partition.ErrClosed)
	wantFilled(t, openIn(t, s, "removed"), 0, 0)
	for seed := range uint64(4) {
		after := eagerSet(t, "/set", disk.Crash(seed))
		wantFilled(t, openIn(t, after, "cut"), 0, 6)
		wantFilled(t, openIn(t, after, "removed"), 0, 0)
	}
}

func TestAFailedJournalSyncFailsNoAppend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMemory()
		s := eagerSet(t, "/set", disk)
		l := openIn(t, s, "a")
		fill(t, l, 5, 1)
		onOp(disk, vfs.OpSync, "kauri.journal.0", func() error { return syscall.EIO })
		fill(t, l, 5, 1)
		disk.Intercept(nil)
		wantEqual(t, "the journal's groups", s.Stats().JournalGroups, 5)
		wantFilled(t, openIn(t, eagerSet(t, "/set", disk.Crash(0)), "a"), 0, 10)

		time.Sleep(time.Minute)
		fill(t, l, 5, 1)
		wantEqual(t, "the journal's groups", s.Stats().JournalGroups, 10)
		wantFilled(t, openIn(t, eagerSet(t, "/set", disk.Crash(0)), "a"), 0, 15)
	})
}

func TestAFailedCheckpointEndsOneLogAndKeepsItsRecords(t *testing.T) {
	disk := vfs.NewMemory()
	s := eagerSet(t, "/set", disk)
	a, b := openIn(t, s, "a"), openIn(t, s, "b")
	fill(t, a, 5, 1)
	var tries atomic.Int64
	onOp(disk, vfs.OpSync, "/a/00000000000000000000.log", func() error {
		tries.Add(1)
		return syscall.EIO
	})
	fill(t, b, 200, 1)
	disk.Intercept(nil)
	wantEqual(t, "the tries to sync", tries.Load(), 1)
	wantError(t, errOf(a.Append(record.Record{})), syscall.EIO)
	wantFilled(t, openIn(t, eagerSet(t, "/set", disk.Crash(0)), "a"), 0, 5)

	wantError(t, a.Close(), syscall.EIO)
	wantFilled(t, openIn(t, s, "a"), 0, 5)
	noError(t, s.Close())
	wantFilled(t, openLog(t, "/set/a", partition.Options{FS: disk.Crash(0)}), 0, 5)
}

func TestNoAppendWaitsForACheckpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMemory()
		slowSyncs(disk)
		s := openSet(t, "/set", partition.SetOptions{FS: disk, JournalBytes: 8 << 20})
		logs := openMany(t, s, 4)
		fillTogether(t, logs, 100)
		held, release := make(chan struct{}, len(logs)), make(chan struct{})
		defer close(release)
		disk.Intercept(func(op vfs.Op) error {
			if op.Kind == vfs.OpSync && strings.HasSuffix(op.Path, ".log") {
				held <- struct{}{}
				<-release
			} else if op.Kind == vfs.OpSync {
				time.Sleep(time.Millisecond)
			}
			return nil
		})
		for len(held) == 0 {
			fillTogether(t, logs, 10)
		}
		fillTogether(t, logs, 50) // the bubble would report a deadlock
		disk.Intercept(nil)
	})
}

func TestASetRefusesWhatItCannotHold(t *testing.T) {
	dir := t.TempDir()
	s := openSet(t, dir, partition.SetOptions{})
	for _, name := range []string{"", ".", "..", "../a", "a/b", "/a", `a\b`, "a\x00", ".lock", "kauri.journal", "kauri.journal.3", "kauri.removed+1",
		"kauri.mark", "Kauri.Mark", "kauri.segments", "00000000000000000000.log", "log-start-offset-checkpoint"} {
		wantErrorSaying(t, errOf(s.Open(name, partition.Options{})), "cannot name a log")
		wantErrorSaying(t, s.Remove(name), "cannot name a log")
	}
	l := openIn(t, s, "kauri.journal.x-0")
	wantError(t, errOf(s.Open("kauri.journal.x-0", partition.Options{})), partition.ErrLocked)
	wantError(t, errOf(partition.Open(filepath.Join(dir, "kauri.journal.x-0"), partition.Options{})), partition.ErrLocked)
	wantError(t, errOf(partition.OpenSet(dir, partition.SetOptions{})), partition.ErrLocked)
	wantErrorSaying(t, errOf(s.Open("a", partition.Options{ReadOnly: true})), "use Open")
	wantErrorSaying(t, errOf(partition.OpenSet(t.TempDir(), partition.SetOptions{JournalBytes: 1})), "JournalBytes is 1")

	noError(t, s.Close())
	wantError(t, errOf(l.Append(record.Record{})), partition.ErrClosed)
	wantError(t, errOf(s.Open("a", partition.Options{})), partition.ErrClosed)
	wantError(t, s.Close(), partition.ErrClosed)
	wantErrorSaying(t, errOf(partition.OpenSet(filepath.Join(dir, "kauri.journal.x-0"), partition.SetOptions{})), "one log's directory")
	wantErrorSaying(t, errOf(partition.Open(dir, partition.Options{})), "it is a Set's directory")
	noError(t, openSet(t, dir, partition.SetOptions{}).Close())
}

func TestRemoveLeavesNoFile(t *testing.T) {
	dir := t.TempDir()
	s := eagerSet(t, dir, nil)
	fill(t, openIn(t, s, "a"), 3, 1)
	noError(t, os.MkdirAll(filepath.Join(dir, "a", "notes", "old"), 0o700))
	noError(t, errors.Join(s.Remove("a"), s.Remove("a"), s.Close()))
	noError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if path != dir && entry.Name() != ".lock" && entry.Name() != "kauri.journal" {
			t.Errorf("%s is left", path)
		}
		return err
	}))
}
