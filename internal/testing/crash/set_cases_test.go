package crash

import (
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/kauri/kauri/partition"
)

// These are the well-known ways in which journals lose data, one to a test.

// ringStart reads the ring's start from where docs/format.md puts it in the table.
func ringStart(table []byte) uint64 { return binary.BigEndian.Uint64(table[32:]) }

// A checkpoint that moves back replays frames that have been overwritten. One that moves past
// an append which came while it was syncing lets that append be overwritten.
func TestACheckpointNeitherMovesBackNorSkipsAnAppend(t *testing.T) {
	t.Parallel()
	tr := newTrial(t, &scenario{set: smallRing, setup: slices.Concat(halfRing, do(put("d e f"), on("b", put("d")))),
		steps: do(duringCheckpoint(on("b", put("e")), put("g")), put("h i j k l m n o"))})
	moments, err := tr.moments()
	must(t, err)
	var starts []uint64
	for _, m := range moments {
		own, _ := readDir(m.disk, dataDir)
		start := ringStart(own[tableName])
		if n := len(starts); m.quiet() || n == 0 || start != starts[n-1] {
			must(t, tr.cutPower(m, []uint64{loseAll, keepAll}))
		}
		starts = append(starts, start)
	}
	if starts = slices.Compact(starts); !slices.IsSorted(starts) || len(starts) < 3 {
		t.Errorf("the ring's starts were %v; want three or more that rise", starts)
	}
}

// Each new record has the size of a removed one, so that stale entries would fit behind it.
func TestReplayBringsBackNothingThatWasRemoved(t *testing.T) {
	t.Parallel()
	for name, removal := range map[string]step{
		"a cut": truncateFrom(1), "a reset": reset(0), "a drop": truncateBefore(4), "the log's removal": thenOnly(removeLog(firstLog), openAll),
	} {
		t.Run(name, func(t *testing.T) {
			before := do(on("b", put("a")), put("a b c d"), removal)
			for _, after := range [][]step{do(survives), do(put("e"), survives), do(powerCut, put("e"), survives)} {
				must(t, newTrial(t, &scenario{set: wideRing}).play(func(w *world) error { return w.runAll(slices.Concat(before, after)...) }))
			}
		})
	}
}

func TestAMissingOrForeignJournalIsNoticed(t *testing.T) {
	t.Parallel()
	for _, sc := range damagedSets {
		image, other := imageOf(t, sc, whenCutLater), imageOf(t, sc, whenCutLater)
		for what, own := range map[string]files{"no journal": nil, "another Set's journal": other.own} {
			refused, err := image.wholeOrReported(tree{own, image.dirs}, anyDamage)
			if err != nil || len(refused) != len(image.dirs) {
				t.Errorf("%s with %s: refused %v: %v", sc.name, what, refused, err)
			}
		}
		for name, data := range image.own {
			for what, instead := range map[string][]byte{"missing": nil, "empty": {}, "zeros": make([]byte, len(data)), "another Set's": other.own[name]} {
				if _, err := image.wholeOrReported(image.with(name, instead), anyDamage); err != nil {
					t.Errorf("%s, where %s is %s: %v", sc.name, name, what, err)
				}
			}
		}
		// Even if the journal's mark is lost too, the table says which files there must be.
		image = imageOf(t, sc, whenCut)
		for name := range image.own {
			if _, err := image.wholeOrReported(image.with(name, nil), anyDamage); err != nil {
				t.Errorf("%s, with a mark that trails and without %s: %v", sc.name, name, err)
			}
		}
	}
}

// history returns what a power cut would leave after each step of a long life, and at last a closed Set.
func history(t *testing.T) (images []setImage) {
	steps := slices.Concat(slices.Repeat(do(put("b c"), on("b", put("a"))), 4), do(
		thenOnly(truncateFrom(7), put("d")), thenOnly(closeLog, on(firstLog, put("e"))), thenOnly(sleep(quietTime), put("f"))))
	must(t, newTrial(t, &scenario{set: smallRing, opts: small}).play(func(w *world) error {
		for i, s := range append(steps, nothing) {
			end := whenCutLater
			if i == len(steps) {
				end = whenClosed
			}
			if err := w.run(s); err != nil {
				return err
			}
			image, err := w.image(end)
			if images = append(images, image); err != nil {
				return err
			}
		}
		return nil
	}))
	return images
}

// A copy that is made file by file beside a live Set has files of different ages.
func TestAnOlderCopyOfAnyPartOfASetIsNoticed(t *testing.T) {
	t.Parallel()
	images := history(t)
	refusals, tries := map[string]int{}, 0
	for now, image := range images {
		for then, older := range images[:now] {
			mixes := map[string]tree{}
			for name, data := range older.own {
				if !slices.Equal(data, image.own[name]) {
					mixes[name] = image.with(name, data)
				}
			}
			mixes[firstLog] = tree{image.own, maps.Clone(image.dirs)}
			mixes[firstLog].dirs[firstLog] = older.dirs[firstLog]
			for _, name := range slices.Sorted(maps.Keys(mixes)) {
				if tries++; strings.HasPrefix(name, tableName+".") && tries%effort(5, 1) != firstOfEvery(effort(5, 1)) {
					continue
				}
				refused, err := image.wholeOrReported(mixes[name], anyDamage)
				if err != nil {
					t.Fatalf("after step %d, with %s as after step %d: %v", now, name, then, err)
				}
				refusals[name] += len(refused)
			}
		}
	}
	if refusals[firstLog] == 0 || refusals[tableName] == 0 {
		t.Errorf("the older copies were too alike to matter: %v", refusals)
	}
}

// Each of the tests below pins a fault that the quick sweeps may pass over.

func cutAllThrough(t *testing.T, names ...string) {
	for _, name := range names {
		i := slices.IndexFunc(setScenarios, func(sc scenario) bool { return sc.name == name })
		must(t, newTrial(t, &setScenarios[i]).cutEverywhere(0))
	}
}

func TestACrashWhileALogIsRemovedLeavesNoCopyOfItsRecords(t *testing.T) {
	t.Parallel()
	cutAllThrough(t, "Set: remove a saved log", "Set: remove and create a log")
}

func TestALogThatIsRemovedFromAFullDiskLeavesNoCopyOfItsRecords(t *testing.T) {
	t.Parallel()
	must(t, newTrial(t, &scenario{set: smallRing, setup: savedLog}).play(func(w *world) error {
		return w.runAll(fillDisk, removeLog("b"), freeDisk, survives)
	}))
}

func TestARingFileThatTheTableMayCountIsNotMadeAnew(t *testing.T) {
	t.Parallel()
	cutAllThrough(t, "Set: grow the ring after a failed commit")
}

// Removing a log is the one thing that commits the table before a crashed run is over.
func TestRemovingOneLogClearsNoOtherOfDoubt(t *testing.T) {
	t.Parallel()
	image := imageOf(t, scenario{set: smallRing, setup: twoLogs}, whenCutLater)
	disk := image.with(tableName+".1", nil).disk()
	s, err := partition.OpenSet(dataDir, partition.SetOptions{FS: disk})
	must(t, err)
	defer s.Close()
	must(t, s.Remove(firstLog))
	must(t, refuses(disk.Crash(loseAll), dataDir+"/b", "may have held this log's newest records"))
}
