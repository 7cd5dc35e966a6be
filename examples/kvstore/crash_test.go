package kvstore

import (
	"errors"
	"maps"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/kauri/kauri/vfs"
)

// crashSteps are calls, each with what the store holds once it has returned.
var crashSteps = []struct {
	call  func(*Store) error
	after map[string]string
}{
	{func(s *Store) error { return s.Put("a", "1") }, map[string]string{"a": "1"}},
	{func(s *Store) error { return s.Put("b", "2") }, map[string]string{"a": "1", "b": "2"}},
	{(*Store).Checkpoint, map[string]string{"a": "1", "b": "2"}},
	{func(s *Store) error { return s.Delete("a") }, map[string]string{"b": "2"}},
	{(*Store).Checkpoint, map[string]string{"b": "2"}},
	{func(s *Store) error { return s.Put("b", "3") }, map[string]string{"b": "3"}},
	{(*Store).Close, map[string]string{"b": "3"}},
}

func TestCrashAtEveryPoint(t *testing.T) {
	fsys := vfs.NewMemory()
	var mu sync.Mutex
	var crashes []*vfs.Memory
	crash := func(op vfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if op.Kind.Mutates() {
			for seed := range uint64(8) {
				crashes = append(crashes, fsys.Crash(seed))
			}
		}
		return nil
	}
	fsys.Intercept(crash)
	s := openStore(t, fsys, "/kv")

	before := map[string]string{}
	for i, step := range crashSteps {
		noError(t, step.call(s))
		wantValues(t, openStore(t, fsys.Crash(0), "/kv"), step.after)

		mu.Lock()
		during := crashes
		crashes = nil
		mu.Unlock()
		for _, crashed := range during {
			recovered := openStore(t, crashed, "/kv")
			if got := recovered.state.Values; !maps.Equal(got, before) && !maps.Equal(got, step.after) {
				t.Fatalf("a crash in step %d left %q", i, got)
			}
			noError(t, recovered.Put("c", "4"))
			noError(t, recovered.Checkpoint())
			wantValues(t, openStore(t, crashed.Crash(0), "/kv"), recovered.state.Values)
		}
		before = step.after
	}
}

func TestCrashBetweenCheckpointAndTruncation(t *testing.T) {
	fsys := vfs.NewMemory()
	s := openStore(t, fsys, "/kv")
	noError(t, s.Put("a", "1"))
	noError(t, writeCheckpoint(fsys, "/kv", s.state))
	noError(t, s.Put("b", "2"))

	recovered := openStore(t, fsys.Crash(0), "/kv")
	wantValues(t, recovered, map[string]string{"a": "1", "b": "2"})
	if start := recovered.log.StartOffset(); start != 0 {
		t.Fatalf("the log starts at %d, want 0", start)
	}
	noError(t, recovered.Checkpoint())
	if start := recovered.log.StartOffset(); start != 2 {
		t.Fatalf("after the next checkpoint the log starts at %d, want 2", start)
	}
}

func TestFailedCheckpointLosesNothing(t *testing.T) {
	for _, kind := range []vfs.OpKind{vfs.OpCreate, vfs.OpWrite, vfs.OpSync, vfs.OpRename, vfs.OpSyncDir} {
		t.Run(string(kind), func(t *testing.T) {
			fsys := vfs.NewMemory()
			s := openStore(t, fsys, "/kv")
			noError(t, s.Put("a", "1"))
			fsys.Intercept(func(op vfs.Op) error {
				if op.Kind == kind && !strings.HasPrefix(op.Path, "/kv/wal") {
					return syscall.EIO
				}
				return nil
			})
			if err := s.Checkpoint(); !errors.Is(err, syscall.EIO) {
				t.Fatalf("Checkpoint gave %v", err)
			}
			want := map[string]string{"a": "1"}
			wantValues(t, openStore(t, fsys.Crash(0), "/kv"), want)

			fsys.Intercept(nil)
			noError(t, s.Checkpoint())
			wantValues(t, openStore(t, fsys.Crash(0), "/kv"), want)
		})
	}
}
