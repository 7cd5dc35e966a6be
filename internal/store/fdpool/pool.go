// Package fdpool lets a broker have more files open than it has descriptors. It closes the
// file that has been idle longest, and opens it again by name at its next use.
//
// The rules of [vfs] still hold, because of two precautions:
//
//   - A file is pinned before its name is removed or replaced. It then keeps its descriptor
//     until it is closed, since it could not be opened again.
//   - A file is synced before it loses its descriptor, since the kernel may forget a failed
//     write along with the descriptor. If that sync fails, so does every later Sync, and
//     Close.
//
// When the process has no free descriptor, the pool gives up one of its own, or waits a
// while for one, before it lets a call fail.
//
// A directory's naming lock or a file's lock is taken before FS.mu. Only FS.mu is never
// held across a call to the disk.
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

	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/vfs"
)

// An FS is a file system with a bound on the descriptors of idle files.
type FS struct {
	vfs.FS
	// OnSync, if set before any file is opened, hears how long each sync took.
	OnSync func(took time.Duration)

	limit     int
	lockedDir string // the directory that LockDataDir has locked, or ""

	// naming keeps a file from being opened, unpinned, while its name is taken away. It is
	// held to change a name, and shared to open one. Removing a large file takes long, so
	// directories are spread over many locks by their hash.
	naming [256]iolock.RWMutex

	directories chan struct{} // holds a token for each directory that is open

	mu     sync.Mutex
	byPath map[string][]*file // the open files that are not pinned
	idle   list.List          // of the unpinned *file that have a descriptor, the longest unused first
	open   int                // descriptors in use, those of pinned files included
}

// New returns a file system that uses about limit descriptors of under at most. Pinned
// files can exceed that.
func New(under vfs.FS, limit int) *FS {
	const leastDirectories = 16
	return &FS{
		FS: under, limit: limit, byPath: map[string][]*file{},
		directories: make(chan struct{}, max(limit/8, leastDirectories)),
	}
}

// Open implements [vfs.FS].
func (s *FS) Open(path string) (vfs.File, error) {
	return s.add(&file{path: path, reopen: s.FS.Open, patience: briefPatience}, s.FS.Open)
}

// Edit implements [vfs.FS].
func (s *FS) Edit(path string) (vfs.File, error) { return s.addWritable(path, s.FS.Edit) }

// Create implements [vfs.FS].
func (s *FS) Create(path string) (vfs.File, error) { return s.addWritable(path, s.FS.Create) }

// CreateMode lets [vfs.CreateLike] give a file its mode as it is created.
func (s *FS) CreateMode(path string, mode fs.FileMode) (vfs.File, error) {
	under, ok := s.FS.(interface {
		CreateMode(path string, mode fs.FileMode) (vfs.File, error)
	})
	if !ok {
		return s.Create(path)
	}
	return s.addWritable(path, func(path string) (vfs.File, error) { return under.CreateMode(path, mode) })
}

type opener func(path string) (vfs.File, error)

func (s *FS) addWritable(path string, open opener) (vfs.File, error) {
	return s.add(&file{path: path, reopen: s.FS.Edit, patience: longPatience}, open)
}

// add opens f for the first time.
func (s *FS) add(f *file, open opener) (vfs.File, error) {
	f.fs = s
	s.makeRoom()
	if err := s.withDescriptor(briefPatience, func() error { return s.tryAdd(f, open) }); err != nil {
		return nil, err
	}
	return f, nil
}

func (s *FS) tryAdd(f *file, open opener) error {
	naming := s.namingOf(f.path)
	naming.RLock()
	defer naming.RUnlock()
	under, err := open(f.path)
	if err != nil {
		return err
	}
	f.under = under
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byPath[f.path], f.idleEntry = append(s.byPath[f.path], f), s.idle.PushBack(f)
	s.open++
	return nil
}

func (s *FS) namingOf(path string) *iolock.RWMutex {
	return &s.naming[xxhash.Sum64String(filepath.Dir(path))%uint64(len(s.naming))]
}

// makeRoom closes idle files until one more descriptor fits the limit. The caller holds no lock.
func (s *FS) makeRoom() {
	for s.evictOldest(s.limit) {
	}
}

// evictOldest closes the file that has been idle longest, unless fewer than least
// descriptors are open. It reports whether it found one. The caller holds no lock.
func (s *FS) evictOldest(least int) bool {
	s.mu.Lock()
	if s.open < least || s.idle.Len() == 0 {
		s.mu.Unlock()
		return false
	}
	oldest, _ := s.idle.Remove(s.idle.Front()).(*file)
	oldest.idleEntry = nil
	s.mu.Unlock()
	oldest.evict()
	return true
}

// Remove implements [vfs.FS].
func (s *FS) Remove(path string) error {
	return s.rename("", path, func() error { return s.FS.Remove(path) })
}

// Rename implements [vfs.FS].
func (s *FS) Rename(from, to string) error {
	return s.rename(from, to, func() error { return s.FS.Rename(from, to) })
}

// rename runs a change that takes the name to away from its file, after pinning the files
// of both names. It starts over if another file is opened under one of them meanwhile.
func (s *FS) rename(from, to string, change func() error) error {
	for {
		s.mu.Lock()
		named := slices.Concat(s.byPath[from], s.byPath[to])
		s.mu.Unlock()
		for _, f := range named {
			if err := s.withDescriptor(briefPatience, f.pin); err != nil {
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
func (s *FS) Lock(dir string) (lock io.Closer, err error) {
	err = s.withDescriptor(briefPatience, func() (err error) {
		lock, err = s.lock(dir)
		return err
	})
	return lock, err
}

func (s *FS) lock(dir string) (io.Closer, error) {
	if s.lockedDir != "" && filepath.Dir(dir) == s.lockedDir {
		if covered, err := isUnlocked(dir); covered || err != nil {
			return io.NopCloser(nil), err
		}
	}
	return s.FS.Lock(dir)
}
