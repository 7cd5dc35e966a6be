package partition_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/repair"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/vfs"
)

const backupDir = "/backup"

var smallSegments = partition.Options{SegmentBytes: 400}

func backUp(t tester, l *partition.Log, dir string) int64 {
	t.Helper()
	end, err := l.Backup(context.Background(), dir)
	noError(t, err)
	return end
}

// shownBy is all that a reader can learn of a log's records and transactions.
func shownBy(t tester, l *partition.Log) (lines []string) {
	t.Helper()
	start, end := l.StartOffset(), l.EndOffset()
	for _, r := range recordsFrom(t, l, start) {
		lines = append(lines, compactWord(r))
	}
	for r, err := range l.ScanCommitted(start) {
		noError(t, err)
		lines = append(lines, "committed "+compactWord(r))
	}
	aborted, err := l.Aborted(start, end)
	noError(t, err)
	return append(lines, fmt.Sprint(start, end, aborted))
}

// wantCopy checks that the backup in dir shows what l does, and has indexes that need no rebuilding.
func wantCopy(t tester, l *partition.Log, fsys vfs.FS, dir string) {
	t.Helper()
	copied := openLog(t, dir, partition.Options{FS: fsys, ReadOnly: true})
	wantSame(t, "the backup", shownBy(t, copied), shownBy(t, l))
	wantEqual(t, "the rebuilt indexes", copied.Stats().IndexRebuilds, 0)
	noError(t, copied.Close())
}

// wantRefused checks that a backup to a real directory fails for a cause, and changes nothing there.
func wantRefused(t *testing.T, l *partition.Log, dir, cause string) {
	t.Helper()
	before := contentsOf(t, dir)
	_, err := l.Backup(t.Context(), dir)
	wantError(t, err, partition.ErrBackupRefused)
	wantErrorSaying(t, err, cause)
	wantContents(t, dir, before)
}

// putStamped appends records with one timestamp, so that other values of that length give the same summaries.
func putStamped(t tester, l *partition.Log, value string, count int) {
	t.Helper()
	for range count {
		noError(t, errOf(l.Append(record.Record{Key: []byte("k"), Value: []byte(value), Timestamp: time.UnixMilli(1000)})))
	}
}

// backedUp returns an open log of 20 records in several segments, its directory, and that of its backup.
func backedUp(t *testing.T) (l *partition.Log, dir, backup string) {
	dir, backup = filepath.Join(t.TempDir(), "log"), filepath.Join(t.TempDir(), "new", "backup")
	l = openLog(t, dir, smallSegments)
	putStamped(t, l, "first", 20)
	wantEqual(t, "the end", backUp(t, l, backup), 20)
	return l, dir, backup
}

func replaceDir(t *testing.T, dir, from string) {
	t.Helper()
	noError(t, os.RemoveAll(dir))
	noError(t, os.CopyFS(dir, os.DirFS(from)))
}

func TestABackupHasTheFilesOfTheClosedLog(t *testing.T) {
	l, dir, backup := backedUp(t)
	enqueueInTransaction(t, l, 7)
	noError(t, l.Sync())
	backUp(t, l, backup)
	putStamped(t, l, strings.Repeat("x", 5000), 3)
	enqueueMarker(t, l, 7, false)
	noError(t, l.Sync())
	backUp(t, l, backup)
	noError(t, l.Close())

	kafkasFiles := func(dir string) map[string]string {
		contents := contentsOf(t, dir)
		for _, name := range []string{"kauri.mark", "kauri.segments", "kauri.backup"} {
			delete(contents, name)
		}
		return contents
	}
	wantSame(t, "the files", kafkasFiles(backup), kafkasFiles(dir))
}

func TestALaterBackupWritesOnlyWhatChanged(t *testing.T) {
	l := compactManual(t, partition.Options{SegmentBytes: 4 << 20})
	large := strings.Repeat("x", 1<<20)
	putStamped(t, l.Log, large, 8)
	backUp(t, l.Log, backupDir)

	// A segment's bytes are written a quarter of a MiB at a time.
	costOf := func() (segmentWrites, segmentReads, changes int) {
		l.fs.Intercept(func(op vfs.Op) error {
			inBackup, ofSegment := strings.HasPrefix(op.Path, backupDir), strings.Contains(op.Path, ".log")
			switch {
			case inBackup && ofSegment && op.Kind == vfs.OpWrite:
				segmentWrites++
			case !inBackup && ofSegment && op.Kind == vfs.OpRead:
				segmentReads++
			case inBackup && op.Kind.Mutates():
				changes++
			}
			return nil
		})
		backUp(t, l.Log, backupDir)
		l.fs.Intercept(nil)
		wantCopy(t, l.Log, l.fs, backupDir)
		return segmentWrites, segmentReads, changes
	}
	writes, reads, changes := costOf()
	wantSame(t, "the cost with no change", []int{writes, reads, changes}, []int{0, 1, 0})
	putStamped(t, l.Log, "small", 1)
	writes, reads, _ = costOf()
	wantSame(t, "the cost of a record after two MiB", []int{writes, reads}, []int{1, 2})
	l.must(l.TruncateBefore(4))
	writes, _, _ = costOf()
	wantEqual(t, "the writes after retention", writes, 0)
	for range 2 { // after which the mark no longer says how far down the cuts went
		l.must(l.TruncateFrom(8))
		putStamped(t, l.Log, "other", 2)
	}
	writes, _, _ = costOf()
	wantEqual(t, "the writes after cuts in the last segment", writes, 9)
}

func TestABackupFollowsCutsThatLeaveEverySummaryAsItWas(t *testing.T) {
	for _, cuts := range [][]int64{{18}, {3}, {0}, {3, 19}} {
		l, _, backup := backedUp(t)
		for i, from := range cuts {
			noError(t, l.TruncateFrom(from))
			putStamped(t, l, fmt.Sprint("next", i), int(20-from))
		}
		backUp(t, l, backup)
		wantCopy(t, l, nil, backup)
	}
}

func TestTransactionsReadTheSameInABackup(t *testing.T) {
	l := compactManual(t, partition.Options{SegmentBytes: 200})
	steps := []func(){
		func() { l.transact(1, "a=1"); l.put("b=1", "c=1"); l.transact(2, "d=1") },
		func() { l.put("e=1"); l.transact(1, "a=2"); l.end(1, false) },
		func() { l.must(l.TruncateBefore(4)) }, // past where both began
		func() { l.transact(2, "f=1"); l.end(2, false); l.transact(3, "b=2"); l.end(3, true) },
		l.reopen,
		l.clean,
	}
	for i, step := range steps {
		step()
		for _, dir := range []string{backupDir, fmt.Sprint("/first-", i)} {
			backUp(t, l.Log, dir)
			wantCopy(t, l.Log, l.fs, dir)
		}
	}
}

func TestABackupFollowsACutThatChangesWhatAMarkerAborts(t *testing.T) {
	l := compactOpen(t, partition.Options{SegmentBytes: 100})
	for _, begin := range []int64{1, 0} {
		l.must(l.TruncateFrom(0))
		putStamped(t, l.Log, "plain", int(begin))
		for range 2 - begin {
			enqueueInTransaction(t, l.Log, 7)
			l.must(l.Sync())
		}
		l.copyIn(record.EncodeMarker(2, record.Producer{ID: 7}, record.Marker{}, time.UnixMilli(1000)))
		putStamped(t, l.Log, "plain", 1)
		backUp(t, l.Log, backupDir)
		wantCopy(t, l.Log, l.fs, backupDir)
	}
}

func TestABackupOfAnUnfinishedChangeIsOfTheLogAsItWillBe(t *testing.T) {
	changes := map[string]func(*compactLog) error{
		"a cut inside a batch": func(l *compactLog) error { return l.TruncateFrom(2) },
		"a cut in a gap":       func(l *compactLog) error { return l.TruncateFrom(7) },
		"a reset":              func(l *compactLog) error { return l.Reset(3) },
		"a compaction":         func(l *compactLog) error { return l.Clean() },
	}
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			l := compactManual(t, partition.Options{SegmentBytes: 200})
			l.put("a=1 b=1 c=1", "a=2")
			l.copyIn(l.encode(10, record.Options{}, "b=2"))
			l.put("d=1", "a=3")
			backUp(t, l.Log, backupDir)
			var kills []*vfs.Memory
			l.fs.Intercept(func(op vfs.Op) error {
				if op.Kind.Mutates() {
					kills = append(kills, l.fs.Clone())
				}
				return nil
			})
			l.must(change(l))
			l.fs.Intercept(nil)
			for _, disk := range kills {
				reader := openLog(t, compactDir, partition.Options{FS: disk, ReadOnly: true})
				backUp(t, reader, backupDir)
				wantCopy(t, reader, disk, backupDir)
			}
		})
	}
}

func TestABackupOfALogInASetNeedsNoJournal(t *testing.T) {
	disk := vfs.NewMemory()
	set, err := partition.OpenSet("/data", partition.SetOptions{FS: disk, EagerJournal: true, JournalBytes: 1 << 20})
	noError(t, err)
	defer set.Close()
	l, err := set.Open("a", partition.Options{})
	noError(t, err)
	fill(t, l, 3, 1)
	backUp(t, l, backupDir)
	fill(t, l, 3, 1)
	wantEqual(t, "the logs that depend on the journal", set.Stats().DependentLogs, 1)
	_, err = l.Backup(t.Context(), "/data/b")
	wantErrorSaying(t, err, "inside the log, or the data directory /data")

	// After a power cut the newest records are only in the journal.
	crashed := disk.Crash(0)
	backUp(t, openLog(t, "/data/a", partition.Options{FS: crashed, ReadOnly: true}), backupDir)
	wantFilled(t, openLog(t, backupDir, partition.Options{FS: crashed}), 0, 6)
}

func TestASetTakesARestoredLogForANewOne(t *testing.T) {
	data, backup := t.TempDir(), t.TempDir()
	for _, restore := range []bool{false, true} {
		if restore {
			replaceDir(t, filepath.Join(data, "a"), backup)
		}
		set, err := partition.OpenSet(data, partition.SetOptions{})
		noError(t, err)
		l, err := set.Open("a", partition.Options{})
		noError(t, err)
		fill(t, l, 2, 1)
		backUp(t, l, backup)
		wantCopy(t, l, nil, backup)
		fill(t, l, 5, 1)
		noError(t, set.Close())
	}
}

func TestABackupOfKafkasDirectory(t *testing.T) {
	dirs, err := filepath.Glob("testdata/kafka/*-0")
	if len(dirs) == 0 {
		t.Fatalf("no directory of Kafka's: %v", err)
	}
	for _, dir := range dirs {
		l, backup := openLog(t, dir, partition.Options{ReadOnly: true}), t.TempDir()
		backUp(t, l, backup)
		backUp(t, l, backup)
		wantCopy(t, l, nil, backup)
	}
}

func TestDamageInTheLogNeverReplacesABackup(t *testing.T) {
	// A batch's leader epoch lies outside its CRC.
	for name, fromEnd := range map[string]int{"a value": 3, "a leader epoch": 74 - 13, "what the backup has": 74 + 3} {
		t.Run(name, func(t *testing.T) {
			l, dir, backup := backedUp(t)
			putStamped(t, l, "later", 1)
			backUp(t, l, backup)
			putStamped(t, l, "later", 1)
			noError(t, l.Close())
			segments := filesWith(t, dir, ".log")
			rewriteFile(t, segments[len(segments)-1], func(data []byte) []byte {
				data[len(data)-fromEnd] ^= 1
				return data
			})
			_, err := openLog(t, dir, smallSegments).Backup(t.Context(), backup)
			damage, isDamage := errors.AsType[*partition.CorruptError](err)
			if !isDamage || damage.File != segments[len(segments)-1] {
				t.Fatalf("got %v, want damage in the log", err)
			}
			wantEqual(t, "the backup's records", len(recordsFrom(t, openLog(t, backup, partition.Options{}), 0)), 21)
		})
	}
}

func TestABackupRefusesWhatIsNotItsOwn(t *testing.T) {
	l, dir, backup := backedUp(t)
	other, otherDir, otherBackup := backedUp(t) // with the very same records
	noError(t, other.Close())

	wantRefused(t, l, dir, "it is the log itself")
	wantRefused(t, l, filepath.Join(dir, "a", "b"), "inside the log")
	wantRefused(t, l, otherDir, "another log, and no backup")
	wantRefused(t, l, filepath.Join(otherDir, "a"), "another log or a backup")
	wantRefused(t, l, filepath.Join(backup, "a", "b"), "another log or a backup")
	wantRefused(t, openLog(t, otherDir, partition.Options{}), backup, "the backup of another log")
	wantRefused(t, openLog(t, otherBackup, partition.Options{ReadOnly: true}), backup, "the backup of another log")
	wantRefused(t, openLog(t, backup, partition.Options{ReadOnly: true}), backup, "it is the log itself")
	wantErrorSaying(t, errOf(l.Backup(t.Context(), "")), "name is empty")
	file := filepath.Join(t.TempDir(), "file")
	noError(t, os.WriteFile(file, nil, 0o666))
	wantErrorSaying(t, errOf(l.Backup(t.Context(), file)), "is a file")

	for _, holder := range []string{t.TempDir(), backup} {
		notes := filepath.Join(holder, "notes.txt")
		noError(t, os.WriteFile(notes, nil, 0o666))
		wantRefused(t, l, holder, "it holds notes.txt")
		noError(t, os.Remove(notes))
	}
	noError(t, os.Remove(filesWith(t, backup, ".log")[1]))
	wantRefused(t, l, backup, "the earlier backup is damaged")
}

func TestABackupThatWasOnlyOpenedTakesTheNext(t *testing.T) {
	for _, policy := range []retention.Policy{{}, {MaxBytes: 500}, {MaxAge: time.Hour}, {Compact: true}} {
		l, _, backup := backedUp(t)
		putStamped(t, l, "later", 2)
		opened := openLog(t, backup, partition.Options{Retention: policy})
		noError(t, opened.Clean())
		wantError(t, errOf(l.Backup(t.Context(), backup)), partition.ErrLocked)
		noError(t, opened.Close())
		backUp(t, l, backup)
		wantCopy(t, l, nil, backup)
	}
}

func TestABackupThatWasWrittenToIsRefused(t *testing.T) {
	writes := map[string]func(*partition.Log){
		"appended to":  func(l *partition.Log) { putStamped(t, l, "other", 1) },
		"written anew": func(l *partition.Log) { noError(t, l.TruncateFrom(19)); putStamped(t, l, "other", 1) },
	}
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			l, _, backup := backedUp(t)
			opened, unclosed := openLog(t, backup, partition.Options{}), t.TempDir()
			write(opened)
			replaceDir(t, unclosed, backup)
			noError(t, opened.Close())
			putStamped(t, l, "later", 1)
			wantRefused(t, l, backup, "appended to or truncated")
			wantRefused(t, l, unclosed, "appended to or truncated")
		})
	}
}

func TestARestoredLogTakesItsBackupOver(t *testing.T) {
	restores := map[string]func(dir, backup string){
		"by copying": func(dir, backup string) { replaceDir(t, dir, backup) },
		"by Backup":  func(dir, backup string) { backUp(t, openLog(t, backup, partition.Options{ReadOnly: true}), dir) },
	}
	for name, restore := range restores {
		t.Run(name, func(t *testing.T) {
			original, _, backup := backedUp(t)
			dir, lateDir := t.TempDir(), t.TempDir()
			restore(dir, backup)
			restore(lateDir, backup)
			restored := openLog(t, dir, smallSegments)
			for range 2 {
				putStamped(t, restored, "later", 3)
				backUp(t, restored, backup)
				wantCopy(t, restored, nil, backup)
			}
			wantRefused(t, original, backup, "the backup of another log")
			wantRefused(t, openLog(t, lateDir, smallSegments), backup, "restored from an older copy")
		})
	}
}

func TestAMovedLogKeepsItsBackup(t *testing.T) {
	l, dir, backup := backedUp(t)
	noError(t, l.Close())
	noError(t, os.Rename(dir, dir+".moved"))
	l = openLog(t, dir+".moved", smallSegments)
	putStamped(t, l, "later", 1)
	wantEqual(t, "the end", backUp(t, l, backup), 21)
}

func TestALogThatWasMadeAnewIsRefused(t *testing.T) {
	l, dir, backup := backedUp(t)
	noError(t, l.Close())
	noError(t, os.RemoveAll(dir))
	l = openLog(t, dir, smallSegments)
	wantRefused(t, l, backup, "made anew")
	putStamped(t, l, "other", 50)
	noError(t, l.TruncateBefore(40)) // which leaves no record to compare
	wantRefused(t, l, backup, "made anew")
}

func TestALogWithoutAnIDIsKnownByItsPathAndRecords(t *testing.T) {
	dir, backup := t.TempDir(), t.TempDir()
	reader := func(dir string) *partition.Log { return openLog(t, dir, partition.Options{ReadOnly: true}) }
	l := openLog(t, dir, smallSegments)
	for range 2 {
		putStamped(t, l, "first", 10)
		backUp(t, reader(dir), backup)
	}
	noError(t, l.Close())
	twin := t.TempDir()
	replaceDir(t, twin, dir)
	wantRefused(t, reader(twin), backup, "the backup of another log")

	noError(t, os.RemoveAll(dir))
	l = openLog(t, dir, smallSegments)
	wantRefused(t, reader(dir), backup, "is behind its backup")
	putStamped(t, l, "other", 30)
	wantRefused(t, reader(dir), backup, "different records before offset 20")
}

func TestARepairedLogNeverReplacesTheRecordsThatItLost(t *testing.T) {
	for _, readOnly := range []bool{false, true} {
		dir, backup := filepath.Join(t.TempDir(), "log"), t.TempDir()
		l := openLog(t, dir, smallSegments)
		putStamped(t, l, "first", 20)
		noError(t, l.Close())
		l = openLog(t, dir, partition.Options{ReadOnly: readOnly})
		backUp(t, l, backup)
		noError(t, l.Close())
		noError(t, os.Truncate(filesWith(t, dir, ".log")[0], 100))
		noError(t, errOf(repair.Log(dir, repair.Options{})))
		wantRefused(t, openLog(t, dir, partition.Options{ReadOnly: readOnly}), backup, "repaired")
	}
}

func TestAnOlderCopyOfTheLogIsRefused(t *testing.T) {
	l, dir, backup := backedUp(t)
	older := t.TempDir()
	replaceDir(t, older, dir)
	putStamped(t, l, "later", 2)
	backUp(t, l, backup)
	noError(t, l.Close())
	replaceDir(t, dir, older)
	l = openLog(t, dir, smallSegments)
	wantRefused(t, l, backup, "is behind its backup")
	putStamped(t, l, "other", 5)
	wantRefused(t, l, backup, "different records")
}

func TestABackupThatIsCopiedOverItsLogLeavesNoSilentGap(t *testing.T) {
	dir, backup := t.TempDir(), t.TempDir()
	l := openLog(t, dir, smallSegments)
	putStamped(t, l, "first", 1)
	backUp(t, l, backup)
	putStamped(t, l, "later", 20)
	noError(t, l.Close())
	for name, data := range contentsOf(t, backup) {
		noError(t, os.WriteFile(filepath.Join(dir, name), []byte(data), 0o600))
	}
	for _, readOnly := range []bool{false, true} {
		_, err := partition.Open(dir, partition.Options{ReadOnly: readOnly})
		wantErrorSaying(t, err, "are missing between them; restore the backup into an empty directory")
	}
	_, err := repair.Log(dir, repair.Options{})
	wantErrorSaying(t, err, "copied over a log")

	noError(t, os.Remove(filepath.Join(dir, "kauri.backup")))
	wantEqual(t, "the end of the log with the gap", openLog(t, dir, smallSegments).EndOffset(), 21)
}

func TestACopyOfTheLogFromBeforeACutIsRefused(t *testing.T) {
	l, dir, backup := backedUp(t)
	older := t.TempDir()
	replaceDir(t, older, dir)
	noError(t, l.TruncateFrom(10))
	putStamped(t, l, "later", 2)
	backUp(t, l, backup)
	wantRefused(t, openLog(t, older, smallSegments), backup, "is behind its backup")
}

func TestAPowerCutUnderNoSyncStopsNoLaterBackup(t *testing.T) {
	l := compactOpen(t, partition.Options{NoSync: true})
	l.put("a=1", "b=1")
	backUp(t, l.Log, backupDir)
	l.crash(0)
	wantEqual(t, "the end", backUp(t, l.Log, backupDir), 2)
}

func TestALogThatTakesNoMoreWritesCanBeBackedUp(t *testing.T) {
	l := compactOpen(t, partition.Options{})
	l.put("a=1")
	onOp(l.fs, vfs.OpSync, ".log", func() error { return syscall.EIO })
	wantError(t, errOf(l.Append(record.Record{})), syscall.EIO)
	l.fs.Intercept(nil)
	wantEqual(t, "the end", backUp(t, l.Log, backupDir), 1)
}

func TestABackupThatCannotBeginLeavesNoDirectory(t *testing.T) {
	l := compactOpen(t, partition.Options{})
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	wantError(t, errOf(l.Backup(cancelled, backupDir)), context.Canceled)
	onOp(l.fs, vfs.OpCreate, "kauri.backup", func() error { return syscall.ENOSPC })
	wantError(t, errOf(l.Backup(t.Context(), backupDir)), syscall.ENOSPC)
	noError(t, l.Close())
	wantError(t, errOf(l.Backup(t.Context(), backupDir)), partition.ErrClosed)
	wantError(t, errOf(l.fs.Stat(backupDir)), fs.ErrNotExist)
}
