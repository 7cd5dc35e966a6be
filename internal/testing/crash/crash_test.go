package crash

import (
	"fmt"
	"slices"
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
	return &trial{scenario: sc, judge: newJudge(t.Name()), t: t}
}

// eachScenario runs a sweep. The quick run takes only some of the Sets' scenarios: others
// for each sweep, and for each -seed.
func eachScenario(t *testing.T, test func(*trial) error) {
	all, stride := slices.Clone(scenarios), effort(5, 1)
	for i := (len(t.Name()) + firstOfEvery(stride)) % stride; i < len(setScenarios); i += stride {
		all = append(all, setScenarios[i])
	}
	for _, sc := range all {
		t.Run(sc.name, func(t *testing.T) {
			t.Parallel()
			must(t, test(newTrial(t, &sc)))
		})
	}
}

// effort is the function of that name, with another pair of settings for a Set. A Set
// makes more calls than a log, and each of its states takes longer to judge.
func (tr *trial) effort(quick, thorough, quickInSet, thoroughInSet int) int {
	if tr.set != nil {
		return effort(quickInSet, thoroughInSet)
	}
	return effort(quick, thorough)
}

// firstOfEvery returns where to start taking one call in every stride, which -seed shifts.
func firstOfEvery(stride int) int { return int(*seed % uint64(stride)) }

// bubble runs body with a fake clock, and returns its error.
func bubble(t *testing.T, body func() error) (err error) {
	synctest.Test(t, func(*testing.T) { err = body() })
	return err
}

// play runs body on a world that has been through the setup.
func (tr *trial) play(body func(*world) error) error {
	return bubble(tr.t, func() error {
		w := newMachine(vfs.NewMemory(), nil, tr.scenario)
		defer w.abandon()
		if p := tr.prepared; p != nil {
			w.resume(p.disk.Clone(), p.promised)
			w.serial, w.exact, w.stranded = tr.serial, p.exact, p.stranded
			return body(w)
		}
		if err := w.runAll(tr.setup...); err != nil {
			return fmt.Errorf("setup: %w", err)
		}
		if w.log == nil && w.set == nil && w.opts.Retention == small.Retention { // otherwise the clock matters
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
		m := w.moment(op)
		moments = append(moments, m)
		if tr.skip == nil {
			return nil
		}
		err := tr.skip(op)
		m.skipped = err != nil
		return err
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
		w.undisturbed = true
		moments, err = tr.film(w, tr.steps)
		return err
	})
	return moments, err
}

func TestPowerCutAtEveryOperation(t *testing.T) {
	slow.Sweep(t)
	t.Parallel()
	eachScenario(t, func(tr *trial) error { return tr.cutEverywhere(tr.effort(4, 150, 1, 15)) })
}

// This is the one sweep that takes every Set's scenario in the quick run too.
func TestPowerCutAfterEveryStepOfASet(t *testing.T) {
	slow.Sweep(t)
	t.Parallel()
	for _, sc := range setScenarios {
		t.Run(sc.name, func(t *testing.T) {
			t.Parallel()
			tr := newTrial(t, &sc)
			moments, err := tr.moments()
			must(t, err)
			for _, m := range moments {
				if m.quiet() {
					must(t, tr.cutPower(m, tr.seeds(0)))
				}
			}
			if !tr.journaled && !sc.sparesJournal {
				t.Error("no power cut left a record only in the journal")
			}
		})
	}
}

func (tr *trial) cutEverywhere(seeds int) error {
	return tr.cutWhere(seeds, func(*moment) bool { return true })
}

func (tr *trial) cutWhere(seeds int, picks func(*moment) bool) error {
	moments, err := tr.moments()
	if err != nil {
		return err
	}
	for _, m := range moments {
		if !picks(m) {
			continue
		}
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

// setSequels are for the log b, whose entries may be waiting, and for the journal itself.
var setSequels = slices.Concat(sequels, do(on("b", put("ab")), recreate("b"), sleep(quietTime), closeSet))

// A killed process leaves unsynced changes that read back as if they were safe.
func TestKillAtEveryOperationThenCutPower(t *testing.T) {
	slow.Sweep(t)
	t.Parallel()
	eachScenario(t, func(tr *trial) error {
		return tr.killEverywhere(tr.effort(1, 1, 7, 1), tr.effort(1, len(sequels), 1, 1), tr.effort(8, 1, 16, 4), tr.effort(1, 4, 1, 1))
	})
}

// killEverywhere kills the process at one in every killStride of its operations, and goes on
// in so many ways. stride and seeds are for [trial.comeBack].
func (tr *trial) killEverywhere(killStride, variants, stride, seeds int) error {
	moments, err := tr.moments()
	if err != nil {
		return err
	}
	sequels := sequels
	if tr.set != nil {
		sequels = setSequels
	}
	for i := firstOfEvery(killStride); i < len(moments); i += killStride {
		m := moments[i]
		for v := range variants {
			tried.kills.Add(1)
			sequel := (i + v + firstOfEvery(len(sequels))) % len(sequels)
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
		cutStride, stride, seeds := tr.effort(5, 1, 17, 1), tr.effort(4, 1, 16, 4), tr.effort(1, 3, 1, 1)
		for i := firstOfEvery(cutStride); i < len(moments) && err == nil; i += cutStride {
			m := moments[i]
			for _, seed := range tr.seeds(tr.effort(1, 4, 1, 1))[1:] {
				if err := tr.comeBack(m.disk.Crash(seed), m.promised.unpowered(), m.stranded, thenOnly(put("a"), openAll), stride, seeds); err != nil {
					return fmt.Errorf("power cut %v, seed %d: %w", m, seed, err)
				}
			}
		}
		return err
	})
}

// comeBack opens a disk and takes a step. It then cuts the power after each of
// the two, and at one in every stride of their operations.
func (tr *trial) comeBack(disk *vfs.Memory, promised models, stranded []byte, sequel step, stride, seeds int) error {
	var moments []*moment
	err := bubble(tr.t, func() (err error) {
		w := newMachine(disk, promised, tr.scenario)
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
