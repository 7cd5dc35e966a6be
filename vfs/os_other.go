//go:build !linux

package vfs

// Sync is os.File's own, which is F_FULLFSYNC on macOS.

func (*osFile) Reserve(_, _ int64) error  { return nil }
func (*osFile) StartWriteback(_, _ int64) {}

func (*osMapping) DropPages() {}
