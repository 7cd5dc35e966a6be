package table_test

import (
	"bytes"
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
	convert   func(entry) E
	lowest    func(base int64) entry // where a run of random entries starts
	minStep   int64                  // from one value to the next
}

func TestOffsetIndex(t *testing.T) {
	kind[index.Index, index.Entry]{
		view: index.View, parse: index.Parse, entrySize: index.EntrySize, minStep: 1,
		convert: func(e entry) index.Entry { return index.Entry{Offset: e.key, Position: e.value} },
		lowest:  func(base int64) entry { return entry{base + 2, 2} },
	}.run(t)
}

func TestTimeIndex(t *testing.T) {
	kind[timeindex.Index, timeindex.Entry]{
		view: timeindex.View, parse: timeindex.Parse, entrySize: timeindex.EntrySize,
		convert: func(e entry) timeindex.Entry { return timeindex.Entry{Timestamp: e.key, Offset: e.value} },
		lowest:  func(base int64) entry { return entry{1<<32 - 100, base + 2} },
	}.run(t)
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
