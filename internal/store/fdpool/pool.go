package fdpool

import (
	"container/list"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/internal/store/diskgate"
	"github.com/kauri/kauri/internal/store/groupsync"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// These are the places that each gate has for one topic.
const (
	readsPerTopic   = 32
	changesPerTopic = 16
	syncsPerTopic   = 16
)

// An FS is a file system with bounds on its descriptors and threads.
type FS struct {
	vfs.FS
	// OnSync, if set before any file is opened, hears how long each sync of a file took.
	OnSync func(took time.Duration)
	// LockMode, if set before LockDataDir, is the mode of the file that it may create.
	LockMode fs.FileMode

	limit     int
	readsBack bool // reading back finds a write that failed while its file was closed
	gates     gates
	favored   string

	smallCalls, otherCalls calls // see [FS.LongestCalls]

	// LockDataDir sets these.
	root     string           // the data directory with a final separator, or ""
	locksAll bool             // its lock stands for those of the directories in it
	group    *groupsync.Group // nil if syncs cannot be shared
	volume   uint64           // the device that group syncs

	mu       sync.Mutex
	changed  sync.Cond          // a rename or the sync of a leaving file has ended
	byPath   map[string][]*file // the open files that are not pinned
	renaming map[string]bool    // the names that are being taken away or given
	queue    list.List          // of the *file that may lose their descriptor, in the order in which they are looked at
	open     int                // descriptors in use, those of pinned and leaving files included
	leaving  int                // files that are being synced so that they can lose their descriptor
	backedUp atomic.Bool        // no file can go until one of those has left
	scarce   atomic.Bool        // at some time half of the limit was in use, or the process had no descriptor left
}

type gates struct {
	reads, changes, syncs *diskgate.Gate
	// releases is for the calls that free a descriptor. The other gates may be full of calls that wait for one.
	releases *diskgate.Gate
}

// New returns a file system that uses about limit descriptors of under at most. Pinned
// files and calls in progress can exceed that.
func New(under vfs.FS, limit int) *FS {
	s := &FS{
		FS: under, limit: limit, readsBack: !vfs.IsOS(under) || kernelKeepsWriteErrors(),
		gates:  gates{diskgate.New(readsPerTopic), diskgate.New(changesPerTopic), diskgate.New(syncsPerTopic), diskgate.New(syncsPerTopic)},
		byPath: map[string][]*file{}, renaming: map[string]bool{},
	}
	s.changed.L = &s.mu
	return s
}

// LockDataDir locks a data directory, and on Linux with it every directory in it, with one descriptor.
// It takes Kafka's lock on the file .lock, which [vfs.FS.Lock] looks for in a log's parent directory.
// Syncs on the directory's volume are shared until the lock is closed. No other call may run beside it.
func (s *FS) LockDataDir(dir string) (io.Closer, error) {
	const separator = string(filepath.Separator)
	s.root = strings.TrimSuffix(filepath.Clean(dir), separator) + separator
	if !vfs.IsOS(s.FS) {
		return io.NopCloser(nil), nil
	}
	return s.lockDataDir(dir)
}

// Favor lets the calls in one directory of the data directory wait behind no others. It is for a log
// that must stay quick, and makes few calls at a time. No other call may run beside it.
func (s *FS) Favor(dir string) { s.favored = filepath.Clean(dir) }

// A route is how the calls in one directory reach the disk.
type route struct {
	gates
	dir     string
	favored bool // it has no gates
}

// routeTo returns the route for a file or directory.
func (s *FS) routeTo(path string) route {
	dir := path
	if inRoot, ok := strings.CutPrefix(path, s.root); !ok || s.root == "" {
		dir = filepath.Dir(path)
	} else if end := strings.IndexByte(inRoot, filepath.Separator); end >= 0 {
		dir = path[:len(s.root)+end]
	}
	if dir == s.favored {
		return route{dir: dir, favored: true}
	}
	return route{gates: s.gates, dir: dir}
}

func (r route) read() diskgate.Pass   { return r.reads.Enter(r.dir) }
func (r route) change() diskgate.Pass { return r.changes.Enter(r.dir) }
func (r route) sync() diskgate.Pass   { return r.syncs.Enter(r.dir) }
func (r route) free() diskgate.Pass   { return r.releases.Enter(r.dir) }

// Open implements [vfs.FS].
func (s *FS) Open(path string) (vfs.File, error) { return s.add(path, false, s.FS.Open) }

// Edit implements [vfs.FS].
func (s *FS) Edit(path string) (vfs.File, error) { return s.add(path, true, s.FS.Edit) }

// Create implements [vfs.FS].
func (s *FS) Create(path string) (vfs.File, error) { return s.add(path, true, s.FS.Create) }

// CreateMode lets [vfs.CreateLike] give a file its mode as it is created.
func (s *FS) CreateMode(path string, mode fs.FileMode) (vfs.File, error) {
	return s.add(path, true, s.creator(mode))
}

type opener func(path string) (vfs.File, error)

func (s *FS) creator(mode fs.FileMode) opener {
	return func(path string) (vfs.File, error) { return manifest.CreateMode(s.FS, path, mode) }
}

// add opens a file for the first time.
func (s *FS) add(path string, writable bool, open opener) (vfs.File, error) {
	f := &file{fs: s, route: s.routeTo(path), path: path, writable: writable, firstOpen: open}
	f.idle.L = &f.mu
	// The mark is nearly always unsynced, and is then only a lower bound, so it is never worth a sync.
	f.readsBack = s.readsBack || filepath.Base(path) == manifest.MarkName
	pass := f.enter()
	if writable {
		f.awaitRoom()
	}
	for _, other := range s.name(f) {
		other.stopReadingBack()
		f.stopReadingBack()
	}
	_, err := f.acquire(briefPatience)
	pass.Leave()
	if err != nil {
		_ = f.Close() // it has no descriptor
		return nil, err
	}
	f.release()
	return f, nil
}

// name enters a file under its path. If it is writable, name returns the others there that are.
func (s *FS) name(f *file) (otherWriters []*file) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.renaming[f.path] {
		s.changed.Wait()
	}
	for _, other := range s.byPath[f.path] {
		if f.writable && other.writable {
			otherWriters = append(otherWriters, other)
		}
	}
	s.byPath[f.path] = append(s.byPath[f.path], f)
	return otherWriters
}

// forget takes a file out of byPath and the queue.
func (s *FS) forget(f *file) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dequeue(f)
	s.byPath[f.path] = slices.DeleteFunc(s.byPath[f.path], func(other *file) bool { return other == f })
	if len(s.byPath[f.path]) == 0 {
		delete(s.byPath, f.path)
	}
}

// Remove implements [vfs.FS].
func (s *FS) Remove(path string) error {
	return s.rename(path, path, func() error { return s.FS.Remove(path) })
}

// Rename implements [vfs.FS].
func (s *FS) Rename(from, to string) error {
	return s.rename(from, to, func() error { return s.FS.Rename(from, to) })
}

// rename runs a change that takes names from their files, after pinning those files.
// No file is opened under either name meanwhile.
func (s *FS) rename(from, to string, change func() error) error {
	defer s.routeTo(to).change().Leave()
	s.mu.Lock()
	for s.renaming[from] || s.renaming[to] {
		s.changed.Wait()
	}
	s.renaming[from], s.renaming[to] = true, true
	named := slices.Concat(s.byPath[from], s.byPath[to])
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.renaming, from)
		delete(s.renaming, to)
		s.changed.Broadcast()
	}()
	for _, f := range named {
		if err := f.pin(); err != nil {
			return err
		}
	}
	return change()
}

// Mkdir implements [vfs.FS].
func (s *FS) Mkdir(path string) error {
	defer s.routeTo(path).change().Leave()
	return s.FS.Mkdir(path)
}

// MkdirMode lets [vfs.WithMode] give a directory its mode as it is made.
func (s *FS) MkdirMode(path string, mode fs.FileMode) error {
	under, err := vfs.WithMode(s.FS, mode)
	if err != nil {
		return err
	}
	defer s.routeTo(path).change().Leave()
	return under.Mkdir(path)
}

// Stat implements [vfs.FS].
func (s *FS) Stat(path string) (vfs.Info, error) {
	defer s.routeTo(path).read().Leave()
	return s.FS.Stat(path)
}

// Space implements [vfs.FS].
func (s *FS) Space(dir string) (vfs.Space, error) {
	defer s.routeTo(dir).read().Leave()
	return s.FS.Space(dir)
}

// List implements [vfs.FS].
func (s *FS) List(dir string) (names []string, err error) {
	defer s.routeTo(dir).read().Leave()
	err = s.withDescriptor(briefPatience, func() (err error) {
		names, err = s.FS.List(dir)
		return err
	})
	return names, err
}

// Lock implements [vfs.FS].
func (s *FS) Lock(dir string) (lock io.Closer, err error) {
	defer s.routeTo(dir).read().Leave()
	err = s.withDescriptor(briefPatience, func() (err error) {
		lock, err = s.lock(dir)
		return err
	})
	return lock, err
}

func (s *FS) lock(dir string) (io.Closer, error) {
	if s.locksAll && filepath.Dir(dir) == filepath.Clean(s.root) {
		if covered, err := isUnlocked(dir); covered || err != nil {
			return io.NopCloser(nil), err
		}
	}
	return s.FS.Lock(dir)
}
