package vfs

import (
	"cmp"
	"errors"
	"io/fs"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Sync uses fdatasync, which covers the length but skips the file's times.
func (f *osFile) Sync() error {
	return f.call("fdatasync", unix.Fdatasync)
}

func (f *osFile) Reserve(position, length int64) error {
	err := f.call("fallocate", func(fd int) error {
		return unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, position, length)
	})
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

// maxWritebacks bounds the threads that a stalled disk can hold in StartWriteback. Further hints are dropped.
const maxWritebacks = 32

var writebacks atomic.Int32

// StartWriteback submits the pages from another goroutine, since that takes milliseconds. A
// writer that outruns the disk waits here for its previous range.
func (f *osFile) StartWriteback(position, length int64) {
	f.writeback.Lock()
	go func() {
		defer f.writeback.Unlock()
		defer writebacks.Add(-1)
		if writebacks.Add(1) > maxWritebacks {
			return
		}
		// Without a WAIT flag the call consumes no write error, so Sync still sees it.
		_ = f.call("sync_file_range", func(fd int) error {
			return unix.SyncFileRange(fd, position, length, unix.SYNC_FILE_RANGE_WRITE)
		})
	}()
}

// call runs a system call on the descriptor, again if a signal interrupts it.
func (f *osFile) call(name string, syscall func(fd int) error) error {
	conn, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	err = conn.Control(func(fd uintptr) {
		for failure = syscall(int(fd)); errors.Is(failure, unix.EINTR); {
			failure = syscall(int(fd))
		}
	})
	if err := cmp.Or(err, failure); err != nil {
		return &fs.PathError{Op: name, Path: f.Name(), Err: err}
	}
	return nil
}

// DropPages leaves the pages in the page cache.
func (m *osMapping) DropPages() { _ = unix.Madvise(m.mapped, unix.MADV_DONTNEED) }
