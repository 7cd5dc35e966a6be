package clients_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/kauri/kauri/record"
)

// librdkafka sends plain batches, without a word, to a broker that does not list
// the old versions it looks for. Hence the look at the files.
func TestProduceAndConsume(t *testing.T) {
	b := startBroker(t)
	for _, c := range clients {
		t.Run(c.name, func(t *testing.T) {
			topic := b.createTopic(t, "topic", 1)
			var stored []record.Record
			seen := 0
			for _, codec := range c.codecs {
				sent := c.workload(codec.String())
				c.produce(t, b.addr, topic, codec, sent)

				batches := slices.Concat(b.segments(t, topic)...)[seen:]
				seen += len(batches)
				for _, batch := range batches {
					if batch.Codec() != codec {
						t.Errorf("the batch at offset %d is stored as %v, want %v", batch.BaseOffset(), batch.Codec(), codec)
					}
				}
				added := recordsIn(t, batches)
				same(t, "records stored as "+codec.String(), contents(sent), contents(added))
				stored = append(stored, added...)
			}
			got := c.consume(t, source{addr: b.addr, topic: topic}, len(stored))
			same(t, "records consumed", whole(stored), whole(got))
		})
	}
}

func (c client) workload(prefix string) []record.Record {
	// The long value spans several blocks of snappy and lz4.
	records := append(series(prefix, 50), text("long", strings.Repeat("a tall tree ", 12_000)), text("māori", "kauri 🌲"))
	if c.textOnly {
		return records
	}
	if !c.noEmpty {
		records = append(records, record.Record{Key: []byte{}, Value: []byte{}, Headers: headers})
	}
	binary := []byte{0, 0xff, '\n', 0x80}
	return append(records,
		record.Record{Value: []byte("no key"), Headers: headers},
		record.Record{Key: []byte("no value"), Headers: headers},
		record.Record{Key: binary, Value: binary, Headers: append([]record.Header{{Key: "binary", Value: binary}}, headers...)},
		record.Record{Key: []byte("no headers"), Value: headers[1].Value},
	)
}

// librdkafka goes on with its sequence in the new topic, and takes a refusal for fatal.
func TestAnIdempotentLibrdkafkaProducerOutlivesItsTopic(t *testing.T) {
	_, b := startCluster(t)
	topic := nameFor(t, "t")
	producer := startScript(t, python(t, "drive_idempotent.py"))
	producer.must(t, request{Op: "open_producer", Addr: b.addr})
	for range 2 {
		_, err := b.admin.CreateTopic(bounded(t), 1, 3, nil, topic)
		check(t, err)
		b.awaitTopic(t, topic, 1)
		records := series("k", 10)
		check(t, producer.TrySend(t, topic, records...))
		same(t, "records", contents(records), contents(confluent.consume(t, source{addr: b.addr, topic: topic}, len(records))))
		_, err = b.admin.DeleteTopic(bounded(t), topic)
		check(t, err)
	}
}
