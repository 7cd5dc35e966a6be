//go:build linux || darwin || freebsd

package vfs

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

func (osFS) Space(dir string) (Space, error) {
	var disk unix.Statfs_t
	var file unix.Stat_t
	err := unix.Statfs(dir, &disk)
	if err == nil {
		err = unix.Stat(dir, &file)
	}
	if err != nil {
		return Space{}, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	blocks := int64(disk.Bavail)
	if os.Geteuid() == 0 {
		blocks = int64(disk.Bfree) // root may use the reserve
	}
	//nolint:unconvert // the fields' types differ between systems
	return Space{Total: int64(disk.Blocks) * int64(disk.Bsize), Free: max(blocks, 0) * int64(disk.Bsize), Volume: uint64(file.Dev)}, nil
}
