package broker_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/vfs"
)

// A plug is one node's way into a network. Once it is pulled, the node is silent.
type plug struct {
	*network.Memory
	pulled atomic.Bool
}

func (p *plug) DialContext(ctx context.Context, kind, address string) (net.Conn, error) {
	conn, err := p.Memory.DialContext(ctx, kind, address)
	if err != nil {
		return nil, err
	}
	return pluggedConn{conn, p}, nil
}

func (p *plug) Listen(ctx context.Context, kind, address string) (net.Listener, error) {
	listener, err := p.Memory.Listen(ctx, kind, address)
	return pluggedListener{listener, p}, err
}

type pluggedListener struct {
	net.Listener
	plug *plug
}

func (l pluggedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return pluggedConn{conn, l.plug}, err
}

type pluggedConn struct {
	net.Conn
	plug *plug
}

func (c pluggedConn) Write(data []byte) (int, error) {
	if c.plug.pulled.Load() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}

// Every sync takes simulated time. A goroutine that waited for a mutex meanwhile would stop
// synctest's clock, so this test hangs if a mutex is held across the disk or the network.
func TestThreeNodesFailOverInSimulatedTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const voters = "1@127.0.0.1:9093,2@127.0.0.2:9093,3@127.0.0.3:9093"
		memory, plugs := new(network.Memory), map[int32]*plug{}
		brokers, errs := make([]*broker.Broker, 3), make([]error, 3)
		var starting sync.WaitGroup
		for i := range brokers {
			disk, p := vfs.NewMemory(), &plug{Memory: memory}
			disk.Intercept(func(op vfs.Op) error {
				if op.Kind == vfs.OpSync || op.Kind == vfs.OpSyncDir {
					time.Sleep(2 * time.Millisecond)
				}
				return nil
			})
			plugs[int32(i+1)] = p
			starting.Go(func() {
				brokers[i], errs[i] = broker.Start(broker.Config{
					DataDir: "/data", FS: disk, Network: p, NodeID: i + 1, Controllers: voters, Listen: fmt.Sprintf("127.0.0.%d:9092", i+1),
					Topics:   []broker.Topic{{Name: "t", Partitions: 6}},
					Settings: map[string]string{"offsets.topic.num.partitions": "3", "transaction.state.log.num.partitions": "3"},
				})
			})
		}
		starting.Wait()
		must(t, errors.Join(errs...))
		var seeds []string
		for _, b := range brokers {
			defer b.Close()
			seeds = append(seeds, b.Addr())
		}
		connect := func(opts ...kgo.Opt) *kgo.Client {
			client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(seeds...), kgo.Dialer(memory.DialContext))...)
			must(t, err)
			return client
		}
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()

		producer := connect(kgo.TransactionalID("x"), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
		defer producer.Close()
		const rounds, perRound = 3, 12
		for round := range rounds {
			if round == 1 { // the node that goes is the controller, and leads partitions and coordinators
				quorum := kmsg.NewPtrDescribeQuorumRequest()
				quorum.Topics = []kmsg.DescribeQuorumRequestTopic{{Topic: "__cluster_metadata"}}
				described, err := quorum.RequestWith(ctx, producer)
				must(t, err)
				plugs[described.Topics[0].Partitions[0].LeaderID].pulled.Store(true)
			}
			must(t, producer.BeginTransaction())
			var records []*kgo.Record
			for i := range perRound {
				records = append(records, &kgo.Record{Topic: "t", Value: []byte(strconv.Itoa(round*perRound + i))})
			}
			must(t, producer.ProduceSync(ctx, records...).FirstErr())
			must(t, producer.EndTransaction(ctx, kgo.TryCommit))
		}

		consumer := connect(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		defer consumer.Close()
		seen := map[string]bool{}
		for len(seen) < rounds*perRound {
			for r := range consumer.PollFetches(ctx).RecordsAll() {
				if seen[string(r.Value)] {
					t.Fatalf("record %s came twice", r.Value)
				}
				seen[string(r.Value)] = true
			}
			must(t, ctx.Err())
		}
		must(t, consumer.CommitUncommittedOffsets(ctx))
	})
}
