package partition_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/segment"
)

func batchAt(t *testing.T, first int64, count int, opts record.Options) record.Batch {
	t.Helper()
	records := make([]record.Record, count)
	for i := range records {
		records[i].Value = []byte(valueAt(first + int64(i)))
	}
	batch, err := record.Encode(first, opts, records...)
	noError(t, err)
	return batch
}

func readBatches(t *testing.T, l *partition.Log, from, maxBytes int64) []record.Batch {
	t.Helper()
	stored, _, err := l.ReadBatches(from, l.EndOffset(), maxBytes)
	noError(t, err)
	defer stored.Close()
	var sent bytes.Buffer
	noError(t, errOf(stored.WriteTo(&sent)))
	batches := splitBatches(sent.Bytes())
	wantEqual(t, "the bytes in whole batches", len(slices.Concat(batches...)), sent.Len())
	return batches
}

func TestAnEncodedBatchIsStoredAsItCameButForItsOffset(t *testing.T) {
	l := openLog(t, t.TempDir(), partition.Options{})
	noError(t, errOf(l.Enqueue(record.Record{})))
	batch := batchAt(t, 0, 3, record.Options{Codec: record.Zstd})
	first, err := l.EnqueueBatch(batch)
	noError(t, err)
	noError(t, l.WaitDurable(t.Context(), first+2))
	wantEqual(t, "the caller's base offset", batch.BaseOffset(), 0)
	batch.SetBaseOffset(1)
	wantEqual(t, "the stored bytes", string(readBatches(t, l, 2, 1)[0]), string(batch))
}

func TestABadEncodedBatchIsRefused(t *testing.T) {
	l := openLog(t, t.TempDir(), partition.Options{MaxBatchBytes: 2000})
	flipped := batchAt(t, 0, 1, record.Options{})
	flipped[len(flipped)-2] ^= 1
	for _, test := range []struct {
		batch record.Batch
		want  error
	}{
		{nil, partition.ErrCorrupt},
		{flipped, partition.ErrCorrupt},
		{flipped[:70], partition.ErrCorrupt},
		{batchAt(t, 0, 100, record.Options{}), partition.ErrTooLarge},
		{batchAt(t, 0, 100, record.Options{Codec: record.Gzip}), partition.ErrTooLarge},
	} {
		wantError(t, errOf(l.EnqueueBatch(test.batch)), test.want)
		wantError(t, l.EnqueueCopy(test.batch), test.want)
	}
	noError(t, l.AppendAt(0))
}

func TestReadBatchesFillsItsBudgetWithWholeBatches(t *testing.T) {
	l := openLog(t, t.TempDir(), partition.Options{NoSync: true})
	random := rand.New(rand.NewPCG(3, 3))
	for range 200 {
		fill(t, l, 1, []int{1, 2, 30, 250}[random.IntN(4)])
	}
	all := readBatches(t, l, partition.Oldest, 1<<40)
	wantEqual(t, "batches", len(all), 200)
	for range 300 {
		i, budget := random.IntN(len(all)), random.IntN(60_000)
		n, size := 1, len(all[i])
		for ; i+n < len(all) && size+len(all[i+n]) <= budget; n++ {
			size += len(all[i+n])
		}
		got := readBatches(t, l, all[i].BaseOffset()+random.Int64N(int64(all[i].Count())), int64(budget))
		wantEqual(t, "batches", len(got), n)
		wantEqual(t, "the first offset", got[0].BaseOffset(), all[i].BaseOffset())
	}
	wantEqual(t, "batches at the end", len(readBatches(t, l, l.EndOffset(), 100)), 0)
}

func TestACopyKeepsItsOffsetsAcrossAnyGap(t *testing.T) {
	dir := t.TempDir()
	l := openLog(t, dir, partition.Options{})
	firsts := []int64{5, 7, 100, segment.MaxSpan - 1, segment.MaxSpan + 1, 1 << 50}
	for _, first := range firsts {
		noError(t, l.EnqueueCopy(batchAt(t, first, 2, record.Options{})))
	}
	wantError(t, l.EnqueueCopy(batchAt(t, 1<<50+1, 1, record.Options{})), partition.ErrConflict)
	noError(t, l.Close())

	l = openLog(t, dir, partition.Options{})
	wantEqual(t, "segments", l.Stats().Segments, 3)
	records := recordsFrom(t, l, 0)
	wantEqual(t, "records", len(records), 2*len(firsts))
	for i, first := range firsts {
		r, err := l.Get(first + 1)
		noError(t, err)
		wantEqual(t, "the value", string(r.Value), valueAt(first+1))
		wantEqual(t, "the scanned offset", records[2*i].Offset, first)
	}
	for offset, after := range map[int64]int64{0: 5, 50: 100, 1 << 40: 1 << 50} {
		wantError(t, errOf(l.Get(offset)), partition.ErrNotFound)
		wantEqual(t, "the batch after a gap", readBatches(t, l, offset, 1)[0].BaseOffset(), after)
	}
}

func TestARangeOutlivesItsSegmentButNotACut(t *testing.T) {
	dir := t.TempDir()
	l := openLog(t, dir, partition.Options{SegmentBytes: 1000})
	fill(t, l, 10, 10)
	want := contentsOf(t, dir)["00000000000000000000.log"]
	deleted, _, err := l.ReadBatches(0, l.EndOffset(), 1<<20)
	noError(t, err)
	defer deleted.Close()
	cut, _, err := l.ReadBatches(90, l.EndOffset(), 1<<20)
	noError(t, err)
	defer cut.Close()

	noError(t, l.TruncateBefore(50))
	noError(t, l.TruncateFrom(95))
	fill(t, l, 1, 5)
	noError(t, l.Close())

	var sent bytes.Buffer
	noError(t, errOf(deleted.WriteTo(&sent)))
	wantEqual(t, "the bytes sent", sent.String(), want)
	wantError(t, errOf(cut.WriteTo(io.Discard)), partition.ErrTruncated)
}

func TestMarkersAreHiddenAndAbortsAreIndexedForKafka(t *testing.T) {
	dir := t.TempDir()
	a, b := record.Producer{ID: 1}, record.Producer{ID: 2}
	data := func(p record.Producer) record.Batch {
		return batchAt(t, 0, 2, record.Options{Producer: &p, Transactional: true})
	}
	end := func(p record.Producer, commit bool) record.Batch {
		return record.EncodeMarker(0, p, record.Marker{Commit: commit}, time.Now())
	}
	// Reopening between batches, in tiny segments, makes the log find the open
	// transactions again each time.
	for _, batch := range []record.Batch{data(a), data(b), data(a), end(a, false), end(b, true)} {
		l := openLog(t, dir, partition.Options{SegmentBytes: 1})
		noError(t, errOf(l.EnqueueBatch(batch)))
		noError(t, l.Close())
	}
	l := openLog(t, dir, partition.Options{})
	records := recordsFrom(t, l, 0)
	wantEqual(t, "records", len(records), 6)
	wantError(t, errOf(l.Get(6)), partition.ErrNotFound)

	wantEqual(t, "transaction indexes", len(filesWith(t, dir, ".txnindex")), 1)
	txnIndex, err := os.ReadFile(filepath.Join(dir, "00000000000000000006.txnindex"))
	noError(t, err)
	aborted, err := segment.ParseTxnIndex(txnIndex)
	noError(t, err)
	wantSame(t, "the aborted transactions", aborted, []segment.Aborted{{ProducerID: 1, FirstOffset: 0, LastOffset: 6, LastStableOffset: 2}})
}

func TestNoRecordCheckSkipsTheRecordsButNotTheSize(t *testing.T) {
	l := openLog(t, t.TempDir(), partition.Options{NoRecordCheck: true, Retention: retention.Policy{Compact: true}})
	keyless := batchAt(t, 0, 3, record.Options{})
	noError(t, errOf(l.EnqueueBatch(keyless)))
	wantError(t, errOf(l.EnqueueBatch(keyless[:len(keyless)-1])), partition.ErrCorrupt)
}

func TestReadBatchesStopsBeforeAnOffset(t *testing.T) {
	const calls, perCall = 60, 5
	l := openLog(t, t.TempDir(), partition.Options{SegmentBytes: 10 << 10, NoSync: true})
	fill(t, l, calls, perCall)
	for until := range int64(calls*perCall + 2) {
		from := int64(0)
		for {
			stored, next, err := l.ReadBatches(from, until, 3000)
			noError(t, err)
			noError(t, stored.Close())
			wantEqual(t, "whether the range is empty", stored.Len() == 0, next == from)
			if next == from {
				break
			}
			from = next
		}
		wantEqual(t, "the offset reached", from, until/perCall*perCall)
	}
}

func TestOnAppendHearsBeforeTheWriter(t *testing.T) {
	var heard int64
	l := openLog(t, t.TempDir(), partition.Options{OnAppend: func(end int64) { heard = end }})
	fill(t, l, 3, 2)
	wantEqual(t, "the end", heard, 6)
}

func TestReadBatchesGivesEachBatchBeforeDamageOnce(t *testing.T) {
	const calls, perCall, magicAt = 40, 20, 16
	dir := t.TempDir()
	l := openLog(t, dir, partition.Options{NoSync: true})
	fill(t, l, calls, perCall)
	size := int64(len(readBatches(t, l, 0, 1)[0]))
	noError(t, l.Close())

	l = openLog(t, dir, partition.Options{})
	for damaged := range int64(calls) {
		flip := func(b []byte) []byte { b[damaged*size+magicAt] ^= 0x40; return b }
		rewriteFile(t, filesWith(t, dir, segment.LogExt)[0], flip)
		for _, until := range []int64{damaged*perCall + 1, calls * perCall} {
			for budget := size; budget < calls*size; budget += 3 * size {
				for from := int64(0); from < damaged*perCall; {
					stored, next, err := l.ReadBatches(from, until, budget)
					noError(t, err)
					noError(t, stored.Close())
					wantEqual(t, "the next offset", next, from+max(stored.Len()/size, 1)*perCall)
					from = next
				}
			}
			_, _, err := l.ReadBatches(damaged*perCall, until, size)
			wantError(t, err, partition.ErrCorrupt)
		}
		rewriteFile(t, filesWith(t, dir, segment.LogExt)[0], flip)
	}
}
