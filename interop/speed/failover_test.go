//go:build linux

package speed

import (
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func describeQuorum() *kmsg.DescribeQuorumRequest {
	return &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)},
	}}
}

func (s *system) controller(t *testing.T, client *kgo.Client) int32 {
	quorum, err := describeQuorum().RequestWith(bounded(t), client)
	must(t, err)
	return quorum.Topics[0].Partitions[0].LeaderID
}

// awaitPreferredLeaders leaves each node leading its third.
func (s *system) awaitPreferredLeaders(t *testing.T, admin *kadm.Client, topic string) {
	for ctx := bounded(t); slices.ContainsFunc(s.awaitInSync(t, topic), func(p kadm.PartitionDetail) bool { return p.Leader != p.Replicas[0] }); {
		_, _ = admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, nil) // the next look tells
		must(t, ctx.Err())
		time.Sleep(200 * time.Millisecond)
	}
	s.awaitQuiet(t)
}

// handOver makes a node the leader of a topic's first partition.
func (s *system) handOver(t *testing.T, admin *kadm.Client, topic string, leader int32) {
	var move kadm.AlterPartitionAssignmentsReq
	move.Assign(topic, 0, []int32{leader, leader%3 + 1, (leader+1)%3 + 1})
	moved, err := admin.AlterPartitionAssignments(bounded(t), move)
	must(t, err)
	must(t, moved.Error())
	for ctx := bounded(t); s.awaitInSync(t, topic)[0].Leader != leader; s.awaitPreferredLeaders(t, admin, topic) {
		must(t, ctx.Err())
	}
}

// failing signals a node while records go round all partitions, and gives the longest wait for an
// acknowledgement. Both brokers have their defaults. The client gives a silent broker 0.6 s.
func failing(name string, signal syscall.Signal, partitions int, controller bool) work {
	const rate = 2000
	return work{section: "failover", name: name, nodes: 3, noWarmUp: true, setUp: func(t *testing.T, s *system) func() figures {
		st, client := newStream(t, s, shape{100, partitions, 3}, defaults), s.client(t)
		t.Cleanup(client.Close)
		return func() figures {
			s.awaitPreferredLeaders(t, kadm.NewClient(client), st.topic)
			id := s.controller(t, client)
			if !controller {
				id = id%3 + 1
			}
			victim := s.nodes[id-1]
			if partitions == 1 {
				s.handOver(t, kadm.NewClient(client), st.topic, id)
			}
			// The client's request for metadata may queue behind a dozen greetings to a paused broker, each of which takes the overhead.
			// Once Kafka's short listen queue is full, each takes the dial's timeout instead.
			const greeting = 100 * time.Millisecond
			producer := st.producer(kgo.ProducerLinger(0), kgo.ProduceRequestTimeout(500*time.Millisecond), kgo.RequestTimeoutOverhead(greeting), kgo.DialTimeout(greeting))
			defer producer.Close()
			var longest atomic.Int64
			var enough atomic.Bool
			var sending sync.WaitGroup
			sending.Go(func() {
				offer(time.Now(), rate, func(uint64) bool { return !enough.Load() }, func(due time.Time) {
					producer.Produce(t.Context(), st.nextRecord(), func(r *kgo.Record, err error) {
						st.acknowledged(r, err)
						longest.Store(max(longest.Load(), int64(time.Since(due)))) // one goroutine runs these
					})
				})
			})
			time.Sleep(time.Second)
			longest.Store(0)
			must(t, victim.process.Process.Signal(signal))
			time.Sleep(3 * time.Second)
			enough.Store(true)
			sending.Wait()
			must(t, producer.Flush(bounded(t)))

			if signal == syscall.SIGSTOP {
				must(t, victim.process.Process.Signal(syscall.SIGCONT))
			} else {
				_ = victim.process.Wait() // it ends by the signal
				victim.start(t)
			}
			s.awaitInSync(t, st.topic)
			st.catchUp(figures{})
			return figures{"pause ms": millis(time.Duration(longest.Load()))}
		}
	}}
}
