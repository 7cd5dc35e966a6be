package fdpool

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// kernelKeepsWriteErrors reports whether a new descriptor hears of a failed write that nobody has heard of.
func kernelKeepsWriteErrors() bool { return kernelIsAtLeast(4, 17) }

// canSyncVolume reports whether syncVolume works on the volume of a file. Before Linux 5.8, syncfs
// reports no failed write, and before 5.17 no failed commit of the file system's own journal.
// On other file systems, nothing is known to make the disk flush its cache.
func canSyncVolume(file *os.File) bool {
	var volume unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &volume) != nil {
		return false
	}
	return (volume.Type == unix.EXT4_SUPER_MAGIC || volume.Type == unix.XFS_SUPER_MAGIC) && kernelIsAtLeast(5, 17)
}

// syncVolume makes all of a regular file's volume durable. It fails if any write to the volume
// has failed since the last call, or since the file was opened.
func syncVolume(file *os.File) error {
	fd := int(file.Fd())
	if err := unix.Syncfs(fd); err != nil {
		return err
	}
	// syncfs alone may leave writes in the disk's cache: ext4 without a journal writes its metadata
	// after the flush, and XFS flushes only if its log has changed. Both flush for any fdatasync,
	// which also fails on a volume that has been shut down.
	return unix.Fdatasync(fd)
}

func kernelIsAtLeast(wantMajor, wantMinor int) bool {
	var system unix.Utsname
	if unix.Uname(&system) != nil {
		return false
	}
	var major, minor int
	_, err := fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &major, &minor)
	return err == nil && (major > wantMajor || major == wantMajor && minor >= wantMinor)
}

// An identity tells files apart. It is zero if it is not known.
type identity struct{ device, inode uint64 }

func identify(native *os.File) identity {
	var stat unix.Stat_t
	if native == nil || unix.Fstat(int(native.Fd()), &stat) != nil {
		return identity{}
	}
	return identity{uint64(stat.Dev), stat.Ino} //nolint:unconvert // Dev has 32 bits on MIPS
}

func (a identity) admits(b identity) bool { return a == identity{} || a == b }

func (a identity) isOn(device uint64) bool { return a != identity{} && a.device == device }

func identifyDir(dir string) identity {
	var stat unix.Stat_t
	if unix.Stat(dir, &stat) != nil {
		return identity{}
	}
	return identity{uint64(stat.Dev), stat.Ino} //nolint:unconvert // Dev has 32 bits on MIPS
}
