package partition_test

import (
	"errors"
	"testing"

	"github.com/kauri/kauri/partition"
)

func TestCompactKeepsTheNewestValueAtItsOffset(t *testing.T) {
	for _, segmentBytes := range []int64{1, 200, 1 << 20} {
		l := compactManual(t, partition.Options{SegmentBytes: segmentBytes})
		l.put("a=1 b=1", "c=1", "a=2 =1", "c=2 c=3", "=2")
		l.clean()
		l.want("1:b=1 3:a=2 6:c=3 7:=2")
		if _, err := l.Get(2); !errors.Is(err, partition.ErrNotFound) {
			t.Errorf("Get of a compacted offset: %v", err)
		}
		l.crash(0)
		l.put("b=2")
		l.clean()
		l.want("3:a=2 6:c=3 7:=2 8:b=2")
	}
}
