//go:build unix

// Package lockfile opens files on which this process may hold an fcntl lock.
//
// POSIX releases all of a process's fcntl locks on a file as soon as the process
// closes any descriptor of that file. A library cannot know what the program
// around it has locked, so it must never close such a descriptor. This package
// keeps it open for the next caller instead, until the file has been deleted.
package lockfile

import (
	"io/fs"
	"os"
	"slices"
	"sync"
	"syscall"
)

// A descriptor is an open lock file that nobody is using.
type descriptor struct {
	file     *os.File
	flag     int
	identity fs.FileInfo
}

// The locks belong to the whole process, and so does this list.
var (
	mu   sync.Mutex
	idle []descriptor
)

// Use calls use with the file at path, opened with flag and mode as by [os.OpenFile]. If use reports
// that it has taken the file, the caller owns the descriptor from then on. Take it only
// while holding an exclusive lock on it, which proves that closing it later releases no
// other lock of this process.
func Use(path string, flag int, mode fs.FileMode, use func(*os.File) (taken bool, err error)) error {
	mu.Lock()
	defer mu.Unlock()
	closeDeleted()
	d, err := reuseOrOpen(path, flag, mode)
	if err != nil {
		return err
	}
	taken, err := use(d.file)
	if !taken {
		idle = append(idle, d)
	}
	return err
}

func reuseOrOpen(path string, flag int, mode fs.FileMode) (descriptor, error) {
	if wanted, err := os.Stat(path); err == nil {
		for i, d := range idle {
			if d.flag == flag && os.SameFile(d.identity, wanted) {
				idle = slices.Delete(idle, i, i+1)
				return d, nil
			}
		}
	}
	file, err := os.OpenFile(path, flag, mode)
	if err != nil {
		return descriptor{}, err
	}
	identity, _ := file.Stat() // if this fails, the descriptor is merely never reused
	return descriptor{file, flag, identity}, nil
}

// closeDeleted closes the files that have no name left, since a lock on such a file keeps
// nobody out.
func closeDeleted() {
	idle = slices.DeleteFunc(idle, func(d descriptor) bool {
		info, err := d.file.Stat()
		if err != nil {
			return false
		}
		if stat, ok := info.Sys().(*syscall.Stat_t); !ok || stat.Nlink > 0 {
			return false
		}
		_ = d.file.Close() // nothing was written
		return true
	})
}
