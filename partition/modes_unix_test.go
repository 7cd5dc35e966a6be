//go:build unix

package partition_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/vfs"
)

// A watchedFS calls look before each rename, when a temporary file is full.
type watchedFS struct {
	vfs.FS
	look func()
}

func (w watchedFS) Rename(from, to string) error {
	w.look()
	return w.FS.Rename(from, to)
}

// changeEveryKindOfFile takes a lone segment, as Kafka might leave it, through
// all that makes a file. prepare gets its path first, and look is called throughout.
func changeEveryKindOfFile(t *testing.T, wrapped bool, mode fs.FileMode, prepare func(path string), look func(path string, info fs.FileInfo)) {
	dir := t.TempDir()
	first := filepath.Join(dir, "00000000000000000000.log")
	noError(t, os.WriteFile(first, nil, 0o600))
	prepare(first)
	lookAtAll := func() {
		for _, path := range filesWith(t, dir, "") {
			info, err := os.Stat(path)
			noError(t, err)
			look(filepath.Base(path), info)
		}
	}
	opts := partition.WithoutBackground(partition.Options{SegmentBytes: 200, FileMode: mode, Retention: retention.Policy{Compact: true}})
	if wrapped {
		opts.FS = watchedFS{vfs.OS(), lookAtAll}
	}
	l := &compactLog{t: t, Log: openLog(t, dir, opts)}
	for _, change := range []func(){
		func() { l.put("a=1 b=1", "a=2", "a=3", "c=1 d=1", "a=4") },
		l.clean,
		func() { l.must(l.TruncateFrom(5)) }, // inside a batch
		func() { l.must(l.TruncateFrom(3)) }, // in a gap
		func() {
			l.must(l.Close())
			for _, index := range filesWith(t, dir, "index") {
				l.must(os.Remove(index))
			}
			l.Log = openLog(t, dir, opts)
			l.want("1:b=1")
		},
		func() { l.must(l.Reset(100)) },
	} {
		change()
		lookAtAll()
	}
}

func TestNewFilesAreNoMoreReadableThanTheSegments(t *testing.T) {
	for name, wrapped := range map[string]bool{"the operating system's": false, "a program's own file system": true} {
		t.Run(name, func(t *testing.T) {
			changeEveryKindOfFile(t, wrapped, 0, func(string) {}, func(name string, info fs.FileInfo) {
				wantEqual(t, "the mode of "+name, info.Mode().Perm(), 0o600)
			})
		})
	}
}

func TestNewFilesKeepTheOwnerAndGroupOfTheSegments(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file away")
	}
	const owner, group = 12345, 23456
	changeEveryKindOfFile(t, false, 0, func(path string) {
		noError(t, os.Chmod(path, 0o640))
		if err := os.Chown(path, owner, group); err != nil {
			t.Skip(err) // a container may not know these ids
		}
	}, func(name string, info fs.FileInfo) {
		stat, _ := info.Sys().(*syscall.Stat_t)
		wantEqual(t, "the mode, owner and group of "+name,
			[3]uint32{uint32(info.Mode().Perm()), stat.Uid, stat.Gid}, [3]uint32{0o640, owner, group})
	})
}

func TestAMergedSegmentIsAsPrivateAsTheMostPrivateOfItsSources(t *testing.T) {
	dir := t.TempDir()
	l := &compactLog{t: t, Log: openLog(t, dir, partition.Options{SegmentBytes: 1})}
	l.put("a=1", "b=1", "c=1")
	l.must(l.Close())
	l.must(os.Chmod(filesWith(t, dir, ".log")[1], 0o600))
	l.Log = openLog(t, dir, partition.WithoutBackground(partition.Options{Retention: retention.Policy{Compact: true}}))
	l.clean()
	wantEqual(t, "the number of segments", l.Stats().Segments, 2)
	info, err := os.Stat(filesWith(t, dir, ".log")[0])
	l.must(err)
	wantEqual(t, "the mode", info.Mode().Perm(), 0o600)
}

func TestOnlyItsOwnerCanReadTheJournalsRing(t *testing.T) {
	type wrapped struct{ vfs.FS }
	for _, fsys := range []vfs.FS{vfs.OS(), wrapped{vfs.OS()}} {
		dir := t.TempDir()
		fill(t, openIn(t, eagerSet(t, dir, fsys), "a"), 1, 1)
		info, err := os.Stat(filepath.Join(dir, "kauri.journal.0"))
		noError(t, err)
		wantEqual(t, "the mode", info.Mode().Perm(), 0o600)
	}
}

func TestTheUmaskHoldsInASetOnAWrappedFileSystem(t *testing.T) {
	type wrapped struct{ vfs.FS }
	dir := t.TempDir()
	first := filepath.Join(dir, "a", "00000000000000000000.log")
	noError(t, errors.Join(os.Mkdir(filepath.Dir(first), 0o700), os.WriteFile(first, nil, 0o600), os.Chmod(first, 0o644)))
	defer syscall.Umask(syscall.Umask(0o077))
	openIn(t, eagerSet(t, dir, wrapped{vfs.OS()}), "a")
	info, err := os.Stat(filepath.Join(dir, "a", "kauri.mark"))
	noError(t, err)
	wantEqual(t, "the mode", info.Mode().Perm(), 0o600)
}

func TestFileModeNarrowsTheNewFilesOfALogThatWasMoreOpen(t *testing.T) {
	for _, wrapped := range []bool{false, true} {
		var first fs.FileInfo
		changeEveryKindOfFile(t, wrapped, 0o600, func(path string) {
			noError(t, os.Chmod(path, 0o640))
			noError(t, os.Link(path, filepath.Join(t.TempDir(), "kept"))) // so that no new file gets its inode
			first, _ = os.Stat(path)
		}, func(name string, info fs.FileInfo) {
			want := fs.FileMode(0o600)
			if os.SameFile(info, first) {
				want = 0o640
			}
			wantEqual(t, "the mode of "+name, info.Mode().Perm(), want)
		})
	}
}

// wantModes checks dir and all that is under it.
func wantModes(t *testing.T, dir string, ofFiles, ofDirs fs.FileMode) {
	t.Helper()
	noError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		noError(t, err)
		want := ofFiles
		if info.IsDir() {
			want = ofDirs
		} else if isRing, _ := filepath.Match("kauri.journal.[0-9]", info.Name()); isRing {
			want = 0o600
		}
		wantEqual(t, "the mode of "+path, info.Mode().Perm(), want)
		return nil
	}))
}

func TestFileModeHoldsForAllThatALogOrASetCreates(t *testing.T) {
	type wrapped struct{ vfs.FS }
	for _, c := range []struct {
		umask             int
		mode, files, dirs fs.FileMode
	}{
		{0, 0, 0o666, 0o777},
		{0, 0o600, 0o600, 0o700},
		{0, 0o640, 0o640, 0o750},
		{0, 0o750, 0o640, 0o750},
		{0o022, 0o660, 0o640, 0o750},
		{0o077, 0o644, 0o600, 0o700},
	} {
		for _, fsys := range []vfs.FS{nil, wrapped{vfs.OS()}} {
			top := filepath.Join(t.TempDir(), "top")
			func() {
				defer syscall.Umask(syscall.Umask(c.umask))
				alone := openLog(t, filepath.Join(top, "alone"), partition.Options{FileMode: c.mode, FS: fsys, SegmentBytes: 1})
				fill(t, alone, 2, 1)
				noError(t, errOf(alone.Backup(t.Context(), filepath.Join(top, "backup"))))
				set, err := partition.OpenSet(filepath.Join(top, "set"), partition.SetOptions{FileMode: c.mode, FS: fsys, EagerJournal: true, JournalBytes: 32 << 10})
				noError(t, err)
				fill(t, openIn(t, set, "a"), 2, 1)
				wantModes(t, top, c.files, c.dirs)
				noError(t, errors.Join(alone.Close(), set.Close()))
			}()
			wantModes(t, top, c.files, c.dirs)
		}
	}
}

func TestALogsFileModeReplacesThatOfItsSet(t *testing.T) {
	dir := t.TempDir()
	defer syscall.Umask(syscall.Umask(0))
	set, err := partition.OpenSet(dir, partition.SetOptions{FileMode: 0o600})
	noError(t, err)
	_, err = set.Open("shared", partition.Options{FileMode: 0o640})
	noError(t, errors.Join(err, set.Close()))
	wantModes(t, filepath.Join(dir, "shared"), 0o640, 0o750)
}

func TestAFileModeThatCannotWorkIsRefused(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "log")
	for _, mode := range []fs.FileMode{0o400, 0o200, 0o066, 644, fs.ModeDir | 0o700} {
		_, ofLog := partition.Open(dir, partition.Options{FileMode: mode})
		_, ofSet := partition.OpenSet(dir, partition.SetOptions{FileMode: mode})
		for _, err := range []error{ofLog, ofSet} {
			if err == nil || !strings.Contains(err.Error(), "FileMode") {
				t.Errorf("the mode %O gave %v", mode, err)
			}
		}
	}
	_, err := os.Stat(dir)
	wantEqual(t, "whether nothing was made", errors.Is(err, fs.ErrNotExist), true)
}
