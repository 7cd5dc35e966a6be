package partition

import (
	"sync/atomic"

	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/internal/store/manifest"
)

// upkeep lets one change run at a time of those that take records away or decide
// which may go: a cleaning, a truncation, new settings, and Close.
//
// Such a change is committed in the mark and then carried out. If carrying it out
// fails, writing normally ends, and the next Open finishes the work. But a call that
// found no free descriptor has done nothing and left no doubt about the disk. That
// change is only unfinished: the next call that depends on it tries again, and no
// other change begins and no record is admitted before it is done.
type upkeep struct {
	health *health
	queue  *queue

	lock       iolock.Mutex
	waiting    atomic.Int32                 // for the lock; a background compaction gives way to them
	unfinished atomic.Pointer[func() error] // the steps left of a committed change
}

// run runs a change under the lock, if the log takes changes.
func (u *upkeep) run(change func() error) error {
	u.waiting.Add(1)
	u.lock.Lock()
	defer u.lock.Unlock()
	u.waiting.Add(-1)
	err := u.health.writable()
	if err == nil && u.unfinished.Load() != nil {
		err = u.queue.whilePaused(u.retry)
	}
	if err != nil {
		return err
	}
	return change()
}

// finish finishes an unfinished change, for a caller that holds no lock.
func (u *upkeep) finish() error { return u.run(func() error { return nil }) }

// retry is finish for a caller that holds the lock and has paused the queue.
func (u *upkeep) retry() error {
	if steps := u.unfinished.Load(); steps != nil {
		return u.carryOut(*steps)
	}
	return nil
}

// carryOut runs the steps that follow a commit. They must be safe to repeat.
func (u *upkeep) carryOut(steps func() error) error {
	if err := steps(); err != nil {
		return u.leaveUnfinished(steps, err)
	}
	u.unfinished.Store(nil)
	return nil
}

// leaveUnfinished keeps steps for a later try, or ends writing if cause rules one out.
func (u *upkeep) leaveUnfinished(steps func() error, cause error) error {
	if !manifest.OutOfDescriptors(cause) || u.health.failed() != nil {
		return u.health.fail(cause)
	}
	u.unfinished.Store(&steps)
	return cause
}
