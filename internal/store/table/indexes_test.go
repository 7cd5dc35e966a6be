package table_test

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/kauri/kauri/index"
	"github.com/kauri/kauri/timeindex"
)

// An entry is one of either index: the field that it is searched by, and the other.
type entry struct{ key, value int64 }

type anyIndex[X, E any] interface {
	Len() int
	At(int) E
	Bytes() []byte
	Search(int64) int
	Append(E) (X, error)
}

// A kind runs the tests that both indexes must pass.
type kind[X anyIndex[X, E], E comparable] struct {
	view      func(int64, []byte) X
	parse     func(int64, []byte) (X, error)
	entrySize int
	corrupt   error
	convert   func(entry) E
	key       func(E) int64
	lowest    func(base int64) entry // where a run of random entries starts
	minStep   int64                  // from one value to the next
}

var offsets = kind[index.Index, index.Entry]{
	view: index.View, parse: index.Parse, entrySize: index.EntrySize, corrupt: index.ErrCorrupt, minStep: 1,
	convert: func(e entry) index.Entry { return index.Entry{Offset: e.key, Position: e.value} },
	key:     func(e index.Entry) int64 { return e.Offset },
	lowest:  func(base int64) entry { return entry{base + 2, 2} },
}

var times = kind[timeindex.Index, timeindex.Entry]{
	view: timeindex.View, parse: timeindex.Parse, entrySize: timeindex.EntrySize, corrupt: timeindex.ErrCorrupt,
	convert: func(e entry) timeindex.Entry { return timeindex.Entry{Timestamp: e.key, Offset: e.value} },
	key:     func(e timeindex.Entry) int64 { return e.Timestamp },
	lowest:  func(base int64) entry { return entry{1<<32 - 100, base + 2} },
}

func TestOffsetIndex(t *testing.T) { offsets.run(t) }
func TestTimeIndex(t *testing.T)   { times.run(t) }

func FuzzIndexes(f *testing.F) {
	for _, base := range []uint64{1000, math.MaxInt64} {
		f.Add(base, []byte("\x00\x00\x00\x05\x00\x00\x10\x00\x00\x00\x00\x09\x00\x00\x20\x01\x00\x00\x00\x00\x00\x00\x00\x00"))
	}
	f.Fuzz(func(t *testing.T, base uint64, data []byte) {
		offsets.checkParse(t, int64(base&math.MaxInt64), data)
		times.checkParse(t, int64(base&math.MaxInt64), data)
	})
}

func (k kind[X, E]) checkParse(t *testing.T, base int64, data []byte) {
	k.view(base, data).Search(base) // must end, sorted or not
	x, err := k.parse(base, data)
	if err != nil && !errors.Is(err, k.corrupt) {
		t.Fatalf("error %v is not ErrCorrupt", err)
	}
	if rest := data[len(x.Bytes()):]; err == nil && len(bytes.Trim(rest, "\x00")) > 0 {
		t.Fatalf("Parse dropped %x silently", rest)
	}
	rebuilt := k.view(base, nil)
	for i := range x.Len() {
		if rebuilt, err = rebuilt.Append(x.At(i)); err != nil || x.Search(k.key(x.At(i))) != i+1 {
			t.Fatalf("entry %d of %x is unsound: %v", i, x.Bytes(), err)
		}
	}
	if !bytes.HasPrefix(data, rebuilt.Bytes()) {
		t.Fatalf("entries encode as %x, want a prefix of %x", rebuilt.Bytes(), data)
	}
}

func (k kind[X, E]) run(t *testing.T) {
	t.Run("agrees with a linear model", rapid.MakeCheck(k.agreesWithAModel))

	// Readers may keep earlier values while the index grows.
	var readers sync.WaitGroup
	nth := func(i int) E { return k.convert(entry{1001 + int64(i), 1000 + int64(i)}) }
	x := k.view(1000, nil)
	for i := range 200 {
		x, _ = x.Append(nth(i))
		snapshot := x
		readers.Go(func() {
			if snapshot.Search(math.MaxInt64) != i+1 || snapshot.At(i) != nth(i) {
				t.Errorf("snapshot %d holds %x", i, snapshot.Bytes())
			}
		})
	}
	readers.Wait()
	if n := testing.AllocsPerRun(10, func() { x.At(x.Search(1100) - 1) }); n != 0 {
		t.Errorf("a lookup allocates %v times", n)
	}

	data := slices.Concat(x.Bytes()[:2*k.entrySize], bytes.Repeat([]byte{0xFF}, 2*k.entrySize))
	before := bytes.Clone(data)
	grown, err := k.view(1000, data[:2*k.entrySize+3]).Append(nth(2))
	if err != nil || !bytes.Equal(grown.Bytes(), x.Bytes()[:3*k.entrySize]) || !bytes.Equal(data, before) {
		t.Errorf("appending to a view gave %x, %v, and left the viewed bytes as %x", grown.Bytes(), err, data)
	}
}

func (k kind[X, E]) agreesWithAModel(t *rapid.T) {
	base := rapid.Int64Range(0, 1<<62).Draw(t, "base")
	x, last := k.view(base, nil), k.lowest(base)
	var model []entry
	targets := []int64{math.MinInt64, -1, base, base + 1<<32, math.MaxInt64}
	step := rapid.Int64Range(-1, 50)
	for range rapid.IntRange(0, 80).Draw(t, "appends") {
		e := entry{last.key + step.Draw(t, "key"), last.value + step.Draw(t, "value")}
		var err error
		x, err = x.Append(k.convert(e))
		if legal := len(model) == 0 || e.key > last.key && e.value >= last.value+k.minStep; legal != (err == nil) {
			t.Fatalf("Append(%v) after %v: %v", e, last, err)
		} else if legal {
			model, last, targets = append(model, e), e, append(targets, e.key-1, e.key, e.key+1)
		}
	}
	parsed, err := k.parse(base, append(x.Bytes(), make([]byte, k.entrySize*rapid.IntRange(0, 3).Draw(t, "padding"))...))
	if err != nil || x.Len() != len(model) || !bytes.Equal(parsed.Bytes(), x.Bytes()) {
		t.Fatalf("built %x, parsed %x (%v), want %v", x.Bytes(), parsed.Bytes(), err, model)
	}
	for i, e := range model {
		if x.At(i) != k.convert(e) || parsed.At(i) != x.At(i) {
			t.Fatalf("entry %d is %v, and parses as %v, want %v", i, x.At(i), parsed.At(i), e)
		}
	}
	for _, target := range targets {
		want := slices.IndexFunc(model, func(e entry) bool { return e.key > target })
		if got := x.Search(target); got != want && (want >= 0 || got != len(model)) {
			t.Fatalf("Search(%d) = %d in %v", target, got, model)
		}
	}
}
