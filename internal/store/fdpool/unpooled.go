package fdpool

import (
	"io/fs"

	"github.com/kauri/kauri/vfs"
)

// Unpooled returns a file system for a few files that must never wait in line. They keep their
// descriptors and pass no gate. If the process has no descriptor for one, a pooled file gives its own up.
func (s *FS) Unpooled() vfs.FS { return unpooled{FS: s.FS, pool: s} }

type unpooled struct {
	vfs.FS
	pool *FS
}

func (u unpooled) Open(path string) (vfs.File, error)   { return u.open(path, u.FS.Open) }
func (u unpooled) Edit(path string) (vfs.File, error)   { return u.open(path, u.FS.Edit) }
func (u unpooled) Create(path string) (vfs.File, error) { return u.open(path, u.FS.Create) }

func (u unpooled) CreateMode(path string, mode fs.FileMode) (vfs.File, error) {
	return u.open(path, u.pool.creator(mode))
}

func (u unpooled) SyncDir(dir string) error {
	return u.pool.withDescriptor(briefPatience, func() error { return u.FS.SyncDir(dir) })
}

func (u unpooled) open(path string, open opener) (file vfs.File, err error) {
	err = u.pool.withDescriptor(briefPatience, func() (err error) {
		file, err = open(path)
		return err
	})
	if err != nil {
		return nil, err
	}
	return unpooledFile{file, &u.pool.smallCalls}, nil
}

// An unpooledFile has its writes and syncs counted for [FS.LongestCalls].
type unpooledFile struct {
	vfs.File
	calls *calls
}

func (f unpooledFile) WriteAt(p []byte, position int64) (int, error) {
	defer f.calls.begin().end()
	return f.File.WriteAt(p, position)
}

func (f unpooledFile) Sync() error {
	defer f.calls.begin().end()
	return f.File.Sync()
}
