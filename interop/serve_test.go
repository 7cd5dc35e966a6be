package interop_test

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/kauri/kauri/interop/kafka"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/segment"
)

func TestKafkaServesKauri(t *testing.T) {
	servedEveryWay(t, kauriWritesAll(t, suiteShape()))
}

// servedEveryWay gives Kafka the partitions twice, to take as they are and to
// recover. Each time Kafka reads and appends, and kauri then does the same.
func servedEveryWay(t *testing.T, partitions []*model) {
	t.Helper()
	for _, way := range []string{"trusted", "recovered"} {
		t.Run(way, func(t *testing.T) {
			broker := install(t, partitions...)
			for _, p := range partitions {
				backdateIndexes(t, broker.Dir(p.topic))
			}
			if way == "recovered" {
				broker.ForceRecovery(t, topicsOf(partitions)...)
			}
			broker.Start(t)

			grown := map[string]*model{}
			for _, p := range partitions {
				t.Run("serve/"+p.topic, func(t *testing.T) {
					if rebuilt := indexesRewritten(t, broker.Dir(p.topic)); rebuilt != (way == "recovered") {
						t.Fatalf("Kafka rebuilt the indexes: %v", rebuilt)
					}
					serves(t, broker, p)
					grown[p.topic] = kafkaAppends(t, broker, p)
				})
			}
			broker.Stop(t)

			for _, p := range partitions {
				if p = grown[p.topic]; p != nil {
					t.Run("reopen/"+p.topic, func(t *testing.T) { reopens(t, broker.Dir(p.topic), p) })
				}
			}
		})
	}
}

// install returns a stopped broker that holds copies of the partitions.
func install(t *testing.T, partitions ...*model) *kafka.Broker {
	t.Helper()
	broker := jvm.StartBroker(t, nil)
	broker.CreateTopics(t, suiteShape().topicSettings(), topicsOf(partitions)...)
	broker.Stop(t)
	for _, p := range partitions {
		broker.Install(t, p.topic, p.dir)
	}
	return broker
}

func topicsOf(partitions []*model) []string {
	var topics []string
	for _, p := range partitions {
		topics = append(topics, p.topic)
	}
	return topics
}

// longAgo is a modification time that any write replaces.
var longAgo = time.Date(2020, time.January, 1, 0, 0, 0, 0, time.UTC)

func sealedIndexes(t *testing.T, dir string) []string {
	t.Helper()
	logs := files(t, dir, segment.LogExt)
	if len(logs) < 2 {
		t.Fatalf("%s has no sealed segment", dir)
	}
	var paths []string
	for _, log := range logs[:len(logs)-1] {
		paths = append(paths, sibling(log, segment.IndexExt), sibling(log, segment.TimeIndexExt))
	}
	return paths
}

func backdateIndexes(t *testing.T, dir string) {
	t.Helper()
	for _, path := range sealedIndexes(t, dir) {
		check(t, os.Chtimes(path, longAgo, longAgo))
	}
}

func indexesRewritten(t *testing.T, dir string) bool {
	t.Helper()
	return slices.ContainsFunc(sealedIndexes(t, dir), func(path string) bool {
		info := must(os.Stat(path))(t)
		return !info.ModTime().Equal(longAgo)
	})
}

func serves(t *testing.T, broker *kafka.Broker, p *model) {
	t.Helper()
	sameRecords(t, "read_uncommitted", p.records, broker.Consume(t, p.topic, kafka.Uncommitted))
	sameRecords(t, "read_committed", p.committed(), broker.Consume(t, p.topic, kafka.Committed))
	offsets, want := probeOffsets(p.records)
	sameRecords(t, "lookup by offset", want, broker.RecordsAt(t, p.topic, offsets))
	sameTimeLookups(t, broker, p.topic, open(t, p.dir, partition.Options{ReadOnly: true}))
}

// kafkaAppends writes enough to roll a segment, and returns the longer partition.
func kafkaAppends(t *testing.T, broker *kafka.Broker, p *model) *model {
	t.Helper()
	grown := *p
	grown.records = slices.Clone(p.records)
	producer := broker.Producer(t, p.topic, nil)
	defer producer.Close(t)
	dir, end := broker.Dir(p.topic), broker.EndOffset(t, p.topic)
	w := suiteShape().workload()
	for segments := len(files(t, dir, segment.LogExt)); len(files(t, dir, segment.LogExt)) == segments; {
		batch := w.updates()
		producer.Send(t, batch...)
		grown.records = append(grown.records, numbered(end, batch)...)
		end += int64(len(batch))
	}
	sameRecords(t, "after Kafka's appends", grown.committed(), broker.Consume(t, p.topic, kafka.Committed))
	return &grown
}

func reopens(t *testing.T, dir string, p *model) {
	t.Helper()
	sameRecords(t, "ReadOnly", p.records, scan(t, open(t, dir, partition.Options{ReadOnly: true})))
	logdump(t, sound, "verify", dir)

	log := open(t, dir, partition.Options{})
	want := slices.Concat(p.records, appendBatch(t, log, suiteShape().workload().batch()))
	sameRecords(t, "Scan", want, scan(t, log))
	sameGets(t, log, want)
	check(t, log.Close())
	logdump(t, sound, "verify", dir)
}
