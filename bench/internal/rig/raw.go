package rig

import (
	"path/filepath"

	"github.com/kauri/kauri/vfs"
)

// Raw is the baseline: a plain file with no framing, checksum or preallocation.
type Raw struct {
	file vfs.File
	sync bool
}

// CreateRaw makes an empty file in dir. With sync, each write is followed by
// the call that the log uses, which is fdatasync on Linux.
func CreateRaw(dir string, sync bool) (*Raw, error) {
	file, err := vfs.OS().Create(filepath.Join(dir, "raw"))
	if err != nil {
		return nil, err
	}
	return &Raw{file: file, sync: sync}, nil
}

// Append is one write(2) at the end.
func (r *Raw) Append(p []byte) error {
	if _, err := r.file.OSFile().Write(p); err != nil || !r.sync {
		return err
	}
	return r.file.Sync()
}

// Overwrite is one pwrite(2).
func (r *Raw) Overwrite(p []byte, position int64) error {
	if _, err := r.file.WriteAt(p, position); err != nil || !r.sync {
		return err
	}
	return r.file.Sync()
}

// Size returns the file's length.
func (r *Raw) Size() (int64, error) { return r.file.Size() }

// Close closes the file.
func (r *Raw) Close() error { return r.file.Close() }
