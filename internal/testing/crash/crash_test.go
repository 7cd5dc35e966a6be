package crash

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/vfs"
)

// A trial runs one scenario many times, each in a bubble of its own.
type trial struct {
	*scenario
	*judge
	t *testing.T

	// skip, if set, picks out syncs to leave undone.
	skip func(vfs.Op) error

	// A setup that ends with the log closed is run only once.
	prepared *moment
	serial   int

	passed int // moments that a stride has counted
}

func newTrial(t *testing.T, sc *scenario) *trial {
	return &trial{scenario: sc, judge: newJudge(), t: t}
}

func eachScenario(t *testing.T, test func(*trial) error) {
	for i := range scenarios {
		t.Run(scenarios[i].name, func(t *testing.T) {
			t.Parallel()
			must(t, test(newTrial(t, &scenarios[i])))
		})
	}
}

// bubble runs body with a fake clock, and returns its error.
func bubble(t *testing.T, body func() error) (err error) {
	synctest.Test(t, func(*testing.T) { err = body() })
	return err
}

// play runs body on a world that has been through the setup.
func (tr *trial) play(body func(*world) error) error {
	return bubble(tr.t, func() error {
		w := newWorld(vfs.NewMemory(), model{{}}, tr.opts)
		defer w.abandon()
		if p := tr.prepared; p != nil {
			w.moveTo(p.disk.Clone(), p.promised)
			w.serial, w.exact, w.stranded = tr.serial, p.exact, p.stranded
			return body(w)
		}
		if err := w.runAll(tr.setup...); err != nil {
			return fmt.Errorf("setup: %w", err)
		}
		if w.log == nil && w.opts.Retention == small.Retention { // otherwise the clock matters
			tr.prepared, tr.serial = w.moment(vfs.Op{}), w.serial
		}
		return body(w)
	})
}

// film takes steps, and returns the moments before each change to the disk and
// after each step.
func (tr *trial) film(w *world, steps []step) ([]*moment, error) {
	var moments []*moment
	w.hook = func(op vfs.Op) error {
		if !op.Kind.Mutates() {
			return nil
		}
		moments = append(moments, w.moment(op))
		if tr.skip != nil {
			return tr.skip(op)
		}
		return nil
	}
	for i, s := range append(do(func(*world) error { return nil }), steps...) {
		if err := w.run(s); err != nil {
			return nil, fmt.Errorf("step %d: %w", i-1, err)
		}
		if i == 0 && tr.foreign {
			moments = nil
		}
		moments = append(moments, w.moment(vfs.Op{}))
	}
	return moments, nil
}

func (tr *trial) moments() (moments []*moment, err error) {
	err = tr.play(func(w *world) error {
		moments, err = tr.film(w, tr.steps)
		return err
	})
	return moments, err
}

func TestPowerCutAtEveryOperation(t *testing.T) {
	slow.Sweep(t)
	t.Parallel()
	eachScenario(t, func(tr *trial) error { return tr.cutEverywhere(effort(4, 150)) })
}

func (tr *trial) cutEverywhere(seeds int) error {
	moments, err := tr.moments()
	if err != nil {
		return err
	}
	for _, m := range moments {
		if err := tr.cutPower(m, append(tr.seeds(seeds), keepAll)); err != nil {
			return err
		}
	}
	return nil
}

// sequels are what a program does first once it is back. Each commits in its
// own way on top of whatever recovery left unsynced.
var sequels = []step{
	put("ab cd"),
	func(w *world) error { return truncateBefore(w.now.start + 1)(w) },
	func(w *world) error { return truncateFrom(w.now.end - 1)(w) },
	func(w *world) error { return reset(w.now.end + 1)(w) },
	clean,
}

// A killed process leaves unsynced changes that read back as if they were safe.
func TestKillAtEveryOperationThenCutPower(t *testing.T) {
	slow.Sweep(t)
	t.Parallel()
	eachScenario(t, func(tr *trial) error { return tr.killEverywhere(effort(1, len(sequels)), effort(8, 1), effort(1, 4)) })
}

func (tr *trial) killEverywhere(variants, stride, seeds int) error {
	moments, err := tr.moments()
	if err != nil {
		return err
	}
	for i, m := range moments {
		for v := range variants {
			tried.kills.Add(1)
			sequel := (i + v) % len(sequels)
			if err := tr.comeBack(m.disk.Clone(), m.promised, m.stranded, sequels[sequel], stride, seeds); err != nil {
				return fmt.Errorf("killed %v, sequel %d: %w", m, sequel, err)
			}
		}
	}
	return nil
}

func TestPowerCutDuringRecoveryFromAPowerCut(t *testing.T) {
	slow.Sweep(t)
	t.Parallel()
	eachScenario(t, func(tr *trial) error {
		moments, err := tr.moments()
		for i := 0; i < len(moments) && err == nil; i += effort(5, 1) {
			m := moments[i]
			for _, seed := range tr.seeds(effort(1, 4))[1:] {
				if err := tr.comeBack(m.disk.Crash(seed), m.promised.unpowered(), m.stranded, put("a"), effort(4, 1), effort(1, 3)); err != nil {
					return fmt.Errorf("power cut %v, seed %d: %w", m, seed, err)
				}
			}
		}
		return err
	})
}

// comeBack opens a disk and takes a step. It then cuts the power after each of
// the two, and at one in every stride of their operations.
func (tr *trial) comeBack(disk *vfs.Memory, promised model, stranded []byte, sequel step, stride, seeds int) error {
	var moments []*moment
	err := bubble(tr.t, func() (err error) {
		w := newWorld(disk, promised, tr.opts)
		defer w.abandon()
		w.serial, w.exact, w.stranded = 1000, false, stranded
		moments, err = tr.film(w, do(sequel))
		return err
	})
	if err != nil {
		return err
	}
	for _, m := range moments {
		tr.passed++
		if m.quiet() || tr.passed%stride == 0 {
			if err := tr.cutPower(m, tr.seeds(seeds)); err != nil {
				return err
			}
		}
	}
	return nil
}
