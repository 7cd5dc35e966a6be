package fdpool

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/kauri/kauri/internal/store/lockfile"
	"github.com/kauri/kauri/vfs"
)

// LockDataDir locks a broker's data directory, and so every partition directory in it, with one
// descriptor. It takes Kafka's lock on the file .lock, which [vfs.FS.Lock] looks for in a
// log's parent directory. Call it before any other method.
func (s *FS) LockDataDir(dir string) (io.Closer, error) {
	if s.FS != vfs.OS() {
		return io.NopCloser(nil), nil
	}
	var held dirLock
	err := lockfile.Use(filepath.Join(dir, ".lock"), os.O_RDWR|os.O_CREATE, func(file *os.File) (taken bool, err error) {
		// Unlike a classic fcntl lock, an OFD lock survives the closing of the file's other descriptors.
		err = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
		if errors.Is(err, unix.EAGAIN) {
			err = vfs.ErrLocked
		}
		if err != nil {
			return false, &fs.PathError{Op: "lock", Path: file.Name(), Err: err}
		}
		held.file = file
		return true, nil
	})
	if err != nil {
		return nil, err
	}
	s.lockedDir = dir
	return held, nil
}

type dirLock struct{ file *os.File }

// Close unlocks first, since a child between fork and exec shares the descriptor.
func (g dirLock) Close() error {
	return errors.Join(unix.FcntlFlock(g.file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK}), g.file.Close())
}

// isUnlocked fails if a writer locked a partition directory before LockDataDir was called. It
// reports false for a symbolic link, whose target LockDataDir does not cover.
func isUnlocked(dir string) (bool, error) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ELOOP) {
		return false, nil
	}
	if err == nil {
		if err = unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
			err = vfs.ErrLocked
		}
		_ = unix.Close(fd) // nothing was written
	}
	if err != nil {
		return false, &fs.PathError{Op: "lock", Path: dir, Err: err}
	}
	return true, nil
}
