package replica

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/kauri/kauri/partition"
)

// A bad sector is damage just as a bad CRC is, but one failed read does not prove that
// there is one. So the read is repeated for a while. If it fails every time and another
// replica is in sync, this one goes offline and is copied anew. The last copy stays
// online, since it can still serve its other batches.
const (
	// unreadableAfter is how long reads must go on failing.
	unreadableAfter = 3 * time.Second
	rereadInterval  = unreadableAfter / 3
)

var errUnreadable = errors.New("the disk keeps failing to read the log")

// readFailures is what a replica has seen of failed reads since it last opened its log.
type readFailures struct {
	rereading        bool      // a failed read is being repeated
	openFailingSince time.Time // zero unless a read failed the last try to open the log
	gaveUp           bool      // the replica is offline with errUnreadable
}

// isReadFailure reports whether the disk did not give back a file's bytes. File systems
// differ in the error that they return for that. A lack of descriptors or memory is none.
func isReadFailure(err error) bool {
	failed, ok := errors.AsType[*fs.PathError](err)
	if !ok || errors.Is(failed, fs.ErrClosed) || errors.Is(failed, syscall.ENOMEM) {
		return false
	}
	return failed.Op == "read" || failed.Op == "open" && errors.Is(failed, syscall.EIO)
}

// anotherIsInSync needs mu.
func (r *Replica) anotherIsInSync() bool {
	return slices.ContainsFunc(r.role.ISR, func(id int32) bool { return id != r.manager.config.Self.ID })
}

// rereadIfFailed looks at the result of a read. If the disk failed it, again is called
// in the background to repeat the read. It needs the gate, at least shared.
func (r *Replica) rereadIfFailed(log *partition.Log, err error, again func() error) {
	if !isReadFailure(err) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.trust.failures.rereading || !r.anotherIsInSync() {
		return
	}
	r.trust.failures.rereading = true
	since := time.Now()
	time.AfterFunc(rereadInterval, func() { r.reread(log, again, since) })
}

func (r *Replica) reread(log *partition.Log, again func() error, since time.Time) {
	r.gate.RLock()
	if r.log != log {
		r.gate.RUnlock()
		return
	}
	err := again()
	r.gate.RUnlock()
	if isReadFailure(err) && time.Since(since) < unreadableAfter {
		time.AfterFunc(rereadInterval, func() { r.reread(log, again, since) })
		return
	}
	r.mu.Lock()
	r.trust.failures.rereading = false
	if isReadFailure(err) && r.anotherIsInSync() {
		err = fmt.Errorf("%w: %w", errUnreadable, err)
	}
	r.mu.Unlock()
	_ = r.translate(log, err) // it takes a damaged replica offline, and no request waits for its answer
}

// judgeFailedOpen returns the error with which the log did not open, and adds
// errUnreadable once failed reads have been the cause for long enough.
func (r *Replica) judgeFailedOpen(err error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	since := &r.trust.failures.openFailingSince
	switch {
	case !isReadFailure(err):
		*since = time.Time{}
	case since.IsZero():
		*since = time.Now()
	case time.Since(*since) >= unreadableAfter && r.anotherIsInSync():
		return fmt.Errorf("%w: %w", errUnreadable, err)
	}
	return err
}

// resumeIfNoneTookOver opens an unreadable replica again if those that it counted on
// have failed too. What it can still read is then better than nothing.
func (r *Replica) resumeIfNoneTookOver() {
	needed := func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.lost && r.trust.failures.gaveUp && len(r.role.ISR) == 0
	}
	if !needed() {
		return
	}
	r.gate.Lock()
	defer r.gate.Unlock()
	if needed() {
		r.logger.Warn("no other replica is in sync, so the unreadable one is opened again")
		r.open()
	}
}
