//go:build !linux

package journal

import "github.com/kauri/kauri/vfs"

// Without locks that belong to one open file, a writer cannot show that it is alive, so readers read the ring.

func showLive(vfs.File, salt) {}

func isLive(vfs.File, salt) bool { return false }
