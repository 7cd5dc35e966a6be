package kafka

import (
	"strconv"
	"testing"
	"time"

	"github.com/kauri/kauri/record"
)

// Isolation is a consumer's isolation.level.
type Isolation string

// Uncommitted includes the records of aborted transactions; Committed does not.
const (
	Uncommitted Isolation = "read_uncommitted"
	Committed   Isolation = "read_committed"
)

// A Client uses Kafka's Java clients on topics of one partition.
type Client struct {
	Addr string
	jvm  *JVM
}

// Client returns a client for the broker at addr.
func (j *JVM) Client(addr string) *Client { return &Client{Addr: addr, jvm: j} }

// CreateTopics creates topics and waits until the broker leads them.
func (c *Client) CreateTopics(t testing.TB, settings Settings, topics ...string) {
	t.Helper()
	c.jvm.must(t, request{Op: "createTopics", Name: c.Addr, Settings: settings, Args: topics})
	for _, topic := range topics {
		c.EndOffset(t, topic)
	}
}

// Configure changes a topic's settings. The broker applies them soon after.
func (c *Client) Configure(t testing.TB, topic string, settings Settings) {
	t.Helper()
	c.jvm.must(t, request{Op: "configureTopic", Name: c.Addr, Topic: topic, Settings: settings})
}

// EndOffset returns the topic's high watermark.
func (c *Client) EndOffset(t testing.TB, topic string) int64 {
	t.Helper()
	return c.jvm.must(t, c.consumer("endOffset", topic, nil)).Numbers[0]
}

// Consume reads a topic from start to end.
func (c *Client) Consume(t testing.TB, topic string, isolation Isolation) []record.Record {
	t.Helper()
	records, err := c.TryConsume(t, topic, isolation)
	if err != nil {
		t.Fatalf("consuming %s, after %d records: %v", topic, len(records), err)
	}
	return records
}

// TryConsume is [Client.Consume] for a topic that may be unreadable. It returns
// the consumer's exception and the records before it.
func (c *Client) TryConsume(t testing.TB, topic string, isolation Isolation) ([]record.Record, error) {
	t.Helper()
	r, err := c.jvm.call(t, c.consumer("consume", topic, Settings{"isolation.level": string(isolation)}))
	return toRecords(r.Records), err
}

// RecordsAt seeks to each offset and returns the first record found from there.
func (c *Client) RecordsAt(t testing.TB, topic string, offsets []int64) []record.Record {
	t.Helper()
	// One batch a fetch, so that each answer comes from a lookup in the broker.
	q := c.consumer("recordsAt", topic, Settings{"max.partition.fetch.bytes": "1"})
	q.Numbers = offsets
	return toRecords(c.jvm.must(t, q).Records)
}

// OffsetsAt returns for each time the lowest offset stamped then or later, or
// else the end offset.
func (c *Client) OffsetsAt(t testing.TB, topic string, times []time.Time) []int64 {
	t.Helper()
	q := c.consumer("offsetsAt", topic, nil)
	for _, at := range times {
		q.Numbers = append(q.Numbers, at.UnixMilli())
	}
	return c.jvm.must(t, q).Numbers
}

// Console returns what kafka-console-consumer.sh prints for a whole topic: a
// line per record with time, offset, headers, key and value, parted by tabs.
func (c *Client) Console(t testing.TB, topic string, isolation Isolation) string {
	t.Helper()
	// The tool cannot stop at the end of a log, other than by waiting there.
	count := len(c.Consume(t, topic, isolation))
	out := c.jvm.Tool(t, "org.apache.kafka.tools.consumer.ConsoleConsumer",
		"--bootstrap-server", c.Addr, "--topic", topic, "--partition", "0", "--offset", "earliest",
		"--isolation-level", string(isolation), "--max-messages", strconv.Itoa(count),
		"--consumer-property", "fetch.max.wait.ms=5",
		"--property", "print.timestamp=true", "--property", "print.offset=true",
		"--property", "print.headers=true", "--property", "print.key=true")
	if out.Status != 0 {
		t.Fatalf("console consumer on %s: status %d: %s", topic, out.Status, out.Stderr)
	}
	return out.Stdout
}

func (c *Client) consumer(op, topic string, settings Settings) request {
	return request{Op: op, Topic: topic, Settings: Settings{
		"bootstrap.servers":   c.Addr,
		"auto.offset.reset":   "none",
		"fetch.max.wait.ms":   "5",
		"retry.backoff.ms":    "10",
		"enable.metrics.push": "false",
	}.with(settings)}
}
