package crash

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// A fault is what happens to one call.
type fault struct {
	name    string
	applies func(vfs.Op) bool
	strike  func(*world) error
}

func needsSpace(op vfs.Op) bool { return op.Kind.Mutates() }

func opens(op vfs.Op) bool {
	return slices.Contains([]vfs.OpKind{vfs.OpOpen, vfs.OpEdit, vfs.OpCreate, vfs.OpList, vfs.OpSyncDir, vfs.OpLock}, op.Kind)
}

var (
	ioError = fault{"EIO", func(vfs.Op) bool { return true }, func(*world) error { return syscall.EIO }}
	noSpace = fault{"ENOSPC", needsSpace, func(*world) error { return syscall.ENOSPC }}
	// noDescriptor is the one fault after which even a committed change goes on.
	noDescriptor = fault{"EMFILE", opens, func(w *world) error { w.starved = true; return syscall.EMFILE }}
	// diskFills has another program take all free space just before the call.
	diskFills = fault{"a full disk", needsSpace, func(w *world) error { w.fill(); return nil }}
)

func TestEIOAtEveryOperation(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	eachScenario(t, func(tr *trial) error { return tr.failEverywhere(ioError) })
}

func TestENOSPCAtEveryOperation(t *testing.T) {
	slow.Sweep(t)
	t.Parallel()
	eachScenario(t, func(tr *trial) error { return tr.failEverywhere(noSpace) })
}

func TestEMFILEAtEveryOpen(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	eachScenario(t, func(tr *trial) error { return tr.failEverywhere(noDescriptor) })
}

func TestDiskFillsAtEveryOperation(t *testing.T) {
	slow.Sweep(t)
	t.Parallel()
	eachScenario(t, func(tr *trial) error { return tr.failEverywhere(diskFills) })
}

func (tr *trial) failEverywhere(f fault) error {
	stride := tr.effort(1, 1, 7, 1)
	for n := firstOfEvery(stride); ; n += stride {
		run := faultRun{trial: tr, fault: f, countdown: n}
		err := tr.play(run.play)
		if run.struck == nil {
			return err
		}
		tried.faults.Add(1)
		for i := 0; i < len(run.moments) && err == nil; i++ {
			err = tr.cutPower(run.moments[i], tr.seeds(tr.effort(0, 3, 0, 0)))
		}
		if err != nil {
			return fmt.Errorf("%s at call %d, %v: %w", f.name, n, *run.struck, err)
		}
	}
}

// A faultRun is one pass through a scenario, with one fault.
type faultRun struct {
	*trial
	fault     fault
	countdown int
	struck    *vfs.Op
	moments   []*moment
}

func (r *faultRun) play(w *world) error {
	opened := !r.foreign
	w.hook = func(op vfs.Op) error {
		if r.struck != nil && *long && opened && op.Kind.Mutates() && r.takesMoment() {
			r.moments = append(r.moments, w.moment(op))
		}
		if r.struck != nil || !r.fault.applies(op) {
			return nil
		}
		r.countdown--
		if r.countdown >= 0 {
			return nil
		}
		r.struck = &op
		return r.fault.strike(w)
	}
	for i, s := range r.steps {
		early, before := r.struck == nil, w.soundLogs()
		err := w.run(s)
		if w.full && r.needsRoom && errors.Is(err, syscall.ENOSPC) {
			break
		}
		if err == nil && r.struck != nil {
			r.moments, opened = append(r.moments, w.moment(vfs.Op{})), true
			for w, l := range before {
				if w.log == l && (early || w.full) {
					err = errors.Join(err, r.checkFinality(w))
				}
			}
		}
		if err != nil {
			return fmt.Errorf("step %d: %w", i, err)
		}
	}
	if r.struck == nil {
		return nil
	}
	if err := r.goOn(w); err != nil {
		return fmt.Errorf("afterwards: %w", err)
	}
	return nil
}

// takesMoment picks the calls after the fault at which the power is cut.
func (r *faultRun) takesMoment() bool {
	r.passed++
	return r.passed%r.effort(1, 1, 37, 37) == 0
}

// soundLogs returns the logs that are open and have not failed.
func (m *machine) soundLogs() map[*world]*partition.Log {
	logs := map[*world]*partition.Log{}
	for _, w := range m.worlds {
		if w.log != nil && !w.failedForGood() {
			logs[w] = w.log
		}
	}
	return logs
}

// checkFinality checks that a failed sync ends writing, and that a full disk, a lack
// of descriptors or a fault in another's file does not.
func (r *faultRun) checkFinality(w *world) error {
	op, name := *r.struck, path.Base(r.struck.Path)
	lostSync := op.Kind == vfs.OpSyncDir || op.Kind == vfs.OpSync && (name == markName || strings.HasSuffix(name, segment.LogExt))
	filled := r.fault.name == diskFills.name
	switch failure := w.log.Stats().Err; {
	case r.fault.name == noDescriptor.name, !filled && !w.owns(op.Path):
		return failure
	case filled && failure != nil && !r.needsRoom:
		return fmt.Errorf("a full disk ended writing: %w", failure)
	case !filled && lostSync && failure == nil:
		return errors.New("the log goes on after a failed sync")
	}
	return nil
}

// goOn uses the log once more, with the power on throughout: on the full disk
// if there is one, and then with room.
func (r *faultRun) goOn(w *world) error {
	if w.full && !r.needsRoom {
		if err := w.runAll(read, closeLog, read, func(w *world) error { return truncateBefore(w.now.start + 1)(w) }); err != nil {
			return err
		}
	}
	w.disk.SetCapacity(0)
	w.full, w.excuses = false, nil
	for _, w := range w.all() {
		if w.failedForGood() {
			w.excuses = append(w.excuses, w.log.Stats().Err)
			if err := w.restart(); err != nil {
				return err
			}
			w.excuses = nil
		}
	}
	if r.set != nil {
		if err := w.run(journalsAgain); err != nil {
			return err
		}
	}
	for _, w := range w.all() {
		if err := w.runAll(put("yz"), syncLog); err != nil {
			return err
		}
	}
	w.starved = false
	r.moments = append(r.moments, w.moment(vfs.Op{}))
	for _, w := range w.all() {
		if err := errors.Join(shows(w.log, w.now), w.close()); err != nil {
			return err
		}
	}
	return w.closeSet()
}

// journalsAgain checks that no fault keeps the journal out of use for good.
func journalsAgain(w *world) error {
	before := w.set.Stats().JournalGroups
	err := w.runAll(sleep(retryTime), put("x"))
	if err == nil && !w.opts.NoSync && w.set.Stats().JournalGroups == before {
		return errors.New("the journal takes no append")
	}
	return err
}
