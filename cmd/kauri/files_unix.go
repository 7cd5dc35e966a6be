//go:build unix

package main

import (
	"math"
	"syscall"
)

// maxOpenFiles returns ulimit -n, which Go has raised as far as it may.
func maxOpenFiles() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}
