package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/windows"
)

// IsFull reports whether err means that the disk or the user's quota is full.
func IsFull(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL) ||
		errors.Is(err, syscall.ENOSPC)
}

// openFile goes through os.Root, which unlike os.OpenFile lets an open file be
// renamed and removed.
func openFile(path string, flag int, mode fs.FileMode) (*os.File, error) {
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	return root.OpenFile(filepath.Base(path), flag, mode)
}

func openDir(dir string) (*os.File, error) { return os.Open(dir) }

// accessOf returns the zero access: on Windows a new file takes its directory's access list.
func accessOf(fs.FileInfo) access { return access{} }

// SyncDir does nothing. Windows has no such call, and NTFS journals names in order.
func (osFS) SyncDir(string) error { return nil }

// Lock locks a file, since Windows cannot lock a directory.
func (osFS) Lock(dir string) (io.Closer, error) {
	if err := checkNoBroker(dir); err != nil {
		return nil, err
	}
	return lockFile(filepath.Join(dir, "kauri.lock"), os.O_RDWR|os.O_CREATE, windows.LOCKFILE_EXCLUSIVE_LOCK)
}

// checkNoBroker looks for the lock that Kafka holds on its log directory.
func checkNoBroker(dir string) error {
	lock, err := lockFile(filepath.Join(dir, "..", ".lock"), os.O_RDONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return lock.Close()
}

func lockFile(path string, flag int, mode uint32) (io.Closer, error) {
	f, err := os.OpenFile(path, flag, fileMode)
	if err != nil {
		return nil, err
	}
	err = windows.LockFileEx(windows.Handle(f.Fd()), mode|windows.LOCKFILE_FAIL_IMMEDIATELY, 0, 1, 0, new(windows.Overlapped))
	if err != nil {
		if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
			err = ErrLocked
		}
		return nil, errors.Join(&fs.PathError{Op: "lock", Path: path, Err: err}, f.Close())
	}
	return f, nil
}
