package crash

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/vfs"
)

// seedRapid makes the random walk repeat, unless the command line says otherwise.
func seedRapid() {
	given := map[string]bool{}
	flag.Visit(func(f *flag.Flag) { given[f.Name] = true })
	for name, value := range map[string]string{
		"rapid.seed": strconv.FormatUint(*seed+1, 10), "rapid.checks": strconv.Itoa(effort(100, 5000)), "rapid.nofailfile": "true",
	} {
		if !given[name] {
			sure(flag.Set(name, value))
		}
	}
}

func TestRandomUseMatchesTheModel(t *testing.T) {
	slow.Sweep(t)
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			k := walk{world: newMachine(vfs.NewMemory(), nil, &scenario{opts: drawOptions(t), set: drawSet(t)}), judge: newJudge(t.Name())}
			defer k.abandon()
			defer k.dropReaders()
			t.Repeat(k.actions())
		})
	})
}

func drawOptions(t *rapid.T) partition.Options {
	return partition.Options{
		SegmentBytes: rapid.SampledFrom([]int64{1, smallSegment, 600, 6000}).Draw(t, "SegmentBytes"),
		NoSync:       rapid.Bool().Draw(t, "NoSync"),
		Codec:        rapid.SampledFrom([]record.Codec{record.None, record.None, record.Snappy}).Draw(t, "Codec"),
		Retention: rapid.SampledFrom([]retention.Policy{
			{}, {MaxAge: time.Hour}, {MaxBytes: 500}, merging.Retention,
		}).Draw(t, "Retention"),
	}
}

// drawSet leaves most logs alone, since a Set takes longer to judge.
func drawSet(t *rapid.T) *partition.SetOptions {
	alone := make([]*partition.SetOptions, effort(12, 4))
	return rapid.SampledFrom(append(alone, smallRing, fewFiles)).Draw(t, "Set")
}

// A walk is a world with readers beside its writer.
type walk struct {
	*world
	judge   *judge
	watcher *partition.Log // ReadOnly, on watched
	watched *vfs.Memory
	cursors []*cursor
}

func (k *walk) drawOffset(t *rapid.T) int64 {
	near := rapid.SampledFrom([]int64{k.now.start, k.now.end - 2, k.now.end - 6}).Draw(t, "near")
	return max(near+rapid.Int64Range(-1, 4).Draw(t, "by"), 0)
}

func drawKeys(t *rapid.T) string {
	return strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "d", "A", "B", "a+"}), 1, 4).Draw(t, "keys"), "")
}

// drawStep may choose the Set's other log, or the Set itself.
func (k *walk) drawStep(t *rapid.T) step {
	if k.setOpts == nil {
		return k.drawOwnStep(t)
	}
	switch rapid.SampledFrom(strings.Fields("own own own other other put put remove tick close")).Draw(t, "whose") {
	case "own":
		return k.drawOwnStep(t)
	case "other":
		return on("b", func(w *world) error { return (&walk{world: w}).drawOwnStep(t)(w) })
	case "put":
		return on("b", put("a b c"))
	case "remove":
		return removeLog("b")
	case "tick":
		return sleep(tick)
	}
	return closeSet
}

func (k *walk) drawOwnStep(t *rapid.T) step {
	switch rapid.SampledFrom(strings.Fields("put put put putAt enqueue copy sync before from reset clean clean close")).Draw(t, "step") {
	case "put":
		return put(drawKeys(t) + " " + drawKeys(t))
	case "putAt":
		return putAt(k.drawOffset(t), drawKeys(t))
	case "enqueue":
		return enqueueTogether(drawKeys(t))
	case "copy":
		return copyAfter(rapid.SampledFrom([]int64{0, 1, 3, math.MaxInt32 + 1}).Draw(t, "gap"), drawKeys(t))
	case "sync":
		return syncLog
	case "before":
		return truncateBefore(k.drawOffset(t))
	case "from":
		return k.cutting(k.drawOffset(t), truncateFrom)
	case "reset":
		return k.cutting(k.drawOffset(t), reset)
	case "clean":
		return clean
	}
	return closeLog
}

// cutting tells the cursors of a step that may take records from the end.
func (k *walk) cutting(offset int64, s func(int64) step) step {
	return func(w *world) error {
		for _, c := range k.cursors {
			c.cuts = append(c.cuts, offset)
		}
		return s(offset)(w)
	}
}

// afterOps matches a drawn one of the calls that change the disk.
func afterOps(t *rapid.T) func(vfs.Op) bool {
	n := rapid.IntRange(0, 40).Draw(t, "operations")
	return func(op vfs.Op) bool {
		if op.Kind.Mutates() {
			n--
		}
		return op.Kind.Mutates() && n == -1
	}
}

func (k *walk) actions() map[string]func(*rapid.T) {
	use := func(t *rapid.T) error { return k.run(k.drawStep(t)) }
	actions := map[string]func(*rapid.T){}
	for name, action := range map[string]func(*rapid.T) error{
		"use": use, "use again": use, "use more": use,
		"sleep": func(*rapid.T) error { return k.run(sleep(35 * time.Minute)) },
		"read":  func(*rapid.T) error { return k.run(read) },
		"kill":  func(t *rapid.T) error { return k.run(killedAt(afterOps(t), k.drawStep(t))) },
		"cut power": func(t *rapid.T) error {
			err := k.run(killedAt(afterOps(t), k.drawStep(t)))
			k.resume(k.disk.Crash(rapid.Uint64().Draw(t, "seed")), k.models().unpowered())
			return err
		},
		"fail":   k.failOneCall,
		"scan":   k.startCursor,
		"resume": k.resumeCursors,
		"watch":  k.watch,
		"": func(*rapid.T) error {
			m := k.moment(vfs.Op{})
			m.exact = false
			return k.judge.cutPower(m, k.judge.seeds(1)[effort(1, 0):])
		},
	} {
		actions[name] = func(t *rapid.T) {
			if err := action(t); err != nil {
				t.Fatal(err)
			}
		}
	}
	return actions
}

func (k *walk) failOneCall(t *rapid.T) error {
	due, errno := afterOps(t), rapid.SampledFrom([]syscall.Errno{syscall.EIO, syscall.ENOSPC}).Draw(t, "errno")
	k.hook = func(op vfs.Op) error {
		if !due(op) {
			return nil
		}
		tried.faults.Add(1)
		return errno
	}
	defer func() { k.hook = nil }()
	return k.run(k.drawStep(t))
}

// watch checks that a ReadOnly log which stays open keeps up with the writer.
func (k *walk) watch(*rapid.T) error {
	return k.run(func(w *world) (err error) {
		if k.watched != w.disk {
			k.dropReaders()
			if k.watcher, err = partition.Open(logDir, partition.Options{FS: w.disk, ReadOnly: true}); err != nil {
				return err
			}
			k.watched = w.disk
		}
		w.sharedDisk = true
		return shows(k.watcher, w.now)
	})
}

func (k *walk) dropReaders() {
	for _, c := range k.cursors {
		c.stop()
	}
	if k.watcher != nil {
		_ = k.watcher.Close() // it has nothing to flush
	}
	k.cursors, k.watcher, k.watched = nil, nil, nil
}

// A cursor is an iterator that is paused while the log changes.
type cursor struct {
	log    *partition.Log
	next   func() (record.Record, error, bool)
	stop   func()
	follow bool
	place  int64   // the offset after the last record yielded
	end    int64   // where a Scan stops
	cuts   []int64 // tried since it started
	held   []entry // all that the log held when it last moved
}

func (k *walk) startCursor(t *rapid.T) error {
	if err := k.watch(t); err != nil {
		return err
	}
	c := &cursor{log: k.log, follow: rapid.Bool().Draw(t, "follow"), place: k.drawOffset(t), end: k.now.end}
	if rapid.Bool().Draw(t, "read-only") {
		c.log = k.watcher
	}
	records := c.log.Scan(c.place)
	if c.follow {
		ctx, cancel := context.WithCancel(context.Background())
		t.Cleanup(cancel)
		records, c.end = c.log.Follow(ctx, c.place), math.MaxInt64
	}
	c.next, c.stop = iter.Pull2(records)
	k.cursors = append(k.cursors, c)
	return k.advance(c, true)
}

func (k *walk) resumeCursors(t *rapid.T) error {
	err := k.watch(t)
	for _, c := range slices.Clone(k.cursors) {
		err = errors.Join(err, k.advance(c, false))
	}
	return err
}

// advance takes one record, and checks it or the reason why there is none.
func (k *walk) advance(c *cursor, first bool) error {
	i := slices.IndexFunc(k.now.records, func(e entry) bool { return e.offset >= c.place })
	if c.follow && i < 0 && !first {
		return nil // it may wait
	}
	var r record.Record
	var err error
	var more bool
	if !c.follow || i >= 0 {
		r, err, more = c.next()
	}
	if !more || err != nil {
		c.stop()
		k.cursors = slices.DeleteFunc(k.cursors, func(other *cursor) bool { return other == c })
	}
	switch {
	case c.follow && i < 0:
		return nil
	case c.log != k.log && c.log != k.watcher:
		return expect(err, partition.ErrClosed)
	case errors.Is(err, partition.ErrTruncated) && c.log == k.watcher && len(c.cuts) > 1:
		return nil // the mark has only the latest cut, so a ReadOnly log must assume that an earlier one went deeper
	case err != nil:
		return c.explain(err, k.now)
	case !more && (i < 0 || k.now.records[i].offset >= c.end) && c.place >= min(k.now.start, c.end):
		return nil
	case more && i >= 0 && entryOf(r) == k.now.records[i] && c.standsIn(k.now):
		c.place, c.held = r.Offset+1, k.now.records
		return nil
	}
	return fmt.Errorf("an iterator at %d gave %v (%v) from %v", c.place, entryOf(r), more, k.now)
}

// standsIn reports that nothing was skipped or replaced behind the cursor's back.
func (c *cursor) standsIn(now state) bool {
	skipped := slices.ContainsFunc(c.held, func(e entry) bool { return e.offset >= c.place && e.offset < now.start })
	replaced := slices.ContainsFunc(now.records, func(e entry) bool { return e.offset < c.place && !slices.Contains(c.held, e) })
	return c.held == nil || !skipped && !replaced
}

func (c *cursor) explain(err error, now state) error {
	switch {
	case errors.Is(err, partition.ErrOutOfRange) && (c.place < now.start || c.place > now.end):
	case errors.Is(err, partition.ErrTruncated) && slices.ContainsFunc(c.cuts, func(cut int64) bool { return cut < c.place }):
	default:
		return fmt.Errorf("an iterator at %d in %v: %w", c.place, now, err)
	}
	return nil
}
