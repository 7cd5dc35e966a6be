package repair_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/internal/tool/repair"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

// The Set is the root directory, so its files are one above the log's.
const (
	tableFile = "../" + journal.TableName
	ringFile  = tableFile + ".0"

	frameBytes = 4096 // each append here has a frame of its own
)

func (d *disk) openSet() *partition.Set {
	d.t.Helper()
	set, err := partition.OpenSet("/", partition.SetOptions{FS: d.memory, EagerJournal: true, JournalBytes: 512 << 10})
	check(d.t, err)
	return set
}

// appendIn opens the log in a Set, and durably appends batches.
func (d *disk) appendIn(set *partition.Set, batches ...record.Batch) *partition.Log {
	d.t.Helper()
	log, err := set.Open("log", partition.Options{})
	check(d.t, err)
	d.append(log, batches...)
	return log
}

func (d *disk) append(log *partition.Log, batches ...record.Batch) {
	d.t.Helper()
	for _, b := range batches {
		first, err := log.EnqueueBatch(slices.Clone(b))
		check(d.t, err)
		check(d.t, log.WaitDurable(d.t.Context(), first))
		for r, err := range b.Records(record.DefaultLimit) {
			check(d.t, err)
			if !b.Control() {
				d.want[r.Offset] = string(r.Value)
			}
		}
		d.end = b.LastOffset() + 1
	}
}

func emptyDisk(t *testing.T) *disk {
	return (&disk{t: t, want: map[int64]string{}}).on(vfs.NewMemory())
}

// afterPowerCut returns a log whose batches are all only in its Set's journal.
func afterPowerCut(t *testing.T, batches ...record.Batch) *disk {
	d := emptyDisk(t)
	set := d.openSet()
	defer set.Close()
	d.appendIn(set, batches...)
	return d.on(d.memory.Crash(0))
}

// journaled has offsets 0 to 3 in a sealed segment, and 4 and 5 in the last one. The journal
// alone has 6 to 11, in three frames.
func journaled(t *testing.T) *disk {
	d := marked(t, segments{0: {batch(0, 4)}, 4: {batch(4, 2)}})
	set := d.openSet()
	defer set.Close()
	d.appendIn(set, batch(6, 2), batch(8, 2), batch(10, 2))
	return d.on(d.memory.Crash(0))
}

func (d *disk) overwrite(name string, position int, data ...byte) {
	d.t.Helper()
	file, err := d.FS.Edit(d.File(name))
	check(d.t, err)
	_, err = file.WriteAt(data, int64(position))
	check(d.t, errors.Join(err, file.Sync(), file.Close()))
}

func (d *disk) putBack(files map[string]string) {
	d.t.Helper()
	check(d.t, d.RemoveAll(slices.Collect(maps.Keys(d.files()))))
	for name, data := range files {
		d.write(name, []byte(data))
	}
}

// saveEntries has the Set move the log's entries to a file of their own, and returns its name.
func (d *disk) saveEntries() string {
	d.t.Helper()
	mark := d.read(manifest.MarkName)
	check(d.t, d.Remove(manifest.MarkName)) // so that Close cannot recover the log
	check(d.t, d.openSet().Close())
	d.write(manifest.MarkName, mark)
	return fmt.Sprintf("%s.%016x.saved", tableFile, d.mark().Journal.Token)
}

// refusal returns the error with which the Set, on a copy of the disk, refuses the log.
func (d *disk) refusal() error {
	set := d.clone().openSet()
	defer set.Close()
	_, err := set.Open("log", partition.Options{})
	return err
}

// mendInSet repairs, and checks that the report accounts for every record that is gone. The log
// must then be whole by itself and open in its Set, where nothing that the repair removed comes back.
func (d *disk) mendInSet(opts repair.Options) (repair.Report, error) {
	d = &disk{d.Dir, d.t, d.memory, maps.Clone(d.want), d.end}
	if plan := d.plan(opts); plan.MayBeLostFrom != nil {
		maps.DeleteFunc(d.want, func(offset int64, _ string) bool { return offset >= *plan.MayBeLostFrom })
		d.end = plan.End
	}
	report, err := d.mend(opts)
	if err != nil {
		return report, err
	}
	if mark := d.mark(); mark.LogID != 0 || mark.DependsOnJournal() {
		return report, fmt.Errorf("the repaired mark is %+v", mark)
	}
	after := d.on(d.memory.Crash(0))
	after.want, _, err = after.scan()
	if err != nil {
		return report, err
	}
	set := after.openSet()
	defer set.Close()
	after.appendIn(set, encode(report.End, record.Options{}, "new"))
	got, _, err := after.on(after.memory.Crash(0)).scan()
	if err == nil && !maps.Equal(got, after.want) {
		err = fmt.Errorf("after %+v\nits Set makes the log hold %v, want %v", report, got, after.want)
	}
	return report, err
}

func lossOf(report repair.Report) string {
	loss := fmt.Sprint(report.Lost)
	if from := report.MayBeLostFrom; from != nil {
		loss += fmt.Sprintf(" and from %d", *from)
	}
	return loss
}

func TestADependentLogGetsItsRecordsFromTheJournal(t *testing.T) {
	for _, saved := range []bool{false, true} {
		d := journaled(t)
		if saved {
			d.saveEntries()
		}
		report, err := d.mendInSet(truncate)
		check(t, err)
		if report.Sound() || lossOf(report) != "[]" || report.End != 12 {
			t.Errorf("the report is %+v", report)
		}
	}
}

func TestARepairIsTheWayOutOfEachJournalError(t *testing.T) {
	const inEntry = 100 // a byte of a frame's batch
	olderCopy := func(closed bool, goOn func(*disk, *partition.Log)) func(*disk) {
		return func(d *disk) {
			set := d.openSet()
			log := d.appendIn(set, batch(12, 1))
			if closed {
				check(d.t, log.Close())
			}
			older := d.files()
			_ = log.Close() // unless it is closed
			goOn(d, d.appendIn(set))
			check(d.t, set.Close())
			d.putBack(older)
		}
	}
	grow := func(d *disk, log *partition.Log) { d.append(log, batch(13, 2)) }
	for name, c := range map[string]struct {
		spoil               func(*disk)
		says, loss, cutLoss string // cutLoss is with Truncate, if that differs
	}{
		"no journal": {func(d *disk) { check(d.t, d.Remove(tableFile)) }, "is missing or is another Set's", "[] and from 6", ""},
		"another Set's journal": {func(d *disk) {
			other := journaled(d.t)
			d.write(tableFile, other.read(tableFile))
			d.write(ringFile, other.read(ringFile))
		}, "is missing or is another Set's", "[] and from 6", ""},
		"a damaged table": {func(d *disk) { d.write(tableFile, []byte("garbage")) }, "kauri.journal is damaged", "[] and from 6", ""},
		"no ring":         {func(d *disk) { check(d.t, d.Remove(ringFile)) }, "are damaged where", "[] and from 6", ""},
		"a damaged entry": {func(d *disk) { d.flip(ringFile, frameBytes+inEntry, 1) }, "durable up to byte", "[offsets 8 to 9]", "[offsets 8 to 11]"},
		"a zeroed frame": {func(d *disk) { d.overwrite(ringFile, 0, make([]byte, frameBytes)...) },
			"durable up to byte", "[offsets 6 to 7]", "[offsets 6 to 11]"},
		"a damaged saved file": {func(d *disk) { d.flip(d.saveEntries(), inEntry, 1) }, ".saved is damaged", "[] and from 6", ""},
		"no saved file":        {func(d *disk) { check(d.t, d.Remove(d.saveEntries())) }, "it is missing", "[] and from 6", ""},
		"an older journal": {func(d *disk) {
			older, set := d.read(tableFile), d.openSet()
			defer set.Close()
			d.appendIn(set, batch(12, 1))
			*d = *d.on(d.memory.Crash(0))
			d.write(tableFile, older)
		}, "one of the two is an older copy", "[] and from 12", ""},
		"an older copy of an open log":  {olderCopy(false, grow), "one of the two is an older copy", "[] and from 13", ""},
		"an older copy of a closed log": {olderCopy(true, grow), "damaged or an older copy", "[] and from 13", ""},
		"a copy from before a truncation": {olderCopy(true, func(d *disk, log *partition.Log) { check(d.t, log.TruncateFrom(9)) }),
			"this is an older copy", "[] and from 13", ""},

		// The journal's records are kept whatever else is wrong.
		"no mark":        {func(d *disk) { check(d.t, d.Remove(manifest.MarkName)) }, "the mark is missing", "[] and from 12", ""},
		"a damaged mark": {func(d *disk) { d.write(manifest.MarkName, nil) }, "both slots", "[] and from 12", ""},
		"no list":        {func(d *disk) { check(d.t, d.Remove(manifest.ListName)) }, manifest.ListName, "[]", ""},
		"no segment":     {func(d *disk) { check(d.t, d.Remove(logName(4))) }, "is missing", "[offsets 4 to 5]", "[offsets 4 to 11]"},
		"a bad batch":    {func(d *disk) { d.flip(logName(4), 70, 1) }, "CRC", "[offsets 4 to 5]", "[offsets 4 to 11]"},
	} {
		t.Run(name, func(t *testing.T) {
			d := journaled(t)
			c.spoil(d)
			err := d.refusal()
			if !errors.Is(err, partition.ErrCorrupt) || !strings.Contains(err.Error(), c.says) || !strings.Contains(err.Error(), "logdump repair") {
				t.Fatalf("the Set says: %v", err)
			}
			for _, opts := range []repair.Options{keepRest, truncate} {
				want := c.loss
				if opts.Truncate && c.cutLoss != "" {
					want = c.cutLoss
				}
				report, err := d.clone().mendInSet(opts)
				check(t, err)
				if got := lossOf(report); got != want {
					t.Errorf("%+v loses %s, want %s", opts, got, want)
				}
			}
		})
	}
}

func TestNoFlippedByteOfTheJournalCostsARecordUnsaid(t *testing.T) {
	slow.Sweep(t)
	d := emptyDisk(t)
	set := d.openSet()
	defer set.Close()
	d.appendIn(set, batch(0, 1), batch(1, 2), batch(3, 1))
	// The journal's own mark has reached the disk, or rot in the last frame would pass for a torn write.
	sound := d.on(d.memory.Crash(0))
	sound.write(tableFile+".mark", d.read(tableFile+".mark"))
	losses := map[string]int{}
	for frame := range 3 {
		used := len(bytes.TrimRight(sound.read(ringFile)[frame*frameBytes:][:frameBytes], "\x00"))
		for i := range used {
			d := sound.clone()
			d.flip(ringFile, frame*frameBytes+i, 0x10)
			report, err := d.mendInSet([]repair.Options{keepRest, truncate}[i%2])
			if err != nil {
				t.Fatalf("byte %d of frame %d: %v", i, frame, err)
			}
			losses[lossOf(report)]++
		}
	}
	if losses["[offsets 1 to 2]"] == 0 || losses["[] and from 3"] == 0 {
		t.Errorf("the flips missed the entries: %v", losses)
	}
}

// A power cut may keep, lose or garble each unsynced write to the segment, so the journal is needed for some records only.
func TestRandomPowerCutsWithADamagedJournal(t *testing.T) {
	slow.Sweep(t)
	cases := uint64(150)
	if *thorough {
		cases = 10_000
	}
	for seed := range cases {
		random, d := rand.New(rand.NewPCG(seed, 0)), emptyDisk(t)
		set := d.openSet()
		log, err := set.Open("log", partition.Options{SegmentBytes: 1024})
		check(t, err)
		for range 1 + random.IntN(20) {
			if random.IntN(8) == 0 && d.end > 0 {
				d.end = random.Int64N(d.end)
				check(t, log.TruncateFrom(d.end))
				maps.DeleteFunc(d.want, func(offset int64, _ string) bool { return offset >= d.end })
			}
			d.append(log, batch(d.end, 1+random.Int64N(9)))
		}
		cut, frames := d.on(d.memory.Crash(seed)), int(set.Stats().JournalSyncs)
		cut.write(tableFile+".mark", d.read(tableFile+".mark"))
		check(t, set.Close())

		for range random.IntN(3) {
			at := random.IntN(min(frames, 16))*frameBytes + random.IntN(200)
			cut.overwrite(ringFile, at, make([]byte, 1+random.IntN(200))...)
		}
		if random.IntN(8) == 0 {
			check(t, cut.Remove(tableFile))
		}
		if _, err := cut.mendInSet([]repair.Options{keepRest, truncate}[random.IntN(2)]); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

func TestATransactionThatMayHaveEndedInALostJournalCountsAsAborted(t *testing.T) {
	for _, opts := range []repair.Options{keepRest, truncate} {
		d := marked(t, story("7 8 9 9+ ."))
		set := d.openSet()
		d.appendIn(set, marker(5, 7, false), marker(6, 8, true))
		d = d.on(d.memory.Crash(0))
		check(t, errors.Join(set.Close(), d.Remove(tableFile)))

		report, err := d.mendInSet(opts)
		check(t, err)
		want := []repair.Transaction{
			{ProducerID: 7, FirstOffset: 0, EndedAt: 5, Outcome: repair.AssumedAborted},
			{ProducerID: 8, FirstOffset: 1, EndedAt: 6, Outcome: repair.AssumedAborted},
		}
		if got, heldBack := d.committed(); heldBack || !slices.Equal(got, []int64{2, 4}) || !slices.Equal(report.Transactions, want) {
			t.Errorf("read_committed gets %v, after %+v", got, report)
		}
	}
}

func TestTheBackupHasTheRecordsThatOnlyTheJournalHad(t *testing.T) {
	d := afterPowerCut(t, batch(0, 1), batch(1, 1))
	d.expect(keepRest)
	if saved := d.read("../backup/originals/" + logName(0)); len(saved) == 0 || !bytes.HasPrefix(saved, d.read(logName(0))) {
		t.Errorf("the backup's segment is %q", saved)
	}
}

// After a kill the segment's bytes may be only in the page cache, and the file has no space reserved to give it away.
func TestTheNewMarkVouchesForNoUnsyncedByte(t *testing.T) {
	d := afterPowerCut(t, batch(0, 1))
	file, err := d.FS.Edit(d.File(logName(0)))
	check(t, err)
	_, err = file.WriteAt(batch(0, 1), 0)
	check(t, errors.Join(err, file.Close(), d.Remove(tableFile)))
	report, err := d.mendInSet(keepRest)
	check(t, err)
	if got := lossOf(report); got != "[] and from 1" {
		t.Errorf("the loss is %s", got)
	}
}
