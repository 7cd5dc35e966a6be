package vfs

import (
	"io/fs"

	"golang.org/x/sys/windows"
)

func (osFS) Space(dir string) (Space, error) {
	var free, total uint64
	var serial uint32
	root := make([]uint16, windows.MAX_LONG_PATH)
	name, err := windows.UTF16PtrFromString(dir)
	if err == nil {
		err = windows.GetDiskFreeSpaceEx(name, &free, &total, nil)
	}
	if err == nil {
		err = windows.GetVolumePathName(name, &root[0], uint32(len(root)))
	}
	if err == nil {
		err = windows.GetVolumeInformation(&root[0], nil, 0, &serial, nil, nil, nil, 0)
	}
	if err != nil {
		return Space{}, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return Space{Total: int64(total), Free: int64(free), Volume: uint64(serial)}, nil
}
