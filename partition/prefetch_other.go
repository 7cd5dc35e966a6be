//go:build !linux

package partition

import "github.com/kauri/kauri/vfs"

// prefetch leaves reading ahead to the operating system.
func prefetch(vfs.File, int64, int64) {}
