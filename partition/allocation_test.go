//go:build !race

// The race detector empties pools at random.

package partition_test

import (
	"testing"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

func TestAnUnsyncedAppendAllocatesNothing(t *testing.T) {
	l := openLog(t, t.TempDir(), partition.Options{NoSync: true})
	value := make([]byte, 100)
	allocations := testing.AllocsPerRun(2000, func() {
		if _, err := l.Append(record.Record{Value: value}); err != nil {
			t.Fatal(err)
		}
	})
	wantEqual(t, "allocations", allocations, 0)
}
