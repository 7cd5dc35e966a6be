//go:build !linux && !darwin && !freebsd && !windows

package vfs

import "math"

// Space reports unlimited room on these systems, so only a write finds a full disk.
func (osFS) Space(string) (Space, error) {
	return Space{Total: math.MaxInt64, Free: math.MaxInt64}, nil
}
