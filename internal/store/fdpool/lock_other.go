//go:build !linux

package fdpool

import "io"

// lockDataDir does nothing here, so each directory's lock takes a descriptor.
func (*FS) lockDataDir(string) (io.Closer, error) { return io.NopCloser(nil), nil }

func isUnlocked(string) (bool, error) { return false, nil }
