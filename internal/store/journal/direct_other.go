//go:build !linux

package journal

import "github.com/kauri/kauri/vfs"

func bypassCache(vfs.File) {}
