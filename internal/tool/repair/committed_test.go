package repair_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/internal/tool/repair"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// story makes a log with one batch, and one offset, for each word. "7" is a record in a
// transaction of producer 7, "7+" commits that and "7-" aborts it. "." is a plain record,
// and "|" starts a segment.
func story(words string) segments {
	files := segments{}
	var base, offset int64
	for word := range strings.FieldsSeq(words) {
		producer := int64(word[0] - '0')
		switch {
		case word == "|":
			base = offset
			continue
		case word == ".":
			files[base] = append(files[base], batch(offset, 1))
		case len(word) == 1:
			files[base] = append(files[base], inTransaction(offset, producer))
		default:
			files[base] = append(files[base], marker(offset, producer, word[1] == '+'))
		}
		offset++
	}
	return files
}

// harm edits the batches of a story that have the offsets from first to last.
func (d *disk) harm(files segments, first, last int64, edit func(record.Batch)) {
	for base, batches := range files {
		data := d.read(logName(base))
		rest := data
		for _, b := range batches {
			if first <= b.BaseOffset() && b.BaseOffset() <= last {
				edit(rest[:len(b)])
			}
			rest = rest[len(b):]
		}
		d.write(logName(base), data)
	}
}

func zero(b record.Batch) { clear(b) }

// zeroRecords leaves only the header.
func zeroRecords(b record.Batch) { clear(b[record.HeaderSize:]) }

// committed returns the offsets that a consumer with read_committed gets. One more record
// is appended first, so the last of them shows whether a transaction holds that consumer back.
func (d *disk) committed() (offsets []int64, heldBack bool) {
	d.t.Helper()
	log := d.clone().open()
	defer log.Close()
	last, err := log.Append(record.Record{Timestamp: at(0)})
	check(d.t, err)
	for r, err := range log.ScanCommitted(partition.Oldest) {
		check(d.t, err)
		if r.Offset == last {
			return offsets, false
		}
		offsets = append(offsets, r.Offset)
	}
	return offsets, true
}

// kafkas returns a directory with indexes, and without kauri's own files.
func kafkas(t *testing.T, files segments) *disk {
	d := marked(t, files)
	check(t, d.RemoveAll([]string{manifest.MarkName, manifest.ListName}))
	d.write(segment.Name(d.end, kafkadir.SnapshotExt), nil)
	return d
}

// bare returns a directory with nothing that tells of its transactions but the batches.
func bare(t *testing.T, files segments) *disk {
	d := foreign(t, files)
	d.write(segment.Name(d.end, kafkadir.SnapshotExt), nil)
	return d
}

// unindexed returns a directory that has kauri's mark and list, and has lost its transaction indexes.
func unindexed(t *testing.T, files segments) *disk {
	d := marked(t, files)
	for base := range files {
		check(t, d.Remove(segment.Name(base, segment.TxnIndexExt)))
	}
	return d
}

type maker func(*testing.T, segments) *disk

func TestAFlippedBitInAMarkerChangesNoTransaction(t *testing.T) {
	files := story("7 8 7- 7 8+ 7+ | 8 8- .")
	for _, makeDisk := range []maker{marked, bare} {
		sound := makeDisk(t, files)
		want, _ := sound.committed()
		for _, offset := range []int64{2, 4} {
			for position := range len(files[0][offset]) {
				d := sound.clone()
				d.harm(files, offset, offset, func(b record.Batch) { b[position] ^= 1 })
				report, err := d.mend([]repair.Options{keepRest, truncate}[position%2])
				check(t, err)
				if got, heldBack := d.committed(); heldBack || !slices.Equal(got, want) {
					t.Fatalf("byte %d of the marker at %d: read_committed gets %v, want %v, after %+v", position, offset, got, want, report)
				}
			}
		}
	}
}

func TestWhatReadCommittedGetsAfterALoss(t *testing.T) {
	for name, c := range map[string]struct {
		makeDisk    maker
		story       string
		first, last int64
		edit        func(record.Batch)
		opts        repair.Options
		want        string
	}{
		"an abort that the index has":            {marked, "7 . 7- . 7 7+", 1, 3, zero, keepRest, "[4]"},
		"an abort that Kafka's index has":        {kafkas, "7 . 7- . 7 7+", 1, 3, zero, keepRest, "[4]"},
		"an abort that nothing records":          {bare, "7 . 7- . 7 7+", 1, 3, zero, keepRest, "[4]"},
		"an abort that is only counted":          {unindexed, "7 . 7- . 7 7+", 1, 3, zero, keepRest, "[4]"},
		"an abort at a segment's end":            {marked, "7 7- | 7 7+", 1, 1, zero, keepRest, "[2]"},
		"an abort in a segment that is all lost": {marked, "7 | . 7- | 7 7+", 1, 2, zero, keepRest, "[3]"},
		"an abort at the log's end":              {marked, ". 7 7-", 2, 2, zero, keepRest, "[0]"},
		"a commit before an abort":               {marked, "7 7+ . 7 7- .", 1, 2, zero, keepRest, "[0 5]"},
		"a commit before an abort, in Kafka's":   {kafkas, "7 7+ . 7 7- .", 1, 2, zero, keepRest, "[0 5]"},
		"a producer's last commit":               {marked, "7 7+ . .", 1, 2, zero, keepRest, "[0 3]"},
		"a commit, and then a whole abort":       {marked, "7 7+ 7 7- .", 1, 3, zero, keepRest, "[0 4]"},
		"a commit that nothing records":          {bare, "7 7+ . .", 1, 2, zero, keepRest, "[3]"},
		"an abort and a commit":                  {marked, "7 8 7- 8+ 7 8 7+ 8-", 2, 3, zero, keepRest, "[1 4]"},
		"part of a committed transaction":        {marked, "7 7 7 7+", 1, 1, zero, keepRest, "[0 2]"},
		"part of an aborted transaction":         {marked, "7 7 7 7- .", 1, 1, zero, keepRest, "[4]"},
		"part of an open transaction":            {marked, ". 7 7 7 .", 2, 2, zero, keepRest, "[0] held back"},
		"a batch that is plainly no marker":      {bare, "7 8 8 7+ 8+", 2, 2, zeroRecords, keepRest, "[0 1]"},
		"a marker whose header names its owner":  {bare, "7 8 7- 7 7+ 8+", 2, 2, zeroRecords, keepRest, "[1 3]"},
		"one offset, and two that may end there": {bare, "7 8 8 8- 7 8 7+ 8+", 3, 3, zero, keepRest, "[4 5]"},
		"a cut before an abort":                  {marked, ". 7 . 7-", 2, 2, zeroRecords, truncate, "[0]"},
		"a cut before a commit":                  {marked, "7 8 8 7+ 8+", 2, 2, zeroRecords, truncate, "[0]"},
		"a cut through a committed transaction":  {marked, ". 7 . 7 7+", 2, 2, zeroRecords, truncate, "[0]"},
		"a cut at a commit":                      {marked, "7 7+ .", 1, 1, zeroRecords, truncate, "[0]"},
		"a cut in an open transaction":           {marked, ". 7 . .", 2, 2, zeroRecords, truncate, "[0] held back"},
	} {
		files := story(c.story)
		d := c.makeDisk(t, files)
		d.harm(files, c.first, c.last, c.edit)
		report, err := d.mend(c.opts)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		offsets, heldBack := d.committed()
		got := fmt.Sprint(offsets)
		if heldBack {
			got += " held back"
		}
		if got != c.want {
			t.Errorf("%s: read_committed gets %s, want %s, after %+v", name, got, c.want, report)
		}
	}
}

func TestAnAbortInAMissingSegmentIsWrittenAgain(t *testing.T) {
	d := marked(t, story("7 | . 7- | 7 7+"))
	check(t, d.Remove(logName(1)))
	d.expect(keepRest, 1, 2)
	if got, heldBack := d.committed(); heldBack || !slices.Equal(got, []int64{3}) {
		t.Fatalf("read_committed gets %v", got)
	}
}

// randomStory ends every transaction that it begins.
func randomStory(random *rand.Rand) string {
	words, open := []string{"."}, map[string]bool{}
	end := func(producer string) {
		words = append(words, producer+[]string{"+", "-"}[random.IntN(2)])
		delete(open, producer)
	}
	for range 24 {
		switch producer := fmt.Sprint(1 + random.IntN(3)); {
		case random.IntN(8) == 0:
			words = append(words, "|", ".")
		case open[producer] && random.IntN(2) == 0:
			end(producer)
		default:
			words, open[producer] = append(words, producer), true
		}
	}
	for _, producer := range []string{"1", "2", "3"} {
		if open[producer] {
			end(producer)
		}
	}
	return strings.Join(append(words, "."), " ")
}

func TestNoLossShowsAnAbortedRecordOrLeavesATransactionOpen(t *testing.T) {
	slow.Test(t)
	seeds := uint64(200)
	if *thorough {
		seeds = 20_000
	}
	for seed := range seeds {
		random := rand.New(rand.NewPCG(seed, 0))
		words := randomStory(random)
		files, kind := story(words), random.IntN(4)
		d := []maker{marked, kafkas, unindexed, bare}[kind](t, files)
		before, _ := d.committed()
		for range 1 + random.IntN(3) {
			first := random.Int64N(d.end - 1)
			d.harm(files, first, min(first+random.Int64N(3), d.end-2), []func(record.Batch){zero, zeroRecords}[random.IntN(2)])
		}
		opts := repair.Options{Truncate: random.IntN(3) == 0}
		report, err := d.mend(opts)
		if err != nil {
			t.Fatalf("seed %d, %s: %v", seed, words, err)
		}

		after, heldBack := d.committed()
		sound := slices.DeleteFunc(before, func(offset int64) bool {
			return slices.ContainsFunc(report.Lost, func(r repair.Range) bool { return r.First <= offset && offset <= r.Last })
		})
		exposed := slices.ContainsFunc(after, func(offset int64) bool { return !slices.Contains(sound, offset) })
		// With kauri's mark and the indexes every outcome is known, so nothing committed may be hidden.
		hidden := kind == 0 && !opts.Truncate && len(after) < len(sound)
		if heldBack || exposed || hidden {
			t.Fatalf("seed %d, %s: read_committed gets %v of %v, and is held back: %t, after %+v", seed, words, after, sound, heldBack, report)
		}
	}
}

func TestKafkaIsLeftASnapshotThatMakesItReadTheLog(t *testing.T) {
	files := story(". 7 . .")
	d := kafkas(t, files)
	d.harm(files, 2, 2, zeroRecords)
	d.expect(keepRest, 2, 2)
	names, err := d.memory.List(d.Path)
	check(t, err)
	producers, err := kafkadir.ReadSnapshot(d.Dir, 0)
	if ends := kafkadir.Snapshots(names); err != nil || len(producers) > 0 || len(ends) != 1 {
		t.Fatalf("the snapshots are at %v, and the first has %v: %v", ends, producers, err)
	}
}
