package kafka

import (
	"crypto/rand"
	"testing"

	"github.com/kauri/kauri/record"
)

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
	return c.open(t, c.consumer("subscribe", topic, Settings{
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
