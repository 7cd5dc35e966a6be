//go:build unix

package partition_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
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
func changeEveryKindOfFile(t *testing.T, wrapped bool, prepare func(path string), look func(path string, info fs.FileInfo)) {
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
	opts := partition.WithoutBackground(partition.Options{SegmentBytes: 200, Retention: retention.Policy{Compact: true}})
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
			changeEveryKindOfFile(t, wrapped, func(string) {}, func(name string, info fs.FileInfo) {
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
	changeEveryKindOfFile(t, false, func(path string) {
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
