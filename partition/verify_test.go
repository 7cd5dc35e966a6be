package partition_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

func verifyAll(l *partition.Log, step int64) (total int64, err error) {
	var read int64
	for next := l.StartOffset(); next < l.EndOffset() && err == nil; total += read {
		next, read, err = l.Verify(next, step, nil)
	}
	return total, err
}

func TestVerifyReadsEveryByteOnceAndFindsDamage(t *testing.T) {
	dir := t.TempDir()
	l := openLog(t, dir, partition.Options{SegmentBytes: 1 << 10})
	fill(t, l, 40, 2)
	for _, step := range []int64{0, 300, 1 << 20} {
		total, err := verifyAll(l, step)
		noError(t, err)
		wantEqual(t, "bytes read", total, l.Stats().Bytes)
	}
	_, _, err := l.Verify(l.EndOffset()+1, 1, nil)
	wantError(t, err, partition.ErrOutOfRange)

	noError(t, l.Close())
	rewriteFile(t, filesWith(t, dir, ".log")[1], func(data []byte) []byte { data[len(data)-2] ^= 1; return data })
	wantError(t, errOf(verifyAll(openLog(t, dir, partition.Options{}), 300)), partition.ErrCorrupt)
}

// flipInPlace changes a bit of a file that a log may have open or mapped. A second call undoes it.
func flipInPlace(t testing.TB, path string, position int64, bit byte) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	noError(t, err)
	var b [1]byte
	noError(t, errOf(file.ReadAt(b[:], position)))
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
		noError(t, errOf(l.Append(record.Record{Value: []byte(strings.Repeat("x", size))})))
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

func TestEmptyingALogShowsNoDamageToAScrub(t *testing.T) {
	for name, readOnly := range map[string]bool{"the writer": false, "ReadOnly": true} {
		t.Run(name, func(t *testing.T) {
			l := compactOpen(t, partition.Options{})
			l.put("a=1", "b=1")
			reader := l.Log
			if readOnly {
				reader = openLog(t, compactDir, partition.Options{FS: l.fs, ReadOnly: true})
			}
			scrubs, scrubbing := 0, false
			l.fs.Intercept(func(op vfs.Op) error {
				if op.Kind.Mutates() && !scrubbing {
					scrubs, scrubbing = scrubs+1, true
					defer func() { scrubbing = false }()
					if _, _, err := reader.Verify(reader.StartOffset(), 1<<20, nil); err != nil {
						t.Errorf("before %v: %v", op, err)
					}
				}
				return nil
			})
			l.must(l.TruncateBefore(2))
			l.fs.Intercept(nil)
			if scrubs == 0 {
				t.Error("nothing was verified")
			}
		})
	}
}
