package crash

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"syscall"
	"testing"

	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/queue"
	"github.com/kauri/kauri/vfs"
)

// A queueScenario is a short life of a queue. The sweeps disturb its steps, and not its setup.
type queueScenario struct {
	name         string
	opts         queue.Options
	setup, steps []queueStep
	ends         func(queue.Stats) bool // shows that an undisturbed run did what the name says
}

var (
	twoReaders = []string{"a", "b"}
	oneReader  = []string{"a"}
)

func singlePuts(count int) queueStep { return queuePuts(slices.Repeat([]int{1}, count)...) }

var queueScenarios = []queueScenario{
	{
		name: "a new queue is filled, drained and opened again",
		opts: queue.Options{Readers: twoReaders},
		steps: []queueStep{
			openQueue, queuePuts(1, 2), consume("a", 1), consume("a", 1), queueRests, consume("b", 1), consume("a", 1), consume("b", 2),
			queueRests, queuePuts(2), consume("b", 1), closeQueue, openQueue, consume("a", 2),
		},
		ends: func(s queue.Stats) bool { return s.Lag["a"] == 0 && s.Lag["b"] == 1 },
	},
	{
		name:  "segments go as the slower reader passes them",
		opts:  queue.Options{Readers: twoReaders, MaxBytes: queueCap},
		setup: []queueStep{openQueue, singlePuts(14)},
		steps: []queueStep{consume("a", 14), consume("b", 7), queueRests, queuePuts(3), consume("b", 4), queueRests, consume("b", 1)},
		ends:  func(s queue.Stats) bool { return s.Lag["b"] == 5 && s.DiskBytes < 90<<10 },
	},
	{
		name:  "a full queue deletes what is acknowledged to make room",
		opts:  queue.Options{Readers: oneReader, MaxBytes: queueCap, WhenFull: queue.Refuse},
		setup: []queueStep{openQueue, singlePuts(32)},
		steps: []queueStep{consume("a", 12), queuePuts(3, 3)},
		ends:  func(s queue.Stats) bool { return s.Lag["a"] == 26 },
	},
	{
		name:  "a full queue drops the oldest",
		opts:  queue.Options{Readers: twoReaders, MaxBytes: queueCap, WhenFull: queue.DropOldest},
		setup: []queueStep{openQueue, singlePuts(32), consume("a", 2)},
		steps: []queueStep{queuePuts(3, 3), consume("b", 12), queuePuts(40)},
		ends:  func(s queue.Stats) bool { return s.Dropped >= 30 },
	},
	{
		name:  "a reader meets damage, which is set aside",
		opts:  queue.Options{Readers: oneReader, MaxBytes: 2 * queueCap, SetAsideDamage: true},
		setup: []queueStep{openQueue, singlePuts(22), closeQueue, rotQueue(3)},
		steps: []queueStep{openQueue, consume("a", 3), consume("a", 3), queuePuts(1)},
		ends:  func(s queue.Stats) bool { return s.Damaged == 1 && s.SetAsideBytes > 0 },
	},
	{
		name:  "the last record is damaged",
		opts:  queue.Options{Readers: oneReader, SetAsideDamage: true},
		setup: []queueStep{openQueue, singlePuts(3), closeQueue, rotQueue(2)},
		steps: []queueStep{openQueue, consume("a", 3), consume("a", 3), queueRests, queuePuts(1)},
		ends:  func(s queue.Stats) bool { return s.Damaged == 1 && s.Lag["a"] == 1 },
	},
}

func eachQueueScenario(t *testing.T, sweep func(*testing.T, *queueScenario) error) {
	for _, sc := range queueScenarios {
		t.Run(sc.name, func(t *testing.T) {
			t.Parallel()
			must(t, sweep(t, &sc))
		})
	}
}

// play runs body on a world that has been through the setup.
func (sc *queueScenario) play(t *testing.T, body func(*queueWorld) error) error {
	return bubble(t, func() error {
		w := newQueueWorld(vfs.NewMemory(), sc.opts, queuePromise{})
		defer w.abandon()
		if err := w.run(sc.setup...); err != nil {
			return fmt.Errorf("setup: %w", err)
		}
		return body(w)
	})
}

// A queueMoment is the disk as a killed process would leave it before a call.
type queueMoment struct {
	before   vfs.Op
	disk     *vfs.Memory
	promised queuePromise
}

// film returns the moments before each change to the disk, and after each step. skip, if set, picks calls to leave undone.
func (w *queueWorld) film(steps []queueStep, skip func(vfs.Op) bool) (moments []queueMoment, err error) {
	note := func(op vfs.Op) { moments = append(moments, queueMoment{op, w.disk.Clone(), w.promised.clone()}) }
	w.setHook(func(op vfs.Op) error {
		if op.Kind.Mutates() {
			note(op)
		}
		if skip != nil && skip(op) {
			return vfs.ErrSkip
		}
		return nil
	})
	defer w.setHook(nil)
	for _, step := range steps {
		if err := w.run(step); err != nil {
			return nil, err
		}
		w.promise(func(*queuePromise) { note(vfs.Op{}) })
	}
	return moments, nil
}

func (sc *queueScenario) cutPower(t *testing.T, moments []queueMoment, seeds int) error {
	for i, m := range moments {
		for n := range uint64(seeds) {
			if n > keepAll {
				n += *seed + uint64(i*seeds)
			}
			tried.queueCrashes.Add(1)
			if err := judgeQueue(m.disk.Crash(n), sc.opts, m.promised, m.promised.saved); err != nil {
				return fmt.Errorf("%s: a power cut with seed %d at moment %d, before %v: %w", t.Name(), n, i, m.before, err)
			}
		}
	}
	return nil
}

func TestAQueueOutlastsAPowerCutAtEveryOperation(t *testing.T) {
	slow.Sweep(t)
	t.Parallel()
	eachQueueScenario(t, func(t *testing.T, sc *queueScenario) error {
		return sc.play(t, func(w *queueWorld) error {
			moments, err := w.film(sc.steps, nil)
			if err != nil {
				return err
			}
			if stats := w.queue.Stats(); !sc.ends(stats) {
				return fmt.Errorf("the scenario ends with %+v", stats)
			}
			return sc.cutPower(t, moments, effort(3, 40))
		})
	})
}

// After a kill no acknowledged record is repeated. The next process then loses power at each call of its first steps.
func TestAQueueOutlastsAKillAtEveryOperation(t *testing.T) {
	slow.Sweep(t)
	t.Parallel()
	eachQueueScenario(t, func(t *testing.T, sc *queueScenario) error {
		return sc.play(t, func(w *queueWorld) error {
			moments, err := w.film(sc.steps, nil)
			for i, m := range moments {
				err = judgeQueue(m.disk.Clone(), sc.opts, m.promised, m.promised.written)
				if stride := effort(25, 1); err == nil && i%stride == firstOfEvery(stride) {
					err = sc.cutPowerAfterKill(t, m)
				}
				if err != nil {
					return fmt.Errorf("a kill at moment %d, before %v: %w", i, m.before, err)
				}
				tried.kills.Add(1)
			}
			return err
		})
	})
}

func (sc *queueScenario) cutPowerAfterKill(t *testing.T, killed queueMoment) error {
	next := newQueueWorld(killed.disk, sc.opts, killed.promised)
	defer next.abandon()
	moments, err := next.film([]queueStep{openQueue, consume("a", 1), consume("a", 1)}, nil)
	if err != nil {
		return err
	}
	return sc.cutPower(t, moments, effort(3, 5))
}

// The step that meets the failure may fail. Tried again, it and all later steps must work, without a new Open.
func TestAQueueGoesOnAfterAFailureOfAnyOperation(t *testing.T) {
	slow.Sweep(t)
	t.Parallel()
	eachQueueScenario(t, func(t *testing.T, sc *queueScenario) error {
		for _, fault := range []syscall.Errno{syscall.EIO, syscall.ENOSPC} {
			stride := effort(7, 1)
			for nth, struck := firstOfEvery(stride), true; struck; nth += stride {
				err := sc.play(t, func(w *queueWorld) (err error) {
					struck, err = sc.failOnce(w, nth, fault)
					return err
				})
				if err != nil {
					return fmt.Errorf("%w at call %d: %w", fault, nth, err)
				}
			}
		}
		return nil
	})
}

func (sc *queueScenario) failOnce(w *queueWorld, nth int, fault syscall.Errno) (struck bool, err error) {
	calls, at := 0, vfs.Op{}
	w.setHook(func(op vfs.Op) error {
		if fault == syscall.ENOSPC && !needsSpace(op) {
			return nil
		}
		if calls++; calls-1 != nth {
			return nil
		}
		at, w.promised.excusing = op, path.Base(op.Path) == "kauri.readers"
		tried.faults.Add(1)
		return fault
	})
	for i, step := range sc.steps {
		if err = w.run(step); errors.Is(err, fault) {
			err = w.run(step)
		}
		// A Put that is tried again may find that the first try has taken the room.
		if err != nil && (sc.opts.WhenFull != queue.Refuse || !errors.Is(err, queue.ErrFull)) {
			return true, fmt.Errorf("%v, step %d: %w", at, i, err)
		}
	}
	w.setHook(nil)
	for seed := range uint64(3) {
		if err := judgeQueue(w.disk.Crash(seed), sc.opts, w.promised, w.promised.saved); err != nil {
			return true, fmt.Errorf("%v, and a power cut with seed %d: %w", at, seed, err)
		}
	}
	return calls > nth, nil
}

// This shows that the checks can fail.
func TestTheQueueSweepsMissEachSyncOfItsOwn(t *testing.T) {
	slow.Sweep(t)
	t.Parallel()
	sc := &queueScenarios[0]
	for _, skipped := range []vfs.Op{
		{Kind: vfs.OpSync, Path: queueDir + "/kauri.readers"},
		{Kind: vfs.OpSyncDir, Path: queueDir},
	} {
		err := sc.play(t, func(w *queueWorld) error {
			moments, err := w.film(sc.steps, func(op vfs.Op) bool { return op == skipped })
			if err == nil && sc.cutPower(t, moments, 4) == nil {
				return fmt.Errorf("no power cut shows that %v was left out", skipped)
			}
			return err
		})
		must(t, err)
	}
}
