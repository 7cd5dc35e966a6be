package fdpool

import (
	"cmp"
	"container/list"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/internal/store/diskgate"
	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// A file is a vfs.File that may lose its descriptor between calls.
type file struct {
	vfs.File // nil; embedding it supplies the interface's unexported method
	route
	fs       *FS
	path     string
	writable bool
	appends  atomic.Bool // set at the first Reserve, which a log calls for its last segment

	syncing iolock.Mutex // the kernel tells only one of two syncs of an error
	writing iolock.Mutex // held to change the bytes, and to read them back

	identified sync.Once
	identity   identity // to notice if the name is given to another file

	mu        sync.Mutex
	idle      sync.Cond // switching has ended, or users has reached zero
	under     vfs.File  // nil while the file has no descriptor
	firstOpen opener    // nil once it has succeeded
	switching bool      // the descriptor is being opened or closed
	users     int       // calls that are using under
	used      bool      // since the queue last looked at the file
	pinned    bool
	unusable  error // why the file cannot be opened again

	unsynced    unsynced
	changeCount int64
	readsBack   bool  // if not, any change makes the file keep its descriptor until a sync
	lostWrite   error // from a sync, read or close that no caller asked for

	queued *list.Element // in fs.queue, or nil; guarded by fs.mu
}

// enter passes the gate for opening the file.
func (f *file) enter() diskgate.Pass {
	if f.writable {
		return f.change()
	}
	return f.read()
}

func (f *file) patience() time.Duration {
	if f.writable {
		return longPatience
	}
	return briefPatience
}

// acquire returns the file's descriptor, which stays open until release. The caller has passed a gate.
func (f *file) acquire(patience time.Duration) (under vfs.File, err error) {
	err = f.fs.withDescriptor(patience, func() (err error) {
		under, err = f.tryAcquire()
		return err
	})
	return under, err
}

func (f *file) tryAcquire() (vfs.File, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.switching {
		f.idle.Wait()
	}
	if f.unusable != nil {
		return nil, f.unusable
	}
	if f.under == nil {
		f.switching = true
		f.mu.Unlock()
		under, err := f.open()
		f.mu.Lock()
		f.switching = false
		f.idle.Broadcast()
		if err != nil {
			return nil, err
		}
		f.under, f.firstOpen = under, nil
	}
	f.users++
	f.used = true
	return f.under, nil
}

func (f *file) release() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.users--
	if f.users == 0 {
		f.idle.Broadcast()
	}
}

// open gets a descriptor. The name cannot change meanwhile, since a rename pins the file first.
func (f *file) open() (under vfs.File, err error) {
	s := f.fs
	s.makeRoom()
	switch {
	case f.firstOpen != nil:
		under, err = f.firstOpen(f.path)
	case f.writable:
		under, err = s.FS.Edit(f.path)
	default:
		under, err = s.FS.Open(f.path)
	}
	if err != nil {
		return nil, err
	}
	if f.firstOpen == nil && !f.identity.admits(identify(under.OSFile())) {
		return nil, errors.Join(fmt.Errorf("%s has been replaced by another program", f.path), under.Close())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	f.queued = s.queue.PushBack(f)
	s.open++
	if s.open > s.limit/2 {
		s.scarce.Store(true)
	}
	return under, nil
}

func (f *file) identifyOnce(under vfs.File) {
	f.identified.Do(func() { f.identity = identify(under.OSFile()) })
}

// pin gives the file a descriptor until it is closed. It fails only if no descriptor is
// free. Any other failure to open the file is left for its next use to report.
func (f *file) pin() error {
	_, err := f.acquire(briefPatience)
	if manifest.OutOfDescriptors(err) {
		return err
	}
	if err == nil {
		defer f.release()
	}
	f.mu.Lock()
	f.unusable, f.pinned = cmp.Or(f.unusable, err), true
	f.mu.Unlock()
	f.fs.forget(f)
	return nil
}

func (f *file) Close() (err error) {
	f.mu.Lock()
	for f.switching || f.users > 0 {
		f.idle.Wait()
	}
	under, lostWrite, was := f.under, f.lostWrite, f.unusable
	f.under, f.unusable = nil, &fs.PathError{Op: "use", Path: f.path, Err: fs.ErrClosed}
	f.mu.Unlock()
	if errors.Is(was, fs.ErrClosed) {
		return was
	}
	s := f.fs
	s.forget(f)
	if under != nil {
		if f.writable { // closing any other file waits for no disk
			defer f.free().Leave()
		}
		err = under.Close()
		s.mu.Lock()
		s.open--
		s.mu.Unlock()
	}
	return cmp.Or(lostWrite, err)
}

// reading calls use with the file's descriptor.
func reading[T any](f *file, use func(vfs.File) (T, error)) (none T, _ error) {
	defer f.read().Leave()
	under, err := f.acquire(f.patience())
	if err != nil {
		return none, err
	}
	defer f.release()
	defer f.fs.otherCalls.begin().end()
	return use(under)
}

// changing calls use with the file's descriptor, while nothing else changes the file or reads it back.
func (f *file) changing(use func(vfs.File) error) error {
	defer f.change().Leave()
	f.awaitRoom()
	under, err := f.acquire(f.patience())
	if err != nil {
		return err
	}
	defer f.release()
	f.writing.Lock()
	defer f.writing.Unlock()
	defer f.changeCalls().begin().end()
	return use(under)
}

func (f *file) ReadAt(p []byte, position int64) (int, error) {
	return reading(f, func(under vfs.File) (int, error) { return under.ReadAt(p, position) })
}

func (f *file) WriteAt(p []byte, position int64) (n int, err error) {
	err = f.changing(func(under vfs.File) (err error) {
		was := f.unsyncedNow()
		next, fits := was.after(p, position, f.fs.scarce.Load())
		if !fits {
			f.readBack(under)
		}
		n, err = under.WriteAt(p, position)
		if err != nil && position == was.until {
			f.readBack(under) // the run is as it was, and is about to be forgotten
		}
		f.noteChange(next, fits && err == nil)
		return err
	})
	return n, err
}

func (f *file) Truncate(size int64) error {
	return f.changing(func(under vfs.File) error {
		// A length is metadata, whose failed writes no descriptor is needed to hear of.
		next := f.unsyncedNow()
		fits := size >= next.until
		if !fits {
			f.readBack(under)
		}
		defer f.noteChange(next, fits)
		return under.Truncate(size)
	})
}

func (f *file) Reserve(position, length int64) error {
	f.appends.Store(true)
	return f.changing(func(under vfs.File) error { return under.Reserve(position, length) })
}

// StartWriteback has the file keep its descriptor until it is synced, since closing that would wait for the disk.
func (f *file) StartWriteback(position, length int64) {
	_ = f.changing(func(under vfs.File) error { // it is only a hint
		f.readBack(under)
		f.noteChange(unsynced{}, false)
		under.StartWriteback(position, length)
		return nil
	})
}

func (f *file) Size() (int64, error)      { return reading(f, vfs.File.Size) }
func (f *file) Map() (vfs.Mapping, error) { return reading(f, vfs.File.Map) }

// OSFile returns a file that the pool may close at any time.
func (f *file) OSFile() *os.File {
	native, _ := reading(f, func(under vfs.File) (*os.File, error) { return under.OSFile(), nil }) // the caller falls back to a read, which reports the error
	return native
}
