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

// Guard locks every directory in dir with one descriptor. It takes the lock that
// Kafka does, which [vfs.FS.Lock] looks for. Call it before any other method.
func (s *FS) Guard(dir string) (io.Closer, error) {
	if s.FS != vfs.OS() {
		return io.NopCloser(nil), nil
	}
	var held guard
	err := lockfile.Use(filepath.Join(dir, ".lock"), os.O_RDWR|os.O_CREATE, func(file *os.File) (taken bool, err error) {
		// Unlike the usual kind, this lock outlasts the closing of other descriptors.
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
	s.guarded = dir
	return held, nil
}

type guard struct{ file *os.File }

// Close unlocks first, since a child between fork and exec shares the descriptor.
func (g guard) Close() error {
	return errors.Join(unix.FcntlFlock(g.file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK}), g.file.Close())
}

// isUnlocked looks for a writer that came before the guard. It reports false for
// a link, whose target the guard does not cover.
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
