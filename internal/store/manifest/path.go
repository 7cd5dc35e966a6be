package manifest

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/kauri/kauri/vfs"
)

// Resolve returns the directory's path without links, and the longest part of that which exists.
func (d Dir) Resolve() (whole, existing string, err error) {
	existing = filepath.Clean(d.Path)
	if vfs.IsOS(d.FS) {
		if existing, err = filepath.Abs(d.Path); err != nil {
			return "", "", err
		}
	}
	rest := ""
	for {
		if _, err = d.FS.Stat(existing); !errors.Is(err, fs.ErrNotExist) || existing == filepath.Dir(existing) {
			break
		}
		existing, rest = filepath.Dir(existing), filepath.Join(filepath.Base(existing), rest)
	}
	if err == nil && vfs.IsOS(d.FS) {
		existing, err = filepath.EvalSymlinks(existing)
	}
	return filepath.Join(existing, rest), existing, err
}

// DataDir returns the directory that copies of the log must stay out of, without links. That is
// the log's own, or its parent if that is a Set's or a broker's: a stray directory there stops Kafka
// from starting.
func (d Dir) DataDir() (Dir, error) {
	path, _, err := d.Resolve()
	if err != nil {
		return d, err
	}
	parent := Dir{d.FS, filepath.Dir(path)}
	for _, sign := range [...]string{"meta.properties", ".lock", "recovery-point-offset-checkpoint"} {
		if _, err := d.FS.Stat(parent.File(sign)); !errors.Is(err, fs.ErrNotExist) {
			return parent, err
		}
	}
	return Dir{d.FS, path}, nil
}

// Contains reports whether a path from [Dir.Resolve] is the directory, or lies inside it.
func (d Dir) Contains(path string) bool {
	for ; !d.isAt(path); path = filepath.Dir(path) {
		if path == filepath.Dir(path) {
			return false
		}
	}
	return true
}

// isAt sees through bind mounts, and names that differ only in case.
func (d Dir) isAt(path string) bool {
	if path == d.Path || !vfs.IsOS(d.FS) {
		return path == d.Path
	}
	here, hereErr := os.Stat(d.Path)
	there, thereErr := os.Stat(path)
	return hereErr == nil && thereErr == nil && os.SameFile(here, there)
}
