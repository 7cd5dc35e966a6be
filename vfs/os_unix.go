//go:build unix

package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/kauri/kauri/internal/store/lockfile"
)

// IsFull reports whether err means that the disk or the user's quota is full.
func IsFull(err error) bool {
	return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)
}

func openFile(path string, flag int, mode fs.FileMode) (*os.File, error) {
	if flag&os.O_RDWR != 0 && runtime.GOOS == "linux" {
		// There such an open never waits for a named pipe. A blocking descriptor spares Go's try to poll it.
		if fd, err := unix.Open(path, flag|unix.O_CLOEXEC, uint32(mode.Perm())); err == nil {
			return os.NewFile(uintptr(fd), path), nil
		} else if !errors.Is(err, unix.EINTR) {
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
	// O_NONBLOCK does nothing to a file, and keeps a named pipe from hanging us.
	return os.OpenFile(path, flag|unix.O_NONBLOCK, mode)
}

func accessOf(info fs.FileInfo) access {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return access{}
	}
	return access{known: true, mode: info.Mode().Perm(), owner: int(stat.Uid), group: int(stat.Gid)}
}

// openDir passes O_NONBLOCK, which Go would otherwise set and clear again in four calls.
func openDir(dir string) (*os.File, error) { return os.OpenFile(dir, os.O_RDONLY|unix.O_NONBLOCK, 0) }

func (osFS) SyncDir(dir string) error {
	d, err := openDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

// Lock locks the directory itself, which needs no space and leaves no file.
func (osFS) Lock(dir string) (io.Closer, error) {
	d, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(d.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ErrLocked
		}
		return nil, errors.Join(&fs.PathError{Op: "lock", Path: dir, Err: err}, d.Close())
	}
	// A broker locks the parent and then looks for this lock, so at least one sees the other.
	if err := checkNoBroker(dir); err != nil {
		return nil, errors.Join(err, dirLock{d}.Close())
	}
	return dirLock{d}, nil
}

type dirLock struct{ dir *os.File }

// Close unlocks first: a child between fork and exec shares the descriptor,
// and would otherwise keep the lock for that moment.
func (l dirLock) Close() error {
	return errors.Join(unix.Flock(int(l.dir.Fd()), unix.LOCK_UN), l.dir.Close())
}

// checkNoBroker looks for the fcntl lock that Kafka or kauri holds on its data directory.
func checkNoBroker(dir string) error {
	// Not filepath.Join: it would drop ".." before a symbolic link is followed.
	path := dir + string(filepath.Separator) + ".." + string(filepath.Separator) + ".lock"
	err := lockfile.Use(path, os.O_RDONLY|unix.O_NONBLOCK, 0, func(f *os.File) (taken bool, err error) {
		lock := unix.Flock_t{Type: unix.F_WRLCK}
		if err := unix.FcntlFlock(f.Fd(), unix.F_GETLK, &lock); err != nil {
			return false, &fs.PathError{Op: "fcntl", Path: path, Err: err}
		}
		if lock.Type != unix.F_UNLCK {
			return false, &fs.PathError{Op: "lock", Path: dir, Err: fmt.Errorf("%w: a broker or a Set holds %s", ErrLocked, path)}
		}
		return false, nil
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
