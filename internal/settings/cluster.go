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

func (c *Cluster) table() []definition {
	return []definition{
		setting("controller.quorum.voters", "", parsed(kmsg.ConfigTypeList, &c.Voters, parseVoters), "The voters of a new cluster, as ID@HOST:PORT,..."),
		setting(Join, "", text(&c.Join), "The controller address of any node of a cluster that exists, as --join gives it. Kafka has no such setting."),
		setting("broker.session.timeout.ms", "2000", millis(&c.Session, 100),
			"A broker that is silent for this long is fenced, or for a quarter of it if its port is closed. Raft's timeouts are a quarter of it."),
		setting("broker.heartbeat.interval.ms", "200", millis(&c.Heartbeat, 1),
			"How often a broker tells the controller that it is up; at most half of that session."),
		setting("replica.lag.time.max.ms", "30000", millis(&c.MaxLag, 10), "A follower that has not caught up for this long leaves the ISR."),
		setting("replica.fetch.wait.max.ms", "500", millis(&c.FetchWait, 1), "How long a follower's fetch waits for records; at most half of that lag."),
		setting("replica.fetch.max.bytes", "1048576", integer(&c.FetchBytes, 1), "What it asks of each partition."),
		setting("replica.high.watermark.checkpoint.interval.ms", "5000", millis(&c.WatermarkInterval, 1), "How often the high watermarks are saved."),
		setting("auto.leader.rebalance.enable", "true", boolean(&c.PreferLeaders), "Gives partitions back to their preferred leaders."),
		setting("leader.imbalance.check.interval.seconds", "300", duration(&c.LeaderCheck, time.Second, 1), "How often that is done."),
		setting("log.scrub.interval.ms", "86400000", millis(&c.ScrubInterval, -1),
			"The pause between two checks of every CRC; -1 is never. Kafka has no such setting."),
		setting("log.scrub.bytes.per.second", "8388608", long(&c.ScrubBytesPerSecond, 1), "How fast that check reads. Kafka has no such setting."),
	}
}

func parseVoters(text string) (map[int32]string, error) {
	voters := map[int32]string{}
	for _, item := range SplitList(text) {
		number, address, _ := strings.Cut(item, "@")
		id, err := strconv.ParseUint(number, 10, 31)
		host, _, ok := parseAddress(address)
		if err != nil || !ok || (Listener{Host: host}).Everywhere() || strings.Contains(host, "/") {
			return nil, fmt.Errorf("%q is not ID@HOST:PORT, with a host that others can reach", item)
		}
		if _, twice := voters[int32(id)]; twice {
			return nil, fmt.Errorf("it names node %d twice", id)
		}
		voters[int32(id)] = address
	}
	return voters, nil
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
