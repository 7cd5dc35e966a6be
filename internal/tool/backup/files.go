package backup

// This file has what a backup and a restore both do with directories.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/store/fdpool"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

// quiet is for logs, which without a logger send some messages to the default one.
var quiet = slog.New(slog.NewTextHandler(io.Discard, nil))

// inParallel calls do for each item until one fails. Most of the time for a small log goes
// to waiting for syncs, so many more run at once than there are cores.
func inParallel[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	const most, descriptorsForEach = 64, 80
	work, working := errgroup.WithContext(ctx)
	work.SetLimit(max(1, min(most, fdpool.ProcessLimit()/descriptorsForEach)))
	for _, item := range items {
		work.Go(func() error {
			if err := working.Err(); err != nil {
				return err
			}
			return do(working, item)
		})
	}
	return work.Wait()
}

func subdir(parent manifest.Dir, name string) manifest.Dir {
	return manifest.Dir{FS: parent.FS, Path: parent.File(name)}
}

func has(dir manifest.Dir, name string) (bool, error) {
	_, err := dir.FS.Stat(dir.File(name))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// refuseFiles says plainly what the first call in such a directory would put in the system's words.
func refuseFiles(dirs ...manifest.Dir) error {
	for _, dir := range dirs {
		if info, err := dir.FS.Stat(dir.Path); err == nil && !info.IsDir {
			return fmt.Errorf("%s is a file. Give a directory", dir.Path)
		}
	}
	return nil
}

// contentsOf lists a directory that need not exist, less what comes with an empty disk or its lock.
func contentsOf(dir manifest.Dir) ([]string, error) {
	names, err := dir.FS.List(dir.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "lost+found" || name == "kauri.lock" }), err
}

// liesIn reports whether inner, which need not exist, is outer or lies inside it.
func liesIn(inner, outer manifest.Dir) (bool, error) {
	_, existing, err := inner.Resolve()
	if err != nil {
		return false, err
	}
	outer.Path, _, err = outer.Resolve()
	return err == nil && outer.Contains(existing), err
}

// refuseInDataDir keeps a new directory out of any node's, which could take it for a partition's or delete it.
func refuseInDataDir(dir manifest.Dir) error {
	path, _, err := dir.Resolve()
	for parent := filepath.Dir(path); err == nil && parent != path; path, parent = parent, filepath.Dir(parent) {
		if isDataDir, _ := has(manifest.Dir{FS: dir.FS, Path: parent}, datadir.NodeName); isDataDir {
			return fmt.Errorf("%s lies in the data directory %s. Give a directory outside", dir.Path, parent)
		}
	}
	return err
}

// makeDurably creates a directory and its parents if need be, and reports whether it did.
func makeDurably(dir manifest.Dir) (made bool, _ error) {
	path, existing, err := dir.Resolve()
	if err != nil || path == existing {
		return false, err
	}
	for err = dir.Make(); err == nil && path != existing; {
		path = filepath.Dir(path)
		err = dir.FS.SyncDir(path)
	}
	return true, err
}

// makePrivate closes a directory to other accounts as a secured broker does its own, and fails where that cannot be done.
func makePrivate(dir manifest.Dir) error {
	if err := datadir.MakePrivate(dir.FS, dir.Path, true, quiet); err != nil || !vfs.IsOS(dir.FS) || runtime.GOOS == "windows" {
		return err
	}
	info, err := os.Stat(dir.Path)
	if err == nil && info.Mode()&0o007 != 0 {
		return fmt.Errorf("%s is open to every account, and its mode cannot be changed. Give a directory of your own, such as a new one within it", dir.Path)
	}
	return err
}

var errDamagedFile = errors.New("is damaged")

// withoutRepairAdvice rewords damage in a file that is no part of a log.
func withoutRepairAdvice(err error) error {
	if damage, ok := errors.AsType[*partition.CorruptError](err); ok {
		return fmt.Errorf("%s %w: %w", damage.File, errDamagedFile, damage.Err)
	}
	return err
}
