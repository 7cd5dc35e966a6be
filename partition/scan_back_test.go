package partition_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// wantReversed checks that ScanBack gives those of all that lie before until.
func wantReversed(t tester, l *partition.Log, until int64, all []record.Record) {
	t.Helper()
	var got []record.Record
	for r, err := range l.ScanBack(until) {
		noError(t, err)
		got = append(got, r)
	}
	slices.Reverse(got)
	wantRecords(t, fmt.Sprint("ScanBack from ", until), got, between(all, 0, until))
}

func between(all []record.Record, from, until int64) []record.Record {
	return slices.DeleteFunc(slices.Clone(all), func(r record.Record) bool { return r.Offset < from || r.Offset >= until })
}

// wantRecords is a quicker wantSame.
func wantRecords(t tester, what string, got, want []record.Record) {
	t.Helper()
	if len(got)+len(want) > 0 && !reflect.DeepEqual(got, want) {
		wantSame(t, what, got, want)
	}
}

// legacyWrapper returns a compressed message of format v0 or v1 with count records.
func legacyWrapper(t tester, magic byte, first, count int64) record.Batch {
	t.Helper()
	var packed bytes.Buffer
	w, err := gzip.NewWriterLevel(&packed, gzip.NoCompression)
	noError(t, err)
	for i := range count {
		offset := i // in v1 the inner offsets are relative
		if magic == 0 {
			offset += first
		}
		noError(t, errOf(w.Write(compactLegacy(magic, offset, fmt.Sprintf("w%d=%d", i, first)))))
	}
	noError(t, w.Close())
	return legacyMessage(magic, record.Gzip, first+count-1, record.Record{Timestamp: time.Now().Add(time.Hour), Value: packed.Bytes()})
}

// changeAtRandom makes one of the changes that give a log its shapes.
func (l *compactLog) changeAtRandom(random *rand.Rand) {
	start, end := l.StartOffset(), l.EndOffset()
	text := func(count, valueBytes int) string {
		var words strings.Builder
		for range count {
			fmt.Fprintf(&words, "k%d=%0*d ", random.IntN(1000), valueBytes, random.IntN(10))
		}
		return words.String()
	}
	switch random.IntN(16) {
	case 0:
		l.clean()
	case 1:
		l.must(l.TruncateBefore(start + random.Int64N((end-start)/4+1)))
	case 2:
		l.must(l.TruncateFrom(end - random.Int64N((end-start)/4+1)))
	case 3:
		l.reopen()
	case 4:
		l.transact(7, text(2, 1))
		l.end(7, random.IntN(2) == 0)
	case 5:
		l.copyIn(l.encode(end+random.Int64N(50), record.Options{Codec: record.Snappy}, text(3, 1)))
	case 6:
		l.copyIn(compactLegacy(byte(random.IntN(2)), end+random.Int64N(2), "a=1"))
	case 7:
		l.copyIn(legacyWrapper(l.t, byte(random.IntN(2)), end, 1+random.Int64N(5)))
	case 8:
		l.put(text([]int{255, 256, 257, 512, 700}[random.IntN(5)], 1))
	case 9:
		l.put(text(1, 1<<random.IntN(20)))
	case 10:
		l.must(errOf(l.Append(record.Record{Key: []byte("h"), Headers: []record.Header{{Key: fmt.Sprint(end)}, {Value: []byte("v")}}})))
	default:
		for range random.IntN(60) {
			l.put(text(1, 40))
		}
	}
}

func TestScanBackAndVisitAgreeWithScanOnAnyLog(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 16))
			l := compactManual(t, partition.Options{SegmentBytes: 1 << (10 + seed), NoSync: true})
			reader := openLog(t, compactDir, partition.Options{FS: l.fs, ReadOnly: true})
			for range 4 {
				for range 10 {
					l.changeAtRandom(random)
				}
				l.must(l.Sync())
				start, end := l.StartOffset(), l.EndOffset()
				all := recordsFrom(t, l.Log, partition.Oldest)
				for _, log := range []*partition.Log{l.Log, reader} {
					from, until := start+random.Int64N(end-start+1), start+random.Int64N(end-start+1)
					wantReversed(t, log, until, all)
					wantReversed(t, log, end, all)
					var visited []record.Record
					for r, err := range visiting(log, from, until) {
						noError(t, err)
						visited = append(visited, r)
					}
					wantRecords(t, "Visit", visited, between(all, from, until))
				}
			}
		})
	}
}

func TestScanBackLearnsWhatBecameOfTheLog(t *testing.T) {
	const all = "4:e=1 3:d=1 2:c=1 1:b=1 0:a=1"
	for name, test := range map[string]struct {
		change func(*compactLog) error
		want   string
		err    error
	}{
		"rolled":              {func(l *compactLog) error { l.put("f=1"); return nil }, all, nil},
		"cut where it began":  {func(l *compactLog) error { return l.TruncateFrom(5) }, all, nil},
		"cut what it yielded": {func(l *compactLog) error { return l.TruncateFrom(4) }, "4:e=1", &partition.TruncatedError{Offset: 5, End: 4}},
		"start moved ahead of it": {
			func(l *compactLog) error { return l.TruncateBefore(2) },
			"4:e=1 3:d=1 2:c=1", &partition.OutOfRangeError{Offset: 1, Start: 2, End: 6},
		},
		"reset above it": {func(l *compactLog) error { return l.Reset(9) }, "4:e=1", &partition.OutOfRangeError{Offset: 3, Start: 9, End: 9}},
		"closed":         {func(l *compactLog) error { return l.Close() }, "4:e=1", partition.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			l := compactManual(t, partition.Options{SegmentBytes: 1})
			l.put("a=1 b=1 c=1", "d=1 e=1 f=1")
			wantWords(t, l.ScanBack(5), func() { l.must(test.change(l)) }, test.want, test.err)
			_ = l.Close() // one case has
			wantEqual(t, "open files", l.fs.OpenHandles(), 0)
		})
	}
}

func TestScanBackFromTheStartIsEmptyAndFromBelowItOutOfRange(t *testing.T) {
	l := compactManual(t, partition.Options{})
	wantWords(t, l.ScanBack(partition.Newest), nothing, "", nil)
	l.put("a=1 b=1")
	l.must(l.TruncateBefore(1))
	wantWords(t, l.ScanBack(1), nothing, "", nil)
	wantWords(t, l.ScanBack(0), nothing, "", &partition.OutOfRangeError{Offset: 0, Start: 1, End: 2})
}

func TestScanBackNeverMissesAKeyThatIsReplacedAndCompactedMeanwhile(t *testing.T) {
	for _, segmentBytes := range []int64{1, 1 << 20} {
		for _, key := range []string{"a", "b", "c", "d"} {
			for _, kind := range []string{"compacted", "ReadOnly", "compacted from now on"} {
				compacted := partition.Settings{SegmentBytes: segmentBytes, Retention: retention.Policy{Compact: true}}
				l := compactOpen(t, partition.WithoutBackground(partition.Options{SegmentBytes: segmentBytes}))
				l.put("a=1", "b=1 c=1", "d=1", "e=1 f=1")
				reader, want := l.Log, partition.ErrCompacted
				switch kind {
				case "compacted":
					l.must(l.Reconfigure(compacted))
					want = nil
				case "ReadOnly":
					reader = openLog(t, compactDir, partition.Options{FS: l.fs, ReadOnly: true})
				}
				got, err := wordsOf(reader.ScanBack(partition.Newest), func() {
					l.must(l.Reconfigure(compacted))
					l.put(key + "=2")
					l.clean()
					reader.EndOffset() // has a ReadOnly log notice, or it would go on with what it has read
				})
				if !errors.Is(err, want) || err == nil && got != "5:f=1 4:e=1 3:d=1 2:c=1 1:b=1 0:a=1" {
					t.Errorf("%s, SegmentBytes %d, %s replaced: read %q and %v", kind, segmentBytes, key, got, err)
				}
			}
		}
	}
}

func TestAReadOnlyScanBackGoesOnOverOldGapsWhileTheWriterRolls(t *testing.T) {
	l := compactManual(t, partition.Options{SegmentBytes: 1})
	l.put("a=1 b=1", "b=2 c=1", "c=2")
	l.clean()
	l.put("d=1")
	reader := openLog(t, compactDir, partition.Options{FS: l.fs, ReadOnly: true})
	wantWords(t, reader.ScanBack(partition.Newest), func() { l.put("e=1", "f=1") }, "5:d=1 4:c=2 2:b=2 0:a=1", nil)
}

func TestScanBackReportsAnyDamagedByteAndYieldsNothingWrong(t *testing.T) {
	dir := t.TempDir()
	l := openLog(t, dir, partition.Options{NoSync: true})
	fill(t, l, 100, 1)
	noError(t, l.Close())
	l = openLog(t, dir, partition.Options{})
	path := filesWith(t, dir, ".log")[0]
	data, err := os.ReadFile(path)
	noError(t, err)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	noError(t, err)
	defer file.Close()
	size := len(data) / 100
	for position := 37 * size; position < 43*size; position++ { // around an index entry
		if inBatch := position % size; inBatch >= 12 && inBatch < 16 {
			continue // the leader epoch, which no read checks
		}
		noError(t, errOf(file.WriteAt([]byte{data[position] ^ 0x11}, int64(position))))
		next, last := int64(99), error(nil)
		for r, err := range l.ScanBack(partition.Newest) {
			if last = err; err == nil {
				wantEqual(t, "a value", string(r.Value), valueAt(next))
				wantEqual(t, "an offset", r.Offset, next)
				next--
			}
		}
		damage, ok := errors.AsType[*partition.CorruptError](last)
		if !ok || damage.Position != int64(position-position%size) {
			t.Fatalf("damage at byte %d gave %v", position, last)
		}
		if position%size >= record.HeaderSize {
			wantEqual(t, "the newest offset not yielded", next, int64(position/size))
		}
		noError(t, errOf(file.WriteAt(data[position:position+1], int64(position))))
	}
}

// A countingFS adds up the bytes that are read from its files.
type countingFS struct {
	vfs.FS
	read *int64
}

func (c countingFS) Open(path string) (vfs.File, error) {
	file, err := c.FS.Open(path)
	return countingFile{file, c.read}, err
}

type countingFile struct {
	vfs.File
	read *int64
}

func (c countingFile) ReadAt(p []byte, position int64) (int, error) {
	*c.read += int64(len(p))
	return c.File.ReadAt(p, position)
}

func TestScanBackReadsLittleMoreThanItYields(t *testing.T) {
	for _, shape := range []struct{ calls, perCall int }{{8000, 1}, {200, 100}, {12, 2500}, {3, 10_000}} {
		var read int64
		l := openLog(t, "log", partition.Options{FS: countingFS{vfs.NewMemory(), &read}, NoSync: true})
		fill(t, l, shape.calls, shape.perCall)
		size := l.Stats().Bytes
		for downTo, most := range map[int64]int64{0: size + size/8, l.EndOffset() - 10: size/int64(shape.calls) + 32<<10} {
			read = 0
			for r, err := range l.ScanBack(partition.Newest) {
				noError(t, err)
				if r.Offset == downTo {
					break
				}
			}
			if read == 0 || read > most {
				t.Errorf("%+v, down to offset %d: read %d bytes of %d", shape, downTo, read, size)
			}
		}
	}
}

func TestScanBackDoesNotHoldAHugeBatchDecoded(t *testing.T) {
	const count = 100_000
	l := openLog(t, t.TempDir(), partition.Options{NoSync: true})
	noError(t, errOf(l.Append(make([]record.Record, count)...)))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	next := int64(count)
	for r, err := range l.ScanBack(partition.Newest) {
		next--
		if err != nil || r.Offset != next {
			t.Fatalf("got offset %d and %v, want %d", r.Offset, err, next)
		}
	}
	runtime.ReadMemStats(&after)
	wantEqual(t, "the last offset", next, 0)
	if used, size := int64(after.TotalAlloc-before.TotalAlloc), l.Stats().Bytes; used > 3*size {
		t.Errorf("a batch of %d bytes took %d", size, used)
	}
}

func TestAReadOnlyScanBackGivesEachKeysNewestValueOrAnError(t *testing.T) {
	const keys = 12
	random := rand.New(rand.NewPCG(3, 4))
	l := compactManual(t, partition.Options{SegmentBytes: 200})
	reader := openLog(t, compactDir, partition.Options{FS: l.fs, ReadOnly: true})
	newest, outcomes := map[string]string{}, map[error]int{}
	put := func(key int) {
		name, value := fmt.Sprint(key), fmt.Sprint(l.EndOffset())
		newest[name] = value
		l.put(name + "=" + value)
	}
	for key := range keys {
		put(key)
	}
	for range 100 {
		want, seen := maps.Clone(newest), map[string]string{}
		var last error
		for r, err := range reader.ScanBack(partition.Newest) {
			last = err
			if key := string(r.Key); err == nil && seen[key] == "" {
				seen[key] = string(r.Value)
				wantEqual(t, "the first value of "+key, seen[key], want[key])
			}
			if random.IntN(4) == 0 {
				put(random.IntN(keys))
			}
			if random.IntN(12) == 0 {
				l.clean()
			}
		}
		outcomes[last]++
		if last == nil {
			wantSame(t, "the values", seen, want)
		}
	}
	if len(outcomes) != 2 || outcomes[nil] == 0 || outcomes[partition.ErrCompacted] == 0 {
		t.Errorf("the scans ended in %v", outcomes)
	}
}

// readOnlyClosedLog opens a log of one segment for each record ReadOnly. Without a mark, it is as Kafka leaves one.
func readOnlyClosedLog(t *testing.T, marked bool, records ...string) (*partition.Log, *vfs.Memory) {
	l := compactManual(t, partition.Options{SegmentBytes: 1})
	l.put(records...)
	l.must(l.Close())
	if !marked {
		l.must(errors.Join(l.fs.Remove(filepath.Join(compactDir, "kauri.mark")), l.fs.Remove(filepath.Join(compactDir, "kauri.segments"))))
	}
	return openLog(t, compactDir, partition.Options{FS: l.fs, ReadOnly: true}), l.fs
}

func TestAReadOnlyScanOfAClosedLogListsItsDirectoryOnce(t *testing.T) {
	for _, marked := range []bool{true, false} {
		reader, fsys := readOnlyClosedLog(t, marked, "a=1", "b=1", "c=1")
		lists := 0
		onOp(fsys, vfs.OpList, "", func() error { lists++; return nil })
		wantWords(t, reader.ScanBack(partition.Newest), nothing, "2:c=1 1:b=1 0:a=1", nil)
		wantWords(t, reader.Scan(partition.Oldest), nothing, "0:a=1 1:b=1 2:c=1", nil)
		wantEqual(t, "the listings of two scans", lists, 2)
	}
}

func TestAScanOfKafkasDirectoryNoticesThatItsOpenSegmentsHaveGone(t *testing.T) {
	reader, fsys := readOnlyClosedLog(t, false, "a=1", "b=1", "c=1")
	wantWords(t, reader.Scan(partition.Oldest), nothing, "0:a=1 1:b=1 2:c=1", nil) // which opens them
	expire := func() {
		for base := range int64(2) {
			noError(t, fsys.Remove(filepath.Join(compactDir, segment.Name(base, segment.LogExt))))
		}
	}
	wantWords(t, reader.Scan(0), expire, "0:a=1", &partition.OutOfRangeError{Offset: 1, Start: 2, End: 3})
}
