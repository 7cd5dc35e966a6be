package partition_test

import (
	"testing"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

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

// The first append after Open reads older segments to learn which transactions are open.
func TestAnAppendIsNotFailedByADeletionOfOlderSegments(t *testing.T) {
	l := compactOpen(t, partition.Options{SegmentBytes: 3 * cleanBatchBytes})
	l.transact(7, "a=1")
	l.put("b=1", "c=1", "d=1")
	l.reopen()
	onOp(l.fs, vfs.OpOpen, "00.log", func() error {
		l.fs.Intercept(nil)
		l.must(l.TruncateBefore(3))
		return nil
	})
	l.put("e=1")
	l.want("3:d=1 4:e=1")
}
