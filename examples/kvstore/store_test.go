package kvstore

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openStore(t *testing.T, fsys vfs.FS, dir string) *Store {
	t.Helper()
	s, err := open(fsys, dir)
	noError(t, err)
	t.Cleanup(func() { _ = s.Close() }) // many tests have closed or broken it
	return s
}

func wantValues(t *testing.T, s *Store, want map[string]string) {
	t.Helper()
	if !maps.Equal(s.state.Values, want) {
		t.Fatalf("the store holds %q, want %q", s.state.Values, want)
	}
}

func TestReopen(t *testing.T) {
	for _, checkpoint := range []bool{false, true} {
		dir := t.TempDir()
		s := openStore(t, vfs.OS(), dir)
		noError(t, s.Checkpoint())
		want := map[string]string{"empty": "", "": "no key", "\xff\x00": "\xfe"}
		for key, value := range want {
			noError(t, s.Put(key, value))
		}
		noError(t, s.Put("gone", "soon"))
		noError(t, s.Delete("gone"))
		if checkpoint {
			noError(t, s.Checkpoint())
			if stats := s.log.Stats(); stats.StartOffset != 5 || stats.Bytes != 0 {
				t.Fatalf("the checkpoint left the log at %+v", stats)
			}
		}
		wantValues(t, s, want)
		noError(t, s.Close())
		wantValues(t, openStore(t, vfs.OS(), dir), want)
	}
}

func TestConcurrentWritersAndCheckpoints(t *testing.T) {
	fsys := vfs.NewMemory()
	s := openStore(t, fsys, "/kv")
	var writers sync.WaitGroup
	for writer := range 8 {
		writers.Go(func() {
			for i := range 100 {
				own := fmt.Sprint(writer, "/", i)
				err := errors.Join(s.Put(own, "mine"), s.Put(fmt.Sprint("shared/", i), own))
				if i%10 == writer {
					err = errors.Join(err, s.Checkpoint())
				}
				if _, ok := s.Get(own); err != nil || !ok {
					t.Errorf("key %s: found is %v, error %v", own, ok, err)
					return
				}
			}
		})
	}
	writers.Wait()
	if got := len(s.state.Values); got != 900 {
		t.Fatalf("%d keys, want 900", got)
	}
	wantValues(t, openStore(t, fsys.Crash(0), "/kv"), s.state.Values)
}

func TestOneOwnerAtATime(t *testing.T) {
	dir := t.TempDir()
	first := openStore(t, vfs.OS(), dir)
	if _, err := Open(dir); !errors.Is(err, partition.ErrLocked) {
		t.Fatalf("a second Open gave %v", err)
	}
	noError(t, first.Close())

	second := openStore(t, vfs.OS(), dir)
	noError(t, second.Put("owner", "second"))
	noError(t, second.Checkpoint())
	noError(t, second.Close())
	if err := first.Checkpoint(); !errors.Is(err, partition.ErrClosed) {
		t.Fatalf("Checkpoint after Close gave %v", err)
	}
	wantValues(t, openStore(t, vfs.OS(), dir), map[string]string{"owner": "second"})
}

func TestOpenRefusesToLoseData(t *testing.T) {
	for name, damage := range map[string]func(checkpoint, wal string) error{
		"lost log":         func(_, wal string) error { return os.RemoveAll(wal) },
		"lost checkpoint":  func(checkpoint, _ string) error { return os.Remove(checkpoint) },
		"empty checkpoint": func(checkpoint, _ string) error { return os.Truncate(checkpoint, 0) },
		"changed value": func(checkpoint, _ string) error {
			data, err := os.ReadFile(checkpoint)
			if err != nil {
				return err
			}
			data[len(data)-7] ^= 1
			return os.WriteFile(checkpoint, data, 0o666)
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			s := openStore(t, vfs.OS(), dir)
			noError(t, s.Put("key", "value"))
			noError(t, s.Checkpoint())
			noError(t, s.Close())
			noError(t, damage(filepath.Join(dir, checkpointName), filepath.Join(dir, "wal")))
			if s, err := Open(dir); err == nil {
				t.Errorf("opened with %q", s.state.Values)
				noError(t, s.Close())
			}
		})
	}
}
