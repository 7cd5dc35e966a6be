package crash

import (
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// Each of these pins a fault that the sweeps reach only at one operation.

// thenOnly runs a step on the disk as it is, without opening the log first.
func thenOnly(first, then step) step {
	return func(w *world) error { return errors.Join(first(w), then(w)) }
}

func TestRecoveryReadsOpenTransactionsFromTheSwappedFile(t *testing.T) {
	story(t, merging, put("a a a"), produce("b"), sleep(2*time.Minute), put("c"),
		thenOnly(killedBefore(1, vfs.OpRename, ".cleaned", clean), survives), ends(5))
}

func TestAMarkLeftByAKilledOpenIsMadeDurableBeforeUse(t *testing.T) {
	adopt := thenOnly(offline(remove(markName, listName)), killedAt(firstSyncDirAfterRename(), (*world).open))
	tr := newTrial(t, &scenario{opts: small, setup: do(threeSegments, adopt), steps: do(truncateBefore(1))})
	must(t, tr.cutEverywhere(30))
}

func TestAFailedSyncOfAdoptedFilesIsNotMistakenForSuccess(t *testing.T) {
	story(t, small, threeSegments, thenOnly(copyIn, failing(vfs.OpSync, segment.LogExt, syscall.EIO, (*world).open)), survives)
}

func TestRecoveryNeedsNoFreeSpace(t *testing.T) {
	for name, steps := range map[string][]step{
		"the first roll": do(put("ab cd"), killedBefore(2, vfs.OpWrite, markName, put("ab"))),
		"a cut":          do(put("abcd"), killedBefore(2, vfs.OpSync, segment.LogExt, truncateFrom(3))),
		"a reset":        do(killedBefore(1, vfs.OpCreate, segment.LogExt, reset(5))),
	} {
		t.Run(name, func(t *testing.T) {
			last := len(steps) - 1
			story(t, small, append(steps[:last:last], thenOnly(steps[last], fillDisk), read)...)
		})
	}
}

func TestAnEmptyLogCanBeResetOnAFullDisk(t *testing.T) {
	story(t, small, fillDisk, reset(5), ends(5), survives)
}

func TestACutInAGapIsRefusedWholeOnAFullDisk(t *testing.T) {
	stillOpen := func(w *world) error { return errors.Join(truncateFrom(3)(w), w.log.Stats().Err) }
	story(t, roomy, put("ab"), copyAfter(3, "cd"), closeLog, fillDisk, stillOpen, ends(7), closeLog, freeDisk, truncateFrom(3), ends(3))
}

func TestEmptyingNeverRemovesTheSegmentThatNamesTheNextOffset(t *testing.T) {
	story(t, small, threeSegments, killedBefore(1, vfs.OpRemove, segment.LogExt, reset(20)), func(w *world) error {
		w.hook = func(op vfs.Op) error {
			if op.Kind == vfs.OpRemove && op.Path == logDir+"/"+segment.Name(20, segment.LogExt) {
				t.Error("the segment was removed")
			}
			return nil
		}
		return w.runAll(put("ab"), truncateFrom(20), ends(20))
	})
}

func TestNoIndexOutlivesTheOthers(t *testing.T) {
	tr := newTrial(t, &scenario{opts: small, setup: do(threeSegments, closeLog), steps: do(put("a"), truncateBefore(4), truncateFrom(6))})
	must(t, tr.cutEverywhere(10))
}

func TestAnUnfinishedEpochCheckpointIsRemoved(t *testing.T) {
	story(t, small, put("a"), offline(func(f files) { f[epochsName+".tmp"] = []byte("0\n") }), func(w *world) error {
		return readFiles(w.disk).tidy(1)
	})
}

func TestAnUnplacedCompactionGetsNoIndexesBesideTheOldSegment(t *testing.T) {
	unplaced := failing(vfs.OpRename, ".cleaned", syscall.EIO, clean)
	story(t, merging, slices.Concat(overwritten, do(thenOnly(unplaced, func(w *world) error {
		_, err := observe(w.log)
		return errors.Join(err, survives(w))
	})))...)
}
