package clients_test

import (
	"fmt"
	"testing"

	"github.com/IBM/sarama"

	"github.com/kauri/kauri/interop/kafka"
	"github.com/kauri/kauri/record"
)

// A driver does the same few things through any client.
type driver interface {
	// produce writes to partition 0 and waits for the acknowledgements.
	produce(t testing.TB, addr, topic string, codec record.Codec, records []record.Record)
	// consume returns once it has count records. In a group it then commits and leaves.
	consume(t testing.TB, from source, count int) []record.Record
}

// A source is what a consumer reads.
type source struct {
	addr, topic string
	group       string // if empty, partition 0 is read from offset
	offset      int64
	committed   bool
}

func (s source) isolation() string {
	if s.committed {
		return string(kafka.Committed)
	}
	return string(kafka.Uncommitted)
}

type client struct {
	name string
	driver
	codecs   []record.Codec
	textOnly bool // it takes and prints lines, with the same headers on each
	noEmpty  bool // it reads an empty key or value as null
}

var (
	allCodecs = []record.Codec{record.None, record.Gzip, record.Snappy, record.LZ4, record.Zstd}

	confluent   = scripted{start: python, script: "drive_confluent.py"}
	kafkaPython = scripted{start: python, script: "drive_kafka_python.py"}
	kafkaJS     = scripted{start: node, script: "drive_kafkajs.js"}
)

var clients = []client{
	{name: "java", driver: java{}, codecs: allCodecs},
	{name: "console", driver: console{}, codecs: allCodecs, textOnly: true},
	{name: "kcat", driver: kcat{}, codecs: allCodecs, textOnly: true},
	{name: "confluent-kafka", driver: confluent, codecs: allCodecs},
	{name: "kafka-python", driver: kafkaPython, codecs: allCodecs},
	{name: "kafkajs", driver: kafkaJS, codecs: allCodecs[:record.LZ4]},
	{name: "sarama", driver: saramaGo{version: sarama.DefaultVersion}, codecs: allCodecs},
	{name: "sarama-newest", driver: saramaGo{version: sarama.MaxVersion}, codecs: allCodecs},
	// The first release with zstd, and the first with record batches.
	{name: "sarama-2.1", driver: saramaGo{version: sarama.V2_1_0_0, fixed: true}, codecs: allCodecs},
	{name: "sarama-0.11", driver: saramaGo{version: sarama.V0_11_0_0, fixed: true}, codecs: allCodecs[:record.Zstd]},
	{name: "kafka-go", driver: kafkaGo{}, codecs: allCodecs, noEmpty: true},
	{name: "franz-go", driver: franz{}, codecs: allCodecs},
}

// A consumer stays open, so that a test can interleave several.
type consumer interface {
	// Poll waits briefly, and also returns the partitions owned, in order.
	Poll(t testing.TB) (records []record.Record, owned []int32)
	Commit(t testing.TB)
	Close(t testing.TB)
}

// take polls until it has count records.
func take(t testing.TB, c consumer, count int) (records []record.Record) {
	t.Helper()
	await(t, func() error {
		more, _ := c.Poll(t)
		if records = append(records, more...); len(records) < count {
			return fmt.Errorf("the consumer has %d of %d records, at offsets %v", len(records), count, offsetsOf(records))
		}
		return nil
	})
	return records
}

// drain is a driver's consume, for a client that has a consumer.
func drain(t testing.TB, c consumer, from source, count int) []record.Record {
	t.Helper()
	records := take(t, c, count)
	if from.group != "" {
		c.Commit(t)
	}
	c.Close(t)
	return records
}
