package partition

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// A Log is one partition directory, open.
type Log struct {
	opts   Options  // its Settings change under upkeep, with the queue paused
	given  Settings // without defaults
	dir    manifest.Dir
	logger *slog.Logger
	lock   io.Closer

	// Locks nest in this order: upkeep, a pause of the queue, queue.mu, ledger.mu,
	// a part's load lock, and then views.mu or handles.mu.
	upkeep  sync.Mutex // held by whatever takes records away, and by Close
	queue   queue      // appends on their way to the tail
	tail    tail       // the last segment, owned by whoever flushes or pauses the queue
	ledger  ledger     // the mark and the segment list
	views   views      // what readers see
	handles handles    // open files of segments being read
	cleaner cleaner
	holds   holds   // what running scans need compaction to leave
	watcher watcher // stands in for queue, tail and ledger when ReadOnly

	unfinished atomic.Pointer[func() error] // the rest of a committed change; see carryOut

	needsKeys atomic.Bool // the policy compacts
	closed    atomic.Bool
	failure   atomic.Pointer[error]
	counters  counters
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

// Close makes every enqueued record durable, also under NoSync, and releases
// the directory. Iterators then fail with [ErrClosed]; a range from
// [Log.ReadBatches] stays valid.
func (l *Log) Close() error {
	if l.closed.Swap(true) {
		return ErrClosed
	}
	l.upkeep.Lock()
	defer l.upkeep.Unlock()
	l.cleaner.stop()
	if l.opts.ReadOnly {
		l.watcher.mu.Lock()
		defer l.watcher.mu.Unlock()
		return l.release()
	}
	l.queue.pause()
	defer l.queue.resume(&l.tail)
	return errors.Join(l.comeToRest(), l.release())
}

// comeToRest leaves the files so that the next Open need not read them.
func (l *Log) comeToRest() error {
	if err := l.failed(); err != nil {
		return err
	}
	if err := l.rest(); err != nil {
		return err
	}
	if steps := l.unfinished.Load(); steps != nil {
		if err := l.carryOut(*steps); err != nil {
			return err // the next Open finishes it
		}
	}
	if err := l.setAside(); vfs.IsFull(err) && l.failed() == nil {
		return nil // every record is durable, and the next Open tries again
	} else if err != nil {
		return err
	}
	l.ledger.mu.Lock()
	defer l.ledger.mu.Unlock()
	mark := l.ledger.mark.Mark()
	if mark.AtRest {
		return nil
	}
	return l.settle(mark, nil)
}

// release gives back every file. It writes nothing.
func (l *Log) release() error {
	var last view
	l.views.change(func(v *view) { last, v.err = *v, ErrClosed })
	for p := range last.parts(0) {
		l.retire(p)
	}
	errs := []error{l.tail.close()}
	if l.ledger.mark != nil {
		errs = append(errs, l.ledger.mark.Close())
	}
	if l.lock != nil {
		errs = append(errs, l.lock.Close())
	}
	return errors.Join(errs...)
}

// writable reports why the log takes no change, if it takes none.
func (l *Log) writable() error {
	switch {
	case l.closed.Load():
		return ErrClosed
	case l.opts.ReadOnly:
		return ErrReadOnly
	}
	return l.failed()
}

func (l *Log) failed() error {
	if failure := l.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// fail ends writing, because what the disk holds is no longer known. A retried
// sync could report success for bytes that the kernel has already dropped.
func (l *Log) fail(cause error) error {
	err := fmt.Errorf("%s takes no more writes until it is opened again: %w", l.dir.Path, cause)
	if l.failure.CompareAndSwap(nil, &err) {
		l.views.change(func(*view) {})
		go l.report(err) // the caller holds locks that OnError may need
	}
	return l.failed()
}

func (l *Log) report(err error) {
	l.logger.Error("the log met an error", "error", err)
	if l.opts.OnError != nil {
		l.opts.OnError(err)
	}
}

func (l *Log) syncDir() error { return l.failIfUnsure(l.dir.Sync()) }
