package crash

import (
	"slices"
	"syscall"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

var (
	// smallRing has room for eight frames, one in each file.
	smallRing = &partition.SetOptions{EagerJournal: true, JournalBytes: 32 << 10}
	// wideRing takes so few frames that no checkpoint gets in a scenario's way.
	wideRing = &partition.SetOptions{EagerJournal: true, JournalBytes: 256 << 10}
	fewFiles = &partition.SetOptions{EagerJournal: true, JournalBytes: 32 << 10, MaxOpenFiles: 2}
)

var (
	// twoLogs each have records that are only in the journal.
	twoLogs = do(put("a"), on("b", put("ab")))
	// halfRing has five frames in a smallRing. The next append makes its last files, and takes a checkpoint.
	halfRing = slices.Concat(twoLogs, do(put("b c"), on("b", put("c"))))
	// savedLog leaves the entries of b in a file of their own, and b not open.
	savedLog = slices.Concat(twoLogs, do(powerCut, put("b")))
)

// The steps of these scenarios are on the first log, unless they say otherwise.
var setScenarios = []scenario{
	{name: "Set: create and reset", set: smallRing, steps: do(reset(5)), needsRoom: true, sparesJournal: true},
	{name: "Set: begin a run", set: smallRing, steps: do(put("a"), on("b", put("b")), reaches(reached{2, 0, 2, 0})), needsRoom: true},
	{name: "Set: grow the ring", set: smallRing, setup: twoLogs, steps: do(put("b c"), on("b", put("c")), reaches(reached{5, 0, 2, 0}))},
	{name: "Set: grow the ring after a failed commit", set: smallRing,
		setup: slices.Concat(twoLogs, do(failingNth(2, vfs.OpSyncDir, dataDir, syscall.EIO, sleep(3*tick)), put("b"))),
		steps: do(sleep(3*tick+tick/2), put("c"), reaches(reached{4, 0, 2, 0}))},
	{name: "Set: recycle the ring", set: smallRing, setup: halfRing,
		steps: do(put("d+++ e"), on("b", put("d e+++")), put("f+++ g"), on("b", put("f")), reaches(reached{12, 2, 2, 0}))},
	{name: "Set: share a frame", set: wideRing, setup: slices.Concat(twoLogs, do(on("c", put("a")))),
		steps: do(putInOneFrame("b b:c++ c:d++"), putInOneFrame("c:e f b:g"))},
	{name: "Set: append during a checkpoint", set: smallRing, setup: slices.Concat(halfRing, do(put("d e f"))),
		steps: do(duringCheckpoint(put("g"), on("b", put("d"))), put("h"), reaches(reached{11, 2, 2, 0}))},
	{name: "Set: end a quiet run", set: smallRing, setup: twoLogs,
		steps: do(sleep(quietTime), reaches(reached{2, 0, 0, 0}), on("b", put("c")), put("b"), reaches(reached{4, 0, 2, 0}))},
	{name: "Set: few descriptors", set: fewFiles, setup: halfRing,
		steps: do(put("d"), on("b", put("d")), put("e"), on("b", put("e")), sleep(tick), reaches(reached{9, 2, 2, 0}))},

	{name: "Set: large groups", set: wideRing, setup: twoLogs, steps: do(put("b* c"), reaches(reached{3, 0, 2, 0}))},
	{name: "Set: write during a sync", set: wideRing, setup: twoLogs, steps: do(enqueueDuringSync("b* c** d"), put("e"), reaches(reached{3, 0, 2, 0}))},
	{name: "Set: copy with gaps", set: wideRing, setup: twoLogs,
		steps: do(copyAfter(2, "b"), put("c"), copyAfter(segment.MaxSpan+1, "d"), put("e"), reaches(reached{5, 0, 2, 0}))},
	{name: "Set: turn syncs off and on", set: wideRing, opts: small, setup: twoLogs,
		steps: do(reconfigure(unsynced), put("b"), syncLog, put("c"), reconfigure(roomy), put("d"), reaches(reached{3, 0, 2, 0}))},
	{name: "Set: roll", set: wideRing, opts: small, setup: twoLogs,
		steps: do(put("bc de"), on("b", put("cd")), holds(0, 5, 2), reaches(reached{5, 0, 2, 0}))},
	{name: "Set: truncate before", set: wideRing, opts: small, setup: do(on("b", put("a")), threeSegments),
		steps: do(truncateBefore(9), holds(9, 1, 1), put("c"), truncateBefore(11), put("d"), reaches(reached{8, 0, 2, 0}))},
	{name: "Set: truncate inside a batch", set: wideRing, setup: slices.Concat(twoLogs, do(put("bc d"))),
		steps: do(truncateFrom(2), put("e"), reaches(reached{5, 0, 2, 0}))},
	{name: "Set: truncate across segments", set: wideRing, opts: small, setup: do(on("b", put("a")), threeSegments),
		steps: do(truncateFrom(2), put("ef"), holds(0, 4, 1), reaches(reached{7, 0, 2, 0}))},
	{name: "Set: reset", set: wideRing, setup: twoLogs, steps: do(reset(0), put("b"), on("b", reset(9), put("c")), reaches(reached{4, 0, 2, 0}))},
	{name: "Set: compact", set: wideRing, opts: merging, setup: slices.Concat(overwritten, do(on("b", put("a")))),
		steps: do(clean, holds(0, 5, 2), put("f"), reaches(reached{8, 0, 2, 0}))},

	{name: "Set: close and open one log", set: wideRing, setup: twoLogs, steps: do(on("b", closeLog, put("c")), put("b"), reaches(reached{4, 0, 2, 0}))},
	{name: "Set: remove and create a log", set: wideRing, setup: twoLogs,
		steps: do(removeLog("b"), put("b"), on("b", put("cd")), reaches(reached{4, 0, 2, 0})), needsRoom: true},
	{name: "Set: remove a saved log", set: smallRing, setup: savedLog, steps: do(reaches(reached{1, 0, 2, 1}), removeLog("b"), reaches(reached{1, 0, 1, 0}))},
	{name: "Set: remove again after a failure", set: wideRing, setup: slices.Concat(twoLogs, do(on("b", closeLog), sleep(quietTime),
		failing(vfs.OpSyncDir, dataDir, syscall.EIO, removeLog("b")))), steps: do(removeLog("b")), sparesJournal: true},
	{name: "Set: recover a removal", set: wideRing, setup: slices.Concat(twoLogs, do(sleep(quietTime), killedBefore(1, vfs.OpSyncDir, dataDir, removeLog("b")))),
		steps: do(put("b"), reaches(reached{1, 0, 1, 0}))},
	{name: "Set: close, and open with another size", set: wideRing, setup: twoLogs,
		steps: do(reopenSetWith(smallRing), put("b"), reaches(reached{1, 0, 1, 0}))},

	{name: "Set: replay", set: smallRing, setup: slices.Concat(halfRing, do(put("d+"), powerCut)), steps: do(on("b", put("d")), reaches(reached{1, 0, 1, 0})), needsRoom: true},
	{name: "Set: recover a refused roll", set: wideRing, opts: partition.Options{SegmentBytes: 1000},
		setup: slices.Concat(twoLogs, do(thenOnly(refusedRoll("b+"), killed))), steps: do(put("c"), reaches(reached{1, 0, 2, 1}))},
	{name: "Set: close before replay", set: smallRing, setup: slices.Concat(twoLogs, do(powerCut)), steps: do(closeSet), needsRoom: true},
	{name: "Set: save an unopened log", set: smallRing, setup: slices.Concat(twoLogs, do(killed)),
		steps: do(put("b c"), reaches(reached{2, 0, 2, 1}), on("b", put("c")), reaches(reached{3, 0, 2, 0}))},
	{name: "Set: save a failed log", set: smallRing, setup: slices.Concat(halfRing, do(on("b", failing(vfs.OpSync, segment.LogExt, syscall.EIO, closeLog)))),
		steps: do(put("d+++ e+++ f+++ g+++ h"), reaches(reached{10, 2, 2, 1}), on("b", put("d")), reaches(reached{11, 2, 2, 0}))},
	{name: "Set: fail at a checkpoint", set: smallRing,
		setup: slices.Concat(halfRing, do(put("d e f"), on("b", put("e")), failing(vfs.OpSync, "/b/"+firstSegment, syscall.EIO, sleep(2*tick)))),
		steps: do(put("g+++ h+++"), reaches(reached{11, 2, 2, 1}), on("b", put("d")), reaches(reached{12, 3, 2, 0}))},
	{name: "Set: go on after the journal fails", set: smallRing,
		setup: slices.Concat(twoLogs, do(on("b", failing(vfs.OpSync, tableName+".2", syscall.EIO, put("c"))))),
		steps: do(put("b"), sleep(retryTime), put("c"), reaches(reached{3, 0, 1, 0}))},
}
