//go:build !race

// The race detector empties pools at random.

package partition_test

import (
	"fmt"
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

func TestVisitAllocatesNothingForEachRecord(t *testing.T) {
	const count = 2000
	for codec := record.None; codec <= record.Zstd; codec++ {
		l := openLog(t, t.TempDir(), partition.Options{NoSync: true, Codec: codec})
		for i := range int64(count) {
			headers := []record.Header{{Key: "trace", Value: []byte("1")}, {Key: fmt.Sprint("kind ", i%3)}}
			noError(t, errOf(l.Append(record.Record{Key: []byte("key"), Value: []byte(valueAt(i)), Headers: headers})))
		}
		allocations := testing.AllocsPerRun(3, func() {
			noError(t, l.Visit(0, count, func(*record.Record) error { return nil }))
		})
		t.Logf("%v: %v allocations", codec, allocations)
		if allocations > count/50 {
			t.Errorf("%v: that is too many for %d batches", codec, count)
		}
	}
}
