package partition

// A Log is made of parts that each own some state and the lock that guards it.
// Log itself has the public API, and the steps that involve several parts.
//
//	Append -> intake -> queue -> tail -> views <- Get, Scan, ScanBack, ReadBatches
//	                              |      ^   ^
//	                              v      |   |
//	    cleaner, truncator ----> ledger -+   +- watcher (only if ReadOnly)
//	    (one at a time: upkeep)
//
//   - intake checks and sizes what is appended, with no lock.
//   - queue gives out offsets, and gathers records into groups that share a sync.
//   - tail is the segment being written. It belongs to the one goroutine that
//     flushes or has paused the queue.
//   - syncer syncs the tail, for the flusher and for the checkpoints of a [Set].
//   - ledger commits each change to the set of segments, by writing the mark.
//   - views publishes snapshots to readers, and keeps segment files open for them.
//   - cleaner applies the retention policy, and truncator removes records from either
//     end. upkeep lets one such change run at a time.
//   - watcher makes the views of a ReadOnly log, from another process's files.
//
// Locks nest in this order: upkeep, a pause of the queue, the syncer's lock, the ledger's
// lock, a segment's load lock, and last the mutexes. A lock that is held across a wait for
// the disk is an [iolock.Mutex] or a state of the queue. A mutex guards only memory.

import (
	"errors"
	"io"
	"path/filepath"
)

// A Log is one partition directory, open.
type Log struct {
	opts     Options  // as given to Open, but for the defaults of what is not in Settings
	settings Settings // as last given, without defaults; guarded by upkeep
	dir      directory
	dirLock  io.Closer
	set      *Set // nil for a log that was opened alone

	intake    intake
	queue     queue
	tail      tail
	syncer    syncer
	ledger    ledger
	views     views
	upkeep    upkeep
	truncator truncator
	cleaner   cleaner
	aside     asideFiles
}

// StartOffset returns the lowest offset that can be read.
//
// Like [Log.EndOffset] it is cheap and, unless the log is ReadOnly, waits neither
// for the disk nor for a callback. So both may be called from the callbacks in
// [Options], or under a lock that those take. After Close they keep their last values.
func (l *Log) StartOffset() int64 { return l.latest().start }

// EndOffset returns the offset after the last readable record. The records below
// it are as durable as [Log.Append] leaves them. It rises just before
// [Options.OnAppend] is told, and may be called wherever [Log.StartOffset] may.
func (l *Log) EndOffset() int64 { return l.latest().summary.Next }

// latest returns the newest view, for a caller that can report no error.
func (l *Log) latest() view {
	_ = l.views.watcher.refresh() // the next read reports it
	return l.views.load()
}

// Close makes every enqueued record durable, also under NoSync, and releases
// the directory. Iterators then fail with [ErrClosed]; a range from
// [Log.ReadBatches] stays valid.
func (l *Log) Close() error {
	if l.dir.closed.Swap(true) {
		return ErrClosed
	}
	if l.views.watcher != nil {
		l.views.watcher.close()
		return nil
	}
	if l.set != nil {
		defer l.set.release(filepath.Base(l.dir.Path))
	}
	l.upkeep.lock.Lock()
	defer l.upkeep.lock.Unlock()
	l.cleaner.close()
	l.queue.pause()
	defer l.queue.resume()
	return errors.Join(l.comeToRest(), l.release())
}

// comeToRest leaves the files so that the next Open need read no segment.
func (l *Log) comeToRest() error {
	if err := l.dir.failed(); err != nil {
		return err
	}
	if err := l.tail.rest(); err != nil {
		return err
	}
	if err := l.upkeep.retry(); err != nil {
		return err // the next Open finishes the change
	}
	err := l.tail.setAside()
	if l.dir.onlyFull(err) {
		return nil // every record is durable, and the next Open tries again
	}
	if err != nil || l.ledger.mark().AtRest {
		return err
	}
	return l.tail.commitRest(nil)
}

// release closes every file. It writes nothing.
func (l *Log) release() error {
	l.views.close()
	errs := []error{l.tail.close()}
	if l.ledger.file != nil {
		errs = append(errs, l.syncer.takeOver(l.ledger.file.Close))
	}
	if l.ledger.member != nil {
		l.ledger.member.Leave()
	}
	if l.dirLock != nil {
		errs = append(errs, l.dirLock.Close())
	}
	return errors.Join(errs...)
}

// report hands on an error that no caller is waiting for.
func (l *Log) report(err error) {
	l.dir.logger().Error("the log met an error", "error", err)
	if l.opts.OnError != nil {
		l.opts.OnError(err)
	}
}
