package interop_test

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// foreignProducerID is far from the ids that a broker gives its own producers.
const foreignProducerID = 1 << 40

// A model is a partition directory, with what a reader should find in it.
type model struct {
	topic, dir string
	records    []record.Record
	aborted    map[int64]bool // by offset
	gaps       bool
}

func (p *model) committed() []record.Record {
	return slices.DeleteFunc(slices.Clone(p.records), func(r record.Record) bool { return p.aborted[r.Offset] })
}

// kauriWritesAll writes one partition for each way that kauri makes batches.
func kauriWritesAll(t *testing.T, s shape) []*model {
	t.Helper()
	var all []*model
	for _, codec := range codecs {
		p, log := create(t, s, codec.String(), partition.Options{Codec: codec})
		w := s.workload()
		for i := range s.batches {
			p.records = append(p.records, appendBatch(t, log, w.batch())...)
			switch i {
			case s.batches / 3:
				p.records = append(p.records, appendBatch(t, log, []record.Record{w.long()})...)
			case s.batches / 2:
				cut := insideBatch(t, log)
				check(t, log.TruncateFrom(cut))
				p.records = recordsBelow(p.records, cut)
			}
		}
		check(t, log.Close())
		all = append(all, p)
	}

	p, log := create(t, s, "transactions", partition.Options{})
	p.transact(t, log, s.workload(), (*workload).batch)
	check(t, log.Close())
	return append(all, p)
}

func create(t *testing.T, s shape, topic string, opts partition.Options) (*model, *partition.Log) {
	t.Helper()
	p := &model{topic: topic, dir: filepath.Join(t.TempDir(), topic+"-0"), aborted: map[int64]bool{}}
	opts.SegmentBytes = s.segmentBytes
	return p, open(t, p.dir, opts)
}

// appendBatch returns the records with their offsets.
func appendBatch(t *testing.T, log *partition.Log, records []record.Record) []record.Record {
	t.Helper()
	first := must(log.Append(records...))(t)
	return numbered(first, records)
}

func numbered(first int64, records []record.Record) []record.Record {
	for i := range records {
		records[i].Offset = first + int64(i)
	}
	return records
}

// transact writes the workload's transactions as a broker would.
func (p *model) transact(t *testing.T, log *partition.Log, w *workload, batch func(*workload) []record.Record) {
	t.Helper()
	producers := [plainProducer]record.Producer{{ID: foreignProducerID}, {ID: foreignProducerID + 1}}
	var pending [plainProducer][]record.Record
	for i, action := range w.transactions() {
		switch {
		case i == plainProducer:
			p.records = append(p.records, appendBatch(t, log, batch(w))...)
		case action == send:
			records := batch(w)
			opts := record.Options{Codec: codecs[w.count%len(codecs)], Producer: &producers[i], Transactional: true}
			encoded := must(record.Encode(0, opts, records...))(t)
			first := must(log.EnqueueBatch(encoded))(t)
			producers[i].BaseSequence += int32(len(records))
			p.records = append(p.records, numbered(first, records)...)
			pending[i] = append(pending[i], records...)
		default:
			at := w.clock.Add(time.Millisecond)
			must(log.EnqueueBatch(record.EncodeMarker(0, producers[i], record.Marker{Commit: action == commit}, at)))(t)
			for _, r := range pending[i] {
				p.aborted[r.Offset] = action == abort
			}
			pending[i] = nil
		}
	}
	check(t, log.Sync())
}
