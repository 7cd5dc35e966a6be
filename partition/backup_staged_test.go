package partition_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

const stagedLogDir = "/log"

// movedOn returns a log that has grown, rolled and lost its oldest segments since its backup, and what that backup shows.
func movedOn(t *testing.T) (l *partition.Log, fsys *vfs.Memory, earlier []string) {
	fsys = vfs.NewMemory()
	l = openLog(t, stagedLogDir, partition.Options{FS: fsys, SegmentBytes: 400})
	putStamped(t, l, "first", 12)
	backUp(t, l, backupDir)
	earlier = shownBy(t, l)
	putStamped(t, l, "second", 12)
	noError(t, l.TruncateBefore(7))
	return l, fsys, earlier
}

func shownByBackup(t *testing.T, fsys vfs.FS) []string {
	t.Helper()
	copied := openLog(t, backupDir, partition.Options{FS: fsys, ReadOnly: true})
	defer copied.Close()
	return shownBy(t, copied)
}

// crashesDuring returns what power cuts could leave before each change that work makes.
func crashesDuring(fsys *vfs.Memory, work func()) (crashed []*vfs.Memory) {
	fsys.Intercept(func(op vfs.Op) error {
		if op.Kind.Mutates() {
			crashed = append(crashed, fsys.Crash(0), fsys.Crash(1), fsys.Crash(uint64(len(crashed))+2))
		}
		return nil
	})
	defer fsys.Intercept(nil)
	work()
	return append(crashed, fsys.Crash(0))
}

func TestAStagedBackupCountsOnlyOnceItIsCommitted(t *testing.T) {
	l, fsys, earlier := movedOn(t)
	for range 2 { // the second takes over what the first has staged
		for _, crashed := range crashesDuring(fsys, func() { noError(t, errOf(l.StageBackup(t.Context(), backupDir))) }) {
			wantSame(t, "the backup while it is staged", shownByBackup(t, crashed), earlier)
			reopened := openLog(t, stagedLogDir, partition.Options{FS: crashed})
			noError(t, errors.Join(errOf(reopened.StageBackup(t.Context(), backupDir)), partition.CommitBackup(backupDir, crashed)))
			wantCopy(t, reopened, crashed, backupDir)
			noError(t, reopened.Close())
		}
		putStamped(t, l, "third", 1)
	}
	noError(t, errOf(l.StageBackup(t.Context(), backupDir)))
	for _, crashed := range crashesDuring(fsys, func() { noError(t, partition.CommitBackup(backupDir, fsys)) }) {
		noError(t, partition.CommitBackup(backupDir, crashed))
		wantCopy(t, l, crashed, backupDir)
	}
}

func TestStagingAgainCopiesNoStagedSegmentAgain(t *testing.T) {
	l, fsys, _ := movedOn(t)
	noError(t, errOf(l.StageBackup(t.Context(), backupDir)))
	var written []string
	fsys.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpWrite && strings.HasSuffix(op.Path, ".log.cleaned") {
			written = append(written, op.Path)
		}
		return nil
	})
	noError(t, errOf(l.StageBackup(t.Context(), backupDir)))
	wantSame(t, "the segments that were copied again", written, nil)
	noError(t, partition.CommitBackup(backupDir, fsys))
	wantCopy(t, l, fsys, backupDir)
}

func TestStagingAgainFollowsACutThatLeavesEverySummaryAsItWas(t *testing.T) {
	l, fsys, _ := movedOn(t)
	noError(t, errOf(l.StageBackup(t.Context(), backupDir)))
	noError(t, l.TruncateFrom(12))
	putStamped(t, l, "SECOND", 12)
	noError(t, errors.Join(errOf(l.StageBackup(t.Context(), backupDir)), partition.CommitBackup(backupDir, fsys)))
	wantCopy(t, l, fsys, backupDir)
}

func TestOnlyABackupIsCommitted(t *testing.T) {
	l, fsys, _ := movedOn(t)
	noError(t, l.Close())
	wantError(t, partition.CommitBackup(stagedLogDir, fsys), partition.ErrBackupRefused)
}

func TestASetReaderReadsTheJournalOnceForAllLogs(t *testing.T) {
	fsys := vfs.NewMemory()
	set, err := partition.OpenSet("/set", partition.SetOptions{FS: fsys, EagerJournal: true, JournalBytes: 1 << 20})
	noError(t, err)
	defer set.Close()
	names := []string{"a", "b", "c"}
	for _, name := range names {
		l, err := set.Open(name, partition.Options{})
		noError(t, err)
		fill(t, l, 2, 1)
	}
	crashed, reads := fsys.Crash(0), 0
	crashed.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpOpen && op.Path == "/set/kauri.journal" {
			reads++
		}
		return nil
	})
	var reader partition.SetReader
	for i, name := range names {
		before := reads
		l, err := reader.Open("/set/"+name, partition.Options{FS: crashed})
		noError(t, err)
		wantFilled(t, l, 0, 2)
		noError(t, l.Close())
		wantEqual(t, "whether the journal's table was read", reads > before, i == 0)
	}
}
