package sim

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/internal/testing/workload"
)

const (
	clientPort, peerPort = 9092, 9093
	founders             = 3
	defaultMaxLag        = 30 * time.Second
)

// dice make the seed's choices. They are for one goroutine.
type dice struct{ *rand.Rand }

// split returns dice for another goroutine, so that its choices do not depend on the scheduler.
func (d dice) split() dice { return dice{rand.New(rand.NewPCG(d.Uint64(), 0))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) between(least, most time.Duration) time.Duration {
	return (least + time.Duration(d.Int64N(int64(most-least)))).Round(time.Microsecond)
}

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// chooseSettings returns what all nodes share. Whatever runs at intervals
// runs often, so that faults meet it.
func (s *simulation) chooseSettings(d dice) map[string]string {
	settings := map[string]string{
		"auto.create.topics.enable":               "false",
		"group.consumer.heartbeat.interval.ms":    "2000",
		"group.consumer.session.timeout.ms":       "6000",
		"group.initial.rebalance.delay.ms":        "0",
		"journal.bytes":                           oneOf(d, "262144", "1048576"),
		"leader.imbalance.check.interval.seconds": oneOf(d, "5", "30", "300"),
		"log.cleaner.backoff.ms":                  oneOf(d, "1000", "3000"),
		"log.cleaner.dedupe.buffer.size":          "1048576",
		"log.retention.check.interval.ms":         oneOf(d, "1000", "3000"),
		"log.scrub.interval.ms":                   oneOf(d, "5000", "15000"),
		"log.segment.bytes":                       oneOf(d, "4096", "16384", "1048576"),
		"offsets.topic.num.partitions":            oneOf(d, "1", "2"),
		"transaction.state.log.num.partitions":    "1",
	}
	s.maxLag, s.defaultTimeouts = defaultMaxLag, d.oneIn(2)
	if !s.defaultTimeouts {
		s.maxLag = oneOf(d, 2*time.Second, 4*time.Second, 8*time.Second)
		settings["replica.lag.time.max.ms"] = fmt.Sprint(s.maxLag.Milliseconds())
		settings["broker.session.timeout.ms"] = oneOf(d, "1000", "2000")
		settings["replica.high.watermark.checkpoint.interval.ms"] = oneOf(d, "500", "60000")
		settings["replica.fetch.max.bytes"] = oneOf(d, "512", "1048576")
	}
	return settings
}

// producerOptions have the producers soon give up on a silent node, so that a pause is the cluster's and not
// theirs. franz-go's request for metadata can queue behind each of its retries to such a node.
var producerOptions = []kgo.Opt{kgo.ProduceRequestTimeout(500 * time.Millisecond), kgo.RequestTimeoutOverhead(100 * time.Millisecond)}

// buildCluster makes the network, the clients' way into it, and the nodes, which are down.
func (s *simulation) buildCluster(d dice) {
	size, shared := oneOf(d, 3, 3, 3, 3, 4, 5), s.chooseSettings(d)
	s.network = newNetwork(oneOf(d, 100*time.Microsecond, time.Millisecond, 4*time.Millisecond))
	s.clients = &workload.Clients{Poll: 250 * time.Millisecond, Patience: healingTime, Options: []kgo.Opt{
		kgo.Dialer(dialWithin(100*time.Millisecond, &sockets{network: s.network, host: clientHost})),
		kgo.RequestTimeoutOverhead(8 * time.Second), kgo.ProduceRequestTimeout(8 * time.Second), // for slow disks
		// A leader that is cut off from the other nodes goes on answering fetches, with nothing new. As
		// with Kafka, its consumers move on only when they refresh their metadata.
		kgo.MetadataMaxAge(10 * time.Second),
		// A client asks seldom while nothing changes, since requests are what a simulation's time goes to.
		kgo.RetryBackoffFn(func(int) time.Duration { return 200 * time.Millisecond }), kgo.MetadataMinAge(200 * time.Millisecond),
		kgo.HeartbeatInterval(2 * time.Second), kgo.FetchMaxWait(2 * time.Second),
		kgo.DisableClientMetrics(), kgo.WithLogger(clientLog{s.story}),
	}}
	var controllers []string
	for id := host(1); id <= host(size); id++ {
		controllers = append(controllers, fmt.Sprintf("%d@%s", id, id.address(peerPort)))
		n := &node{simulation: s, id: id, settings: maps.Clone(shared), disk: newDisk(), holds: 1}
		n.syncTime = oneOf(d, 200*time.Microsecond, 2*time.Millisecond, 8*time.Millisecond)
		n.settings["node.id"], n.settings["listeners"] = fmt.Sprint(id), fmt.Sprint("PLAINTEXT://", id.address(clientPort))
		s.nodes, s.clients.Addresses = append(s.nodes, n), append(s.clients.Addresses, id.address(clientPort).String())
	}
	for _, n := range s.nodes {
		n.settings["controller.quorum.voters"] = strings.Join(controllers[:founders], ",")
		if n.id > founders {
			n.settings["controller.quorum.voters"], n.settings["controller.join"] = strings.Join(controllers, ","), host(1).address(peerPort).String()
		}
	}
	s.story.tell("seed %d: %d nodes, with %v", s.story.seed, size, shared)
}
