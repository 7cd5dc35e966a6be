package inspect

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/partition"
)

// obeyModes takes from the calling goroutine root's right to read any file. Its thread ends with it.
func obeyModes(t *testing.T) {
	t.Helper()
	runtime.LockOSThread()
	var none [2]unix.CapUserData
	check(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]))
}

func TestOnlyACrashedSetNeedsItsRingRead(t *testing.T) {
	live, crashed := t.TempDir(), t.TempDir()
	set, err := partition.OpenSet(live, partition.SetOptions{EagerJournal: true, JournalBytes: 1 << 20})
	check(t, err)
	defer set.Close()
	log, err := set.Open("a", partition.Options{})
	check(t, err)
	for offset := range int64(5) {
		check(t, log.AppendAt(offset, numbered(offset)))
	}
	mode := func(path string) fs.FileMode {
		info, err := os.Stat(filepath.Join(live, path))
		check(t, err)
		return info.Mode()
	}
	for _, needed := range []string{journal.TableName, journal.TableName + ".mark"} {
		if mode(needed) != mode("a/kauri.mark") {
			t.Errorf("%s has the mode %v, which is not that of the log's files", needed, mode(needed))
		}
	}
	check(t, os.CopyFS(crashed, os.DirFS(live)))
	for _, dir := range []string{live, crashed} {
		check(t, os.Chmod(filepath.Join(dir, journal.TableName+".0"), 0))
	}

	t.Run("live", func(t *testing.T) {
		obeyModes(t)
		dir := filepath.Join(live, "a")
		if got := read(open(t, dir).NewReader(Everything()), math.MaxInt); len(got.offsets) != 5 || got.wrong || got.err != nil {
			t.Errorf("read %+v", got)
		}
		reader, err := partition.Open(dir, partition.Options{ReadOnly: true})
		check(t, err)
		defer reader.Close()
		if end := reader.EndOffset(); end != 5 {
			t.Errorf("a ReadOnly log ends at %d", end)
		}
	})
	t.Run("crashed", func(t *testing.T) {
		obeyModes(t)
		dir := filepath.Join(crashed, "a")
		_, dirErr := Open(Place{Path: dir}, new(journal.Finder))
		_, fileErr := Open(Place{Path: file(dir, 0, ".log"), IsFile: true}, new(journal.Finder))
		_, readOnlyErr := partition.Open(dir, partition.Options{ReadOnly: true})
		for _, err := range []error{dirErr, fileErr, readOnlyErr} {
			if !errors.Is(err, fs.ErrPermission) || !strings.Contains(err.Error(), "Use that account") {
				t.Errorf("the error is %v", err)
			}
		}
	})
}
