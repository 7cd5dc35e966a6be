package timeindex

import (
	"encoding/hex"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
)

const base = 1000

func entries(x Index) []Entry {
	var all []Entry
	for i := range x.Len() {
		all = append(all, x.At(i))
	}
	return all
}

func nth(i int) Entry { return Entry{1.7e12 + 7*int64(i), base + 10*int64(i)} }

func build(t testing.TB, n int) Index {
	t.Helper()
	x := View(base, nil)
	for i := range n {
		var err error
		if x, err = x.Append(nth(i)); err != nil {
			t.Fatal(err)
		}
	}
	return x
}

var parseCases = []struct {
	name, data string
	want       []Entry
	problem    string
}{
	{"empty", "", nil, ""},
	{"sound", "0000000000000064 00000005 0000010000000000 00000009", []Entry{{100, 1005}, {1 << 40, 1009}}, ""},
	{"same offset", "0000000000000064 00000005 0000000000000065 00000005", []Entry{{100, 1005}, {101, 1005}}, ""},
	{"starts at time 0", "0000000000000000 00000000 0000000000000064 00000005", []Entry{{0, 1000}, {100, 1005}}, ""},
	{"only zeros", "0000000000000000 00000000", nil, ""},
	{"zero tail", "0000000000000064 00000000 0000000000000000 00000000", []Entry{{100, 1000}}, ""},
	{"cut entry", "0000000000000064 00000005 00", []Entry{{100, 1005}}, "byte 12: the last entry has 1 of its 12 bytes"},
	{"negative time", "ffffffffffffffff 00000005", nil, "byte 0: timestamp -1"},
	{"negative offset", "0000000000000064 ffffffff", nil, "byte 0: offset 999"},
	{"same time", "0000000000000064 00000005 0000000000000064 00000006", []Entry{{100, 1005}}, "byte 12: timestamp 100"},
	{"offset falls", "0000000000000064 00000005 0000000000000065 00000004", []Entry{{100, 1005}}, "byte 12: offset 1004"},
}

func TestParse(t *testing.T) {
	for _, c := range parseCases {
		t.Run(c.name, func(t *testing.T) {
			data, _ := hex.DecodeString(strings.ReplaceAll(c.data, " ", ""))
			x, err := Parse(base, data)
			if got := entries(x); !slices.Equal(got, c.want) {
				t.Errorf("entries = %v, want %v", got, c.want)
			}
			if c.problem == "" && err != nil ||
				c.problem != "" && (!errors.Is(err, ErrCorrupt) || !strings.Contains(err.Error(), c.problem)) {
				t.Errorf("error = %v, want %q", err, c.problem)
			}
		})
	}
}

func TestAppendRefusesWhatTheFileCannotHold(t *testing.T) {
	for _, e := range []Entry{{1, base - 1}, {1, base + 1<<31}, {1, math.MaxInt64}, {-1, base}} {
		if x, err := View(base, nil).Append(e); err == nil || x.Len() != 0 {
			t.Errorf("Append(%v) left %d entries and error %v", e, x.Len(), err)
		}
	}
	largest := Entry{math.MaxInt64, base + math.MaxInt32}
	if x, err := View(base, nil).Append(largest); err != nil || x.At(0) != largest {
		t.Errorf("Append(%v) = %v, %v", largest, entries(x), err)
	}
}

func BenchmarkSearch(b *testing.B) {
	const n = 1 << 18 // a 1 GiB segment with an entry every 4 KiB
	x := build(b, n)
	for i := 0; b.Loop(); i = (i + 100003) % n {
		x.Search(nth(i).Timestamp)
	}
}
