package partition_test

import (
	"testing"

	"github.com/kauri/kauri/partition"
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
	_, err = verifyAll(openLog(t, dir, partition.Options{}), 300)
	wantError(t, err, partition.ErrCorrupt)
}
