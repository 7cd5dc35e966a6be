package compact

import (
	"testing"
	"time"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
)

// A delete horizon makes a batch larger, and must never make it unreadable.
func TestTombstoneGetsAHorizonOnlyIfThereIsRoom(t *testing.T) {
	now := time.Now()
	encode := func(codec record.Codec) record.Batch {
		var w record.Builder
		w.Reset(nil, 0, record.Options{Codec: codec})
		for i := range 100 {
			w.Add(&record.Record{Key: append(make([]byte, 50), byte(i))}, now.UnixMilli())
		}
		batch, err := w.Finish()
		if err != nil {
			t.Fatal(err)
		}
		return batch
	}
	plain := len(encode(record.None))
	for name, c := range map[string]struct {
		codec      record.Codec
		batchBytes int
		spare      int64
		want       bool
	}{
		"room":                  {record.None, 2 * plain, 1000, true},
		"a full segment":        {record.None, 2 * plain, 0, false},
		"a full batch":          {record.None, plain, 1000, false},
		"a full inflated batch": {record.Gzip, plain, 1000, false},
	} {
		l := &Log{Policy: WithDefaults(retention.Policy{Compact: true}), Now: now, Sealed: []Segment{sized(0, 100, 1)}, Below: 100}
		p := NewPass(l, Config{Limit: 100, Outcomes: NewOutcomes(l, 100), BatchBytes: c.batchBytes})
		result, err := p.Filter(encode(c.codec), c.spare)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if _, stamped := result.Batch.DeleteHorizon(); stamped != c.want || result.Changed != c.want || result.Batch.Count() != 100 {
			t.Errorf("%s: stamped %v, changed %v, %d records", name, stamped, result.Changed, result.Batch.Count())
		}
	}
}
