package partition_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// flipInPlace changes a bit of a file that a log may have open or mapped. A second call undoes it.
func flipInPlace(t testing.TB, path string, position int64, bit byte) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	noError(t, err)
	var b [1]byte
	_, err = file.ReadAt(b[:], position)
	noError(t, err)
	b[0] ^= bit
	_, err = file.WriteAt(b[:], position)
	noError(t, errors.Join(err, file.Close()))
}

// readAllChecked returns what ReadCheckedBatches gives from offset 0 until its first error.
func readAllChecked(t testing.TB, l *partition.Log, maxBytes int64) ([]byte, error) {
	t.Helper()
	var all bytes.Buffer
	for from := int64(0); from < l.EndOffset(); {
		stored, span, err := l.ReadCheckedBatches(from, l.EndOffset(), maxBytes, partition.Checks{})
		if err != nil {
			return all.Bytes(), err
		}
		_, err = io.Copy(&all, io.NewSectionReader(stored, 0, span.Bytes))
		noError(t, errors.Join(err, stored.Close()))
		from = span.Next
	}
	return all.Bytes(), nil
}

func TestNoFlippedBitGetsPastTheChecksOfBatchesAndSegment(t *testing.T) {
	const batches, leaderEpochAt, magicAt = 3, 12, 16
	dir := t.TempDir()
	l := openLog(t, dir, partition.Options{NoSync: true})
	fill(t, l, batches, 1)
	path := filepath.Join(dir, segment.Name(0, segment.LogExt))
	sound, err := readAllChecked(t, l, 1<<20)
	noError(t, errors.Join(err, l.VerifySegment(0)))
	size := len(sound) / batches

	for position := range sound {
		for bit := byte(1); bit != 0; bit <<= 1 {
			flipInPlace(t, path, int64(position), bit)
			wantError(t, l.VerifySegment(0), partition.ErrCorrupt)
			if inBatch := position % size; inBatch < leaderEpochAt || inBatch >= magicAt {
				got, err := readAllChecked(t, l, 1<<20)
				if !errors.Is(err, partition.ErrCorrupt) || !bytes.Equal(got, sound[:position-inBatch]) {
					t.Fatalf("with bit %#x of byte %d flipped, got %d bytes and the error %v", bit, position, len(got), err)
				}
			}
			flipInPlace(t, path, int64(position), bit)
		}
	}
}

func TestABatchLargerThanTheChecksBufferIsCheckedToItsLastByte(t *testing.T) {
	dir := t.TempDir()
	l := openLog(t, dir, partition.Options{NoSync: true})
	for _, size := range []int{10, 700 << 10, 10, 300 << 10} {
		_, err := l.Append(record.Record{Value: []byte(strings.Repeat("x", size))})
		noError(t, err)
	}
	sound, err := readAllChecked(t, l, 1)
	noError(t, err)
	wantEqual(t, "the bytes read", int64(len(sound)), l.Stats().Bytes)

	flipInPlace(t, filepath.Join(dir, segment.Name(0, segment.LogExt)), int64(len(sound)-1), 1)
	_, err = readAllChecked(t, l, 2<<20)
	damage, ok := errors.AsType[*partition.CorruptError](err)
	if !ok || damage.Offset != 3 {
		t.Fatalf("got the error %v, want damage at offset 3", err)
	}
}

func TestRecheckIndexesMendsATransactionIndexThatChangedWhileMapped(t *testing.T) {
	dir := t.TempDir()
	l := openLog(t, dir, partition.Options{NoSync: true})
	producer := record.Producer{ID: 7}
	batch, err := record.Encode(0, record.Options{Producer: &producer, Transactional: true}, record.Record{Value: []byte("aborted")})
	noError(t, err)
	for _, batch := range []record.Batch{batch, record.EncodeMarker(0, producer, record.Marker{}, time.Time{})} {
		_, err = l.EnqueueBatch(batch)
		noError(t, err)
	}
	noError(t, l.Close())

	l = openLog(t, dir, partition.Options{})
	abortedProducer := func() int64 {
		aborted, err := l.Aborted(0, 2)
		noError(t, err)
		wantEqual(t, "the count of aborted transactions", len(aborted), 1)
		return aborted[0].ProducerID
	}
	wantEqual(t, "the aborted producer", abortedProducer(), producer.ID)
	const producerIDsLastByte = 9
	flipInPlace(t, filepath.Join(dir, segment.Name(0, segment.TxnIndexExt)), producerIDsLastByte, 1)
	l.RecheckIndexes()
	wantEqual(t, "the aborted producer afterwards", abortedProducer(), producer.ID)
}
