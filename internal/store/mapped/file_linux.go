package mapped

import (
	"math"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// mapFile maps size bytes, which may reach beyond the file's end. It returns nil if it cannot.
func mapFile(file *os.File, size int64) (bytes []byte) {
	if file == nil || math.MaxInt == math.MaxInt32 { // a few segments would fill a 32-bit address space
		return nil
	}
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { bytes, _ = unix.Mmap(int(fd), 0, int(size), unix.PROT_READ, unix.MAP_SHARED) })
	}
	if bytes != nil {
		_ = unix.Madvise(bytes, unix.MADV_RANDOM) // or a fault would read megabytes around its page
	}
	return bytes
}

func unmap(bytes []byte) { _ = unix.Munmap(bytes) } // it fails only for bytes that are no mapping

// inPageCache reports whether the pages of a mapping between two positions are cached. Of
// a long span it looks only at the start.
func inPageCache(bytes []byte, from, until int64) bool {
	var states [64]byte
	pageSize := int64(os.Getpagesize())
	from -= from % pageSize
	pages := min((until-from+pageSize-1)/pageSize, int64(len(states)))
	_, _, errno := unix.Syscall(unix.SYS_MINCORE,
		uintptr(unsafe.Pointer(&bytes[from])), uintptr(pages*pageSize), uintptr(unsafe.Pointer(&states)))
	return errno == 0 && !slices.ContainsFunc(states[:pages], func(state byte) bool { return state&1 == 0 })
}
