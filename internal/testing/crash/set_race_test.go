package crash

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

// The scenarios take turns, and use an eager journal. Here the journal is as programs have it, and its
// keeper works in the background while each log takes random steps on a goroutine of its own.
func TestPowerCutsUnderRacingLogs(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	for round := range uint64(effort(1, 6)) {
		opts := &partition.SetOptions{JournalBytes: 64 << 10, MaxOpenFiles: []int{0, 4}[(round+*seed)%2]}
		tr := newTrial(t, &scenario{set: opts, opts: withPolicy(partition.Options{SegmentBytes: 1500}, merging.Retention)})
		var moments []*moment
		must(t, tr.play(func(w *world) (err error) {
			moments, err = race(w, *seed<<16+round, effort(61, 7))
			return err
		}))
		for _, m := range moments {
			must(t, tr.cutPower(m, tr.seeds(1)))
		}
	}
}

// race returns the moment before one in every stride of the changes to the disk.
func race(w *world, seed uint64, stride int) (moments []*moment, _ error) {
	const logs, stepsEach = 4, 120
	for i := range logs {
		if err := w.run(on(fmt.Sprint("log-", i), nothing)); err != nil {
			return nil, err
		}
	}
	changes := 0
	w.racing = true
	w.hook = func(op vfs.Op) error {
		if op.Kind.Mutates() {
			if changes++; changes%stride == 0 {
				moments = append(moments, w.moment(op))
			}
		}
		return nil
	}
	var racers sync.WaitGroup
	errs := make([]error, logs)
	for i, w := range w.all() {
		racers.Go(func() {
			random := rand.New(rand.NewPCG(seed, uint64(i)))
			for step := 0; step < stepsEach && errs[i] == nil; step++ {
				errs[i] = w.run(func(w *world) error { return racingStep(w, random)(w) })
			}
		})
	}
	racers.Wait()
	stats := w.set.Stats()
	if stats.JournalSyncs == stats.JournalGroups || stats.Checkpoints < 2 {
		errs = append(errs, fmt.Errorf("the logs shared no frame, or did not wrap the ring: %+v", stats))
	}
	err := w.closeSet()
	return moments, errors.Join(append(errs, err)...)
}

func racingStep(w *world, random *rand.Rand) step {
	inLog := w.now.start + random.Int64N(w.now.end-w.now.start+1)
	rare := do(truncateBefore(inLog), truncateFrom(inLog), reset(inLog), clean, closeLog, removeLog(w.name))
	if i := random.IntN(10 * len(rare)); i < len(rare) {
		return rare[i]
	}
	return put([]string{"a", "bc", "d", "A"}[random.IntN(4)])
}
