package raftlog_test

import (
	"errors"
	"io/fs"
	"slices"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/raftlog"
	"github.com/kauri/kauri/vfs"
)

func TestEntriesReadsAKilledStoreAndWritesNothing(t *testing.T) {
	disk := vfs.NewMemory()
	store, err := raftlog.Open("/raft", raftlog.Options{FS: disk})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	if err := errors.Join(store.StoreLogs([]*raft.Log{{Index: 7}, {Index: 8}, {Index: 9}}), store.DeleteRange(7, 7)); err != nil {
		t.Fatal(err)
	}
	killed := disk.Clone()
	killed.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpWrite || op.Kind == vfs.OpSync {
			t.Errorf("Entries changes %v", op)
		}
		return nil
	})
	var indexes []uint64
	for entry, err := range raftlog.Entries("/raft", raftlog.Options{FS: killed}) {
		if err != nil {
			t.Fatal(err)
		}
		indexes = append(indexes, entry.Index)
	}
	if !slices.Equal(indexes, []uint64{8, 9}) {
		t.Errorf("got the entries %v", indexes)
	}
	for _, err := range raftlog.Entries("/missing", raftlog.Options{FS: killed}) {
		if !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("a missing store gives %v", err)
		}
	}
}
