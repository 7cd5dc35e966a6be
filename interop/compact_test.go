package interop_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/kauri/kauri/interop/kafka"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/segment"
)

func TestKafkaServesCompactedKauri(t *testing.T) {
	partitions := kauriCompactsAll(t, suiteShape())
	for _, p := range partitions {
		t.Run("dump/"+p.topic, func(t *testing.T) { dumpAccepts(t, p) })
	}
	servedEveryWay(t, partitions)
}

// Kafka's cleaner takes over from kauri's, and must honour its delete horizons.
func TestKafkaCompactsAfterKauri(t *testing.T) {
	partitions := kauriCompactsAll(t, suiteShape())
	broker := install(t, partitions...)
	broker.Start(t)
	for _, p := range partitions {
		grown := kafkaAppends(t, broker, p)
		kafkaCompacts(t, broker, p.topic)
		got := broker.Consume(t, p.topic, kafka.Committed)
		sameRecords(t, "each key's newest record", newest(grown.committed()), newest(got))
		p.records = broker.Consume(t, p.topic, kafka.Uncommitted)
	}
	broker.Stop(t)
	for _, p := range partitions {
		t.Run("reopen/"+p.topic, func(t *testing.T) {
			// To kauri's own files a segment that Kafka rewrote looks like damage.
			dir := broker.Dir(p.topic)
			logdump(t, damaged, "verify", dir)
			forgetKauri(t, dir)
			reopens(t, dir, p)
		})
	}
}

func kauriCompactsAll(t *testing.T, s shape) []*model {
	t.Helper()
	var all []*model
	for _, codec := range codecs {
		p, log := create(t, s, codec.String(), partition.Options{Codec: codec})
		w := s.workload()
		for range s.batches {
			p.records = append(p.records, appendBatch(t, log, w.updates())...)
		}
		check(t, log.Close())
		all = append(all, p)
	}
	p, log := create(t, s, "transactions", partition.Options{})
	p.transact(t, log, s.workload(), (*workload).updates)
	check(t, log.Close())
	all = append(all, p)

	for _, p := range all {
		p.compact(t, s)
	}
	return all
}

// compact runs after the writing, so that no pass in the background can change
// the result from one run to the next.
func (p *model) compact(t *testing.T, s shape) {
	t.Helper()
	want := newest(p.committed())
	log := open(t, p.dir, partition.Options{SegmentBytes: s.segmentBytes, Retention: retention.Policy{Compact: true}})
	check(t, log.Clean())
	kept := scan(t, log)
	check(t, log.Close())

	if len(kept) == len(p.records) {
		t.Fatalf("%s: nothing was compacted", p.topic)
	}
	p.records, p.gaps = kept, true
	sameRecords(t, "each key's newest record", want, newest(p.committed()))
	if !slices.ContainsFunc(batchesIn(t, files(t, p.dir, segment.LogExt)...), func(b record.Batch) bool {
		_, ok := b.DeleteHorizon()
		return ok && !b.Control()
	}) {
		t.Fatalf("%s: no tombstone has a delete horizon", p.topic)
	}
}

// newest returns the last record of each key, tombstones included, by offset.
func newest(records []record.Record) []record.Record {
	byKey := map[string]record.Record{}
	for _, r := range records {
		byKey[string(r.Key)] = r
	}
	return slices.SortedFunc(maps.Values(byKey), func(a, b record.Record) int { return int(a.Offset - b.Offset) })
}
