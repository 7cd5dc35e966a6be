package repair_test

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/tool/repair"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

func (d *disk) remove(name string) { check(d.t, d.Remove(name)) }

func (d *disk) forget(offsets ...int64) {
	for _, offset := range offsets {
		delete(d.want, offset)
	}
}

func undecodable(base int64) record.Batch {
	b := batch(base, 1)
	b[record.HeaderSize] = 0x7e
	binary.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:], crc32.MakeTable(crc32.Castagnoli)))
	return b
}

func TestDamage(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*disk)
		lost  []int64
	}{
		"a record":         {func(d *disk) { d.flip(logName(6), 140, 1) }, []int64{7, 9}},
		"the last record":  {func(d *disk) { d.flip(logName(12), -2, 1) }, []int64{16, 17}},
		"an offset":        {func(d *disk) { d.flip(logName(6), 7, 1) }, nil},
		"a length":         {func(d *disk) { d.flip(logName(6), 10, 1) }, nil},
		"a leader epoch":   {func(d *disk) { d.flip(logName(6), 13, 1) }, nil},
		"first missing":    {func(d *disk) { d.remove(logName(0)) }, []int64{0, 5}},
		"middle missing":   {func(d *disk) { check(d.t, d.RemoveSegment(6)) }, []int64{6, 11}},
		"last missing":     {func(d *disk) { check(d.t, d.RemoveSegment(12)) }, []int64{12, 17}},
		"all missing":      {func(d *disk) { _, _, _ = d.RemoveSegment(0), d.RemoveSegment(6), d.RemoveSegment(12) }, []int64{0, 17}},
		"junk at the end":  {func(d *disk) { d.write(logName(6), append(d.read(logName(6)), "junk"...)) }, nil},
		"a batch twice":    {func(d *disk) { d.write(logName(6), append(d.read(logName(6)), batch(7, 3)...)) }, nil},
		"unknown segment":  {func(d *disk) { d.write(logName(7), slices.Concat(batch(7, 3), batch(10, 2))) }, nil},
		"unknown, empty":   {func(d *disk) { d.write(logName(7), nil) }, nil},
		"no mark":          {func(d *disk) { d.remove(manifest.MarkName) }, nil},
		"empty mark":       {func(d *disk) { d.write(manifest.MarkName, nil) }, nil},
		"no list":          {func(d *disk) { d.remove(manifest.ListName) }, nil},
		"no time index":    {func(d *disk) { d.remove(segment.Name(6, segment.TimeIndexExt)) }, nil},
		"false index":      {func(d *disk) { d.write(segment.Name(6, segment.IndexExt), []byte{0, 0, 0, 1, 0, 0, 0, 9}) }, nil},
		"false .txnindex":  {func(d *disk) { d.write(segment.Name(6, segment.TxnIndexExt), make([]byte, 34)) }, nil},
		"Kafka's deletion": {func(d *disk) { check(d.t, d.RemoveSegment(0)) }, nil},
		"undecodable": {func(d *disk) {
			d.write(logName(6), slices.Concat(undecodable(6), batch(7, 3), batch(10, 2)))
		}, []int64{6, 6}},
		"a replica's piece fills in": {func(d *disk) {
			d.flip(logName(6), -2, 1)
			d.write(logName(7), slices.Concat(batch(7, 3), batch(10, 2), batch(12, 2)))
		}, nil},
		"Kafka's compaction": {func(d *disk) {
			check(d.t, errors.Join(d.RemoveSegment(0), d.RemoveSegment(6)))
			d.write(logName(0), slices.Concat(batch(2, 1), batch(7, 3)))
			d.forget(0, 1, 3, 4, 5, 6, 10, 11)
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			d := marked(t, plain())
			c.spoil(d)
			before := d.files()
			d.plan(keepRest)
			if !maps.Equal(d.files(), before) {
				t.Error("planning changed the directory")
			}
			cut := d.clone()
			d.expect(keepRest, c.lost...)
			if c.lost == nil {
				cut.expect(truncate)
			} else if cut.expect(truncate, c.lost[0], 17); cut.mark().Cuts != 1 || cut.mark().LastCut != c.lost[0] {
				t.Errorf("the mark does not tell of the cut: %+v", cut.mark())
			}
		})
	}
}

func TestMergeOfTheSameSizeIsNoDamagedOffset(t *testing.T) {
	same := func(offset int64) []record.Batch { return []record.Batch{encode(offset, record.Options{}, "v")} }
	d := marked(t, segments{0: same(0), 1: same(1), 2: same(2)})
	check(t, d.RemoveSegment(1))
	d.write(logName(0), same(1)[0])
	d.forget(0)
	d.expect(keepRest)
}

func TestOverlapAndWrongName(t *testing.T) {
	foreign(t, segments{0: {batch(0, 2), batch(2, 2), batch(4, 1)}, 2: {batch(2, 2), batch(4, 1), batch(5, 2)}}).expect(keepRest)
	d := foreign(t, segments{0: {batch(0, 2)}, 3: {batch(2, 2), batch(4, 1)}})
	d.expect(keepRest)
}

func TestOffsetThatNothingCanPlaceIsDropped(t *testing.T) {
	d := marked(t, segments{0: {batch(3, 1), batch(4, 1), batch(9, 1)}, 20: nil})
	check(t, d.RemoveIndexes(0))
	d.flip(logName(0), 2*len(batch(3, 1))+7, 2)
	d.expect(keepRest, 5, 9)
}

func TestBatchesInsideADamagedRecordStayDead(t *testing.T) {
	impostor := string(encode(2, record.Options{}, "impostor"))
	for _, value := range []string{impostor, "wrapped " + impostor + " up", string(encode(1, record.Options{}, "x")) + impostor} {
		for _, wiped := range []int{12, record.HeaderSize} {
			outer := encode(1, record.Options{}, "a", value)
			d := foreign(t, segments{0: {batch(0, 1), outer, batch(3, 1), batch(4, 1)}})
			data := d.read(logName(0))
			clear(data[len(batch(0, 1)):][:wiped])
			data[len(batch(0, 1))+record.HeaderSize+6] ^= 1
			d.write(logName(0), data)
			d.expect(keepRest, 1, 2)
		}
	}
}

func TestManyGaps(t *testing.T) {
	var batches []record.Batch
	for i := range int64(6000) {
		batches = append(batches, encode(10*i, record.Options{}, "v"))
	}
	size := len(batches[0])
	for d, lost := range map[*disk][]int64{
		marked(t, segments{0: batches}):  {49_991, 50_009},
		foreign(t, segments{0: batches}): {49_991, 50_009, 54_991, 55_009},
	} {
		d.flip(logName(0), 5000*size+65, 1)
		d.flip(logName(0), 5500*size+5, 1)
		d.expect(keepRest, lost...)
	}
}

func TestStartIsKept(t *testing.T) {
	d := marked(t, plain())
	log := d.open()
	check(t, errors.Join(log.TruncateBefore(3), log.Close()))
	d.flip(logName(0), 70, 1)
	if report := d.expect(truncate); report.Start != 3 || report.Cut {
		t.Errorf("damage below the start gave %+v", report)
	}
}

func TestTornTailIsSound(t *testing.T) {
	d := marked(t, plain())
	log := d.open()
	defer log.Close()
	_, err := log.Append(record.Record{Timestamp: at(18)})
	check(t, err)
	d = d.clone()
	d.write(logName(12), append(d.read(logName(12)), batch(19, 1)[:40]...))
	if report := d.plan(keepRest); !report.Sound() || len(report.Notes) != 1 {
		t.Errorf("got %+v", report)
	}
}

func TestTransactions(t *testing.T) {
	d := marked(t, segments{
		0: {inTransaction(0, 7), inTransaction(1, 8), marker(2, 7, false), batch(3, 1)},
		4: {marker(4, 8, true), inTransaction(5, 9), marker(6, 9, false)},
	})
	for _, position := range []int{70, 72} { // two bytes, which the CRC cannot correct
		d.flip(logName(0), 2*len(inTransaction(0, 7))+position, 1)
	}
	for opts, want := range map[repair.Options]repair.Report{
		keepRest: {
			Markers:      []repair.Marker{{2, 7, "abort"}},
			Transactions: []repair.Transaction{{7, 0, 2, repair.Aborted}, {8, 1, 4, repair.Committed}},
			Written:      []repair.Marker{{2, 7, "abort"}},
		},
		truncate: {
			Markers:      []repair.Marker{{2, 7, "abort"}, {4, 8, "commit"}, {6, 9, "abort"}},
			Transactions: []repair.Transaction{{7, 0, 2, repair.Aborted}, {8, 1, 3, repair.Committed}},
			Written:      []repair.Marker{{2, 7, "abort"}, {3, 8, "commit"}},
		},
	} {
		d := d.clone()
		got, err := d.mend(opts)
		check(t, err)
		if !slices.Equal(got.Markers, want.Markers) || !slices.Equal(got.Transactions, want.Transactions) || !slices.Equal(got.Written, want.Written) {
			t.Errorf("%+v: got %v, %v and %v", opts, got.Markers, got.Transactions, got.Written)
		}
		var listed []segment.Aborted
		for name, data := range d.files() {
			if _, ext, _ := segment.ParseName(name); ext == segment.TxnIndexExt {
				entries, err := segment.ParseTxnIndex([]byte(data))
				check(t, err)
				listed = append(listed, entries...)
			}
		}
		if !slices.Contains(listed, segment.Aborted{ProducerID: 7, FirstOffset: 0, LastOffset: 2, LastStableOffset: 1}) {
			t.Errorf("%+v: the .txnindex files have %v", opts, listed)
		}
	}
}

func TestKafkasSideFiles(t *testing.T) {
	d := foreign(t, plain())
	for _, offset := range []int64{6, 12, 18} {
		d.write(segment.Name(offset, kafkadir.SnapshotExt), nil)
	}
	const epochs = "0\n3\n0 0\n1 7\n2 18\n"
	d.write(kafkadir.EpochsName, []byte(epochs))
	d.flip(logName(6), 140, 1)
	for opts, want := range map[repair.Options]string{keepRest: epochs, truncate: "0\n1\n0 0\n"} {
		d := d.clone()
		_, err := d.mend(opts)
		check(t, err)
		files := d.files()
		if got := kafkadir.SnapshotsAbove(slices.Collect(maps.Keys(files)), 0); len(got) != 1 || files[kafkadir.EpochsName] != want || files[manifest.MarkName] != "" {
			t.Errorf("%+v left %v", opts, files)
		}
	}
}

// Each change is stopped at every call, and the repair must leave what Open would.
func TestUnfinishedChanges(t *testing.T) {
	sound, pending := marked(t, plain()), 0
	for _, target := range []int64{8, 12, 100} {
		d := sound.clone()
		log := d.open()
		var states []*disk
		d.memory.Intercept(func(op vfs.Op) error {
			if op.Kind.Mutates() {
				states = append(states, d.on(d.memory.Crash(1)))
			}
			return nil
		})
		if target > d.end {
			check(t, log.Reset(target))
		} else {
			check(t, log.TruncateFrom(target))
		}
		check(t, log.Close())
		for _, d := range states {
			var err error
			d.want, d.end, err = d.scan()
			check(t, err)
			withoutCut, withoutList := d.clone(), d.clone()
			withoutCut.remove(manifest.CutName)
			withoutList.remove(manifest.ListName)
			if d.mark().Intent != manifest.None {
				pending++
			}
			for _, d := range []*disk{d, withoutCut, withoutList} {
				report, err := d.mend(keepRest)
				check(t, err)
				if len(report.Lost) > 0 && d != withoutCut {
					t.Fatalf("got %+v", report)
				}
			}
		}
	}
	t.Logf("%d states with a pending intent", pending)
}

func TestUnfinishedCompaction(t *testing.T) {
	d := marked(t, plain())
	cleaned := slices.Concat(batch(2, 1), batch(10, 2))
	x := segment.NewIndexer(0, nil)
	check(t, errors.Join(x.Add(batch(2, 1)), x.Add(batch(10, 2))))
	d.write(segment.Name(0, manifest.CleanedExt), cleaned)
	mark := d.mark()
	list, _, err := d.ReadList(mark)
	check(t, errors.Join(err, list.Append(mark.Listed, manifest.Describe(x, 12))))
	mark.Listed, mark.Intent, mark.Target = mark.Listed+1, manifest.Swap, 0
	_, err = d.CreateMark(mark)
	check(t, err)
	d.forget(0, 1, 3, 4, 5, 6, 7, 8, 9)
	d.flip(logName(12), 70, 1)
	d.expect(keepRest, 12, 13)
}

func TestRefusals(t *testing.T) {
	for want, prepare := range map[string]func(*disk) string{
		"inside the data directory /log": func(*disk) string { return "/log/new/backup" },
		"inside the data directory /;":   func(d *disk) string { d.write("../meta.properties", nil); return "/backup" },
		"is not empty":                   func(d *disk) string { _, _ = d.memory.Mkdir("/b"), d.memory.Mkdir("/b/originals"); return "/b" },
		"free, and":                      func(d *disk) string { d.memory.SetCapacity(d.memory.Used() + 5000); return "/backup" },
		"locked":                         func(d *disk) string { _, _ = d.memory.Lock(logPath); return "/backup" },
	} {
		d := marked(t, plain())
		d.flip(logName(6), 140, 1)
		backup := prepare(d)
		d.memory.Intercept(func(op vfs.Op) error {
			if op.Kind.Mutates() {
				t.Errorf("%s: it went on to %v", want, op)
			}
			return nil
		})
		if _, err := d.apply(keepRest, backup); err == nil || !strings.Contains(strings.ReplaceAll(err.Error(), `\`, "/"), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestInterruptedRepairIsNotFinishedOverLaterWrites(t *testing.T) {
	d := foreign(t, plain())
	d.flip(logName(12), 70, 1)
	d.memory.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpRename && strings.Contains(op.Path, logName(12)) {
			return syscall.EIO
		}
		return nil
	})
	if _, err := d.apply(keepRest, "/first"); err == nil {
		t.Fatal("the repair was not interrupted")
	}
	d.memory.Intercept(nil)
	d.write(logName(12), append(d.read(logName(12)), batch(18, 1)...))
	d.want[18], d.end = "v18", 19
	d.expect(keepRest, 12, 13)
}

// rottenAboveTheMark returns a crashed log whose mark ends at offset 19. Three batches
// follow, and a bit has flipped at the given byte of the first.
func rottenAboveTheMark(t *testing.T, position int) *disk {
	d := marked(t, plain())
	log := d.open()
	_, err := log.Append(record.Record{Timestamp: at(18), Value: []byte("last")})
	check(t, err)
	check(t, log.Sync())
	d.want[18], d.end = "last", 19
	d = d.on(d.memory.Crash(1))
	check(t, log.Close())
	stored := d.read(logName(12))[:log.Stats().Bytes-int64(len(d.read(logName(0)))+len(d.read(logName(6))))]
	d.write(logName(12), slices.Concat(stored, batch(19, 1), batch(20, 2), batch(22, 1)))
	d.flip(logName(12), len(stored)+position, 1)
	check(t, d.Sync())
	return d
}

func (d *disk) asideFiles() map[string]string {
	files := d.files()
	maps.DeleteFunc(files, func(name, _ string) bool { return !manifest.IsAside(name) })
	return files
}

func TestSoundBatchesAboveTheMarkAreSetAsideAsOpenDoes(t *testing.T) {
	const leaderEpochStart, leaderEpochEnd = 12, 16 // nothing above the mark vouches for those bytes
	for position := range len(batch(19, 1)) {
		if position >= leaderEpochStart && position < leaderEpochEnd {
			continue
		}
		rotten := rottenAboveTheMark(t, position)
		opened := rotten.clone()
		log, err := partition.Open(logPath, partition.Options{FS: opened.memory, Logger: slog.New(slog.NewTextHandler(io.Discard, nil))})
		check(t, err)
		check(t, log.Close())
		want := opened.asideFiles()

		alsoBelow := rotten.clone()
		alsoBelow.flip(logName(6), 140, 1)
		for d, opts := range map[*disk]repair.Options{rotten.clone(): keepRest, rotten: truncate, alsoBelow: keepRest} {
			_, err := d.mend(opts)
			check(t, err)
			if got := d.asideFiles(); len(got) != 1 || !maps.Equal(got, want) {
				t.Fatalf("byte %d: the repair set aside %q, and Open %q", position, got, want)
			}
		}
	}
}
