package crash

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing/synctest"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// The two seeds of [vfs.Memory.Crash] that leave nothing to chance.
const (
	loseAll = 0
	keepAll = 1
)

// A world is a log on a memory disk, and the model of what it has promised. It
// lives in a synctest bubble, so its clock and goroutines repeat exactly.
type world struct {
	disk *vfs.Memory
	opts partition.Options
	log  *partition.Log // nil while closed
	now  state          // what the open log shows once its queue is empty

	sharedDisk bool        // readers hold handles of their own
	serial     int         // makes each value unique
	mayClean   atomic.Bool // keeps the background from cleaning
	stranded   []byte      // sound batches behind a bad one, which some file must always hold
	exact      bool        // no call has failed or been cut short, so the files are just as the log says

	mu       sync.Mutex // guards the rest against the flushing goroutine
	promised model
	hook     func(vfs.Op) error // runs with mu held
	gate     chan struct{}      // while it is set, writes to a segment wait for it
	excuses  []error            // errors that were injected and not yet returned
	starved  bool               // an open has found no descriptor, and no append has succeeded since
	full     bool               // the disk has been filled
}

func newWorld(disk *vfs.Memory, promised model, opts partition.Options) *world {
	w := &world{opts: opts, exact: true}
	w.opts.CleanBelow = func() int64 {
		if w.mayClean.Swap(false) {
			return math.MaxInt64
		}
		return 0
	}
	w.moveTo(disk, promised)
	return w
}

// moveTo abandons the log and goes on with another disk.
func (w *world) moveTo(disk *vfs.Memory, promised model) {
	w.abandon()
	w.disk, w.opts.FS, w.promised, w.sharedDisk = disk, disk, promised, false
	disk.Intercept(w.intercept)
}

func (w *world) abandon() {
	if w.log != nil {
		w.disk.Intercept(nil)
		_ = w.log.Close() // nobody looks at this disk again
		w.log = nil
	}
}

func (w *world) intercept(op vfs.Op) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if gate := w.gate; gate != nil && op.Kind == vfs.OpWrite && strings.HasSuffix(op.Path, segment.LogExt) {
		w.mu.Unlock()
		<-gate
		w.mu.Lock()
	}
	if w.hook == nil {
		return nil
	}
	err := w.hook(op)
	if err != nil && !errors.Is(err, vfs.ErrSkip) {
		w.excuses, w.exact = append(w.excuses, err), false
	}
	return err
}

// holdWrites stalls the next flush, so that a group gathers behind it.
func (w *world) holdWrites() (release func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.gate = make(chan struct{})
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		close(w.gate)
		w.gate = nil
	}
}

func (w *world) promise(m model) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.promised = m
}

// fill leaves no free space. It is called from a hook, or between steps.
func (w *world) fill() {
	w.disk.SetCapacity(max(w.disk.Used(), 1))
	w.full, w.exact = true, false
}

func (w *world) isFull() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.full
}

// injected reports whether the test itself caused err.
func (w *world) injected(err error) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, excuse := range w.excuses {
		if errors.Is(err, excuse) && !errors.Is(err, partition.ErrCorrupt) {
			return true
		}
	}
	return false
}

// excuse passes over an injected error, and a full disk if the call needs room.
func (w *world) excuse(err error, needsRoom bool) error {
	if w.injected(err) || needsRoom && errors.Is(err, syscall.ENOSPC) && w.isFull() {
		return nil
	}
	return err
}

func (w *world) failedForGood() bool { return w.log != nil && w.log.Stats().Err != nil }

// observe reads the open log. An injected error must not outlast its call.
func (w *world) observe() (state, error) {
	seen, err := observe(w.log)
	if w.injected(err) {
		return observe(w.log)
	}
	return seen, err
}

// open opens the log unless it is open. What it then shows must stay for good.
func (w *world) open() error {
	if w.log != nil {
		return nil
	}
	l, err := partition.Open(logDir, w.opts)
	if w.injected(err) {
		if n := w.disk.OpenHandles(); n > 0 && !w.sharedDisk {
			return fmt.Errorf("a failed Open left %d handles open", n)
		}
		l, err = partition.Open(logDir, w.opts)
	}
	if err != nil {
		return fmt.Errorf("open: %w", err)
	}
	w.log = l
	synctest.Wait()
	if w.now, err = w.observe(); err != nil {
		return err
	}
	if err := w.promised.powered().admit(w.now); err != nil {
		return err
	}
	w.promise(model{w.now})
	if w.failedForGood() {
		return w.restart()
	}
	return nil
}

func (w *world) close() error {
	if w.log == nil {
		return nil
	}
	failed := w.failedForGood()
	err := w.log.Close()
	w.log = nil
	switch n := w.disk.OpenHandles(); {
	case n > 0 && !w.sharedDisk:
		return fmt.Errorf("Close left %d handles open", n)
	case err == nil && failed:
		return errors.New("Close hid the failure that ended writing")
	case err == nil:
		w.promise(w.promised.acknowledged(w.now.end, true))
	}
	return w.excuse(err, failed)
}

// restart checks that a log which has failed for good takes nothing more, and
// opens it again with the power still on.
func (w *world) restart() error {
	if _, err := w.log.Append(w.entries("a")[0].record()); err == nil || w.log.Sync() == nil || w.log.Reset(0) == nil {
		return errors.New("a log that had failed for good took a write")
	}
	if seen, err := observe(w.log); err == nil {
		if err := w.promised.admit(seen); err != nil {
			return fmt.Errorf("after the failure: %w", err)
		}
	} else if w.excuse(err, true) != nil {
		return err
	}
	if err := w.close(); err != nil {
		return err
	}
	return w.open()
}

// A step is one thing that a user does. It keeps the model up to date, and
// returns an error only if the log broke a promise.
type step func(*world) error

// run takes a step on an open log, and lets the background finish.
func (w *world) run(s step) error {
	if w.failedForGood() {
		if err := w.restart(); err != nil {
			return err
		}
	}
	if err := w.open(); err != nil {
		return err
	}
	defer synctest.Wait()
	return s(w)
}

func (w *world) runAll(steps ...step) error {
	for i, s := range steps {
		if err := w.run(s); err != nil {
			return fmt.Errorf("step %d: %w", i, err)
		}
	}
	return nil
}
