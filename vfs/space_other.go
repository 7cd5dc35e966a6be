//go:build !linux && !darwin && !freebsd && !windows

package vfs

import "math"

// Space cannot tell here, so it leaves a full disk for a write to find.
func (osFS) Space(string) (Space, error) {
	return Space{Total: math.MaxInt64, Free: math.MaxInt64}, nil
}
