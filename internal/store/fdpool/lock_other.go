//go:build !linux

package fdpool

import "io"

// LockDataDir does nothing here, so each directory's lock takes a descriptor.
func (*FS) LockDataDir(string) (io.Closer, error) { return io.NopCloser(nil), nil }

func isUnlocked(string) (bool, error) { return false, nil }
