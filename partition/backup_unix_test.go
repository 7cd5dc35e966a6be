//go:build unix

package partition_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

func TestABackupSeesThroughLinks(t *testing.T) {
	l, dir, backup := backedUp(t)
	toLog, toBackup := filepath.Join(t.TempDir(), "log"), filepath.Join(t.TempDir(), "backup")
	noError(t, os.Symlink(dir, toLog))
	noError(t, os.Symlink(backup, toBackup))
	wantRefused(t, l, toLog, "it is the log itself")
	wantRefused(t, l, filepath.Join(toLog, "inside"), "inside the log")
	backUp(t, l, toBackup)
}

// creationWatcher is the real file system with a hook before each new file.
type creationWatcher struct {
	vfs.FS
	before func(path string)
}

func (w creationWatcher) Create(path string) (vfs.File, error) {
	w.before(path)
	return w.FS.Create(path)
}

func TestABackupIsAsPrivateAsItsLog(t *testing.T) {
	data, backup := t.TempDir(), filepath.Join(t.TempDir(), "backup")
	set, err := partition.OpenSet(data, partition.SetOptions{FileMode: 0o640})
	noError(t, err)
	defer set.Close()
	l, err := set.Open("a", smallSegments)
	noError(t, err)
	reader := openLog(t, filepath.Join(data, "a"), partition.Options{ReadOnly: true})
	for _, source := range []*partition.Log{reader, l} {
		fill(t, l, 10, 1)
		backUp(t, source, backup)
		wantModes(t, backup, 0o640, 0o750)
	}
}

func TestTheCopyOfADeletedSegmentKeepsItsMode(t *testing.T) {
	dir, backup := t.TempDir(), filepath.Join(t.TempDir(), "backup")
	noError(t, os.Mkdir(backup, 0o700))
	l := openLog(t, dir, partition.Options{SegmentBytes: 400, FileMode: 0o600})
	fill(t, l, 10, 1)
	deleting := creationWatcher{vfs.OS(), func(path string) {
		if strings.Contains(path, ".log") {
			noError(t, l.TruncateBefore(10))
		}
	}}
	backUp(t, openLog(t, dir, partition.Options{ReadOnly: true, FS: deleting}), backup)
	wantModes(t, backup, 0o600, 0o700)
	wantFilled(t, openLog(t, backup, partition.Options{}), 0, 10)
}
