package fdpool_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/kauri/kauri/internal/store/fdpool"
	"github.com/kauri/kauri/vfs"
)

func TestARefusedDataDirLockLeavesTheProgramsOwnLock(t *testing.T) {
	dir := t.TempDir()
	file, err := os.Create(filepath.Join(dir, ".lock"))
	must(t, err)
	defer file.Close()
	must(t, unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}))
	for try := range 2 {
		if _, err := fdpool.New(vfs.OS(), 10).LockDataDir(dir); !errors.Is(err, vfs.ErrLocked) {
			t.Fatalf("try %d: got %v", try, err)
		}
	}
}
