package vfs_test

import (
	"errors"
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/kauri/kauri/vfs"
)

func TestSpace(t *testing.T) {
	memory := vfs.NewMemory()
	memory.SetCapacity(100)
	if space, err := memory.Space("/"); err != nil || space.Free != 100 {
		t.Errorf("memory has %+v, %v", space, err)
	}
	dir := t.TempDir()
	if space, err := vfs.OS().Space(dir); err != nil || space.Free <= 0 {
		t.Errorf("the disk has %+v, %v", space, err)
	}
	if _, err := vfs.OS().Space(filepath.Join(dir, "absent")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an absent directory gave %v", err)
	}
}
