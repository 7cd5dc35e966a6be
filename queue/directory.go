package queue

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kauri/kauri/internal/store/diskcap"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// recordsName is the log's directory. It lies below the queue's, so that the queue stays locked while the log is repaired.
const recordsName = manifest.QueueRecordsName

// A directory is a queue's, locked. All that is written to it goes through its cap.
type directory struct {
	manifest.Dir
	capped *diskcap.FS
	lock   io.Closer
	found  []string // the names that it had when it was opened
}

func openDirectory(path string, opts Options) (*directory, error) {
	if path == "" {
		return nil, errors.New("queue: the directory's name is empty")
	}
	fsys, err := vfs.WithMode(opts.FS, opts.FileMode)
	if err != nil {
		return nil, fmt.Errorf("queue: FileMode: %w", err)
	}
	d := &directory{Dir: manifest.Dir{FS: fsys, Path: filepath.Clean(path)}}
	if vfs.IsOS(fsys) {
		if d.Path, err = filepath.Abs(path); err != nil { // so that a chdir does not move it
			return nil, err
		}
	}
	if err := d.Make(); err != nil {
		return nil, err
	}
	if d.lock, err = fsys.Lock(d.Path); err != nil {
		return nil, err
	}
	if d.found, err = fsys.List(d.Path); err == nil {
		err = d.checkIsQueue()
	}
	if err == nil {
		d.capped, err = diskcap.Open(fsys, d.Path, cmp.Or(opts.MaxBytes, math.MaxInt64))
	}
	if err != nil {
		return nil, errors.Join(err, d.lock.Close())
	}
	d.FS = d.capped
	return d, nil
}

// checkIsQueue keeps a new queue out of a directory that has another use.
func (d *directory) checkIsQueue() error {
	if d.had(acksName) {
		return nil
	}
	for _, name := range d.found {
		if !slices.Contains([]string{recordsName, acksName + manifest.TempExt, diskcap.LostAndFound}, name) && !strings.HasPrefix(name, damagedPrefix) {
			return fmt.Errorf("queue: %s is not a queue, and holds %q; a new queue needs an empty directory", d.Path, name)
		}
	}
	return nil
}

func (d *directory) had(name string) bool { return slices.Contains(d.found, name) }

func (d *directory) records() manifest.Dir {
	return manifest.Dir{FS: d.FS, Path: d.File(recordsName)}
}

// segmentBytes returns the space that a segment takes, with its indexes.
func (d *directory) segmentBytes(base int64) (bytes int64) {
	for _, name := range append(manifest.IndexNames(base), manifest.LogName(base)) {
		bytes += d.capped.UsedBy(d.records().File(name))
	}
	return bytes
}

func (d *directory) setAsideBytes() int64 {
	return d.capped.UsedByAll(func(path string) bool {
		return slices.ContainsFunc(strings.Split(strings.TrimPrefix(path, d.Path), string(filepath.Separator)), isSetAside)
	})
}

// setAside returns the paths of the files and directories that hold damaged bytes, oldest first.
func (d *directory) setAside() (paths []string, err error) {
	since := map[string]time.Time{}
	for _, dir := range []manifest.Dir{d.Dir, d.records()} {
		names, err := d.FS.List(dir.Path)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if !isSetAside(name) {
				continue
			}
			info, err := d.FS.Stat(dir.File(name))
			if err != nil {
				return nil, err
			}
			paths, since[dir.File(name)] = append(paths, dir.File(name)), info.ModTime
		}
	}
	slices.SortStableFunc(paths, func(a, b string) int { return since[a].Compare(since[b]) })
	return paths, nil
}
