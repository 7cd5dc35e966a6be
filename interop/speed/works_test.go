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

// shrunk is a large count, as -shrink leaves it.
func shrunk(count int) int { return max(2, count / *shrink) }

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
				for _, partitions := range []int{1, 64, shrunk(1000)} {
					if (size > 100 || mode != defaults) && (replicas == 1 || partitions != shrunk(1000) || size > 100) {
						works = append(works, streaming(shape{size, partitions, replicas}, mode))
					}
				}
			}
		}
		// The one partition gets the largest batch that both brokers take by default. The others
		// get that of the Java client's default batch.size.
		works = append(works, readyMade(shape{1 << 10, 1, replicas}, 1000),
			readyMade(shape{1 << 10, 64, replicas}, 16), readyMade(shape{1 << 10, shrunk(1000), replicas}, 16))
	}
	works = append(works, acknowledging(1), acknowledging(64), acknowledging(shrunk(1000)), withSlowSyncs(1), withSlowSyncs(shrunk(1000)))
	for _, s := range []shape{{100, 1, 1}, {1 << 10, 1, 1}, {1 << 10, 64, 1}, {1 << 10, 1, 3}} {
		works = append(works, tailing(s))
	}
	works = slices.Concat(works, sickWorks(), mirrorWorks())
	return append(works,
		catchingUp(shape{100, 1, 1}, 2_000_000), catchingUp(shape{1 << 10, 1, 1}, 400_000), catchingUp(shape{1 << 10, 64, 1}, 400_000),
		kafkasTools(100, 3_000_000), kafkasTools(1<<10, 500_000),
		crowded(shrunk(100)), crowded(shrunk(1000)), crowded(shrunk(10_000)), manyPartitions(shrunk(50_000)), manySegments(shrunk(1000), shrunk(500)),
		newTopicBeside(shrunk(10_000)), replicatedProduceBeside(shrunk(3000)),
		committing(1), committing(32), transacting(1), transacting(16),
		settling("classic", kgo.Balancers(kgo.CooperativeStickyBalancer())), settling("consumer", kgo.ServerSideBalancer()),
		failing("Stopped cleanly", syscall.SIGTERM, 3, false), failing("Killed", syscall.SIGKILL, 3, false),
		failing("Killed, and it was the controller", syscall.SIGKILL, 3, true), failing("Paused", syscall.SIGSTOP, 3, false),
		failing("Killed, with 1 partition", syscall.SIGKILL, 1, false),
		failing(fmt.Sprintf("Killed, with %d partitions", shrunk(1000)), syscall.SIGKILL, shrunk(1000), false),
	)
}

// createTopic makes one with a replica on every node, until the work ends.
func (s *system) createTopic(t *testing.T, partitions int, syncs bool) string {
	admin, settings := kadm.NewClient(s.client(t)), map[string]*string{}
	if !syncs {
		settings["flush.messages"] = new("9223372036854775807")
		if s.name != realKafka { // which does not know the setting
			settings["no.sync"] = new("true")
		}
	}
	topic := rand.Text()
	admin.SetTimeoutMillis(120_000)
	_, err := admin.CreateTopic(bounded(t), int32(partitions), int16(len(s.nodes)), settings, topic)
	must(t, err)
	t.Cleanup(func() {
		defer admin.Close()
		if s.disposable {
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
		defer cancel()
		_, err := admin.DeleteTopic(ctx, topic)
		must(t, err)
		s.awaitQuiet(t)
		s.loadedAt = time.Time{}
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
	const look, busyShare, patience = 200 * time.Millisecond, 0.15, 100 // the share is of a core, for each node
	for range patience {
		before := s.cpuSeconds(t)
		time.Sleep(look)
		if s.cpuSeconds(t)-before <= busyShare*look.Seconds()*float64(len(s.nodes)) {
			return
		}
	}
}

// awaitRest also waits for the checkpoint that kauri takes once its logs have been quiet for 5 s.
func (s *system) awaitRest(t *testing.T) {
	const checkpointDue = 5500 * time.Millisecond
	if s.name == realKafka || s.loadedAt.IsZero() {
		return
	}
	time.Sleep(time.Until(s.loadedAt.Add(checkpointDue)))
	s.awaitQuiet(t)
	s.loadedAt = time.Time{}
}
