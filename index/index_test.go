package index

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

func nth(i int) Entry { return Entry{base + 10*int64(i+1), 4096 * int64(i+1)} }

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
	{"sound", "00000005 00001000 00000009 00002001", []Entry{{1005, 4096}, {1009, 8193}}, ""},
	{"first batch", "00000005 00000000", []Entry{{1005, 0}}, ""},
	{"only zeros", "00000000 00000000 00000000 00000000", nil, ""},
	{"zero tail", "00000005 00001000 00000000 00000000", []Entry{{1005, 4096}}, ""},
	{"zero hole", "00000005 00001000 00000000 00000000 00000009 00002000", []Entry{{1005, 4096}}, "byte 8: offset 1000"},
	{"cut entry", "00000005 00001000 000000", []Entry{{1005, 4096}}, "byte 8: the last entry has 3 of its 8 bytes"},
	{"negative offset", "ffffffff 00001000", nil, "byte 0: offset 999"},
	{"negative position", "00000005 ffffffff", nil, "byte 0: position -1"},
	{"same offset", "00000005 00001000 00000005 00002000", []Entry{{1005, 4096}}, "byte 8: offset 1005"},
	{"same position", "00000005 00001000 00000006 00001000", []Entry{{1005, 4096}}, "byte 8: position 4096"},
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
	for _, e := range []Entry{{base - 1, 1}, {base + 1<<31, 1}, {math.MaxInt64, 1}, {base, -1}, {base, 1 << 31}} {
		if x, err := View(base, nil).Append(e); err == nil || x.Len() != 0 {
			t.Errorf("Append(%v) left %d entries and error %v", e, x.Len(), err)
		}
	}
	largest := Entry{base + math.MaxInt32, math.MaxInt32}
	if x, err := View(base, nil).Append(largest); err != nil || x.At(0) != largest {
		t.Errorf("Append(%v) = %v, %v", largest, entries(x), err)
	}
}

func BenchmarkSearch(b *testing.B) {
	const n = 1 << 18 // a 1 GiB segment with an entry every 4 KiB
	x := build(b, n)
	for i := 0; b.Loop(); i = (i + 100003) % n {
		x.Search(nth(i).Offset)
	}
}
