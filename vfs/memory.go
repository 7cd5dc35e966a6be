package vfs

import (
	"io"
	"io/fs"
	"maps"
	"math"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Memory is a file system for tests. It knows which changes are durable, so it
// can show what a power cut would leave ([Memory.Crash]); it can also fail any
// call ([Memory.Intercept]) and fill up ([Memory.SetCapacity]).
//
// Paths may use slashes or the system's separator, and relative ones start at
// the root. There are no links, permissions or sparse files.
type Memory struct {
	mu       sync.Mutex // guards the rest, and every node, file and mapping
	root     *node
	hook     func(Op) error
	capacity int64
	used     int64
	handles  int
}

// NewMemory returns a file system with an empty root and no limit on space.
func NewMemory() *Memory {
	return &Memory{root: &node{dir: newDirectory(), modTime: time.Now()}}
}

// SetCapacity limits the bytes that files may hold or reserve; 0 is no limit.
// Growth beyond it fails with [syscall.ENOSPC], a write after storing what
// fits. Overwriting needs no space, and a new name needs some to be free.
func (m *Memory) SetCapacity(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.capacity = bytes
}

// Used returns the bytes that files hold or reserve. A removed file counts
// until its last handle or mapping is closed.
func (m *Memory) Used() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.used
}

// OpenHandles returns the number of open files and live mappings.
func (m *Memory) OpenHandles() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.handles
}

func (*Memory) sealed() {}

// Open implements [FS].
func (m *Memory) Open(path string) (File, error) { return m.open(OpOpen, path) }

// Edit implements [FS].
func (m *Memory) Edit(path string) (File, error) { return m.open(OpEdit, path) }

// Create implements [FS].
func (m *Memory) Create(path string) (File, error) { return m.open(OpCreate, path) }

func (m *Memory) open(kind OpKind, path string) (file File, err error) {
	err = m.do(kind, path, func(path string) error {
		n, err := m.find(path)
		switch {
		case err != nil && kind == OpCreate:
			n, err = m.add(path, nil)
		case err == nil && n.dir != nil:
			err = syscall.EISDIR
		case kind == OpCreate:
			err = m.truncate(n, 0)
		}
		if err != nil {
			return err
		}
		m.hold(n)
		file = &memoryFile{fs: m, node: n, writable: kind != OpOpen}
		return nil
	})
	return file, err
}

// Mkdir implements [FS].
func (m *Memory) Mkdir(path string) error {
	return m.do(OpMkdir, path, func(path string) error {
		if _, err := m.find(path); err == nil {
			return syscall.EEXIST
		}
		_, err := m.add(path, newDirectory())
		return err
	})
}

// Remove implements [FS]. Like the real one, it also takes an empty directory.
func (m *Memory) Remove(path string) error {
	return m.do(OpRemove, path, func(path string) error {
		n, err := m.find(path)
		switch {
		case err != nil:
			return err
		case n == m.root:
			return syscall.EBUSY
		case n.dir != nil && len(n.dir.entries) > 0:
			return syscall.ENOTEMPTY
		}
		n.parent.move(n, "")
		m.unlink(n)
		return nil
	})
}

// Rename implements [FS]. It refuses to leave the directory, since [FS] does
// not say what a crash would do to such a move.
func (m *Memory) Rename(from, to string) error {
	return m.do(OpRename, from, func(from string) error {
		n, err := m.find(from)
		if err != nil {
			return err
		}
		dir, name := path.Split(clean(to))
		parent, err := m.findDir(dir)
		if err != nil {
			return err
		}
		replaced := parent.dir.entries[name]
		switch {
		case parent != n.parent:
			return syscall.EXDEV
		case name == "" || replaced != nil && replaced.dir != nil:
			return syscall.EEXIST
		case replaced != nil && n.dir != nil:
			return syscall.ENOTDIR
		case replaced == n:
			return nil
		case replaced != nil:
			m.unlink(replaced)
		}
		parent.move(n, name)
		return nil
	})
}

// List implements [FS].
func (m *Memory) List(dir string) (names []string, err error) {
	err = m.doDir(OpList, dir, func(n *node) error {
		names = slices.Sorted(maps.Keys(n.dir.entries))
		return nil
	})
	return names, err
}

// Stat implements [FS].
func (m *Memory) Stat(path string) (info Info, err error) {
	err = m.do(OpStat, path, func(path string) error {
		n, err := m.find(path)
		if err == nil {
			info = Info{Size: n.data.cache.size, ModTime: n.modTime, IsDir: n.dir != nil}
		}
		return err
	})
	return info, err
}

// Space implements [FS]. It counts as an [OpStat].
func (m *Memory) Space(dir string) (space Space, err error) {
	err = m.doDir(OpStat, dir, func(*node) error {
		space.Free = m.free()
		space.Total = max(m.capacity, space.Free)
		return nil
	})
	return space, err
}

// SyncDir implements [FS].
func (m *Memory) SyncDir(dir string) error {
	return m.doDir(OpSyncDir, dir, func(n *node) error {
		n.dir.pending = nil
		return nil
	})
}

// Lock implements [FS].
func (m *Memory) Lock(dir string) (io.Closer, error) {
	lock := &memoryLock{fs: m, path: dir}
	err := m.doDir(OpLock, dir, func(n *node) error {
		if n.dir.locked {
			return ErrLocked
		}
		n.dir.locked, lock.dir = true, n.dir
		return nil
	})
	if err != nil {
		return nil, err
	}
	return lock, nil
}

type memoryLock struct {
	fs     *Memory
	path   string
	dir    *directory // nil if the hook skipped the call
	closed bool
}

func (l *memoryLock) Close() error {
	l.fs.mu.Lock()
	defer l.fs.mu.Unlock()
	if l.closed {
		return pathError("unlock", l.path, fs.ErrClosed)
	}
	l.closed = true
	if l.dir != nil {
		l.dir.locked = false
	}
	return nil
}

// do runs call on the cleaned path, under the lock, if the hook lets it.
func (m *Memory) do(kind OpKind, path string, call func(path string) error) error {
	cleaned := clean(path)
	m.mu.Lock()
	defer m.mu.Unlock()
	err := m.ask(kind, func() string { return cleaned })
	switch {
	case err != nil:
	case path == "":
		err = syscall.ENOENT
	default:
		err = call(cleaned)
	}
	return pathError(kind, path, err)
}

func (m *Memory) doDir(kind OpKind, dir string, call func(*node) error) error {
	return m.do(kind, dir, func(dir string) error {
		n, err := m.findDir(dir)
		if err != nil {
			return err
		}
		return call(n)
	})
}

func clean(name string) string {
	name = filepath.ToSlash(name[len(filepath.VolumeName(name)):])
	if !path.IsAbs(name) {
		name = "/" + name
	}
	return path.Clean(name)
}

func (m *Memory) find(path string) (*node, error) {
	n := m.root
	for name := range strings.SplitSeq(path, "/") {
		if name == "" {
			continue
		}
		if n.dir == nil {
			return nil, syscall.ENOTDIR
		}
		if n = n.dir.entries[name]; n == nil {
			return nil, syscall.ENOENT
		}
	}
	return n, nil
}

func (m *Memory) findDir(path string) (*node, error) {
	n, err := m.find(path)
	if err == nil && n.dir == nil {
		return nil, syscall.ENOTDIR
	}
	return n, err
}

// add makes a node at a path that is free: a file if dir is nil.
func (m *Memory) add(at string, dir *directory) (*node, error) {
	parentPath, name := path.Split(at)
	parent, err := m.findDir(parentPath)
	if err != nil {
		return nil, err
	}
	if m.free() == 0 {
		return nil, syscall.ENOSPC
	}
	n := &node{parent: parent, dir: dir, modTime: time.Now()}
	parent.move(n, name)
	return n, nil
}

func (m *Memory) free() int64 {
	if m.capacity == 0 {
		return math.MaxInt64
	}
	return max(0, m.capacity-m.used)
}

// allocate sets the space that a file takes, if there is room for it.
func (m *Memory) allocate(n *node, bytes int64) error {
	switch {
	case bytes < 0:
		return syscall.EINVAL
	case bytes > maxFileBytes:
		return syscall.EFBIG
	case bytes-n.data.allocated > m.free():
		return syscall.ENOSPC
	}
	m.used += bytes - n.data.allocated
	n.data.allocated = bytes
	return nil
}

func (m *Memory) hold(n *node) {
	m.handles++
	n.handles++
}

func (m *Memory) release(n *node) {
	m.handles--
	n.handles--
	m.reclaim(n)
}

func (m *Memory) unlink(n *node) {
	n.removed = true
	m.reclaim(n)
}

// reclaim frees the space of a removed file that nobody has open. It leaves the node's
// contents alone, since a crash may bring the file back.
func (m *Memory) reclaim(n *node) {
	if n.removed && n.handles == 0 {
		m.used -= n.data.allocated
	}
}
