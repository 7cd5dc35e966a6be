package partition_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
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
		wantError(t, l.Clean(), syscall.EIO)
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

// withoutDescriptors runs call, in which every open fails after the first few.
// It reports whether any did.
func withoutDescriptors(disk *vfs.Memory, allowed int, call func()) (struck bool) {
	disk.Intercept(func(op vfs.Op) error {
		if !slices.Contains([]vfs.OpKind{vfs.OpOpen, vfs.OpEdit, vfs.OpCreate, vfs.OpList, vfs.OpSyncDir}, op.Kind) {
			return nil
		}
		if allowed > 0 {
			allowed--
			return nil
		}
		struck = true
		return syscall.EMFILE
	})
	defer disk.Intercept(nil)
	call()
	return struck
}

func TestALackOfDescriptorsIsNeverFinal(t *testing.T) {
	slow.Test(t)
	changes := map[string]func(*compactLog) error{
		"roll": func(l *compactLog) error {
			_, err := l.Append(record.Record{Key: []byte("z"), Value: make([]byte, 300)})
			return err
		},
		"truncate before": func(l *compactLog) error { return l.TruncateBefore(5) },
		"empty":           func(l *compactLog) error { return l.TruncateBefore(l.EndOffset()) },
		"cut a batch":     func(l *compactLog) error { return l.TruncateFrom(1) },
		"cut in a gap":    func(l *compactLog) error { return l.TruncateFrom(7) },
		"reset":           func(l *compactLog) error { return l.Reset(2) },
		"compact":         func(l *compactLog) error { return l.Clean() },
	}
	sequels := map[string]func(*compactLog){
		"append":   func(*compactLog) {},
		"read":     func(l *compactLog) { l.words() },
		"truncate": func(l *compactLog) { l.must(l.TruncateBefore(0)) },
		"reopen":   (*compactLog).reopen,
	}
	for name, change := range changes {
		for sequelName, sequel := range sequels {
			t.Run(name+", then "+sequelName, func(t *testing.T) {
				for allowed := 0; checkLackOfDescriptors(t, allowed, change, sequel); allowed++ {
				}
			})
		}
	}
}

// checkLackOfDescriptors reports whether the change needed more than the allowed opens.
func checkLackOfDescriptors(t *testing.T, allowed int, change func(*compactLog) error, sequel func(*compactLog)) bool {
	prepare := func() *compactLog {
		l := compactManual(t, partition.Options{SegmentBytes: 250})
		l.put("a=1 b=1", "a=2", "b=2", "a=3", "c=1")
		l.copyIn(l.encode(9, record.Options{}, "c=2"))
		return l
	}
	undisturbed, l := prepare(), prepare()
	before := l.words()
	noError(t, change(undisturbed))
	after := undisturbed.words()

	var err error
	struck := withoutDescriptors(l.fs, allowed, func() {
		if err = change(l); err != nil {
			_, _ = scanAll(l.Log, partition.Oldest) // it may fail too, but must return
		}
	})
	if err != nil && !errors.Is(err, syscall.EMFILE) || l.Stats().Err != nil {
		t.Fatalf("after %d opens the call returned %v, and the log's failure is %v", allowed, err, l.Stats().Err)
	}

	sequel(l)
	end := l.EndOffset()
	l.put("y=1")
	words := l.words()
	found, last := words[:len(words)-1], words[len(words)-1]
	wantEqual(t, "the last record", last, fmt.Sprintf("%d:y=1", end))
	// Compaction commits one group of segments at a time, so it may stop in between.
	compacts := undisturbed.Stats().CompactionPasses > 0
	between := err != nil && compacts && isSubsequence(after, found) && isSubsequence(found, before)
	if !slices.Equal(found, after) && (err == nil || !slices.Equal(found, before)) && !between {
		t.Fatalf("after %d opens and the error %v the log holds %v, want %v or %v", allowed, err, found, before, after)
	}
	l.crash(0)
	l.want(strings.Join(words, " "))
	return struck
}

func isSubsequence(some, all []string) bool {
	for _, word := range all {
		if len(some) > 0 && some[0] == word {
			some = some[1:]
		}
	}
	return len(some) == 0
}
