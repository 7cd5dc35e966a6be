package table_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/kauri/kauri/internal/store/table"
	_ "github.com/kauri/kauri/internal/testing/seeded"
)

func Example() {
	var t table.Table
	t = t.Append(table.Key32, table.Row{Key: 10, Value: 1})
	t = t.Append(table.Key32, table.Row{Key: 20, Value: 2})
	n := t.Search(table.Key32, 15)
	fmt.Println(n, t.At(table.Key32, n-1))
	// Output: 1 {10 1}
}

func TestSearchAgreesWithAScan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		layout := rapid.SampledFrom([]table.Layout{table.Key32, table.Key64}).Draw(t, "layout")
		keys := rapid.SliceOfDistinct(rapid.Int64Range(-100, 100), rapid.ID).Draw(t, "keys")
		slices.Sort(keys)
		var rows table.Table
		for _, key := range keys {
			rows = rows.Append(layout, table.Row{Key: key})
		}
		want := 0
		for target := int64(-101); target <= 101; target++ {
			if slices.Contains(keys, target) {
				want++
			}
			if got := rows.Search(layout, target); got != want {
				t.Fatalf("Search(%d) = %d, want %d", target, got, want)
			}
		}
	})
}

func TestRelative(t *testing.T) {
	for _, c := range []struct {
		base, offset int64
		ok           bool
	}{
		{5, 5, true},
		{5, 4, false},
		{5, 5 + math.MaxInt32, true},
		{5, 6 + math.MaxInt32, false},
		{math.MinInt64, math.MaxInt64, false},
	} {
		got, err := table.Relative(c.base, c.offset)
		if (err == nil) != c.ok || c.ok && c.base+int64(got) != c.offset {
			t.Errorf("Relative(%d, %d) = %d, %v", c.base, c.offset, got, err)
		}
	}
}

func TestAtStopsAtTheEndDespiteSpareCapacity(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("At returned a row past the end")
		}
	}()
	make(table.Table, 8, 64).At(table.Key32, 1)
}

func FuzzParse(f *testing.F) {
	f.Add(make([]byte, 25), true)
	f.Add(bytes.Repeat([]byte{1, 0x80, 3}, 16), false)
	f.Fuzz(func(t *testing.T, data []byte, wide bool) {
		layout := table.Key32
		if wide {
			layout = table.Key64
		}
		var rebuilt table.Table
		rows, err := table.Parse(layout, data, func(before table.Table, row table.Row) error {
			if len(before) != len(rebuilt) {
				t.Fatalf("check saw %d bytes before byte %d", len(before), len(rebuilt))
			}
			if row.Key < 0 {
				return errors.New("negative")
			}
			rebuilt = rebuilt.Append(layout, row)
			return nil
		})
		if !bytes.Equal(rows, rebuilt) || !bytes.HasPrefix(data, rows) || cap(rows) != len(rows) {
			t.Fatalf("Parse gave %x with capacity %d, want %x", rows, cap(rows), rebuilt)
		}
		if err == nil && len(bytes.Trim(data[len(rows):], "\x00")) > 0 {
			t.Fatalf("Parse dropped %x silently", data[len(rows):])
		}
	})
}
