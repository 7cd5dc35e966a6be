package journal

import (
	"golang.org/x/sys/unix"

	"github.com/kauri/kauri/vfs"
)

// bypassCache has a file's writes go straight to the disk. The ring is read only after a crash, so
// caching it would cost a copy and memory for nothing. A file system that refuses works as before.
func bypassCache(file vfs.File) {
	native := file.OSFile()
	if native == nil {
		return
	}
	if raw, err := native.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETFL, unix.O_DIRECT) })
	}
}
