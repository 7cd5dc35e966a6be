// Package fdpool lets a broker have more files open than it has descriptors. It
// closes the one that has been idle longest, and opens it again at its next use.
//
// The rules of [vfs] still hold:
//
//   - A file keeps its descriptor once its name is removed or replaced.
//   - A file is synced before it loses its descriptor, since the kernel may
//     forget a failed write with it. Every later Sync, and Close, reports it.
package fdpool

import (
	"container/list"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/kauri/kauri/vfs"
)

// An FS is a file system with a bound on the descriptors of idle files.
type FS struct {
	vfs.FS
	// OnSync, if set before any file is opened, hears how long each sync took.
	OnSync func(took time.Duration)

	limit   int
	guarded string // a directory whose one lock stands for those of all within it

	// naming is held to change a name, and shared to open one. Directories share
	// these by their hash, since to remove a large file takes long.
	naming [256]sync.RWMutex

	mu     sync.Mutex
	byPath map[string][]*file
	idle   list.List // of *file with a descriptor, the longest unused first
	open   int
}

// New returns under, with about limit descriptors at most.
func New(under vfs.FS, limit int) *FS {
	return &FS{FS: under, limit: limit, byPath: map[string][]*file{}}
}

// Open implements [vfs.FS].
func (s *FS) Open(path string) (vfs.File, error) { return s.add(path, s.FS.Open, s.FS.Open) }

// Edit implements [vfs.FS].
func (s *FS) Edit(path string) (vfs.File, error) { return s.add(path, s.FS.Edit, s.FS.Edit) }

// Create implements [vfs.FS].
func (s *FS) Create(path string) (vfs.File, error) { return s.add(path, s.FS.Create, s.FS.Edit) }

// CreateMode lets [vfs.CreateLike] give a file its mode as it is created.
func (s *FS) CreateMode(path string, mode fs.FileMode) (vfs.File, error) {
	under, ok := s.FS.(interface {
		CreateMode(path string, mode fs.FileMode) (vfs.File, error)
	})
	if !ok {
		return s.Create(path)
	}
	return s.add(path, func(path string) (vfs.File, error) { return under.CreateMode(path, mode) }, s.FS.Edit)
}

type opener func(path string) (vfs.File, error)

func (s *FS) add(path string, open, reopen opener) (vfs.File, error) {
	s.makeRoom()
	naming := s.namingOf(path)
	naming.RLock()
	defer naming.RUnlock()
	under, err := open(path)
	if err != nil {
		return nil, err
	}
	f := &file{fs: s, reopen: reopen, under: under, path: path}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byPath[path], f.place = append(s.byPath[path], f), s.idle.PushBack(f)
	s.open++
	return f, nil
}

func (s *FS) namingOf(path string) *sync.RWMutex {
	return &s.naming[xxhash.Sum64String(filepath.Dir(path))%uint64(len(s.naming))]
}

// makeRoom must be called with no lock held.
func (s *FS) makeRoom() {
	for {
		s.mu.Lock()
		if s.open < s.limit || s.idle.Len() == 0 {
			s.mu.Unlock()
			return
		}
		oldest, _ := s.idle.Remove(s.idle.Front()).(*file)
		oldest.place = nil
		s.mu.Unlock()
		oldest.evict()
	}
}

// Remove implements [vfs.FS].
func (s *FS) Remove(path string) error {
	return s.rename("", path, func() error { return s.FS.Remove(path) })
}

// Rename implements [vfs.FS].
func (s *FS) Rename(from, to string) error {
	return s.rename(from, to, func() error { return s.FS.Rename(from, to) })
}

// rename runs a change that takes the name to from its file. The files of both
// names keep their descriptors from then on, as they could not be found again.
func (s *FS) rename(from, to string, change func() error) error {
	for {
		s.mu.Lock()
		named := slices.Concat(s.byPath[from], s.byPath[to])
		s.mu.Unlock()
		for _, f := range named {
			if err := f.keep(); err != nil {
				return err
			}
		}
		if done, err := s.changeIfUnused(from, to, change); done {
			return err
		}
	}
}

func (s *FS) changeIfUnused(from, to string, change func() error) (bool, error) {
	naming := s.namingOf(to)
	naming.Lock()
	defer naming.Unlock()
	s.mu.Lock()
	used := len(s.byPath[from])+len(s.byPath[to]) > 0
	s.mu.Unlock()
	if used {
		return false, nil
	}
	return true, change()
}

// Lock implements [vfs.FS].
func (s *FS) Lock(dir string) (io.Closer, error) {
	if s.guarded != "" && filepath.Dir(dir) == s.guarded {
		if covered, err := isUnlocked(dir); covered || err != nil {
			return io.NopCloser(nil), err
		}
	}
	return s.FS.Lock(dir)
}
