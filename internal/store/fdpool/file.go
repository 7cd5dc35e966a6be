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
	"sync"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// A file has a descriptor while it is in use.
type file struct {
	vfs.File // nil; it only lends the seal
	fs       *FS
	path     string
	reopen   opener
	patience time.Duration // how long reopen may wait for a descriptor
	dirty    atomic.Bool

	mu       sync.RWMutex // shared to use under, and held to open or close it
	under    vfs.File
	identity fs.FileInfo // as it was closed
	failure  error       // of the sync before that
	gone     error       // why it can no longer be used
	kept     bool

	place *list.Element // among the idle; guarded by fs.mu
}

// acquire returns with mu shared, unless it fails.
func (f *file) acquire() (vfs.File, error) {
	for {
		if f.mu.RLock(); f.under != nil {
			f.touch()
			return f.under, nil
		}
		f.mu.RUnlock()
		f.fs.makeRoom()
		err := f.fs.withDescriptor(f.patience, func() error {
			f.mu.Lock()
			defer f.mu.Unlock()
			return f.restore()
		})
		if err != nil {
			return nil, err
		}
	}
}

// touch needs mu, at least shared.
func (f *file) touch() {
	s := f.fs
	s.mu.Lock()
	defer s.mu.Unlock()
	if f.place != nil {
		s.idle.MoveToBack(f.place)
	}
}

// restore needs mu. The name cannot change meanwhile, since keep comes first.
func (f *file) restore() error {
	if f.under != nil || f.gone != nil {
		return f.gone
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
	f.under, f.place = under, s.idle.PushBack(f)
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
	if f.under == nil || f.kept {
		return
	}
	// The mark is written after each sync and is only a lower bound. What must
	// last is written again, and synced at once.
	if f.dirty.Swap(false) && filepath.Base(f.path) != manifest.MarkName {
		f.failure = cmp.Or(f.failure, f.under.Sync())
	}
	f.identity = identify(f.under)
	f.failure = cmp.Or(f.failure, f.release())
}

// release needs mu.
func (f *file) release() error {
	under, s := f.under, f.fs
	s.mu.Lock()
	f.leaveIdle()
	f.under = nil
	s.open--
	s.mu.Unlock()
	return under.Close()
}

// leaveIdle and forgetName need fs.mu.
func (f *file) leaveIdle() {
	if f.place != nil {
		f.fs.idle.Remove(f.place)
		f.place = nil
	}
}

func (f *file) forgetName() {
	byPath := f.fs.byPath
	if byPath[f.path] = slices.DeleteFunc(byPath[f.path], func(other *file) bool { return other == f }); len(byPath[f.path]) == 0 {
		delete(byPath, f.path)
	}
}

// keep gives the file a descriptor for good. It fails only if there is none to be had.
func (f *file) keep() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.restore()
	if manifest.OutOfDescriptors(err) {
		return err
	}
	f.gone, f.kept = err, true
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	f.leaveIdle()
	f.forgetName()
	return nil
}

func (f *file) Close() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if errors.Is(f.gone, fs.ErrClosed) {
		return f.gone
	}
	if f.gone = (&fs.PathError{Op: "use", Path: f.path, Err: fs.ErrClosed}); f.under != nil {
		err = f.release()
	}
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	f.forgetName()
	return cmp.Or(f.failure, err)
}

func with[T any](f *file, use func(vfs.File) (T, error)) (none T, _ error) {
	under, err := f.acquire()
	if err != nil {
		return none, err
	}
	defer f.mu.RUnlock()
	return use(under)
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
		return cmp.Or(f.failure, under.Sync())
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

// OSFile returns a file that may be closed at any time.
func (f *file) OSFile() *os.File {
	native, _ := with(f, func(under vfs.File) (*os.File, error) { return under.OSFile(), nil }) // a read will tell
	return native
}
