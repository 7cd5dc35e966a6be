package crash

import (
	"errors"
	"fmt"
	"math"
	"path"
	"sync/atomic"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

// A world is one log on a machine, and the model of what it has promised.
type world struct {
	*machine
	name string
	opts partition.Options
	log  *partition.Log // nil while closed
	now  state          // what the open log shows once its queue is empty

	mayClean atomic.Bool // keeps the background from cleaning
	promised model
}

// world returns the world of a log, which need not have been created.
func (m *machine) world(name string) *world {
	m.mu.Lock()
	defer m.mu.Unlock()
	if w := m.worlds[name]; w != nil {
		return w
	}
	w := &world{machine: m, name: name, opts: m.logOpts, promised: noLog}
	w.opts.CleanBelow = func() int64 {
		if w.mayClean.Swap(false) {
			return math.MaxInt64
		}
		return 0
	}
	m.worlds[name] = w
	return w
}

func (w *world) dir() string { return path.Join(dataDir, w.name) }

// owns reports whether a path is the log's directory, or lies in it.
func (w *world) owns(name string) bool { return name == w.dir() || path.Dir(name) == w.dir() }

// moveTo goes on with a disk that has only this log.
func (w *world) moveTo(disk *vfs.Memory, promised model) { w.resume(disk, models{w.name: promised}) }

func (w *world) promise(m model) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.promised = m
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
	if err := w.openSet(); err != nil {
		return fmt.Errorf("open the Set: %w", err)
	}
	l, err := tryTwice(w.machine, w.openOnce)
	if err != nil {
		return fmt.Errorf("open: %w", err)
	}
	w.log = l
	w.settle()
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

func (w *world) openOnce() (*partition.Log, error) {
	if w.set != nil {
		return w.set.Open(w.name, w.opts)
	}
	opts := w.opts
	opts.FS = w.disk
	return partition.Open(w.dir(), opts)
}

func (w *world) close() error {
	if w.log == nil {
		return nil
	}
	failed := w.failedForGood()
	err := w.log.Close()
	w.noteClosed(err)
	return w.checkClose(err, failed)
}

func (w *world) noteClosed(err error) {
	if w.log != nil && err == nil {
		w.promise(w.promised.acknowledged(w.now.end, true))
	}
	w.log = nil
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
	defer w.settle()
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
