package journal

import (
	"io"

	"golang.org/x/sys/unix"

	"github.com/kauri/kauri/vfs"
)

// runLock is a lock on one byte of the journal's mark. The salt picks the byte, so no run can pass for another.
func runLock(kind int16, s salt) *unix.Flock_t {
	return &unix.Flock_t{Type: kind, Whence: io.SeekStart, Start: int64(s >> 2), Len: 1}
}

// showLive tells readers that the writer of a run is alive, until the mark is closed.
func showLive(mark vfs.File, s salt) {
	if file := mark.OSFile(); file != nil {
		_ = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, runLock(unix.F_WRLCK, s)) // readers otherwise read the ring
	}
}

// isLive takes no lock. It sees only a write lock, which no account that may only read can take.
func isLive(mark vfs.File, s salt) bool {
	file, lock := mark.OSFile(), runLock(unix.F_RDLCK, s)
	return file != nil && unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, lock) == nil && lock.Type == unix.F_WRLCK
}
