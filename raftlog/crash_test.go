package raftlog_test

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"syscall"
	"testing"

	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/raftlog"
	"github.com/kauri/kauri/vfs"
)

// A step is one call. A crash during it may leave the store as before, or as
// any of states. The last of those is the step's result.
type step struct {
	call   func(*raftlog.Store) error
	states func(model) []model
}

func storing(first, count, term uint64) step {
	added := entries(first, count, term)
	return step{
		func(s *raftlog.Store) error { return s.StoreLogs(added) },
		func(m model) []model {
			if first > m.last()+1 {
				return []model{m.deleted(0, first), m.stored(added)}
			}
			return []model{m.stored(added)}
		},
	}
}

func deleting(low, high uint64) step {
	return step{
		func(s *raftlog.Store) error { return s.DeleteRange(low, high) },
		func(m model) []model { return []model{m.deleted(low, high)} },
	}
}

func setting(key, value string) step {
	return step{
		func(s *raftlog.Store) error { return s.Set([]byte(key), []byte(value)) },
		func(m model) []model { return []model{m.set(key, value)} },
	}
}

var life = []step{
	setting("term", "1"), storing(1, 4, 1), storing(5, 6, 1), storing(11, 5, 1),
	setting("term", "2"), setting("vote", "a node with a long name"), deleting(8, 15), storing(8, 9, 2),
	deleting(1, 5), setting("vote", "b"), storing(40, 3, 3), deleting(40, 42), storing(7, 2, 4),
}

// live runs life until a step fails. allowed always holds what the disk may show.
func live(disk *vfs.Memory, allowed *[]model) error {
	*allowed = []model{{}}
	s, err := raftlog.Open(dir, options(disk))
	if err != nil {
		return err
	}
	for _, step := range life {
		*allowed = append(*allowed, step.states((*allowed)[0])...)
		if err := step.call(s); err != nil {
			return errors.Join(err, s.Close())
		}
		*allowed = (*allowed)[len(*allowed)-1:]
	}
	return s.Close()
}

// recovers checks that disk opens as one of allowed, and stays so.
func recovers(disk *vfs.Memory, allowed []model) error {
	for range 2 {
		s, err := raftlog.Open(dir, options(disk))
		if err != nil {
			return err
		}
		got, err := contents(s)
		disk = disk.Crash(0)
		if err = errors.Join(err, s.Close()); err != nil {
			return err
		}
		if !slices.ContainsFunc(allowed, got.equal) {
			return fmt.Errorf("it holds %d entries up to %d, and %v", len(got.Log), got.last(), got.Stable)
		}
		allowed = []model{got}
	}
	return nil
}

// cutPowerEverywhere returns the first crash that recovers wrongly.
func cutPowerEverywhere(skip func(vfs.Op) bool) (states int, wrong error) {
	disk := vfs.NewMemory()
	var allowed []model
	disk.Intercept(func(op vfs.Op) error {
		if op.Kind.Mutates() && wrong == nil {
			// A kill leaves more than a power cut, and one may follow the other.
			wrong = recovers(disk.Clone(), allowed)
			for seed := range uint64(6) {
				wrong = errors.Join(wrong, recovers(disk.Crash(seed), allowed))
			}
			states += 7
		}
		if skip(op) {
			return vfs.ErrSkip
		}
		return nil
	})
	err := live(disk, &allowed)
	return states, errors.Join(err, wrong)
}

func TestPowerCutAtEveryOperation(t *testing.T) {
	slow.Sweep(t)
	states, err := cutPowerEverywhere(func(vfs.Op) bool { return false })
	must(t, err)
	t.Log(states, "crash states")
}

func TestMissingStableSyncsAreNoticed(t *testing.T) {
	for _, name := range []string{"kauri.stable", "kauri.stable.tmp"} {
		if _, err := cutPowerEverywhere(func(op vfs.Op) bool { return op.Kind == vfs.OpSync && path.Base(op.Path) == name }); err == nil {
			t.Errorf("nothing was lost without the syncs of %s", name)
		}
	}
}

func TestEveryOperationFails(t *testing.T) {
	slow.Sweep(t)
	for _, fault := range []error{syscall.EIO, syscall.ENOSPC} {
		for victim := 0; ; victim++ {
			disk, calls := vfs.NewMemory(), 0
			disk.Intercept(func(vfs.Op) error {
				calls++
				if calls == victim+1 {
					return fault
				}
				return nil
			})
			var allowed []model
			if err := live(disk, &allowed); err != nil && !errors.Is(err, fault) {
				t.Fatalf("call %d: the error hides %v: %v", victim, fault, err)
			}
			if err := errors.Join(recovers(disk.Crash(uint64(victim)), allowed), recovers(disk.Clone(), allowed)); err != nil {
				t.Fatalf("%v at call %d: %v", fault, victim, err)
			}
			if calls <= victim {
				t.Log(victim, "calls failed with", fault)
				break
			}
		}
	}
}

func flip(t *testing.T, disk *vfs.Memory, name string, position int64) {
	t.Helper()
	file, err := disk.Edit(path.Join(dir, name))
	must(t, err)
	b := make([]byte, 1)
	_, err = file.ReadAt(b, position)
	must(t, err)
	b[0] ^= 0x10
	_, err = file.WriteAt(b, position)
	must(t, errors.Join(err, file.Sync(), file.Close()))
}

func TestRotNeverBringsBackAnOldVote(t *testing.T) {
	disk := vfs.NewMemory()
	var allowed []model
	must(t, live(disk, &allowed))
	const secondSlot, used = 32 << 10, 54
	for position := range int64(used) {
		for _, slot := range []int64{0, secondSlot} {
			rotten := disk.Clone()
			flip(t, rotten, "kauri.stable", slot+position)
			must(t, recovers(rotten, allowed))
		}
		rotten := disk.Clone()
		flip(t, rotten, "kauri.stable", position)
		flip(t, rotten, "kauri.stable", secondSlot+position)
		if err := recovers(rotten, allowed); !errors.Is(err, partition.ErrCorrupt) {
			t.Fatalf("byte %d of both slots: %v", position, err)
		}
	}
}

func TestRotInAnEntryIsReported(t *testing.T) {
	const name = "00000000000000000001.log"
	disk := vfs.NewMemory()
	s := open(t, disk)
	must(t, errors.Join(s.StoreLogs(entries(1, 2, 1)), s.StoreLogs(entries(3, 2, 1)), s.StoreLogs(entries(5, 2, 1)), s.Close()))
	info, err := disk.Stat(path.Join(dir, name))
	must(t, err)
	for position := range info.Size {
		rotten := disk.Clone()
		s := open(t, rotten)
		flip(t, rotten, name, position)
		got, readErr := contents(s)
		must(t, s.Close())
		want := model{Log: entries(1, 6, 1)}
		if readErr == nil && got.equal(want) { // the leader epoch, which nothing reads
			continue
		}
		var corrupt *partition.CorruptError
		if openErr := recovers(rotten, []model{want}); !errors.As(readErr, &corrupt) || !errors.As(openErr, &corrupt) {
			t.Fatalf("byte %d: GetLog gave %v and Open %v", position, readErr, openErr)
		}
	}
}
