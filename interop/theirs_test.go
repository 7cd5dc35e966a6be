package interop_test

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/kauri/kauri/interop/kafka"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// theirs is a topic that Kafka's producer and broker wrote.
type theirs struct {
	topic    string
	timeType string // as the console consumer prints it
	gaps     bool
}

// kafkaWritesAll has Kafka write one topic for each feature of its format.
func kafkaWritesAll(t *testing.T, broker *kafka.Broker, s shape) []theirs {
	t.Helper()
	var all []theirs
	for _, codec := range codecs {
		kafkaWrites(t, broker, s, codec.String(), codec, nil)
		all = append(all, theirs{topic: codec.String(), timeType: "CreateTime"})
	}
	kafkaWrites(t, broker, s, "append-time", record.LZ4, kafka.Settings{"message.timestamp.type": "LogAppendTime"})

	kafkaTransacts(t, broker, s, "transactions", (*workload).batch)

	kafkaTransacts(t, broker, s, "compacted", (*workload).updates)
	kafkaCompacts(t, broker, "compacted")

	return append(all,
		theirs{topic: "append-time", timeType: "LogAppendTime"},
		theirs{topic: "transactions", timeType: "CreateTime"},
		theirs{topic: "compacted", timeType: "CreateTime", gaps: true},
	)
}

// topicSettings uses a setting meant for tests: segment.bytes is at least 1 MiB.
func (s shape) topicSettings() kafka.Settings {
	return kafka.Settings{"internal.segment.bytes": strconv.FormatInt(s.segmentBytes, 10)}
}

func kafkaWrites(t *testing.T, broker *kafka.Broker, s shape, topic string, codec record.Codec, extra kafka.Settings) {
	t.Helper()
	settings := s.topicSettings()
	maps.Copy(settings, extra)
	broker.CreateTopics(t, settings, topic)
	producer := broker.Producer(t, topic, kafka.Settings{"compression.type": codec.String()})
	defer producer.Close(t)
	w := s.workload()
	for i := range s.batches {
		producer.Send(t, w.batch()...)
		if i == s.batches/2 && codec != record.None && !s.legible {
			producer.Send(t, w.long())
		}
	}
}

func kafkaTransacts(t *testing.T, broker *kafka.Broker, s shape, topic string, batch func(*workload) []record.Record) {
	t.Helper()
	broker.CreateTopics(t, s.topicSettings(), topic)
	var producers [plainProducer + 1]*kafka.Producer
	for i := range producers {
		settings := kafka.Settings{"compression.type": []string{"none", "zstd", "snappy"}[i]}
		if i != plainProducer {
			settings["transactional.id"] = fmt.Sprint(topic, "-", i)
		}
		producers[i] = broker.Producer(t, topic, settings)
	}
	var begun [len(producers)]bool
	w := s.workload()
	for i, action := range w.transactions() {
		if action != send {
			producers[i].End(t, action == commit)
			begun[i] = false
			continue
		}
		if i != plainProducer && !begun[i] {
			producers[i].Begin(t)
			begun[i] = true
		}
		producers[i].Send(t, batch(w)...)
	}
	for _, producer := range producers {
		producer.Close(t)
	}
}

// kafkaCompacts has Kafka compact every sealed segment, once.
func kafkaCompacts(t *testing.T, broker *kafka.Broker, topic string) {
	t.Helper()
	logs := files(t, broker.Dir(topic), segment.LogExt)
	before := broker.Consume(t, topic, kafka.Uncommitted)
	broker.Configure(t, topic, kafka.Settings{"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0"})
	kafka.Await(t, "Kafka to compact "+topic, func() bool {
		return broker.Offsets(t, kafka.CleanedUpTo)[topic] >= baseOf(logs[len(logs)-1]) &&
			len(files(t, broker.Dir(topic), ".deleted")) == 0
	})
	// Or it would compact again at some moment after the next roll.
	broker.Configure(t, topic, kafka.Settings{"cleanup.policy": "delete"})
	if len(broker.Consume(t, topic, kafka.Uncommitted)) == len(before) {
		t.Fatalf("Kafka compacted nothing in %s", topic)
	}
}

var update = flag.Bool("update", false, "have Kafka write partition/testdata/kafka anew")

func TestUpdateTestdata(t *testing.T) {
	if !*update {
		t.Skip("needs -update")
	}
	root := filepath.Join("..", "partition", "testdata", "kafka")
	check(t, os.MkdirAll(root, 0o750))
	write := func(name, text string) { check(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o600)) }

	broker := jvm.StartBroker(t, nil)
	// A segment needs over 4 KiB to get an index entry.
	topics := kafkaWritesAll(t, broker, shape{batches: 20, segmentBytes: 4800, legible: true})
	for _, p := range topics {
		write(p.topic+".txt", broker.Console(t, p.topic, kafka.Uncommitted))

		var lookups []byte
		times := probeTimes(broker.Consume(t, p.topic, kafka.Uncommitted), 30)
		for i, offset := range broker.OffsetsAt(t, p.topic, times) {
			lookups = fmt.Appendf(lookups, "%d %d\n", times[i].UnixMilli(), offset)
		}
		write(p.topic+".times", string(lookups))
	}
	broker.Stop(t)

	for _, p := range topics {
		to := filepath.Join(root, p.topic+"-0")
		check(t, os.RemoveAll(to))
		check(t, os.CopyFS(to, os.DirFS(broker.Dir(p.topic))))
	}
}
