package partition_test

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/kauri/kauri/partition"
)

func TestOpenLeavesTheProgramsOwnLockOnTheParentDirectory(t *testing.T) {
	data := t.TempDir()
	lockFile, err := os.Create(filepath.Join(data, ".lock"))
	noError(t, err)
	defer lockFile.Close()
	noError(t, unix.FcntlFlock(lockFile.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}))

	openAndClose := func() (descriptors int) {
		noError(t, openLog(t, filepath.Join(data, "x"), partition.Options{}).Close())
		for _, link := range filesWith(t, "/proc/self/fd", "") {
			if target, _ := os.Readlink(link); filepath.Base(target) == ".lock" {
				descriptors++
			}
		}
		return descriptors
	}
	first := openAndClose()
	wantEqual(t, "the descriptors of the lock file after another Open", openAndClose(), first)

	// Unlike F_GETLK, this call sees the locks of its own process.
	found := unix.Flock_t{Type: unix.F_WRLCK}
	noError(t, unix.FcntlFlock(lockFile.Fd(), unix.F_OFD_GETLK, &found))
	if found.Type != unix.F_WRLCK {
		t.Fatal("the program's lock has been released")
	}
}
