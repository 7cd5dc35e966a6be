//go:build !linux

package rig

import (
	"errors"
	"os"
	"time"

	"github.com/kauri/kauri/vfs"
)

// FlushDisk syncs dir. Only Linux can flush one whole file system.
func FlushDisk(dir string) error { return vfs.OS().SyncDir(dir) }

// ThreadCPU returns 0: a thread's time is measured only on Linux.
func ThreadCPU() time.Duration { return 0 }

// AllocatedBytes returns a file's length, or 0 if there is no such file. Only on Linux does a log
// reserve space beyond that.
func AllocatedBytes(path string) int64 {
	file, err := os.Lstat(path)
	if err != nil {
		return 0
	}
	return file.Size()
}

// LimitDescriptors fails: the limit is set only on Linux.
func LimitDescriptors(uint64) (restore func() error, _ error) { return nil, errors.ErrUnsupported }
