package partition_test

import (
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

func TestAWriterThatRetriesAppendAtLosesAtMostOnceToEachOtherAppend(t *testing.T) {
	const writers, appends = 8, 200
	l := openLog(t, t.TempDir(), partition.Options{})
	var conflicts atomic.Int64
	var group sync.WaitGroup
	for range writers {
		group.Go(func() {
			for stored := 0; stored < appends/writers; {
				switch err := l.AppendAt(l.EndOffset(), record.Record{}); {
				case err == nil:
					stored++
				case errors.Is(err, partition.ErrConflict):
					conflicts.Add(1)
				default:
					t.Error(err)
					return
				}
			}
		})
	}
	group.Wait()
	wantEqual(t, "the end", l.EndOffset(), appends)
	t.Logf("%d conflicts", conflicts.Load())
	if most := int64((writers - 1) * appends); conflicts.Load() > most {
		t.Errorf("want at most %d", most)
	}
}

// loseToAWinner has an AppendAt(0) meet a record whose write is held up, and returns the
// result of that call. meanwhile runs while both wait, and its error is that of the write.
func loseToAWinner(t *testing.T, meanwhile func(*partition.Log) error) (l *partition.Log, loser error) {
	t.Helper()
	fsys := vfs.NewMemory()
	l = openLog(t, "log", partition.Options{FS: fsys})
	written := make(chan error)
	onOp(fsys, vfs.OpWrite, ".log", func() error { return <-written })
	go func() { _, _ = l.Append(record.Record{Value: []byte("winner")}) }()
	synctest.Wait()
	result := make(chan error, 1)
	go func() { result <- l.AppendAt(0, record.Record{Value: []byte("loser")}) }()
	synctest.Wait()
	if len(result) > 0 {
		t.Errorf("AppendAt returned before the winner was readable")
	}
	written <- meanwhile(l)
	close(written)
	return l, <-result
}

func TestAConflictIsReportedOnceTheWinnerIsReadable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, err := loseToAWinner(t, func(*partition.Log) error { return nil })
		conflict, _ := errors.AsType[*partition.ConflictError](err)
		wantSame(t, "the conflict", conflict, &partition.ConflictError{Expected: 0, End: 1})
		wantEqual(t, "the end", l.EndOffset(), 1)
		wantError(t, openLog(t, "empty", partition.Options{FS: vfs.NewMemory()}).AppendAt(1), partition.ErrConflict)
	})
}

func TestAWinnerThatAFullDiskRefusesIsNoConflict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, err := loseToAWinner(t, func(*partition.Log) error { return syscall.ENOSPC })
		noError(t, err)
		wantEqual(t, "the record", string(recordsFrom(t, l, 0)[0].Value), "loser")
	})
}

func TestTheLoserOfAConflictHearsThatWritingHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := loseToAWinner(t, func(*partition.Log) error { return syscall.EIO })
		wantError(t, err, syscall.EIO)
	})
}

func TestCloseEndsTheWaitForTheWinnerOfAConflict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		closed := make(chan error)
		_, err := loseToAWinner(t, func(l *partition.Log) error {
			go func() { closed <- l.Close() }()
			synctest.Wait()
			return nil
		})
		wantError(t, err, partition.ErrConflict)
		noError(t, <-closed)
	})
}
