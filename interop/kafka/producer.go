package kafka

import (
	"crypto/rand"
	"testing"

	"github.com/kauri/kauri/record"
)

// A Producer is Kafka's Java producer, writing to one topic.
type Producer struct {
	client      *Client
	name, topic string
}

// Producer opens a producer, which is transactional if settings has a
// transactional.id. Close it before its broker stops.
func (c *Client) Producer(t testing.TB, topic string, settings Settings) *Producer {
	t.Helper()
	p := &Producer{client: c, name: rand.Text(), topic: topic}
	c.jvm.must(t, request{Op: "openProducer", Name: p.name, Settings: Settings{
		"bootstrap.servers":   c.Addr,
		"linger.ms":           "60000", // so only Send's flush ends a batch
		"batch.size":          "1048576",
		"retry.backoff.ms":    "10",
		"enable.metrics.push": "false",
	}.with(settings)})
	return p
}

// Send writes records as one batch and waits for the acknowledgement. The
// producer stamps those with a zero timestamp.
func (p *Producer) Send(t testing.TB, records ...record.Record) {
	t.Helper()
	p.client.jvm.must(t, request{Op: "send", Name: p.name, Topic: p.topic, Records: toEntries(records)})
}

// TrySend is [Producer.Send] to any topic. It returns the producer's exception.
func (p *Producer) TrySend(t testing.TB, topic string, records ...record.Record) error {
	t.Helper()
	_, err := p.client.jvm.call(t, request{Op: "send", Name: p.name, Topic: topic, Records: toEntries(records)})
	return err
}

// SendOffsets adds the positions of a group's member to the transaction.
func (p *Producer) SendOffsets(t testing.TB, member *Consumer) {
	t.Helper()
	p.client.jvm.must(t, request{Op: "sendOffsets", Name: p.name, Args: []string{member.name}})
}

// Begin starts a transaction.
func (p *Producer) Begin(t testing.TB) {
	t.Helper()
	p.client.jvm.must(t, request{Op: "begin", Name: p.name})
}

// End commits or aborts the transaction, and waits for its marker, which the
// broker writes only after it has answered. Nothing else may write meanwhile.
func (p *Producer) End(t testing.TB, commit bool) {
	t.Helper()
	before := p.client.EndOffset(t, p.topic)
	check(t, p.TryEnd(t, commit))
	Await(t, "a transaction's marker", func() bool { return p.client.EndOffset(t, p.topic) > before })
}

// TryEnd commits or aborts the transaction, without waiting for its markers.
// It returns the producer's exception.
func (p *Producer) TryEnd(t testing.TB, commit bool) error {
	t.Helper()
	op := "abort"
	if commit {
		op = "commit"
	}
	_, err := p.client.jvm.call(t, request{Op: op, Name: p.name})
	return err
}

// Close closes the producer.
func (p *Producer) Close(t testing.TB) {
	t.Helper()
	p.client.jvm.must(t, request{Op: "closeProducer", Name: p.name})
}
