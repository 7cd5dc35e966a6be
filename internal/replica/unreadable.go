package replica

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"
)

// A bad sector is damage just as a bad CRC is, but one failed read does not prove that
// a sector is bad. So the read is repeated for a while. If it fails every time and another
// replica is in sync, this one goes offline and is copied anew. The last copy stays
// online, since it can still serve its other batches.
const (
	// unreadableAfter is how long reads must go on failing.
	unreadableAfter = 3 * time.Second
	rereadInterval  = unreadableAfter / 3
)

var errUnreadable = errors.New("the disk keeps failing to read the log")

// isReadFailure reports whether the disk did not give back a file's bytes. File systems
// differ in the error that they return for that. A lack of descriptors or memory does not count.
func isReadFailure(err error) bool {
	failed, ok := errors.AsType[*fs.PathError](err)
	if !ok || errors.Is(failed, fs.ErrClosed) || errors.Is(failed, syscall.ENOMEM) {
		return false
	}
	return failed.Op == "read" || failed.Op == "open" && errors.Is(failed, syscall.EIO)
}

// rereadIfFailed looks at the result of a read. If the disk failed it, again is called
// in the background to repeat the read.
func (c *checker) rereadIfFailed(err error, again func() error) {
	r := c.r
	if !isReadFailure(err) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !c.rereading && r.isr.AnotherInSync() {
		c.rereading = true
		c.rereadLater(again, time.Now())
	}
}

func (c *checker) rereadLater(again func() error, failingSince time.Time) {
	r := c.r
	r.spawnAfter(rereadInterval, func() {
		if !r.isCurrent(c.log) {
			return
		}
		err := again()
		if isReadFailure(err) && time.Since(failingSince) < unreadableAfter {
			c.rereadLater(again, failingSince)
			return
		}
		r.mu.Lock()
		c.rereading = false
		if isReadFailure(err) && r.isr.AnotherInSync() {
			err = fmt.Errorf("%w: %w", errUnreadable, err)
		}
		r.mu.Unlock()
		_ = r.files.translate(c.log, err) // it takes a damaged replica offline, and no request waits for its answer
	})
}

// judgeFailedOpen returns the error with which the log did not open, and adds
// errUnreadable once failed reads have been the cause for long enough. It needs mu.
func (f *logFiles) judgeFailedOpen(err error) error {
	switch {
	case !isReadFailure(err):
		f.unreadableSince = time.Time{}
	case f.unreadableSince.IsZero():
		f.unreadableSince = time.Now()
	case time.Since(f.unreadableSince) >= unreadableAfter && f.r.isr.AnotherInSync():
		return fmt.Errorf("%w: %w", errUnreadable, err)
	}
	return err
}
