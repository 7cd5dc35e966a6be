//go:build unix

package fdpool

import (
	"math"
	"syscall"
)

// ProcessLimit returns ulimit -n, which Go has raised as far as it may.
func ProcessLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}
