package fdpool

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/kauri/kauri/internal/store/groupsync"
	"github.com/kauri/kauri/internal/store/lockfile"
	"github.com/kauri/kauri/vfs"
)

func (s *FS) lockDataDir(dir string) (io.Closer, error) {
	var held dirLock
	err := lockfile.Use(filepath.Join(dir, ".lock"), os.O_RDWR|os.O_CREATE, cmp.Or(s.LockMode, 0o666)&0o666, func(file *os.File) (taken bool, err error) {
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
	s.locksAll = true
	if canSyncVolume(held.file) {
		held.group = groupsync.New(s.gates.syncs, func() error { return syncVolume(held.file) })
		s.group, s.volume = held.group, identify(held.file).device
	}
	return held, nil
}

type dirLock struct {
	file  *os.File
	group *groupsync.Group // uses file; may be nil
}

// Close unlocks first, since a child between fork and exec shares the descriptor.
func (g dirLock) Close() error {
	if g.group != nil {
		g.group.Close()
	}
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
