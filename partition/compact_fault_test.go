package partition_test

import (
	"bytes"
	"errors"
	"fmt"
	"syscall"
	"testing"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// compactDirty returns a log of one sealed, dirty segment of 50 keys, and that file.
func compactDirty(t *testing.T) (*compactLog, []byte) {
	t.Helper()
	below := int64(1)
	l := compactManual(t, partition.Options{CleanBelow: func() int64 { return below }})
	for i := range 100 {
		l.put(fmt.Sprintf("k%d=%d", i%50, i))
	}
	l.clean()
	below = 100
	return l, l.file(segment.Name(0, ".log"))
}

func (l *compactLog) wantUntouched(original []byte) {
	l.t.Helper()
	if !bytes.Equal(l.file(segment.Name(0, ".log")), original) {
		l.t.Fatalf("the segment has changed")
	}
	if left := l.names(".cleaned"); len(left) > 0 {
		l.t.Fatalf("left %v", left)
	}
	l.must(l.Stats().Err)
}

func (l *compactLog) wantCleanToWork() {
	l.t.Helper()
	l.clean()
	l.reopen()
	if words := l.words(); len(words) != 50 || words[0] != "50:k0=50" {
		l.t.Fatalf("the log holds %v", words)
	}
}

func TestCompactS6FullDisk(t *testing.T) {
	l, original := compactDirty(t)
	used := l.fs.Used()
	l.fs.SetCapacity(used + int64(len(original)/4))
	wantError(t, l.Clean(), syscall.ENOSPC)
	l.wantUntouched(original)
	if now := l.fs.Used(); now != used {
		t.Errorf("%d bytes are in use, and %d were", now, used)
	}
	l.fs.SetCapacity(0)
	l.wantCleanToWork()
}

func TestCompactSurvivesEachFailureOfItsOutput(t *testing.T) {
	for _, kind := range []vfs.OpKind{vfs.OpCreate, vfs.OpWrite, vfs.OpSync} {
		l, original := compactDirty(t)
		onOp(l.fs, kind, ".cleaned", func() error { return syscall.EIO })
		if err := l.Clean(); !errors.Is(err, syscall.EIO) {
			t.Fatalf("Clean with a failing %v: %v", kind, err)
		}
		l.fs.Intercept(nil)
		l.wantUntouched(original)
		l.wantCleanToWork()
	}
}

func TestCompactReportsDamageAndKeepsIt(t *testing.T) {
	l, _ := compactDirty(t)
	l.wantCleanToWork()
	l.put("k0=new")
	l.opts.CleanBelow = nil
	l.reopen()

	// The damage is in the clean part, so the output is under way when it shows.
	original := l.file(segment.Name(0, ".log"))
	original[len(original)-2] ^= 1
	overwriteDurably(l, segment.Name(0, ".log"), original)

	var damage *partition.CorruptError
	if err := l.Clean(); !errors.As(err, &damage) || damage.Offset != 99 {
		t.Fatalf("Clean: %v", err)
	}
	l.wantUntouched(original)
	l.put("k1=new")
}

// Open must find the open transaction in the output, not in the file it replaces.
func TestCompactCrashBeforeTheRenameWithAnOpenTransaction(t *testing.T) {
	l := compactManual(t, partition.Options{})
	l.put("a=1", "a=2")
	l.transact(1, "a=3")
	var crashed *vfs.Memory
	onOp(l.fs, vfs.OpRename, ".cleaned", func() error {
		crashed = l.fs.Crash(0)
		return nil
	})
	l.clean()
	l.must(l.Close())
	l.fs = crashed
	l.open()
	l.end(1, false)
	l.clean()
	l.want("1:a=2")
}
