package raftlog_test

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/raft"
	"pgregory.net/rapid"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/raftlog"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

func TestAgainstModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		disk := vfs.NewMemory()
		s, term := open(t, disk), uint64(1)
		defer func() { must(t, s.Close()) }()
		var m model
		store := func(t *rapid.T, first uint64) {
			term++
			added := entries(first, rapid.Uint64Range(1, 9).Draw(t, "count"), term)
			must(t, s.StoreLogs(added))
			m = m.stored(added)
		}
		erase := func(t *rapid.T, low, high uint64) {
			must(t, s.DeleteRange(low, high))
			m = m.deleted(low, high)
		}
		index := func(t *rapid.T) uint64 { return rapid.Uint64Range(0, m.last()+2).Draw(t, "index") }
		t.Repeat(map[string]func(*rapid.T){
			"store":        func(t *rapid.T) { store(t, m.last()+1) },
			"store ahead":  func(t *rapid.T) { store(t, m.last()+rapid.Uint64Range(1, 50).Draw(t, "gap")) },
			"delete first": func(t *rapid.T) { erase(t, 0, index(t)) },
			"delete last":  func(t *rapid.T) { erase(t, index(t), math.MaxUint64) },
			"set": func(t *rapid.T) {
				key, value := rapid.SampledFrom(stableKeys).Draw(t, "key"), rapid.String().Draw(t, "value")
				must(t, s.Set([]byte(key), []byte(value)))
				m = m.set(key, value)
			},
			"power cut": func(t *rapid.T) {
				disk = disk.Crash(rapid.Uint64Range(0, 99).Draw(t, "seed"))
				must(t, s.Close())
				s = open(t, disk)
			},
			"": func(t *rapid.T) { mustHold(t, s, m) },
		})
	})
}

func TestRefusalsChangeNothing(t *testing.T) {
	s := open(t, vfs.NewMemory())
	defer s.Close()
	m := model{Log: entries(5, 6, 1)}.set("vote", "me")
	must(t, s.StoreLogs(m.Log))
	must(t, s.Set([]byte("vote"), []byte("me")))
	_, notNumber := s.GetUint64([]byte("vote"))
	for want, err := range map[string]error{
		"entry 10, since the last is 10":  s.StoreLogs(entries(10, 2, 2)),
		"entry 2, since the last is 10":   s.StoreLogs(entries(2, 1, 2)),
		"entry 22 cannot follow entry 20": s.StoreLogs(append(entries(20, 1, 2), entries(22, 1, 2)...)),
		"the index 0":                     s.StoreLog(&raft.Log{}),
		"the index 18446744073709551615":  s.StoreLog(&raft.Log{Index: math.MaxUint64}),
		"from the middle of 5 to 10":      s.DeleteRange(6, 9),
		"and has 32768":                   s.Set([]byte("term"), make([]byte, 32<<10)),
		"not a number":                    notNumber,
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	mustHold(t, s, m)
}

func TestEntriesAreTheCallersOwn(t *testing.T) {
	s := open(t, vfs.NewMemory())
	defer s.Close()
	must(t, s.StoreLogs(entries(5, 1, 1)))
	var e raft.Log
	must(t, s.GetLog(5, &e))
	clear(e.Data)
	clear(e.Extensions)
	mustHold(t, s, model{Log: entries(5, 1, 1)})
}

func TestTermIsSavedOnAFullDisk(t *testing.T) {
	disk := vfs.NewMemory()
	s := open(t, disk)
	disk.SetCapacity(disk.Used())
	if err := s.StoreLogs(entries(1, 9, 1)); !vfs.IsFull(err) {
		t.Fatalf("got %v", err)
	}
	must(t, s.SetUint64([]byte("term"), 7))
	must(t, s.Close())

	s = open(t, disk)
	defer s.Close()
	if term, err := s.GetUint64([]byte("term")); term != 7 || err != nil {
		t.Fatal(term, err)
	}
	disk.SetCapacity(0)
	must(t, s.StoreLogs(entries(1, 9, 1)))
}

func TestInterleavedReadersReadEachBatchOnce(t *testing.T) {
	const batches, perBatch, readers = 12, 500, 4
	disk := vfs.NewMemory()
	s, err := raftlog.Open(dir, raftlog.Options{FS: disk})
	must(t, err)
	defer s.Close()
	for i := range uint64(batches) {
		must(t, s.StoreLogs(entries(1+i*perBatch, perBatch, 1)))
	}
	var reads atomic.Int64
	disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpRead {
			reads.Add(1)
		}
		return nil
	})
	const share = batches * perBatch / readers
	for i := range uint64(share) {
		for reader := range uint64(readers) {
			must(t, s.GetLog(1+reader*share+i, new(raft.Log)))
		}
	}
	if reads.Load() > 6*batches {
		t.Errorf("%d reads of %d batches", reads.Load(), batches)
	}
}

func TestOpenRefusesWhatIsNoWholeStore(t *testing.T) {
	removeAll := func(pattern string) func(string) error {
		return func(path string) error {
			names, err := filepath.Glob(filepath.Join(path, pattern))
			for _, name := range names {
				err = errors.Join(err, os.Remove(name))
			}
			return err
		}
	}
	addBatch := func(offset int64, key string) func(string) error {
		return func(path string) error {
			batch, err := record.Encode(offset, record.Options{}, record.Record{Key: []byte(key)})
			must(t, err)
			log, err := partition.Open(path, partition.Options{})
			must(t, err)
			return errors.Join(log.EnqueueCopy(batch), log.Close())
		}
	}
	for want, harm := range map[string]func(path string) error{
		"term and vote is gone":        removeAll("kauri.stable"),
		"the log is gone":              removeAll("*[^e]"),
		`" --truncate`:                 removeAll("*.log"),
		"entry 4 is missing":           addBatch(6, strings.Repeat("\x01", 22)),
		"offset 4 is not a raft entry": addBatch(4, "order"),
		"a newer release":              addBatch(4, strings.Repeat("\x02", 22)),
	} {
		path := t.TempDir()
		s, err := raftlog.Open(path, raftlog.Options{})
		must(t, err)
		if _, err := raftlog.Open(path, raftlog.Options{}); !errors.Is(err, partition.ErrLocked) {
			t.Errorf("a second Open gave %v", err)
		}
		must(t, errors.Join(s.StoreLogs(entries(1, 3, 1)), s.Close(), harm(path)))
		if _, err = raftlog.Open(path, raftlog.Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOpenLeavesAnotherProgramsLogAlone(t *testing.T) {
	batch, err := record.Encode(0, record.Options{}, record.Record{})
	must(t, err)
	for name, data := range map[string][]byte{"00000000000000000000.log": batch, "00000000000000000009.log": nil} {
		path := t.TempDir()
		must(t, os.WriteFile(filepath.Join(path, name), data, 0o666))
		if _, err := raftlog.Open(path, raftlog.Options{}); !errors.Is(err, partition.ErrCorrupt) {
			t.Errorf("%s: Open gave %v", name, err)
		}
		if files, err := os.ReadDir(path); err != nil || len(files) != 1 {
			t.Errorf("%s: Open left %v, %v", name, files, err)
		}
	}
}

// testdata/v1 was written by the first release, and must never change.
func TestFormatVersion1Opens(t *testing.T) {
	path := t.TempDir()
	must(t, os.CopyFS(path, os.DirFS("testdata/v1")))
	s, err := raftlog.Open(path, raftlog.Options{})
	must(t, err)
	defer s.Close()
	mustHold(t, s, model{Log: entries(3, 18, 2)}.set("term", "\x00\x00\x00\x00\x00\x00\x00\x02").set("vote", "node-1"))
}
