package crash

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

const (
	// tick is how often a journal's keeper looks for work.
	tick = time.Second
	// quietTime is long enough for an idle run to end.
	quietTime = 7 * time.Second
	// retryTime is long enough for a journal to get over a failure.
	retryTime = 15 * time.Second
)

// on takes steps on another log of the Set, which it opens if need be.
func on(name string, steps ...step) step {
	return func(w *world) error {
		if err := w.world(name).runAll(steps...); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}
}

func nothing(*world) error { return nil }

// openAll opens each log that is closed or has failed.
func openAll(w *world) error {
	for _, other := range w.all() {
		if err := on(other.name, nothing)(w); err != nil {
			return err
		}
	}
	return nil
}

func closeSet(w *world) error { return w.closeSet() }

// reopenSetWith closes the Set, whose next Open has other options.
func reopenSetWith(opts *partition.SetOptions) step {
	return func(w *world) error {
		w.setOpts = opts
		return w.closeSet()
	}
}

// removeLog removes a log, whether or not that is open.
func removeLog(name string) step {
	return func(w *world) error {
		w = w.world(name)
		w.promise(w.promised.with(noLog...))
		w.log = nil
		err := w.set.Remove(name)
		if err == nil {
			w.promise(noLog)
		}
		return w.excuse(err, false)
	}
}

func recreate(name string) step { return thenOnly(removeLog(name), on(name, put("n"))) }

var ringFile = regexp.MustCompile(`^kauri\.journal\.[0-7]$`)

func inRing(op vfs.Op) bool { return ringFile.MatchString(path.Base(op.Path)) }

// putInOneFrame appends each word to its log while the journal is busy with the first
// word's frame. So the others share a frame.
func putInOneFrame(words string) step {
	return func(w *world) error {
		if err := openAll(w); err != nil {
			return err
		}
		before := w.set.Stats()
		err := together(words, (*partition.Log).Append, func(op vfs.Op) bool { return op.Kind == vfs.OpSync && inRing(op) })(w)
		after := w.set.Stats()
		groups, frames := after.JournalGroups-before.JournalGroups, after.JournalSyncs-before.JournalSyncs
		if w.undisturbed && (frames != 2 || groups != int64(len(strings.Fields(words)))) {
			return errors.Join(err, fmt.Errorf("the journal took %d groups in %d frames", groups, frames))
		}
		return err
	}
}

// duringCheckpoint takes steps while a checkpoint, which must be due, waits for a segment's sync.
func duringCheckpoint(steps ...step) step {
	return func(w *world) error {
		before, stopped := w.set.Stats().Checkpoints, false
		release := w.hold(func(op vfs.Op) bool {
			first := !stopped && syncsSegment(op)
			stopped = stopped || first
			return first
		})
		time.AfterFunc(2*tick, release)
		w.idle(tick + tick/2)
		err := w.runAll(steps...)
		during := w.set.Stats().Checkpoints
		w.idle(tick)
		if w.undisturbed && (during != before || w.set.Stats().Checkpoints == before) {
			return errors.Join(err, errors.New("the steps did not fall within a checkpoint"))
		}
		return err
	}
}

// refusedRoll has an append run out of descriptors while it rolls. That leaves the
// tail without indexes, and the new segment's removal not yet durable.
func refusedRoll(keys string) step {
	return func(w *world) error {
		created := false
		w.hook = func(op vfs.Op) error {
			created = created || op.Kind == vfs.OpCreate && strings.HasSuffix(op.Path, segment.LogExt)
			if op.Kind == vfs.OpCreate && strings.HasSuffix(op.Path, "index.tmp") || created && op.Kind == vfs.OpSyncDir {
				return syscall.EMFILE
			}
			return nil
		}
		defer func() { w.hook = nil }()
		end := w.now.end
		return errors.Join(put(keys)(w), ends(end)(w))
	}
}

// killed ends the process, and powerCut loses all that was not synced too.
var (
	killed   = killedAt(func(vfs.Op) bool { return false }, nothing)
	powerCut = func(w *world) error {
		w.resume(w.disk.Crash(loseAll), w.models().unpowered())
		return nil
	}
)

// reached is what a Set has come to since it was opened.
type reached struct {
	groups, checkpoints int64
	dependent, saved    int // logs
}

// reaches keeps a scenario honest: undisturbed, it must reach what it is named for.
func reaches(want reached) step {
	return func(w *world) error {
		if !w.undisturbed {
			return nil
		}
		stats := w.set.Stats()
		got := reached{stats.JournalGroups, stats.Checkpoints, stats.DependentLogs, 0}
		own, _ := readDir(w.disk.Clone(), dataDir)
		for name := range own {
			if strings.HasSuffix(name, savedExt) {
				got.saved++
			}
		}
		if got != want {
			return fmt.Errorf("the scenario reached %+v, want %+v", got, want)
		}
		return nil
	}
}
