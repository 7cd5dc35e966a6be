package settings

import (
	"errors"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// An InternalTopic is how a coordinator's topic is made.
type InternalTopic struct{ Partitions, Replicas, SegmentBytes int }

// Groups is the settings of consumer groups.
type Groups struct {
	Topic InternalTopic

	MinSession, MaxSession time.Duration
	InitialDelay           time.Duration
	MaxSize                int

	ConsumerSession, ConsumerHeartbeat time.Duration
	MaxConsumerSize                    int
	Assignors                          []string

	RetentionCheck    time.Duration
	MaxOffsetMetadata int
}

// Transactions is the settings of transactions.
type Transactions struct {
	Topic      InternalTopic
	MinInSync  int
	MaxTimeout time.Duration
}

func (b *Broker) coordinatorTable() []definition {
	return []definition{
		setting("offsets.topic.num.partitions", "50", integer(&b.Groups.Topic.Partitions, 1), "The partitions that __consumer_offsets is made with."),
		setting("offsets.topic.replication.factor", "3", integer(&b.Groups.Topic.Replicas, 1), "Its replicas, as far as there are brokers."),
		setting("offsets.topic.segment.bytes", "104857600", integer(&b.Groups.Topic.SegmentBytes, 1<<20), "Its segment.bytes."),
		setting("offsets.retention.minutes", "10080", duration(&b.Expiry.Offsets, time.Minute, 1),
			"How long offsets outlive their last commit and their group's last member."),
		setting("offsets.retention.check.interval.ms", "600000", millis(&b.Groups.RetentionCheck, 1), "How often those are looked for."),
		setting("offset.metadata.max.bytes", "4096", bounded(&b.Groups.MaxOffsetMetadata, 0, 1<<15-1),
			"The most metadata that goes with an offset; at most 32,767."),

		setting("group.min.session.timeout.ms", "6000", millis(&b.Groups.MinSession, 0), "The shortest session that a classic member may ask for."),
		setting("group.max.session.timeout.ms", "1800000", millis(&b.Groups.MaxSession, 1), "The longest."),
		setting("group.initial.rebalance.delay.ms", "3000", millis(&b.Groups.InitialDelay, 0), "How long an empty classic group waits for more members."),
		setting("group.max.size", "10000", integer(&b.Groups.MaxSize, 1), "The most members of a classic group."),
		setting("group.consumer.session.timeout.ms", "45000", millis(&b.Groups.ConsumerSession, 1), "The session of a member under the consumer protocol."),
		setting("group.consumer.heartbeat.interval.ms", "5000", millis(&b.Groups.ConsumerHeartbeat, 1), "How often it is told to heartbeat."),
		setting("group.consumer.max.size", "10000", integer(&b.Groups.MaxConsumerSize, 1), "The most members of such a group."),
		setting("group.consumer.assignors", "uniform,range,roundrobin", parsed(kmsg.ConfigTypeList, &b.Groups.Assignors, parseAssignors),
			"The assignors that it may name. The first is the default."),

		setting("transaction.state.log.num.partitions", "50", integer(&b.Transactions.Topic.Partitions, 1),
			"The partitions that __transaction_state is made with."),
		setting("transaction.state.log.replication.factor", "3", integer(&b.Transactions.Topic.Replicas, 1), "Its replicas, as far as there are brokers."),
		setting("transaction.state.log.segment.bytes", "104857600", integer(&b.Transactions.Topic.SegmentBytes, 1<<20), "Its segment.bytes."),
		setting("transaction.state.log.min.isr", "1", integer(&b.Transactions.MinInSync, 1),
			"Its min.insync.replicas, if above 1. Otherwise the broker's holds, also once the cluster has grown."),
		setting("transaction.max.timeout.ms", "900000", millis(&b.Transactions.MaxTimeout, 1),
			"The longest that a producer may let a transaction stay open."),
		setting("transactional.id.expiration.ms", "604800000", millis(&b.Expiry.TransactionalIDs, 1), "How long an unused transactional id is remembered."),
	}
}

func parseAssignors(text string) ([]string, error) {
	items := SplitList(text)
	if items == nil {
		return nil, errors.New("it must name an assignor")
	}
	for i, item := range items {
		// Kafka 3.x names its own assignors by their classes.
		if class, builtIn := strings.CutPrefix(item, "org.apache.kafka.coordinator.group.assignor."); builtIn {
			items[i] = strings.TrimSuffix(class, "Assignor")
		}
	}
	return pickEach(items, "uniform", "range", "roundrobin")
}

func (g *Groups) check() error {
	switch {
	case g.MinSession > g.MaxSession:
		return errors.New("group.min.session.timeout.ms cannot be above group.max.session.timeout.ms")
	case g.ConsumerHeartbeat >= g.ConsumerSession:
		return errors.New("group.consumer.heartbeat.interval.ms must be below group.consumer.session.timeout.ms")
	}
	return nil
}
