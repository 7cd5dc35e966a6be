// Package diskcap makes one directory look like a disk of a given size. A call that would
// take the directory past its cap fails as on a full disk, before it has changed anything.
// A log outlasts a full disk, so this bounds all of its files without knowing what they are.
//
// A file counts as whole blocks, up to the last byte that is written or reserved. What other
// programs do to the directory is noticed only by [Open].
package diskcap

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// blockBytes is the unit in which a file takes space.
const blockBytes = 4 << 10

// nameBytes is a file's share of its directory, which also takes space.
const nameBytes = 64

// LostAndFound is the directory that fsck keeps at the top of a volume. Only root may list it.
const LostAndFound = "lost+found"

// FS is a file system for the paths under one directory, which must be given as clean paths.
type FS struct {
	vfs.FS
	limit int64
	used  atomic.Int64 // changes under mu

	mu      sync.Mutex // guards the entries, and their fields
	entries map[string]*entry
}

// An entry is what a file or a directory is charged for.
type entry struct {
	size, reserved int64
	removed        bool // it may still be open, but is no longer in the directory
}

func (e entry) bytes() int64 {
	if e.removed {
		return 0
	}
	return nameBytes + (max(e.size, e.reserved)+blockBytes-1)&^(blockBytes-1)
}

// Open counts what dir holds. That may be over the limit, and then nothing can grow until enough is removed.
func Open(inner vfs.FS, dir string, limit int64) (*FS, error) {
	c := &FS{FS: inner, limit: limit, entries: map[string]*entry{}}
	return c, c.survey(dir)
}

func (c *FS) survey(path string) error {
	info, err := c.Stat(path)
	if err != nil {
		return err
	}
	if !info.IsDir {
		c.adopt(path, info.Size)
		return nil
	}
	c.adopt(path, blockBytes)
	if filepath.Base(path) == LostAndFound {
		return nil
	}
	names, err := c.List(path)
	for _, name := range names {
		err = errors.Join(err, c.survey(filepath.Join(path, name)))
	}
	return err
}

// Used returns the bytes that the directory takes.
func (c *FS) Used() int64 { return c.used.Load() }

// UsedBy returns the bytes that one file takes, or 0 if it does not exist.
func (c *FS) UsedBy(path string) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[path]; e != nil {
		return e.bytes()
	}
	return 0
}

// UsedByAll returns the bytes that the files and directories with matching paths take.
func (c *FS) UsedByAll(matches func(path string) bool) (bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for path, e := range c.entries {
		if matches(path) {
			bytes += e.bytes()
		}
	}
	return bytes
}

// Space implements [vfs.FS], with no more free than the cap leaves.
func (c *FS) Space(dir string) (vfs.Space, error) {
	space, err := c.FS.Space(dir)
	space.Free = min(space.Free, c.Left())
	return space, err
}

// Left returns how many more bytes the cap allows.
func (c *FS) Left() int64 { return max(c.limit-c.Used(), 0) }

// Create implements [vfs.FS].
func (c *FS) Create(path string) (vfs.File, error) { return c.create(path, c.FS.Create) }

// CreateMode passes on the method that [vfs.CreateLike] looks for.
func (c *FS) CreateMode(path string, mode fs.FileMode) (vfs.File, error) {
	return c.create(path, func(path string) (vfs.File, error) { return manifest.CreateMode(c.FS, path, mode) })
}

func (c *FS) create(path string, create func(path string) (vfs.File, error)) (vfs.File, error) {
	if err := c.checkRoom("open", path, entry{}.bytes()); err != nil {
		return nil, err
	}
	inner, err := create(path)
	if err != nil {
		return nil, err
	}
	f := &file{File: inner, fs: c, path: path, entry: c.adopt(path, 0)}
	f.shrink(func(e *entry) { e.size, e.reserved = 0, 0 }) // an existing file has been emptied
	return f, nil
}

// Edit implements [vfs.FS].
func (c *FS) Edit(path string) (vfs.File, error) {
	inner, err := c.FS.Edit(path)
	if err != nil {
		return nil, err
	}
	return &file{File: inner, fs: c, path: path, entry: c.adopt(path, 0)}, nil
}

// Mkdir implements [vfs.FS].
func (c *FS) Mkdir(path string) error {
	if err := c.checkRoom("mkdir", path, entry{size: blockBytes}.bytes()); err != nil {
		return err
	}
	if err := c.FS.Mkdir(path); err != nil {
		return err
	}
	c.adopt(path, blockBytes)
	return nil
}

// Remove implements [vfs.FS].
func (c *FS) Remove(path string) error {
	err := c.FS.Remove(path)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.forget(path)
	}
	return err
}

// Rename implements [vfs.FS] for files.
func (c *FS) Rename(from, to string) error {
	if err := c.FS.Rename(from, to); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	moved := c.entries[from]
	delete(c.entries, from)
	c.forget(to)
	if moved != nil {
		c.entries[to] = moved
	}
	return nil
}

// adopt returns the entry of a path that exists, and makes one of the given size if there is none.
func (c *FS) adopt(path string, size int64) *entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[path]
	if e == nil {
		e = &entry{size: size}
		c.entries[path] = e
		c.used.Add(e.bytes())
	}
	return e
}

// forget gives back the space of a path that is gone. The caller holds the mutex.
func (c *FS) forget(path string) {
	if e := c.entries[path]; e != nil {
		c.used.Add(-e.bytes())
		e.removed = true
		delete(c.entries, path)
	}
}

func (c *FS) checkRoom(op, path string, bytes int64) error {
	if bytes > 0 && bytes > c.limit-c.Used() {
		return &fs.PathError{Op: op, Path: path, Err: fmt.Errorf("the directory is capped at %d bytes: %w", c.limit, syscall.ENOSPC)}
	}
	return nil
}
