//go:build !linux

package rig

import (
	"time"

	"github.com/kauri/kauri/vfs"
)

// Settle syncs dir. Only Linux can flush one whole file system.
func Settle(dir string) error { return vfs.OS().SyncDir(dir) }

// ThreadCPU returns 0: a thread's time is measured only on Linux.
func ThreadCPU() time.Duration { return 0 }
