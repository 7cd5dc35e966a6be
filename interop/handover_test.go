package interop_test

import (
	"testing"

	"github.com/kauri/kauri/interop/kafka"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// These are the limits of moving a directory, as docs/interop.md states them.

// A writer that never closed leaves zeros after its batches, and stale indexes.
func TestKafkaRecoversUnclosedKauri(t *testing.T) {
	s := suiteShape()
	p, log := create(t, s, "unclosed", partition.Options{})
	p.transact(t, log, s.workload(), (*workload).batch)
	broker := install(t, p)
	broker.ForceRecovery(t, p.topic)
	broker.Start(t)
	serves(t, broker, p)
	grown := kafkaAppends(t, broker, p)
	broker.Stop(t)
	reopens(t, broker.Dir(p.topic), grown)
}

// Kafka keeps a log's start outside the partition's directory.
func TestKafkaNeedsTheStartOffset(t *testing.T) {
	s := suiteShape()
	p, log := create(t, s, "trimmed", partition.Options{})
	w := s.workload()
	for range s.batches {
		p.records = append(p.records, appendBatch(t, log, w.batch())...)
	}
	start := insideBatch(t, log)
	check(t, log.TruncateBefore(start))
	check(t, log.Close())

	broker := install(t, p)
	broker.Start(t)
	revived := baseOf(files(t, p.dir, segment.LogExt)[0])
	sameRecords(t, "without the checkpoint", p.records[revived:], broker.Consume(t, p.topic, kafka.Uncommitted))

	broker.Stop(t)
	broker.SetOffsets(t, kafka.LogStart, map[string]int64{p.topic: start})
	broker.Start(t)
	sameRecords(t, "with the checkpoint", p.records[start:], broker.Consume(t, p.topic, kafka.Uncommitted))
}

// Kafka learns of open transactions from a snapshot, which kauri does not write.
func TestKafkaNeedsRecoveryForAnOpenTransaction(t *testing.T) {
	s := suiteShape()
	p, log := create(t, s, "open", partition.Options{})
	w := s.workload()
	settled := appendBatch(t, log, w.batch())
	pending := w.batch()
	batch, err := record.Encode(0, record.Options{Producer: &record.Producer{ID: foreignProducerID}, Transactional: true}, pending...)
	check(t, err)
	first, err := log.EnqueueBatch(batch)
	check(t, err)
	check(t, log.Close())

	broker := install(t, p)
	broker.Start(t)
	sameRecords(t, "trusted", append(settled, numbered(first, pending)...), broker.Consume(t, p.topic, kafka.Committed))
	broker.Stop(t)

	broker = install(t, p)
	broker.ForceRecovery(t, p.topic)
	broker.Start(t)
	sameRecords(t, "recovered", settled, broker.Consume(t, p.topic, kafka.Committed))
}
