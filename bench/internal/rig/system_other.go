//go:build !linux

package rig

import (
	"time"

	"github.com/kauri/kauri/vfs"
)

// FlushDisk syncs dir. Only Linux can flush one whole file system.
func FlushDisk(dir string) error { return vfs.OS().SyncDir(dir) }

// ThreadCPU returns 0: a thread's time is measured only on Linux.
func ThreadCPU() time.Duration { return 0 }
