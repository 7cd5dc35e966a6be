package crash

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// These are the well-known ways in which logs lose data, one to a test.

var firstSegment = segment.Name(0, segment.LogExt)

// unacknowledged returns the files of a log of 100 batches, its state, and the
// bytes that later appends would add.
func unacknowledged(t *testing.T, later string) (f files, acknowledged state, added []byte) {
	tr := newTrial(t, &scenario{opts: roomy, setup: do(put(strings.Repeat("a ", 100)))})
	must(t, tr.play(func(w *world) error {
		size := w.log.Stats().Bytes
		f, acknowledged = readFiles(w.disk), w.now
		f[firstSegment] = f[firstSegment][:size:size]
		err := w.runAll(put(later), closeLog)
		added = readFiles(w.disk)[firstSegment][size:]
		return err
	}))
	return f, acknowledged, added
}

// checkTornTail opens a log whose last segment ends in debris, and cuts the
// power all through that recovery and the next append.
func checkTornTail(t *testing.T, f files, want state, debris []byte, stride int) {
	f = maps.Clone(f)
	f[firstSegment] = append(f[firstSegment], debris...)
	l, err := partition.Open(logDir, partition.Options{FS: f.disk()})
	must(t, err)
	if torn, want := l.Stats().TornBytes, len(bytes.TrimRight(debris, "\x00")); torn != int64(want) {
		t.Errorf("Open says that %d bytes were torn, want %d", torn, want)
	}
	must(t, l.Close())
	tr := newTrial(t, &scenario{opts: roomy})
	tr.passed = len(debris)
	must(t, tr.comeBack(f.disk(), models{firstLog: {want}}, nil, put("b"), stride, 1))
}

func TestATornTailOfAnyLengthIsCut(t *testing.T) {
	slow.Sweep(t)
	t.Parallel()
	f, want, batch := unacknowledged(t, "b")
	for length := range batch {
		checkTornTail(t, f, want, batch[:length], effort(30, 1))
	}
}

func TestZerosEndTheLogAndWhatFollowsThemStaysGone(t *testing.T) {
	t.Parallel()
	f, want, batches := unacknowledged(t, "b c d")
	checkTornTail(t, f, want, make([]byte, 4<<20), effort(8, 1))
	checkTornTail(t, f, want, append(make([]byte, 4096), batches...), 1)
	// The next append fills this hole exactly, so the stale batches would continue it.
	clear(batches[:len(batches)/3])
	checkTornTail(t, f, want, batches, 1)
}

// failing takes a step in which the first matching call fails. A reservation is
// tried again in a smaller size, so all of those fail.
func failing(kind vfs.OpKind, suffix string, errno syscall.Errno, s step) step {
	return failingNth(1, kind, suffix, errno, s)
}

func failingNth(n int, kind vfs.OpKind, suffix string, errno syscall.Errno, s step) step {
	return func(w *world) error {
		matches, struck := nth(n, kind, suffix), false
		w.hook = func(op vfs.Op) error {
			if again := struck && kind == vfs.OpReserve && op.Kind == kind; !again && (struck || !matches(op)) {
				return nil
			}
			struck = true
			return errno
		}
		err := s(w)
		w.hook = nil
		if !struck {
			return errors.Join(err, fmt.Errorf("the step made no %s of %s", kind, suffix))
		}
		return err
	}
}

// survives checks the model against power cuts now.
func survives(w *world) error {
	j := newJudge("single cases")
	return j.cutPower(w.moment(vfs.Op{}), j.seeds(10))
}

func story(t *testing.T, opts partition.Options, steps ...step) {
	t.Helper()
	must(t, newTrial(t, &scenario{opts: opts}).play(func(w *world) error { return w.runAll(steps...) }))
}

// ends checks how far the open log goes, whatever has failed.
func ends(end int64) step {
	return func(w *world) error {
		if got := w.log.EndOffset(); got != end {
			return fmt.Errorf("the log ends at %d, want %d", got, end)
		}
		return nil
	}
}

func TestAFailedSyncIsFinalAndItsBatchesAreWrittenAgain(t *testing.T) {
	story(t, roomy, put("a"), func(w *world) error {
		if err := failing(vfs.OpSync, segment.LogExt, syscall.EIO, putTogether("b c d"))(w); err != nil {
			return err
		}
		w.hook = func(op vfs.Op) error {
			if op.Kind.Mutates() {
				t.Errorf("%v after the failed sync", op)
			}
			return nil
		}
		defer func() { w.hook = nil }()
		return errors.Join(ends(1)(w), expect(w.log.Sync(), syscall.EIO), w.close())
	}, ends(2), survives, put("e"), survives)
}

func TestAFullDiskFailsAnAppendWholeAndLeavesNoDebris(t *testing.T) {
	for _, at := range []struct {
		kind   vfs.OpKind
		suffix string
	}{
		{vfs.OpCreate, listName}, {vfs.OpWrite, listName}, {vfs.OpCreate, segment.LogExt},
		{vfs.OpReserve, segment.LogExt}, {vfs.OpWrite, segment.LogExt},
	} {
		t.Run(fmt.Sprint(at), func(t *testing.T) {
			stillOpen := func(w *world) error {
				return errors.Join(failing(at.kind, at.suffix, syscall.ENOSPC, put("ef"))(w), w.log.Stats().Err)
			}
			story(t, small, put("ab cd"), stillOpen, ends(4), read, survives, put("g"), ends(5), survives)
			story(t, small, put("ab cd"), stillOpen, fillDisk, closeLog, read, truncateBefore(4), freeDisk, put("g"), ends(5), survives)
		})
	}
	for _, index := range []string{".index.tmp", ".timeindex.tmp"} {
		story(t, small, put("ab cd"), failing(vfs.OpCreate, index, syscall.ENOSPC, put("ef")), ends(6), read, survives)
	}
}

func fillDisk(w *world) error { w.fill(); return nil }

func freeDisk(w *world) error {
	w.disk.SetCapacity(0)
	w.full = false
	return nil
}

func TestNewNamesAreDurableBeforeTheAcknowledgement(t *testing.T) {
	story(t, small, put("ab"), survives, put("cd ab"), holds(0, 6, 2), survives)
}

func TestAnEmptySegmentLeftByARollIsUsed(t *testing.T) {
	story(t, small, put("ab cd"), killedBefore(2, vfs.OpWrite, markName, put("ab")), put("e"), func(w *world) error {
		if f := readFiles(w.disk); !slices.Equal(f.bases(), []int64{0, 4}) || w.now.end != 5 {
			return fmt.Errorf("the log is %v in%v", w.now, f)
		}
		return nil
	}, survives)
}

// afterEachCut runs check on what each of many power cuts leaves of a scenario,
// once the model has admitted it.
func afterEachCut(t *testing.T, sc scenario, check step) {
	t.Helper()
	tr := newTrial(t, &sc)
	moments, err := tr.moments()
	must(t, err)
	for _, m := range moments {
		for _, seed := range append(tr.seeds(effort(1, 30)), keepAll) {
			tried.crash(t.Name(), false, false)
			err := bubble(t, func() error {
				w := newMachine(m.disk.Crash(seed), m.promised.unpowered(), &sc)
				defer w.abandon()
				w.serial = 1000
				return w.run(check)
			})
			if err != nil {
				t.Fatalf("power cut %v, seed %d: %v", m, seed, err)
			}
		}
	}
}

func TestAMergeIsWholeOrAbsentAndTheNextPassCompletes(t *testing.T) {
	t.Parallel()
	afterEachCut(t, scenario{opts: merging, setup: overwritten, steps: do(clean)}, func(w *world) error {
		f := readFiles(w.disk)
		bases := slices.DeleteFunc(f.bases(), func(base int64) bool { return base == w.now.end })
		before := len(w.now.records) == 8 && slices.Equal(bases, []int64{0, 3, 6})
		if after := len(w.now.records) == 5 && slices.Equal(bases, []int64{0}); !before && !after {
			return fmt.Errorf("the log is %v in%v", w.now, f)
		}
		return errors.Join(f.tidy(w.log.Stats().Segments), w.runAll(sleep(10*time.Minute), clean, holds(0, 5, 2)))
	})
}

func TestRemovingFiveSegmentsLeavesOneUnbrokenRange(t *testing.T) {
	t.Parallel()
	for name, removal := range map[string]step{"front": truncateBefore(21), "back": truncateFrom(3)} {
		t.Run(name, func(t *testing.T) {
			sc := scenario{opts: small, setup: do(put(strings.Repeat("ab ", 12)), holds(0, 24, 6)), steps: do(removal)}
			tr := newTrial(t, &sc)
			must(t, tr.cutEverywhere(effort(1, 100)))
			must(t, tr.failEverywhere(fault{"a failed unlink", func(op vfs.Op) bool { return op.Kind == vfs.OpRemove }, ioError.strike}))
		})
	}
}

func TestAnEmptiedLogKeepsItsNextOffset(t *testing.T) {
	t.Parallel()
	opts := ageing
	opts.SegmentBytes = 5000
	thousand := do(put(strings.Repeat(strings.Repeat("a", 250)+" ", 4)), sleep(61*time.Minute))
	for name, empty := range map[string]step{"retention": clean, "truncation": truncateBefore(1000)} {
		t.Run(name, func(t *testing.T) {
			afterEachCut(t, scenario{opts: opts, setup: thousand, steps: do(empty, holds(1000, 0, 1))}, func(w *world) error {
				return w.runAll(closeLog, closeLog, put("b"), ends(1001))
			})
		})
	}
}

// Each of the tests below pins a fault that the sweeps reach only at one operation.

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
