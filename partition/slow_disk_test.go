package partition_test

import (
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/vfs"
)

// A goroutine that waited for a mutex whose holder sleeps would stop the bubble's
// clock, and the test would time out.
func TestNoMutexIsHeldAcrossAWaitForTheDisk(t *testing.T) {
	for name, slow := range map[string]func(vfs.Op) bool{
		"slow syncs":      func(op vfs.Op) bool { return op.Kind == vfs.OpSync || op.Kind == vfs.OpSyncDir },
		"slow everything": func(vfs.Op) bool { return true },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := compactTimed(t, 300, retention.Policy{MaxBytes: 5000})
				reader := openLog(t, compactDir, partition.Options{FS: l.fs, ReadOnly: true})
				l.fs.Intercept(func(op vfs.Op) error {
					if slow(op) {
						time.Sleep(time.Millisecond)
					}
					return nil
				})
				put := func() error { return errOf(l.Append(compactRecords("a=1 b=1")...)) }
				scan := func() error { return errOf(scanAll(l.Log, partition.Oldest)) }
				look := func() error { reader.EndOffset(); return l.Sync() }
				truncate := func() error { return l.TruncateBefore(0) }
				wait := repeatUntilClosed(t, time.Millisecond, put, put, put, scan, scan, look, look, truncate, l.Clean)
				time.Sleep(time.Second)
				l.must(l.Close())
				wait()
				if stats := l.Stats(); stats.Rolls == 0 || stats.CompactedRecords == 0 {
					t.Errorf("the log did too little: %+v", stats)
				}
			})
		})
	}
}

// An arrival reserves space without the queue's mutex, so the write before it can fail meanwhile.
func TestNothingIsWrittenAfterAFailureDuringAReservation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fsys := vfs.NewMemory()
		l := openLog(t, "/log", partition.Options{FS: fsys, NoSync: true})
		enqueue := func(offset int64, size int) error {
			batch, _ := record.Encode(offset, record.Options{}, record.Record{Value: make([]byte, size)})
			return errOf(l.EnqueueBatch(batch))
		}
		noError(t, enqueue(0, 1))
		writes := 0
		fsys.Intercept(func(op vfs.Op) error {
			switch op.Kind {
			case vfs.OpReserve:
				time.Sleep(time.Minute)
			case vfs.OpWrite:
				writes++
				time.Sleep(time.Second)
				return syscall.EIO
			default:
			}
			return nil
		})
		go func() { _ = enqueue(1, 1) }()
		synctest.Wait()
		wantError(t, enqueue(2, 1<<20), syscall.EIO)
		wantEqual(t, "writes", writes, 1)
	})
}
