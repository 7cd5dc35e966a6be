package clients_test

import (
	"testing"
)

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
