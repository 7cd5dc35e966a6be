package interop_test

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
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
	batch := must(record.Encode(0, record.Options{Producer: &record.Producer{ID: foreignProducerID}, Transactional: true}, pending...))(t)
	first := must(log.EnqueueBatch(batch))(t)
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

func TestKafkaIgnoresBytesSetAsideAndLogdumpReadsThem(t *testing.T) {
	p, log := create(t, suiteShape(), "aside", partition.Options{})
	p.records = appendBatch(t, log, suiteShape().workload().batch()[:1])
	markPath := filepath.Join(p.dir, "kauri.mark")
	trailingMark := readFile(t, markPath)
	for _, value := range []string{"rotten", "stranded"} {
		appendBatch(t, log, []record.Record{{Value: []byte(value)}})
	}
	check(t, log.Close())

	// This is what a power cut leaves if the mark's last writes were lost, and then rot.
	check(t, os.WriteFile(markPath, trailingMark, 0o600))
	segmentPath := files(t, p.dir, segment.LogExt)[0]
	check(t, os.WriteFile(segmentPath, bytes.Replace(readFile(t, segmentPath), []byte("rotten"), []byte("rottem"), 1), 0o600))
	check(t, open(t, p.dir, partition.Options{Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}).Close())
	aside := files(t, p.dir, ".aside")
	if len(aside) != 1 {
		t.Fatalf("the files set aside are %v", aside)
	}
	saved := readFile(t, aside[0])

	asSegment := filepath.Join(t.TempDir(), segment.Name(1, segment.LogExt))
	check(t, os.WriteFile(asSegment, saved, 0o600))
	if printed := logdump(t, damaged, "records", "--skip-damaged", asSegment); !strings.Contains(printed, "stranded") {
		t.Errorf("logdump printed %q", printed)
	}

	broker := install(t, p)
	broker.ForceRecovery(t, p.topic)
	broker.Start(t)
	serves(t, broker, p)
	broker.Stop(t)
	if !bytes.Equal(readFile(t, filepath.Join(broker.Dir(p.topic), filepath.Base(aside[0]))), saved) {
		t.Error("Kafka changed or removed the file")
	}
	reopens(t, broker.Dir(p.topic), p)
}
