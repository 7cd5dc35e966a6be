package vfs

import (
	"errors"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// failing runs call while every call of one kind gets err from the hook.
func failing(m *Memory, kind OpKind, err error, call func() error) error {
	m.Intercept(func(op Op) error {
		if op.Kind == kind {
			return err
		}
		return nil
	})
	defer m.Intercept(nil)
	return call()
}

func TestHookSeesAndFailsEveryCall(t *testing.T) {
	m := NewMemory()
	must(t, m.Mkdir("d"))
	f := create(t, m, "d/old", "text")
	must(t, m.Rename("d/old", "d/f"))
	var seen []OpKind
	m.Intercept(func(op Op) error {
		wantText(t, op.Path, "/d/f")
		seen = append(seen, op.Kind)
		m.Crash(2) // would deadlock under the lock
		return syscall.EIO
	})
	_, listErr := m.List("d/f")
	for _, err := range []error{
		listErr, errorOf(m.Open("d/f")), errorOf(m.Edit("/d/f")), errorOf(m.Stat("./d//f")), errorOf(m.Lock("d/f")),
		errorOf(f.ReadAt(nil, 0)), errorOf(f.Size()), errorOf(f.Map()),
		errorOf(m.Create("d/f")), m.Remove("d/f"), m.Rename("d/f", "d/g"), m.Mkdir("d/f"), m.SyncDir("d/f"),
		write(f, "x", 0), f.Truncate(0), f.Sync(), f.Reserve(0, 9),
	} {
		if _, ok := errors.AsType[*fs.PathError](err); !ok || !errors.Is(err, syscall.EIO) {
			t.Errorf("error = %v", err)
		}
	}
	reading := []OpKind{OpList, OpOpen, OpEdit, OpStat, OpLock, OpRead, OpSize, OpMap}
	mutating := []OpKind{OpCreate, OpRemove, OpRename, OpMkdir, OpSyncDir, OpWrite, OpTruncate, OpSync, OpReserve}
	if !slices.Equal(seen, slices.Concat(reading, mutating)) {
		t.Errorf("the hook saw %v", seen)
	}
	for _, kind := range seen {
		if kind.Mutates() != slices.Contains(mutating, kind) {
			t.Errorf("%s: Mutates = %v", kind, kind.Mutates())
		}
	}
	m.Intercept(nil)
	wantText(t, readFile(t, m, "d/f"), "text")
}

func TestFailedWriteStoresHalf(t *testing.T) {
	m := NewMemory()
	f := create(t, m, "f", "")
	m.Intercept(func(Op) error { return syscall.EIO })
	if n, err := f.WriteAt([]byte("abcdef"), 0); n != 3 || !errors.Is(err, syscall.EIO) {
		t.Errorf("WriteAt = %d, %v", n, err)
	}
	m.Intercept(nil)
	wantText(t, contents(t, f), "abc")
}

func TestSkippedCallsDoNothing(t *testing.T) {
	m := NewMemory()
	f := durable(t, m, "f", "old")
	must(t, write(f, "new", 0))
	m.Intercept(func(Op) error { return ErrSkip })
	if n, err := f.WriteAt([]byte("lost"), 0); n != 4 || err != nil {
		t.Errorf("WriteAt = %d, %v", n, err)
	}
	lock, err := m.Lock("/")
	must(t, err, errorOf(m.Lock("/")), lock.Close(), f.Sync(), m.Remove("f"))
	create(t, m, "g", "")
	must(t, m.SyncDir("/"))
	wantText(t, describe(t, m), "f=new g=")
	wantText(t, describe(t, m.Crash(0)), "f=old")
	m.Intercept(nil)
	must(t, f.Sync())
	wantText(t, describe(t, m.Crash(0)), "f=new")
}

func wantUsed(t *testing.T, m *Memory, want int64) {
	t.Helper()
	if got := m.Used(); got != want {
		t.Fatalf("Used = %d, want %d", got, want)
	}
}

func TestFullDisk(t *testing.T) {
	m := NewMemory()
	m.SetCapacity(10)
	if space, err := m.Space("/"); err != nil || space.Free != 10 {
		t.Errorf("Space = %v, %v", space, err)
	}
	reserved, other := durable(t, m, "reserved", ""), durable(t, m, "other", "ab")
	must(t, reserved.Reserve(0, 6))
	if n, err := other.WriteAt([]byte("cdef"), 2); n != 2 || !IsFull(err) {
		t.Errorf("WriteAt = %d, %v", n, err)
	}
	wantUsed(t, m, 10)
	for _, err := range []error{
		errorOf(m.Create("new")), m.Mkdir("new"), other.Truncate(5), other.Reserve(4, 1), write(other, "x", 50),
		errorOf(m.Clone().Create("new")), errorOf(m.Crash(1).Create("new")),
	} {
		wantError(t, err, syscall.ENOSPC)
	}
	m.SetCapacity(1)
	must(t, write(reserved, "1234", 0), write(other, "AB", 0), m.Rename("other", "moved"))
	wantText(t, describe(t, m), "moved=ABcd reserved=1234")
	must(t, reserved.Truncate(4))
	wantUsed(t, m, 8)
	m.SetCapacity(0)
	must(t, other.Truncate(1<<32))
	wantError(t, write(other, "x", 1<<62), syscall.EFBIG)
}

func TestSpaceReturnsWithTheLastHandle(t *testing.T) {
	m := NewMemory()
	f := create(t, m, "f", "12345")
	mapping, err := f.Map()
	must(t, err, create(t, m, "g", "123").Close(), m.Rename("g", "f"), write(f, "6", 5))
	if n := m.OpenHandles(); n != 2 {
		t.Errorf("OpenHandles = %d, want 2", n)
	}
	wantUsed(t, m.Clone(), 3)
	must(t, f.Close())
	wantUsed(t, m, 9)
	bytes := mapping.Bytes()
	must(t, mapping.Close())
	wantText(t, string(bytes), "\xDB\xDB\xDB\xDB\xDB")
	wantUsed(t, m, 3)
	must(t, m.Remove("f"))
	wantUsed(t, m, 0)
	if n := m.OpenHandles(); n != 0 {
		t.Errorf("OpenHandles = %d, want 0", n)
	}
}

func TestRenameStaysInItsDirectory(t *testing.T) {
	m := NewMemory()
	must(t, m.Mkdir("d"))
	create(t, m, "f", "")
	wantError(t, m.Rename("f", "d/f"), syscall.EXDEV)
}

func TestCloneIsAKilledProcess(t *testing.T) {
	m := NewMemory()
	f := durable(t, m, "f", "old")
	must(t, errorOf(m.Lock("/")), write(f, "new", 0), m.Rename("f", "g"))
	var clone *Memory
	wantError(t, failing(m, OpLock, syscall.EIO, func() error {
		clone = m.Clone()
		return errorOf(m.Lock("/"))
	}), syscall.EIO)
	must(t, write(f, "own", 0), f.Sync(), m.SyncDir("/"), errorOf(clone.Lock("/")))
	if n := clone.OpenHandles(); n != 0 {
		t.Errorf("OpenHandles = %d", n)
	}
	wantText(t, describe(t, clone), "g=new")
	wantText(t, describe(t, clone.Crash(0)), "f=old")

	g, err := clone.Edit("g")
	must(t, err)
	must(t, g.Sync())
	wantText(t, describe(t, clone.Crash(0)), "f=new")
	wantText(t, describe(t, m.Crash(0)), "g=own")
}

func TestCopiesMayBeUsedConcurrently(t *testing.T) {
	m := NewMemory()
	var wg sync.WaitGroup
	for i := range 4 {
		name := strconv.Itoa(i)
		f := durable(t, m, name, "")
		wg.Go(func() {
			for j := range int64(100) {
				err := errors.Join(write(f, name, j), f.Sync())
				for _, other := range []*Memory{m.Crash(uint64(j)), m.Clone()} {
					g, openErr := other.Edit("0")
					if openErr == nil {
						openErr = errors.Join(write(g, "copy", j), g.Truncate(j), g.Sync())
					}
					err = errors.Join(err, openErr)
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	wantText(t, readFile(t, m.Crash(0), "0"), strings.Repeat("0", 100))
}
