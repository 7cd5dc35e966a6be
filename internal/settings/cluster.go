package settings

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Cluster is the settings of membership and replication.
type Cluster struct {
	Voters map[int32]string // addresses by node id
	Join   string           // the address of a node of the cluster to join
	Bound  string           // the HOST:PORT of the listener for other nodes, if one is named

	Session, Heartbeat time.Duration
	MaxLag             time.Duration // replica.lag.time.max.ms
	FetchWait          time.Duration
	FetchBytes         int           // for each partition
	WatermarkInterval  time.Duration // between checkpoints of the high watermarks

	PreferLeaders bool // auto.leader.rebalance.enable
	LeaderCheck   time.Duration

	ScrubInterval       time.Duration
	ScrubBytesPerSecond int64
}

// Join is the setting that makes a new node join a cluster that exists.
const Join = "controller.join"

var clusterTable = []definition[Broker]{
	brokerSetting("controller.quorum.voters", "", "The voters of a new cluster, as ID@HOST:PORT,...",
		field[Broker]{kmsg.ConfigTypeList, setVoters}),
	brokerSetting(Join, "", "The controller address of any node of a cluster that exists, as --join gives it. Kafka has no such setting.",
		text(func(b *Broker) *string { return &b.Cluster.Join })),
	brokerSetting("broker.session.timeout.ms", "2000", "A broker that is silent for this long is fenced, or for a quarter of it if its port is closed. Raft's timeouts are a quarter of it.",
		millis(100, func(b *Broker) *time.Duration { return &b.Cluster.Session })),
	brokerSetting("broker.heartbeat.interval.ms", "200", "How often a broker tells the controller that it is up; at most half of that session.",
		millis(1, func(b *Broker) *time.Duration { return &b.Cluster.Heartbeat })),
	brokerSetting("replica.lag.time.max.ms", "30000", "A follower that has not caught up for this long leaves the ISR.",
		millis(10, func(b *Broker) *time.Duration { return &b.Cluster.MaxLag })),
	brokerSetting("replica.fetch.wait.max.ms", "500", "How long a follower's fetch waits for records; at most half of that lag.",
		millis(1, func(b *Broker) *time.Duration { return &b.Cluster.FetchWait })),
	brokerSetting("replica.fetch.max.bytes", "1048576", "What it asks of each partition.",
		integer(1, func(b *Broker) *int { return &b.Cluster.FetchBytes })),
	brokerSetting("replica.high.watermark.checkpoint.interval.ms", "5000", "How often the high watermarks are saved.",
		millis(1, func(b *Broker) *time.Duration { return &b.Cluster.WatermarkInterval })),
	brokerSetting("auto.leader.rebalance.enable", "true", "Gives partitions back to their preferred leaders.",
		boolean(func(b *Broker) *bool { return &b.Cluster.PreferLeaders })),
	brokerSetting("leader.imbalance.check.interval.seconds", "300", "How often that is done.",
		duration(time.Second, 1, func(b *Broker) *time.Duration { return &b.Cluster.LeaderCheck })),
	brokerSetting("log.scrub.interval.ms", "86400000", "The pause between two checks of every CRC; -1 is never. Kafka has no such setting.",
		millis(-1, func(b *Broker) *time.Duration { return &b.Cluster.ScrubInterval })),
	brokerSetting("log.scrub.bytes.per.second", "8388608", "How fast that check reads. Kafka has no such setting.",
		long(1, func(b *Broker) *int64 { return &b.Cluster.ScrubBytesPerSecond })),
}

func setVoters(b *Broker, text string) error {
	b.Cluster.Voters = map[int32]string{}
	for _, item := range SplitList(text) {
		number, address, _ := strings.Cut(item, "@")
		id, err := strconv.ParseUint(number, 10, 31)
		host, _, ok := parseAddress(address)
		if err != nil || !ok || (Listener{Host: host}).Everywhere() || strings.Contains(host, "/") {
			return fmt.Errorf("%q is not ID@HOST:PORT, with a host that others can reach", item)
		}
		if _, twice := b.Cluster.Voters[int32(id)]; twice {
			return fmt.Errorf("it names node %d twice", id)
		}
		b.Cluster.Voters[int32(id)] = address
	}
	return nil
}

func (c *Cluster) check(static Values) error {
	// A file made for Kafka may give a heartbeat that suits Kafka's longer default session.
	// Such a heartbeat is shortened and not refused, since a more frequent one does no harm.
	if _, given := static["broker.session.timeout.ms"]; !given {
		c.Heartbeat = min(c.Heartbeat, c.Session/2)
	}
	if c.Heartbeat > c.Session/2 {
		return errors.New("broker.heartbeat.interval.ms can be at most half of broker.session.timeout.ms")
	}
	c.FetchWait = min(c.FetchWait, c.MaxLag/2, time.Minute)
	return nil
}
