package segment_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kauri/kauri/index"
	"github.com/kauri/kauri/internal/store/txnindex"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/timeindex"
	"github.com/kauri/kauri/vfs"
)

const base = 1000

func noError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// randomBatches have gaps between some, and times that wander.
func randomBatches(t testing.TB, seed uint64, count, maxValue int) (batches []record.Batch) {
	random := rand.New(rand.NewPCG(seed, 0))
	next := int64(base)
	for i := range count {
		if random.IntN(5) == 0 {
			next += random.Int64N(300)
		}
		records := make([]record.Record, 1+random.IntN(3))
		for j := range records {
			records[j] = record.Record{Timestamp: time.UnixMilli(int64(i + random.IntN(30))), Value: make([]byte, random.IntN(maxValue)>>random.IntN(8))}
		}
		batch, err := record.Encode(next, record.Options{}, records...)
		noError(t, err)
		batches, next = append(batches, batch), batch.LastOffset()+1
	}
	return batches
}

func sourceOf(data []byte) segment.Source {
	return segment.Source{File: bytes.NewReader(data), Path: "test.log", Base: base, Size: int64(len(data))}
}

func indexed(t testing.TB, data []byte) *segment.Indexer {
	x := segment.NewIndexer(base, nil)
	noError(t, x.Scan(sourceOf(data)))
	return x
}

// find returns the first batch that ends at or after offset, or nil.
func find(data []byte, x *segment.Indexer, offset int64) (record.Batch, error) {
	r := segment.NewReader(sourceOf(data))
	defer r.Release()
	r.UseIndex(x.Indexes().Offsets)
	if err := r.SeekOffset(offset); err != nil {
		return nil, err
	}
	batch, err := r.Next()
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	return bytes.Clone(batch), err
}

func firstReaching(batches []record.Batch, offset int64) record.Batch {
	if i := slices.IndexFunc(batches, func(b record.Batch) bool { return b.LastOffset() >= offset }); i >= 0 {
		return batches[i]
	}
	return nil
}

func TestSeekFindsWhatAWalkWould(t *testing.T) {
	for seed := range uint64(5) {
		batches := randomBatches(t, seed, 80, 300<<(2*seed))
		data := slices.Concat(batches...)
		x := indexed(t, data)
		for offset := int64(base); offset <= x.Summary().Next; offset++ {
			got, err := find(data, x, offset)
			noError(t, err)
			if !bytes.Equal(got, firstReaching(batches, offset)) {
				t.Fatalf("seed %d: offset %d led to the wrong batch", seed, offset)
			}
		}
	}
}

func TestAnIndexExposesAnyChangeToOffsetsOrLengths(t *testing.T) {
	batches := randomBatches(t, 7, 25, 3000)
	data := slices.Concat(batches...)
	x := indexed(t, data)
	position := 0
	for _, batch := range batches {
		for _, field := range [][2]int{{0, 12}, {23, 27}} { // offset and length; last offset delta
			for bit := field[0] * 8; bit < field[1]*8; bit++ {
				data[position+bit/8] ^= 1 << (bit % 8)
				for offset := batch.BaseOffset() - 1; offset <= batch.LastOffset()+1; offset++ {
					got, err := find(data, x, offset)
					if _, corrupt := errors.AsType[*segment.CorruptError](err); !corrupt && (err != nil || !bytes.Equal(got, firstReaching(batches, offset))) {
						t.Fatalf("bit %d of the batch at %d gave a wrong answer for offset %d: %v", bit, position, offset, err)
					}
				}
				data[position+bit/8] ^= 1 << (bit % 8)
			}
		}
		position += len(batch)
	}
}

func TestTimeFloorPassesNoMatchAndStaysClose(t *testing.T) {
	batches := randomBatches(t, 3, 400, 2000)
	x := indexed(t, slices.Concat(batches...))
	for millis := range x.Summary().MaxTimestamp + 1 {
		floor, skipped := x.Indexes().TimeFloor(millis), 0
		for _, batch := range batches {
			if batch.MaxTimestamp() >= millis {
				if batch.BaseOffset() < floor || skipped > 16<<10 {
					t.Fatalf("time %d: floor %d, first match at %d, %d bytes between", millis, floor, batch.BaseOffset(), skipped)
				}
				break
			}
			if batch.LastOffset() >= floor {
				skipped += len(batch)
			}
		}
	}
}

func TestResumingGivesTheSameFilesAsOneRun(t *testing.T) {
	batches := randomBatches(t, 5, 300, 2000)
	whole := indexed(t, slices.Concat(batches...))
	x := segment.NewIndexer(base, nil)
	for _, batch := range batches {
		noError(t, x.Add(batch))
		offsets, err := index.Parse(base, x.Files().Index)
		noError(t, err)
		times, err := timeindex.Parse(base, x.Files().TimeIndex)
		noError(t, err)
		x, _ = segment.Resume(x.Summary(), segment.Indexes{Offsets: offsets, Times: times})
	}
	if x.Summary() != whole.Summary() || !bytes.Equal(x.Files().Index, whole.Files().Index) || !bytes.Equal(x.Files().TimeIndex, whole.Files().TimeIndex) {
		t.Fatal("the files differ")
	}
}

func TestABatchIsDecidedByItsProducersNextMarker(t *testing.T) {
	open, got := segment.Transactions{}, ""
	var aborted txnindex.Set
	words := strings.Fields("1 2 1 1- 1 2+ 2 1+ 1- 1 2- 1") // a producer's batch, its abort or its commit
	for offset, word := range words {
		producer := record.Producer{ID: int64(word[0])}
		batch, _ := record.Encode(int64(offset), record.Options{Producer: &producer, Transactional: true}, record.Record{})
		if len(word) > 1 {
			batch = record.EncodeMarker(int64(offset), producer, record.Marker{Commit: word[1] == '+'}, time.Time{})
		}
		if ended, ok := open.Add(batch); ok {
			aborted.Add(ended.ProducerID, ended.FirstOffset, ended.LastOffset)
		}
	}
	for offset, word := range words {
		if aborted.Contains(int64(word[0]), int64(offset)) {
			got += fmt.Sprint(offset, " ")
		}
	}
	if got != "0 2 6 " || !maps.Equal(open, segment.Transactions{'1': 9}) {
		t.Errorf("offsets %sare aborted, and %v are open", got, open)
	}
}

func TestResyncFindsTheBatchAfterDamage(t *testing.T) {
	batches := randomBatches(t, 9, 3, 500)
	data := slices.Concat(batches...)
	clear(data[len(batches[0]):][:40])
	r := segment.NewReader(sourceOf(data))
	_, err := r.Next()
	noError(t, err)
	if found, err := r.Resync(); err != nil || !found {
		t.Fatal(found, err)
	}
	if got, err := r.Next(); err != nil || !bytes.Equal(got, batches[2]) {
		t.Fatalf("another batch came next: %v", err)
	}
}

type countingReader struct {
	io.ReaderAt
	bytes int
}

func (c *countingReader) ReadAt(p []byte, position int64) (int, error) {
	c.bytes += len(p)
	return c.ReaderAt.ReadAt(p, position)
}

func TestResyncGivesUpOnAFileOfFalseHeaders(t *testing.T) {
	header, err := record.Encode(base, record.Options{}, record.Record{})
	noError(t, err)
	binary.BigEndian.PutUint32(header[8:], 1<<20)
	source := sourceOf(bytes.Repeat(header, 60_000))
	counted := &countingReader{ReaderAt: source.File}
	source.File, source.Limit = counted, 2<<20
	if _, err := segment.NewReader(source).Resync(); !errors.Is(err, record.ErrCorrupt) || counted.bytes > 10*int(source.Size) {
		t.Fatalf("read %d bytes of %d, and got %v", counted.bytes, source.Size, err)
	}
}

func TestOnlySmallSyncsLeaveZerosAndTrimRemovesThem(t *testing.T) {
	for valueBytes, wantZeros := range map[int]bool{100: true, 1 << 20: false} {
		file, err := vfs.NewMemory().Create("log")
		noError(t, err)
		batch, err := record.Encode(base, record.Options{}, record.Record{Value: make([]byte, valueBytes)})
		noError(t, err)
		w := segment.NewWriter(file, segment.NewIndexer(base, nil))
		noError(t, errors.Join(w.Append(batch), w.Sync()))
		if size, _ := file.Size(); size > int64(len(batch)) != wantZeros {
			t.Errorf("%d bytes made a file of %d", len(batch), size)
		}
		noError(t, w.Trim())
		if size, _ := file.Size(); size != int64(len(batch)) {
			t.Errorf("%d bytes were trimmed to %d", len(batch), size)
		}
	}
}

func FuzzParseName(f *testing.F) {
	for _, name := range []string{"00000000000000000042.log", "99999999999999999999.log", "+0000000000000000001.log", "kauri.mark"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if base, ext, ok := segment.ParseName(name); ok && (base < 0 || segment.Name(base, ext) != name) {
			t.Fatalf("%q parsed as %d and %q", name, base, ext)
		}
	})
}

func FuzzScan(f *testing.F) {
	f.Add([]byte(slices.Concat(randomBatches(f, 1, 4, 20)...)))
	f.Add([]byte(record.EncodeMarker(base, record.Producer{ID: 1}, record.Marker{}, time.UnixMilli(1))))
	f.Fuzz(func(t *testing.T, data []byte) {
		x := segment.NewIndexer(base, nil)
		if err := x.Scan(sourceOf(data)); err != nil && !errors.Is(err, record.ErrCorrupt) {
			t.Fatal(err)
		}
		kept := data[:x.Summary().Size]
		if again := indexed(t, kept); again.Summary() != x.Summary() {
			t.Fatal("what a scan kept does not scan alike")
		}
		if last, err := find(kept, x, x.Summary().Next-1); err != nil || len(kept) > 0 && last.LastOffset() != x.Summary().Next-1 {
			t.Fatalf("the last offset cannot be found: %v", err)
		}
	})
}

func FuzzParseTxnIndex(f *testing.F) {
	f.Add(make([]byte, 34))
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, err := segment.ParseTxnIndex(data)
		if (err == nil) != (len(entries)*34 == len(data)) || err != nil && !errors.Is(err, record.ErrCorrupt) {
			t.Fatalf("%d bytes gave %d entries and %v", len(data), len(entries), err)
		}
	})
}
