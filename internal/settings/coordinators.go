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

var coordinatorTable = []definition[Broker]{
	brokerSetting("offsets.topic.num.partitions", "50", "The partitions that __consumer_offsets is made with.",
		integer(1, func(b *Broker) *int { return &b.Groups.Topic.Partitions })),
	brokerSetting("offsets.topic.replication.factor", "3", "Its replicas, as far as there are brokers.",
		integer(1, func(b *Broker) *int { return &b.Groups.Topic.Replicas })),
	brokerSetting("offsets.topic.segment.bytes", "104857600", "Its segment.bytes.",
		integer(1<<20, func(b *Broker) *int { return &b.Groups.Topic.SegmentBytes })),
	brokerSetting("offsets.retention.minutes", "10080", "How long offsets outlive their last commit and their group's last member.",
		duration(time.Minute, 1, func(b *Broker) *time.Duration { return &b.Expiry.Offsets })),
	brokerSetting("offsets.retention.check.interval.ms", "600000", "How often those are looked for.",
		millis(1, func(b *Broker) *time.Duration { return &b.Groups.RetentionCheck })),
	brokerSetting("offset.metadata.max.bytes", "4096", "The most metadata that goes with an offset; at most 32,767.",
		bounded(0, 1<<15-1, func(b *Broker) *int { return &b.Groups.MaxOffsetMetadata })),

	brokerSetting("group.min.session.timeout.ms", "6000", "The shortest session that a classic member may ask for.",
		millis(0, func(b *Broker) *time.Duration { return &b.Groups.MinSession })),
	brokerSetting("group.max.session.timeout.ms", "1800000", "The longest.",
		millis(1, func(b *Broker) *time.Duration { return &b.Groups.MaxSession })),
	brokerSetting("group.initial.rebalance.delay.ms", "3000", "How long an empty classic group waits for more members.",
		millis(0, func(b *Broker) *time.Duration { return &b.Groups.InitialDelay })),
	brokerSetting("group.max.size", "10000", "The most members of a classic group.",
		integer(1, func(b *Broker) *int { return &b.Groups.MaxSize })),
	brokerSetting("group.consumer.session.timeout.ms", "45000", "The session of a member under the consumer protocol.",
		millis(1, func(b *Broker) *time.Duration { return &b.Groups.ConsumerSession })),
	brokerSetting("group.consumer.heartbeat.interval.ms", "5000", "How often it is told to heartbeat.",
		millis(1, func(b *Broker) *time.Duration { return &b.Groups.ConsumerHeartbeat })),
	brokerSetting("group.consumer.max.size", "10000", "The most members of such a group.",
		integer(1, func(b *Broker) *int { return &b.Groups.MaxConsumerSize })),
	brokerSetting("group.consumer.assignors", "uniform,range,roundrobin", "The assignors that it may name. The first is the default.",
		field[Broker]{kmsg.ConfigTypeList, setAssignors}),

	brokerSetting("transaction.state.log.num.partitions", "50", "The partitions that __transaction_state is made with.",
		integer(1, func(b *Broker) *int { return &b.Transactions.Topic.Partitions })),
	brokerSetting("transaction.state.log.replication.factor", "3", "Its replicas, as far as there are brokers.",
		integer(1, func(b *Broker) *int { return &b.Transactions.Topic.Replicas })),
	brokerSetting("transaction.state.log.segment.bytes", "104857600", "Its segment.bytes.",
		integer(1<<20, func(b *Broker) *int { return &b.Transactions.Topic.SegmentBytes })),
	brokerSetting("transaction.state.log.min.isr", "1", "Its min.insync.replicas, if above 1. Otherwise the broker's holds, also once the cluster has grown.",
		integer(1, func(b *Broker) *int { return &b.Transactions.MinInSync })),
	brokerSetting("transaction.max.timeout.ms", "900000", "The longest that a producer may let a transaction stay open.",
		millis(1, func(b *Broker) *time.Duration { return &b.Transactions.MaxTimeout })),
	brokerSetting("transactional.id.expiration.ms", "604800000", "How long an unused transactional id is remembered.",
		millis(1, func(b *Broker) *time.Duration { return &b.Expiry.TransactionalIDs })),
}

func setAssignors(b *Broker, text string) error {
	if SplitList(text) == nil {
		return errors.New("it must name an assignor")
	}
	known := []string{"uniform", "range", "roundrobin"}
	for _, item := range SplitList(text) {
		// Kafka 3.x names its own assignors by their classes.
		if class, builtIn := strings.CutPrefix(item, "org.apache.kafka.coordinator.group.assignor."); builtIn {
			item = strings.TrimSuffix(class, "Assignor")
		}
		picked, err := pick(item, known...)
		if err != nil {
			return err
		}
		b.Groups.Assignors = append(b.Groups.Assignors, known[picked])
	}
	return nil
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
