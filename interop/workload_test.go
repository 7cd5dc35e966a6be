package interop_test

import (
	"bytes"
	"fmt"
	"iter"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/kauri/kauri/record"
)

var codecs = []record.Codec{record.None, record.Gzip, record.Snappy, record.LZ4, record.Zstd}

// A shape says how much to write to one partition.
type shape struct {
	batches      int
	segmentBytes int64
	// legible leaves out what would spoil a file that people read: bytes that
	// are no text, and long values.
	legible bool
}

// smallShape gives a few segments with a few index entries each.
var smallShape = shape{batches: 120, segmentBytes: 12 << 10}

func suiteShape() shape {
	if testing.Short() {
		return smallShape
	}
	return shape{batches: 1500, segmentBytes: 64 << 10}
}

// A workload makes the same records on every run, but for their times.
type workload struct {
	shape
	random *rand.Rand
	clock  time.Time
	count  int
}

func (s shape) workload() *workload {
	// Recent, or the first record that Kafka stamps would roll the segment by age.
	start := time.Now().Add(-time.Hour).Truncate(time.Second)
	return &workload{shape: s, random: rand.New(rand.NewPCG(1, 2)), clock: start}
}

// batch has every kind of key, value and header, and times that go back and repeat.
func (w *workload) batch() []record.Record {
	records := make([]record.Record, 1+w.random.IntN(7))
	for i := range records {
		r := w.next()
		switch w.count % 13 {
		case 1:
			r.Key = nil
		case 2:
			r.Key = []byte{}
		case 3:
			r.Value = nil
		case 4:
			r.Value = []byte{}
		case 5:
			r.Key, r.Value = nil, nil
		case 6:
			r.Headers = []record.Header{{Key: "hop", Value: []byte("a")}, {Key: "hop", Value: []byte("b")}}
		case 7:
			r.Headers = []record.Header{{Key: "none"}, {Key: "empty", Value: []byte{}}, {Key: "", Value: []byte("kākā")}}
		case 8:
			if !w.legible {
				binary := []byte{0, 0xff, 0x80, byte(w.count)}
				r.Key, r.Value, r.Headers = binary, binary, []record.Header{{Key: "tūī", Value: binary}}
			}
		}
		records[i] = r
	}
	return records
}

// updates sets or deletes keys. Some are hot and some rare, so that compaction
// leaves gaps both inside batches and between them.
func (w *workload) updates() []record.Record {
	records := make([]record.Record, 1+w.random.IntN(7))
	for i := range records {
		r := w.next()
		keys := 5
		if w.count%4 == 0 {
			keys = 2 * w.batches
		}
		r.Key = fmt.Appendf(nil, "key-%d", w.random.IntN(keys))
		if w.count%5 == 0 {
			r.Value = nil
		}
		records[i] = r
	}
	return records
}

// long spans several of snappy's and lz4's blocks, yet compresses to little.
func (w *workload) long() record.Record {
	r := w.next()
	r.Value = bytes.Repeat(r.Value, (70<<10)/len(r.Value))
	return r
}

func (w *workload) next() record.Record {
	w.count++
	w.clock = w.clock.Add(time.Duration(w.random.IntN(3)) * 50 * time.Millisecond)
	at := w.clock
	switch w.random.IntN(40) {
	case 0:
		at = at.Add(2 * time.Second)
	case 1, 2, 3:
		at = at.Add(-10 * time.Second)
	}
	return record.Record{
		Timestamp: at,
		Key:       fmt.Appendf(nil, "key-%d", w.count),
		Value:     fmt.Appendf(nil, "value-%d-%016x-%016x", w.count, w.random.Uint64(), w.random.Uint64()),
	}
}

type action int

const (
	send action = iota
	commit
	abort
)

// plainProducer is outside any transaction. Those below it are transactional.
const plainProducer = 2

// transactions yields who does what. The two transactional producers overlap,
// and end every transaction they begin.
func (w *workload) transactions() iter.Seq2[int, action] {
	return func(yield func(int, action) bool) {
		for round := range w.batches / 5 {
			steps := []struct {
				producer int
				action   action
			}{
				{0, send}, {plainProducer, send}, {1, send}, {0, send},
				{0, []action{commit, abort}[round%2]},
				{1, send},
				{1, []action{abort, commit, commit}[round%3]},
			}
			for _, step := range steps {
				if !yield(step.producer, step.action) {
					return
				}
			}
		}
	}
}
