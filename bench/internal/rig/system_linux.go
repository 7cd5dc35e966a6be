package rig

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// FlushDisk flushes the file system that holds dir, so that one measurement does
// not pay for the dirty pages and deletions of the last.
func FlushDisk(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(d.Fd())), d.Close())
}

// ThreadCPU returns the user and system time of the calling thread, or 0 where
// that is unknown.
func ThreadCPU() time.Duration {
	var t unix.Timespec
	if unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t) != nil {
		return 0
	}
	return time.Duration(t.Nano())
}
