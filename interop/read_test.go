package interop_test

import (
	"context"
	"errors"
	"iter"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kauri/kauri/interop/kafka"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

func TestKauriReadsKafka(t *testing.T) {
	broker := jvm.StartBroker(t, nil)
	topics := kafkaWritesAll(t, broker, suiteShape())
	served := map[string][]record.Record{}
	for _, p := range topics {
		served[p.topic] = broker.Consume(t, p.topic, kafka.Uncommitted)
	}
	forEach := func(name string, test func(t *testing.T, p theirs, dir string, want []record.Record)) {
		for _, p := range topics {
			t.Run(name+"/"+p.topic, func(t *testing.T) { test(t, p, broker.Dir(p.topic), served[p.topic]) })
		}
	}

	forEach("beside the broker", func(t *testing.T, p theirs, dir string, want []record.Record) {
		if log, err := partition.Open(dir, partition.Options{}); !errors.Is(err, partition.ErrLocked) {
			t.Errorf("Open for writing: %v, want ErrLocked", err)
			if err == nil {
				check(t, log.Close())
			}
		}
		log := open(t, dir, partition.Options{ReadOnly: true})
		got := scan(t, log)
		sameRecords(t, "Scan", want, got)
		if diff := cmp.Diff(broker.Console(t, p.topic, kafka.Uncommitted), asConsole(got, p.timeType)); diff != "" {
			t.Errorf("-console consumer +Scan:\n%s", diff)
		}
		if got, want := log.EndOffset(), broker.EndOffset(t, p.topic); got != want {
			t.Errorf("EndOffset = %d, but Kafka's is %d", got, want)
		}
		sameTimeLookups(t, broker, p.topic, log)
	})

	forEach("logdump beside the broker", func(t *testing.T, _ theirs, dir string, want []record.Record) {
		sameRecords(t, "logdump records", want, logdumpRecords(t, dir))
		logdump(t, sound, "verify", dir)
	})

	// A copy of a running broker's files is what a killed broker leaves.
	forEach("adopt a live copy", func(t *testing.T, p theirs, dir string, want []record.Record) {
		log := open(t, copyDir(t, dir), partition.Options{})
		sameRecords(t, "Scan", want, scan(t, log))
		sameGets(t, log, want)
		sameTimeLookups(t, broker, p.topic, log)
	})

	broker.Stop(t)

	forEach("index bytes", func(t *testing.T, p theirs, dir string, _ []record.Record) {
		if n := len(files(t, dir, segment.LogExt)); n < 2 {
			t.Fatalf("Kafka wrote only %d segment", n)
		}
		if p.gaps {
			abortsAmongKafkas(t, dir)
		} else {
			sameIndexes(t, dir)
		}
	})

	t.Run("logdump on the log directory", func(t *testing.T) { logdump(t, sound, "verify", broker.LogDir) })

	// Cutting inside a batch leaves Kafka's checkpoints, snapshots and epochs past the end.
	forEach("adopt in place, cut and append", func(t *testing.T, p theirs, dir string, want []record.Record) {
		log := open(t, dir, partition.Options{SegmentBytes: suiteShape().segmentBytes})
		sameRecords(t, "Scan", want, scan(t, log))
		cut := insideBatch(t, log)
		check(t, log.TruncateFrom(cut))
		want = append(recordsBelow(want, cut), appendBatch(t, log, suiteShape().workload().updates())...)
		served[p.topic] = want
		check(t, log.Close())
	})

	broker.Start(t)

	forEach("hand back", func(t *testing.T, p theirs, dir string, want []record.Record) {
		sameRecords(t, "Kafka's consumer", want, broker.Consume(t, p.topic, kafka.Uncommitted))
		sameTimeLookups(t, broker, p.topic, open(t, dir, partition.Options{ReadOnly: true}))
	})
}

func TestFollowKafka(t *testing.T) {
	broker := jvm.StartBroker(t, nil)
	s := shape{batches: 20, segmentBytes: 1 << 10}
	broker.CreateTopics(t, s.topicSettings(), "live")
	producer := broker.Producer(t, "live", nil)
	defer producer.Close(t)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	next, stop := iter.Pull2(open(t, broker.Dir("live"), partition.Options{ReadOnly: true}).Follow(ctx, 0))
	defer stop()
	var followed []record.Record
	w := s.workload()
	for range s.batches {
		batch := w.batch()
		producer.Send(t, batch...)
		for range batch {
			r, err, _ := next()
			check(t, err)
			followed = append(followed, r)
		}
	}
	sameRecords(t, "Follow", broker.Consume(t, "live", kafka.Uncommitted), followed)
}

// sameGets tries offsets of records, markers and gaps.
func sameGets(t *testing.T, log *partition.Log, records []record.Record) {
	t.Helper()
	offsets, found := probeOffsets(records)
	for i, offset := range offsets {
		got, err := log.Get(offset)
		if found[i].Offset == offset {
			check(t, err)
			sameRecords(t, "Get", found[i:i+1], []record.Record{got})
		} else if !errors.Is(err, partition.ErrNotFound) {
			t.Fatalf("Get(%d), where Kafka has no record: %v, want ErrNotFound", offset, err)
		}
	}
}

// insideBatch returns an offset two thirds into the log that does not start a batch.
func insideBatch(t *testing.T, log *partition.Log) int64 {
	t.Helper()
	for offset := 2 * log.EndOffset() / 3; ; {
		stored, _, err := log.ReadBatches(offset, log.EndOffset(), 1)
		check(t, err)
		header := make(record.Batch, record.HeaderSize)
		_, err = stored.ReadAt(header, 0)
		check(t, errors.Join(err, stored.Close()))
		if header.Count() > 1 {
			return header.LastOffset()
		}
		offset = header.LastOffset() + 1
	}
}

func recordsBelow(records []record.Record, offset int64) []record.Record {
	return slices.DeleteFunc(slices.Clone(records), func(r record.Record) bool { return r.Offset >= offset })
}
