package partition

import "github.com/kauri/kauri/internal/store/manifest"

// A change to several files is committed in the mark and then carried out. If
// carrying it out fails, the log normally fails too, and the next Open finishes
// the work. But a call that found no free descriptor has done nothing and left
// no doubt about the disk. Such a change is only unfinished: the next call that
// depends on it tries again, and no other change begins before it is done.

// carryOut runs the steps that follow a commit. They must be safe to repeat, and
// must take the ledger's lock themselves. The caller holds the upkeep lock.
func (l *Log) carryOut(steps func() error) error {
	if err := steps(); err != nil {
		return l.leaveUnfinished(steps, err)
	}
	l.unfinished.Store(nil)
	return nil
}

// leaveUnfinished keeps steps for a later try, or fails the log if cause rules one out.
func (l *Log) leaveUnfinished(steps func() error, cause error) error {
	if !manifest.OutOfDescriptors(cause) || l.failed() != nil {
		return l.fail(cause)
	}
	l.unfinished.Store(&steps)
	return cause
}

// readyForChange reports why the log takes no change, after finishing the one
// before if need be. The caller holds the upkeep lock.
func (l *Log) readyForChange() error {
	steps := l.unfinished.Load()
	if steps == nil {
		return l.writable()
	}
	return l.paused(func() error { return l.carryOut(*steps) })
}

// finishChange is readyForChange for a caller that holds no lock.
func (l *Log) finishChange() error {
	if err := l.lockUpkeep(); err != nil {
		return err
	}
	l.upkeep.Unlock()
	return nil
}
