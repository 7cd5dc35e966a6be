package crash

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// A scenario is a short life of a log, or of a Set. The sweeps disturb its steps, and leave
// its setup alone.
type scenario struct {
	name         string
	opts         partition.Options
	set          *partition.SetOptions // nil for a log alone
	setup, steps []step
	// needsRoom is set where Open has to make files, and so may fail on a full disk.
	needsRoom bool
	// foreign is set where another program left bytes unsynced. A power cut may
	// do anything to those, so it is tried only once Open has returned.
	foreign bool
	// sparesJournal is set where no record of a Set is ever only in the journal.
	sparesJournal bool
}

// smallSegment takes two batches of two records.
const smallSegment = 230

var (
	roomy    = partition.Options{}
	small    = partition.Options{SegmentBytes: smallSegment}
	unsynced = partition.Options{SegmentBytes: smallSegment, NoSync: true}
	ageing   = withPolicy(small, retention.Policy{MaxAge: time.Hour})
	// merging rolls by age, so that several segments fit in one.
	merging = withPolicy(partition.Options{SegmentAge: time.Minute}, retention.Policy{Compact: true, TombstoneAge: time.Hour, KeyMapBytes: 4096})
)

func withPolicy(opts partition.Options, policy retention.Policy) partition.Options {
	opts.Retention = policy
	return opts
}

func do(steps ...step) []step { return steps }

var (
	// threeSegments start at 0, 4 and 8, and the log ends at 10.
	threeSegments = put("ab cd ab cd ab")
	// gapped holds 0-1, 5-6 and, in a second segment, 7-8.
	gapped = do(put("ab"), copyAfter(3, "cd"), put("ab"))
	// overwritten is three segments in which each holds a key's newest value.
	overwritten = do(put("ab c"), sleep(2*time.Minute), put("ad B"), sleep(2*time.Minute), put("a e"))
	// longList has so many dead entries that the next roll rewrites the list.
	longList = do(put(strings.Repeat("abcd ", 37)), truncateBefore(140), closeLog)
)

var scenarios = []scenario{
	{name: "create", opts: roomy, steps: do(put("a"), closeLog), needsRoom: true},
	{name: "create and reset", opts: roomy, steps: do(reset(5)), needsRoom: true},
	{name: "append", opts: roomy, setup: do(put("a")), steps: do(put("bc"), put("a+b"), put("a+b+c+"), put("d"))},
	{name: "append without sync", opts: partition.Options{NoSync: true}, setup: do(put("a")),
		steps: do(put("bc a+b"), syncLog, put("a+ d"), closeLog)},
	{name: "append together", opts: roomy, setup: do(put("a")), steps: do(putTogether("ab c+ de"), put("f"))},
	{name: "enqueue", opts: roomy, setup: do(put("a")), steps: do(enqueueTogether("ab c+ de"), enqueueThen("f", closeLog))},
	{name: "write during a sync", opts: roomy, setup: do(put("a")), steps: do(enqueueDuringSync("b c** d"))},
	{name: "write a caller's batch", opts: roomy, setup: do(put("a")), steps: do(copyAfter(0, "b+++++++++++"), put("c"))},
	{name: "write a caller's batch without sync", opts: unsynced, setup: do(put("a")), steps: do(copyAfter(0, "bc"), copyAfter(0, "de"), put("f"))},
	{name: "copy with gaps", opts: unsynced, setup: do(put("a")),
		steps: do(copyAfter(2, "b"), put("cd"), copyAfter(segment.MaxSpan+1, "e"), put("f"))},
	{name: "turn syncs on and off", opts: unsynced, setup: do(put("a")),
		steps: do(put("b+"), enqueueThen("c", reconfigure(roomy)), put("d"), reconfigure(unsynced), put("e"), reconfigure(small))},
	{name: "close and wake", opts: roomy, setup: do(put("a+a+a+ b")), steps: do(closeLog, put("c"), closeLog)},

	{name: "roll", opts: small, setup: do(put("ab cd")), steps: do(put("ab"), put("cd"), put("ab"), holds(0, 10, 3))},
	{name: "roll without sync", opts: unsynced, setup: do(put("ab cd")), steps: do(put("ab cd ab"), holds(0, 10, 3))},
	{name: "roll at rest", opts: small, setup: do(put("ab cd"), closeLog), steps: do(put("ab"), holds(0, 6, 2))},
	{name: "roll in a transaction", opts: small, setup: do(produce("ab"), put("cd")),
		steps: do(put("ab"), produce(""), closeLog, put("cd"), holds(0, 8, 3))},
	{name: "rewrite the list", opts: small, setup: longList, steps: do(put("abcd"), put("abcd"), holds(140, 16, 4))},

	{name: "truncate before", opts: small, setup: do(threeSegments),
		steps: do(truncateBefore(1), truncateBefore(9), holds(9, 1, 1), truncateBefore(10), put("a"))},
	{name: "truncate before unsynced", opts: unsynced, setup: do(put("ab")), steps: do(put("cd"), truncateBefore(3), holds(3, 1, 1))},
	{name: "truncate between batches", opts: small, setup: do(put("ab cd")), steps: do(truncateFrom(2), put("ef"))},
	{name: "truncate inside a batch", opts: roomy, setup: do(put("ab c+d+e+ f")), steps: do(truncateFrom(4), put("g"), truncateFrom(3))},
	{name: "truncate in a gap", opts: small, setup: gapped, steps: do(truncateFrom(4), holds(0, 2, 2), put("e"))},
	{name: "truncate in the last segment's gap", opts: roomy, setup: do(put("ab"), copyAfter(3, "cd")), steps: do(truncateFrom(3), holds(0, 2, 2))},
	{name: "truncate across segments", opts: small, setup: do(threeSegments, offline(addKafkaFiles)),
		steps: do(truncateFrom(1), holds(0, 1, 1), put("ef gh"))},
	{name: "truncate at a segment", opts: unsynced, setup: do(threeSegments),
		steps: do(enqueueThen("c", truncateFrom(4)), holds(0, 4, 2), put("e"))},
	{name: "truncate everything", opts: small, setup: do(threeSegments, truncateBefore(4)),
		steps: do(truncateFrom(4), holds(4, 0, 1), put("e"))},
	{name: "reset up", opts: small, setup: do(threeSegments), steps: do(reset(100), put("a"))},
	{name: "reset down", opts: unsynced, setup: do(threeSegments, truncateBefore(5), offline(addKafkaFiles)), steps: do(reset(2), put("a"))},

	{name: "expire by size", opts: withPolicy(small, retention.Policy{MaxBytes: 200}), setup: do(threeSegments, put("cd ab")),
		steps: do(clean, holds(8, 6, 2))},
	{name: "expire everything", opts: ageing, setup: do(threeSegments, sleep(61*time.Minute)), steps: do(clean, holds(10, 0, 1), put("a"))},
	{name: "compact and merge", opts: merging, setup: overwritten, steps: do(clean, holds(0, 5, 2), put("f"))},
	{name: "compact tombstones away", opts: merging, setup: slices.Concat(overwritten, do(clean, sleep(61*time.Minute))),
		steps: do(clean, holds(0, 4, 2))},
	{name: "compact below a transaction", opts: merging, setup: do(put("a a a"), produce("b"), sleep(2*time.Minute), put("c")),
		steps: do(clean, holds(0, 3, 2))},
	{name: "take a policy while open", opts: partition.Options{SegmentAge: time.Minute}, setup: overwritten,
		steps: do(reconfigure(merging), clean, holds(0, 5, 2))},
	{name: "compact unsynced", opts: withPolicy(unsynced, merging.Retention), setup: do(put("ab cd")), steps: do(put("ab"), clean)},

	{name: "rebuild indexes", opts: small, setup: slices.Concat(gapped, do(offline(remove(segment.IndexExt, segment.TimeIndexExt)))),
		steps: do(read, put("e"))},
	{name: "adopt", opts: small, setup: slices.Concat(gapped, do(put("cd ab"), offline(remove(markName, listName)))),
		steps: do(put("e")), needsRoom: true},
	{name: "adopt one segment", opts: small, setup: do(put("ab"), offline(remove(markName))), steps: do(truncateBefore(1)), needsRoom: true},
	{name: "adopt after Kafka deleted records", opts: small, setup: do(threeSegments, deletedByKafka(5)),
		steps: do(holds(5, 5, 2), put("e")), needsRoom: true},
	{name: "adopt unsynced", opts: small, setup: do(threeSegments, copyIn), steps: do(read), needsRoom: true, foreign: true},
	{name: "adopt a torn tail", opts: small, setup: do(threeSegments, offline(func(f files) {
		remove(markName, listName, segment.IndexExt)(f)
		addKafkaFiles(f)
		last := segment.Name(8, segment.LogExt)
		f[last] = append(f[last], f[last][:40]...)
	})), steps: do(put("e")), needsRoom: true},

	{name: "recover a creation", opts: roomy, setup: do(killedOnceMarked), steps: do(reset(5))},
	{name: "recover an append", opts: roomy, setup: do(put("a"), killedBefore(1, vfs.OpSync, segment.LogExt, put("b+c"))), steps: do(put("d"))},
	{name: "set sound batches aside", opts: roomy, setup: do(put("a b c+ d"), rotAboveTheMark(1)), steps: do(put("e"), closeLog)},
	{name: "set aside once there is room", opts: small, setup: do(put("ab cd a b"), thenOnly(rotAboveTheMark(0), fillDisk), read),
		steps: do(put("e"), ends(4), truncateBefore(4), closeLog, read, freeDisk, put("f"))},
	{name: "recover a roll", opts: small, setup: do(put("ab cd"), killedBefore(2, vfs.OpWrite, markName, put("ab"))), steps: do(put("e"))},
	{name: "recover a commit", opts: small, setup: do(threeSegments, killedBefore(1, vfs.OpSync, markName, truncateBefore(9))), steps: do(read)},
	{name: "recover a cut", opts: small, setup: do(threeSegments, killedBefore(1, vfs.OpRemove, segment.LogExt, truncateFrom(1))), steps: do(put("e"))},
	{name: "recover a reset", opts: small, setup: do(threeSegments, killedBefore(1, vfs.OpRemove, segment.LogExt, reset(20))), steps: do(put("e"))},
	{name: "recover a compaction", opts: merging, setup: slices.Concat(overwritten, do(killedBefore(1, vfs.OpRename, ".cleaned", clean))), steps: do(clean)},
}

// deletedByKafka leaves the log as Kafka does after DeleteRecords: every segment is
// still there, and the start is in the parent directory.
func deletedByKafka(start int64) step {
	return func(w *world) error {
		if err := w.close(); err != nil {
			return err
		}
		f := readFiles(w.disk)
		remove(markName, listName)(f)
		f["../log-start-offset-checkpoint"] = fmt.Appendf(nil, "0\n1\nlog 0 %d\n", start)
		w.moveTo(f.disk(), w.promised.edited(startAt(start)))
		return nil
	}
}

// killedOnceMarked leaves a new directory whose mark has a name that is not durable.
func killedOnceMarked(w *world) error {
	if err := w.close(); err != nil {
		return err
	}
	w.moveTo(vfs.NewMemory(), w.promised)
	return killedAt(firstSyncDirAfterRename(), (*world).open)(w)
}

func firstSyncDirAfterRename() func(vfs.Op) bool {
	renamed := false
	return func(op vfs.Op) bool {
		renamed = renamed || op.Kind == vfs.OpRename
		return renamed && op.Kind == vfs.OpSyncDir
	}
}

// remove deletes the files whose names end in any of the suffixes.
func remove(suffixes ...string) func(files) {
	return func(f files) {
		for name := range f {
			if slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) }) {
				delete(f, name)
			}
		}
	}
}

// addKafkaFiles adds side files that know of offsets which a cut will take.
func addKafkaFiles(f files) {
	f[epochsName] = []byte("0\n3\n0 0\n1 6\n2 11\n")
	f[segment.Name(8, snapshotExt)] = []byte("producers")
}

// copyIn leaves the segments as cp would: in a new directory, and not synced.
func copyIn(w *world) error {
	if err := w.close(); err != nil {
		return err
	}
	f, disk := readFiles(w.disk), files{}.disk()
	remove(markName, listName, segment.IndexExt, segment.TimeIndexExt)(f)
	for _, name := range f.names() {
		writeFile(disk, logDir+"/"+name, f[name])
	}
	w.moveTo(disk, w.promised)
	return nil
}
