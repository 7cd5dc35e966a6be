//go:build linux

package speed

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const turnTime = 1500 * time.Millisecond

func allWorks() (works []work) {
	works = append(works, work{section: "start", name: "A new node", nodes: 1, setUp: func(t *testing.T, s *system) func() figures {
		time.Sleep(2 * time.Second)
		idle := s.residentMiB(t)
		return func() figures {
			return figures{"ms to the first acknowledgement": millis(s.firstAck), "idle MiB": idle}
		}
	}})
	for _, replicas := range []int{1, 3} {
		for _, mode := range []syncMode{neitherSyncs, bothSync, defaults} {
			for _, size := range []int{1 << 10, 100} {
				for _, partitions := range []int{1, 64, 1000} {
					if (size > 100 || mode != defaults) && (replicas == 1 || partitions < 1000 || size > 100) {
						works = append(works, streaming(shape{size, partitions, replicas}, mode))
					}
				}
			}
		}
	}
	for _, s := range []shape{{100, 1, 1}, {1 << 10, 1, 1}, {1 << 10, 64, 1}, {1 << 10, 1, 3}} {
		works = append(works, tailing(s))
	}
	return append(works,
		catchingUp(shape{100, 1, 1}, 2_000_000), catchingUp(shape{1 << 10, 1, 1}, 400_000), catchingUp(shape{1 << 10, 64, 1}, 400_000),
		kafkasTools(100, 3_000_000), kafkasTools(1<<10, 500_000),
		crowded(100), crowded(1000), crowded(10_000), committing(1), committing(32), transacting(1), transacting(16),
		settling("classic", kgo.Balancers(kgo.CooperativeStickyBalancer())), settling("consumer", kgo.ServerSideBalancer()),
		failing("Stopped cleanly", syscall.SIGTERM, 3, false), failing("Killed", syscall.SIGKILL, 3, false),
		failing("Killed, and it was the controller", syscall.SIGKILL, 3, true), failing("Paused", syscall.SIGSTOP, 3, false),
		failing("Killed, with 1,000 partitions", syscall.SIGKILL, 1000, false),
	)
}

// createTopic makes one with a replica on every node, until the work ends.
func (s *system) createTopic(t *testing.T, partitions int, syncs bool) string {
	admin, settings := kadm.NewClient(s.client(t)), map[string]*string{}
	if !syncs {
		settings["flush.messages"] = new("9223372036854775807")
		if s.name != "Kafka" { // which does not know the setting
			settings["no.sync"] = new("true")
		}
	}
	topic := rand.Text()
	admin.SetTimeoutMillis(120_000)
	_, err := admin.CreateTopic(bounded(t), int32(partitions), int16(len(s.nodes)), settings, topic)
	must(t, err)
	t.Cleanup(func() {
		defer admin.Close()
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
		defer cancel()
		_, err := admin.DeleteTopic(ctx, topic)
		must(t, err)
		s.awaitQuiet(t)
	})
	s.awaitInSync(t, topic)
	return topic
}

// awaitInSync also waits until every leader answers.
func (s *system) awaitInSync(t *testing.T, topic string) (partitions []kadm.PartitionDetail) {
	admin := kadm.NewClient(s.client(t))
	defer admin.Close()
	for ctx := bounded(t); ; time.Sleep(50 * time.Millisecond) {
		must(t, ctx.Err())
		topics, err := admin.ListTopics(ctx, topic)
		ends, endErr := admin.ListEndOffsets(ctx, topic)
		if partitions = topics[topic].Partitions.Sorted(); errors.Join(err, endErr, topics.Error(), ends.Error()) == nil && len(partitions) > 0 &&
			!slices.ContainsFunc(partitions, func(p kadm.PartitionDetail) bool { return len(p.ISR) < len(s.nodes) }) {
			return partitions
		}
	}
}

// awaitQuiet keeps one system's aftermath, such as deleting or compiling, out of the other's turn.
func (s *system) awaitQuiet(t *testing.T) {
	const look, busyShare, patience = 200 * time.Millisecond, 0.15, 100
	for range patience {
		before := s.cpuSeconds(t)
		time.Sleep(look)
		if s.cpuSeconds(t)-before <= busyShare*look.Seconds() {
			return
		}
	}
}

// crowded has a node of its own, with 4,096 file descriptors, and writes to each of its partitions.
func crowded(partitions int) work {
	return work{section: "partitions", name: fmt.Sprint(partitions), nodes: 1, oursOnly: true, noWarmUp: true, setUp: func(t *testing.T, _ *system) func() figures {
		s := startKauri(t, 1, "sh", "-c", `ulimit -n 4096 && exec "$@"`, "sh")
		n, began := s.nodes[0], time.Now()
		st := newStream(t, s, shape{100, partitions, 1}, defaults)
		creating := time.Since(began)

		// restart times an acknowledgement from the last partition, and then the end offset of every one.
		restart := func(signal syscall.Signal) (stopped, first, all float64) {
			st.producer().Close()
			began := time.Now()
			n.stop(signal)
			stopped, began = millis(time.Since(began)), time.Now()
			n.start(t)
			n.awaitListener(t)
			client := s.client(t, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.DefaultProduceTopic(st.topic))
			defer client.Close()
			must(t, client.ProduceSync(bounded(t), st.nextRecord()).FirstErr())
			first = millis(time.Since(began))
			ends, err := kadm.NewClient(client).ListEndOffsets(bounded(t), st.topic)
			must(t, err)
			must(t, ends.Error())
			return stopped, first, millis(time.Since(began))
		}
		return func() figures {
			const idleTime = 5 * time.Second
			f := figures{"ms to create": millis(creating)}
			f["ms to stop"], f["ms to serve after a stop"], f["ms to serve all after a stop"] = restart(syscall.SIGTERM)
			_, f["ms to serve after a kill"], f["ms to serve all after a kill"] = restart(syscall.SIGKILL)
			st.producer().Close()
			st.catchUp(figures{})
			f["resident MiB"] = s.residentMiB(t)
			cpu := s.cpuSeconds(t)
			time.Sleep(idleTime)
			f["% of a core when idle"] = 100 * (s.cpuSeconds(t) - cpu) / idleTime.Seconds()
			return f
		}
	}}
}
