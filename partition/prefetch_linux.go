package partition

import (
	"golang.org/x/sys/unix"

	"github.com/kauri/kauri/vfs"
)

// prefetch has the kernel start to read a range of a file into the page cache.
// It is only a hint, so it reports no failure.
func prefetch(file vfs.File, position, length int64) {
	native := file.OSFile()
	if native == nil {
		return
	}
	if raw, err := native.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Fadvise(int(fd), position, length, unix.FADV_WILLNEED) })
	}
}
