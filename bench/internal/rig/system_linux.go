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

// AllocatedBytes returns the disk that a file holds, with space that is only reserved, or 0 if
// there is no such file.
func AllocatedBytes(path string) int64 {
	const blockBytes = 512
	var file unix.Stat_t
	if unix.Lstat(path, &file) != nil {
		return 0
	}
	return file.Blocks * blockBytes
}

// LimitDescriptors does what ulimit -n does, until restore is called.
func LimitDescriptors(most uint64) (restore func() error, _ error) {
	var before unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &before); err != nil {
		return nil, err
	}
	restore = func() error { return unix.Setrlimit(unix.RLIMIT_NOFILE, &before) }
	return restore, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: most, Max: before.Max})
}
