package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/testing/history"
)

// Replicas is the replication factor of the topics, and the fewest voters that a whole cluster has.
const Replicas = 3

// Clients makes the clients of one cluster, and waits for that cluster.
type Clients struct {
	// Addresses has one for each node.
	Addresses []string
	// Options go to every client.
	Options []kgo.Opt
	// Poll is the pause between two tries, and Patience how long they go on.
	Poll, Patience time.Duration
}

// New returns a client that retries for ever, and whose records name their partitions.
func (c *Clients) New(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(slices.Concat([]kgo.Opt{
		kgo.SeedBrokers(c.Addresses...), kgo.MetadataMinAge(20 * time.Millisecond), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.RetryBackoffFn(func(int) time.Duration { return 30 * time.Millisecond }), kgo.UnknownTopicRetries(-1),
		kgo.ProducerLinger(0), kgo.ProduceRequestTimeout(time.Second), kgo.FetchMaxWait(200 * time.Millisecond),
		kgo.HeartbeatInterval(200 * time.Millisecond),
		kgo.AlwaysRetryEOF(), // a node may end while it is greeted
	}, c.Options, opts)...)
	if err != nil {
		panic(err)
	}
	return client
}

// Retry repeats a step until it succeeds, or Patience is used up.
func (c *Clients) Retry(what string, step func(context.Context) error) error {
	const longestTry = 5 * time.Second
	for deadline := time.Now().Add(c.Patience); ; time.Sleep(c.Poll) {
		ctx, cancel := context.WithTimeout(context.Background(), longestTry)
		err := step(ctx)
		cancel()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
	}
}

// Await is [Clients.Retry] in which each try has a client that knows nothing yet.
func (c *Clients) Await(what string, step func(context.Context, *kadm.Client) error) error {
	return c.Retry(what, func(ctx context.Context) error {
		admin := kadm.NewClient(c.New())
		defer admin.Close()
		return step(ctx, admin)
	})
}

// CreateTopics creates the topics of a [Workload].
func (c *Clients) CreateTopics() error {
	return c.Await("the topics", func(ctx context.Context, admin *kadm.Client) error {
		_, _ = admin.CreateTopics(ctx, history.Partitions, Replicas, nil, topics...) // the list tells
		listed, err := admin.ListTopics(ctx, topics...)
		return errors.Join(err, listed.Error())
	})
}

// AwaitWhole waits until each node says that all nodes are up, that enough of
// them vote, and that every replica is in sync.
func (c *Clients) AwaitWhole() error {
	for _, address := range c.Addresses {
		client := c.New(kgo.SeedBrokers(address))
		err := c.Retry("a whole cluster, at "+address, func(ctx context.Context) error { return c.isWhole(ctx, client.SeedBrokers()[0]) })
		client.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Clients) isWhole(ctx context.Context, node *kgo.Broker) error {
	metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, node)
	if err != nil {
		return err
	}
	if len(metadata.Brokers) != len(c.Addresses) {
		return fmt.Errorf("only %d nodes are up", len(metadata.Brokers))
	}
	for _, topic := range metadata.Topics {
		for _, p := range topic.Partitions {
			if len(p.ISR) < len(p.Replicas) {
				return fmt.Errorf("%s-%d has the replicas %v, the leader %d and the ISR %v", *topic.Topic, p.Partition, p.Replicas, p.Leader, p.ISR)
			}
		}
	}
	quorum, err := (&kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{{Topic: "__cluster_metadata"}}}).RequestWith(ctx, node)
	if err != nil {
		return err
	}
	if len(quorum.Topics) == 0 {
		return fmt.Errorf("the quorum is not described: error %d", quorum.ErrorCode)
	}
	// A node with a new directory is listed twice until raft has dropped the old one.
	if q := quorum.Topics[0].Partitions[0]; len(q.CurrentVoters) < Replicas || len(q.CurrentVoters)+len(q.Observers) != len(c.Addresses) {
		return fmt.Errorf("%d nodes vote, and %d do not", len(q.CurrentVoters), len(q.Observers))
	}
	return nil
}
