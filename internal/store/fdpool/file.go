package fdpool

import (
	"cmp"
	"container/list"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// A file is a vfs.File that may lose its descriptor between calls.
type file struct {
	vfs.File // nil; embedding it supplies the interface's unexported method
	fs       *FS
	path     string
	reopen   opener
	patience time.Duration // how long reopen may wait for a descriptor
	dirty    atomic.Bool   // it was changed since the last sync

	mu        iolock.RWMutex // shared to use under, and held to open or close it
	under     vfs.File       // nil while the file has no descriptor
	identity  fs.FileInfo    // taken at eviction, to notice if the name is given to another file
	lostWrite error          // from the sync or the close at an eviction
	unusable  error          // why the file cannot be opened again
	pinned    bool

	idleEntry *list.Element // in fs.idle, or nil; guarded by fs.mu
}

// with calls use with the file's descriptor, after opening it again if it was evicted.
func with[T any](f *file, use func(vfs.File) (T, error)) (none T, _ error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	for f.under == nil {
		f.mu.RUnlock()
		f.fs.makeRoom()
		err := f.fs.withDescriptor(f.patience, func() error {
			f.mu.Lock()
			defer f.mu.Unlock()
			return f.reopenLocked()
		})
		f.mu.RLock()
		if err != nil {
			return none, err
		}
	}
	f.touch()
	return use(f.under)
}

// touch makes the file the last to be evicted.
func (f *file) touch() {
	s := f.fs
	s.mu.Lock()
	defer s.mu.Unlock()
	if f.idleEntry != nil {
		s.idle.MoveToBack(f.idleEntry)
	}
}

// reopenLocked gives the file a descriptor if it has none. The caller holds mu, so the name
// cannot change meanwhile: a rename pins the file first.
func (f *file) reopenLocked() error {
	if f.under != nil || f.unusable != nil {
		return f.unusable
	}
	under, err := f.reopen(f.path)
	if err != nil {
		return err
	}
	if f.identity != nil && !os.SameFile(f.identity, identify(under)) {
		return errors.Join(fmt.Errorf("%s has been replaced by another program", f.path), under.Close())
	}
	s := f.fs
	s.mu.Lock()
	defer s.mu.Unlock()
	f.under, f.idleEntry = under, s.idle.PushBack(f)
	s.open++
	return nil
}

func identify(under vfs.File) (info fs.FileInfo) {
	if native := under.OSFile(); native != nil {
		info, _ = native.Stat() // without it there is no check
	}
	return info
}

func (f *file) evict() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.under == nil || f.pinned {
		return
	}
	// The mark is nearly always dirty, since it is advanced after each sync of its log. It
	// needs no sync here: an advance is only a lower bound, and a commit syncs itself.
	if f.dirty.Swap(false) && filepath.Base(f.path) != manifest.MarkName {
		f.lostWrite = cmp.Or(f.lostWrite, f.under.Sync())
	}
	f.identity = identify(f.under)
	f.lostWrite = cmp.Or(f.lostWrite, f.release())
}

// release closes the descriptor. The caller holds mu.
func (f *file) release() error {
	under, s := f.under, f.fs
	s.mu.Lock()
	f.leaveIdle()
	f.under = nil
	s.open--
	s.mu.Unlock()
	return under.Close()
}

// leaveIdle takes the file off the list for eviction. The caller holds fs.mu.
func (f *file) leaveIdle() {
	if f.idleEntry != nil {
		f.fs.idle.Remove(f.idleEntry)
		f.idleEntry = nil
	}
}

// forgetName takes the file out of fs.byPath. The caller holds fs.mu.
func (f *file) forgetName() {
	byPath := f.fs.byPath
	byPath[f.path] = slices.DeleteFunc(byPath[f.path], func(other *file) bool { return other == f })
	if len(byPath[f.path]) == 0 {
		delete(byPath, f.path)
	}
}

// pin gives the file a descriptor until it is closed. It fails only if no descriptor is
// free. Any other failure to open the file is left for its next use to report.
func (f *file) pin() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.reopenLocked()
	if manifest.OutOfDescriptors(err) {
		return err
	}
	f.unusable, f.pinned = err, true
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	f.leaveIdle()
	f.forgetName()
	return nil
}

func (f *file) Close() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if errors.Is(f.unusable, fs.ErrClosed) {
		return f.unusable
	}
	f.unusable = &fs.PathError{Op: "use", Path: f.path, Err: fs.ErrClosed}
	if f.under != nil {
		err = f.release()
	}
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	f.forgetName()
	return cmp.Or(f.lostWrite, err)
}

func (f *file) do(use func(vfs.File) error) error {
	_, err := with(f, func(under vfs.File) (struct{}, error) { return struct{}{}, use(under) })
	return err
}

func (f *file) ReadAt(p []byte, position int64) (int, error) {
	return with(f, func(under vfs.File) (int, error) { return under.ReadAt(p, position) })
}

func (f *file) WriteAt(p []byte, position int64) (int, error) {
	return with(f, func(under vfs.File) (int, error) {
		defer f.dirty.Store(true)
		return under.WriteAt(p, position)
	})
}

func (f *file) Truncate(size int64) error {
	return f.do(func(under vfs.File) error {
		defer f.dirty.Store(true)
		return under.Truncate(size)
	})
}

func (f *file) Sync() error {
	return f.do(func(under vfs.File) error {
		if onSync, began := f.fs.OnSync, time.Now(); onSync != nil {
			defer func() { onSync(time.Since(began)) }()
		}
		f.dirty.Store(false)
		return cmp.Or(f.lostWrite, under.Sync())
	})
}

func (f *file) Reserve(position, length int64) error {
	return f.do(func(under vfs.File) error { return under.Reserve(position, length) })
}

func (f *file) StartWriteback(position, length int64) {
	_ = f.do(func(under vfs.File) error { under.StartWriteback(position, length); return nil }) // it is only a hint
}

func (f *file) Size() (int64, error)      { return with(f, vfs.File.Size) }
func (f *file) Map() (vfs.Mapping, error) { return with(f, vfs.File.Map) }

// OSFile returns a file that the pool may close at any time.
func (f *file) OSFile() *os.File {
	native, _ := with(f, func(under vfs.File) (*os.File, error) { return under.OSFile(), nil }) // the caller falls back to a read, which reports the error
	return native
}
