package kafka

import (
	"crypto/rand"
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
	Check(t, p.TryEnd(t, commit))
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

// A Consumer is Kafka's Java consumer, reading one topic. Close it before its
// broker stops.
type Consumer struct {
	jvm  *JVM
	name string
}

// Assign opens a consumer of partition 0 at an offset, outside any group.
func (c *Client) Assign(t testing.TB, topic string, from int64, settings Settings) *Consumer {
	t.Helper()
	q := c.consumer("assign", topic, settings)
	q.Numbers = []int64{from}
	return c.open(t, q)
}

// Subscribe opens a member of a group. It commits only when told to, and
// starts at the beginning of a partition that has no commit.
func (c *Client) Subscribe(t testing.TB, topic, group string, settings Settings) *Consumer {
	t.Helper()
	return c.member(t, "subscribe", topic, group, settings)
}

// SubscribeCommitting is [Client.Subscribe] for a member that also commits all that
// Poll has returned before it gives up its partitions, as in a rebalance or at Close.
func (c *Client) SubscribeCommitting(t testing.TB, topic, group string, settings Settings) *Consumer {
	t.Helper()
	return c.member(t, "subscribeCommitting", topic, group, settings)
}

func (c *Client) member(t testing.TB, op, topic, group string, settings Settings) *Consumer {
	t.Helper()
	return c.open(t, c.consumer(op, topic, Settings{
		"group.id":           group,
		"enable.auto.commit": "false",
		"auto.offset.reset":  "earliest",
	}.with(settings)))
}

func (c *Client) open(t testing.TB, q request) *Consumer {
	t.Helper()
	q.Name = rand.Text()
	c.jvm.must(t, q)
	return &Consumer{jvm: c.jvm, name: q.Name}
}

// Poll waits briefly for records. It also returns the partitions that the
// consumer then owns, in order. A rebalance needs every member to poll.
func (c *Consumer) Poll(t testing.TB) (records []record.Record, owned []int32) {
	t.Helper()
	r := c.jvm.must(t, request{Op: "poll", Name: c.name})
	for _, partition := range r.Numbers {
		owned = append(owned, int32(partition))
	}
	return toRecords(r.Records), owned
}

// Commit commits all that Poll has returned.
func (c *Consumer) Commit(t testing.TB) {
	t.Helper()
	c.jvm.must(t, request{Op: "commitOffsets", Name: c.name})
}

// Close leaves the group and closes the consumer, if it is open.
func (c *Consumer) Close(t testing.TB) {
	t.Helper()
	c.jvm.must(t, request{Op: "closeConsumer", Name: c.name})
}
