//go:build !linux

package kafka

import "os/exec"

// endWithParent does nothing, since only Linux can signal a child when its parent dies.
func endWithParent(*exec.Cmd) {}
