package mirror

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/internal/cluster/peer/peertest"
	"github.com/kauri/kauri/internal/testing/workload"
	"github.com/kauri/kauri/interop/kafka"
)

// A cluster is either side of a mirror.
type cluster struct {
	t       *testing.T
	nodes   []*kafka.Node
	clients *workload.Clients
}

func newCluster(t *testing.T, nodes []*kafka.Node) *cluster {
	c := &cluster{t: t, nodes: nodes, clients: &workload.Clients{Poll: 100 * time.Millisecond, Patience: patience}}
	for _, n := range nodes {
		c.clients.Addresses = append(c.clients.Addresses, n.Addr)
	}
	c.awaitWhole()
	return c
}

func startKafka(t *testing.T, release kafka.Release, layout kafka.Layout) *cluster {
	return newCluster(t, release.StartCluster(t, layout))
}

func startKauri(t *testing.T, count int, flags ...string) *cluster {
	var voters []string
	for i := range count {
		voters = append(voters, fmt.Sprintf("%d@%s", i+1, peertest.FreeAddress(t)))
	}
	var nodes []*kafka.Node
	for i := range count {
		n := &kafka.Node{Addr: peertest.FreeAddress(t), Dir: t.TempDir()}
		command := []string{suite.Kauri, "serve", "--data-dir", n.Dir, "--listen", n.Addr, "--set", "group.initial.rebalance.delay.ms=0"}
		if count > 1 {
			command = append(command, "--node-id", fmt.Sprint(i+1), "--controllers", strings.Join(voters, ","))
		}
		n.Process = kafka.StartProcess(t, fmt.Sprint("kauri's node ", i+1), slices.Concat(command, flags)...)
		nodes = append(nodes, n)
	}
	return newCluster(t, nodes)
}

func (c *cluster) addresses() string { return strings.Join(c.clients.Addresses, ",") }

func (c *cluster) java() *kafka.Client { return suite.JVM.Client(c.addresses()) }

func (c *cluster) killAll() {
	for _, n := range c.nodes {
		n.Kill()
	}
}

// await repeats a step until it succeeds, so the step must be safe to repeat.
func (c *cluster) await(what string, step func(context.Context, *kadm.Client) error) {
	c.t.Helper()
	check(c.t, c.clients.Await(what, step))
}

// awaitWhole waits until every node is up, and every replica in sync.
func (c *cluster) awaitWhole() {
	c.t.Helper()
	c.await("a whole cluster", func(ctx context.Context, admin *kadm.Client) error {
		metadata, err := admin.Metadata(ctx)
		if err == nil && len(metadata.Brokers) < len(c.nodes) {
			return fmt.Errorf("only %d nodes are up", len(metadata.Brokers))
		}
		metadata.Topics.EachPartition(func(p kadm.PartitionDetail) {
			if len(p.ISR) < len(p.Replicas) || p.Leader < 0 {
				err = fmt.Errorf("%s-%d has the leader %d and the ISR %v", p.Topic, p.Partition, p.Leader, p.ISR)
			}
		})
		for _, b := range metadata.Brokers {
			if err == nil { // a node that was killed stays listed until its session ends
				_, err = admin.DescribeBrokerConfigs(ctx, b.NodeID)
			}
		}
		return err
	})
}

// createTopic gives the topic a replica on every node.
func (c *cluster) createTopic(topic string, partitions int32, settings kafka.Settings) {
	c.t.Helper()
	configs := map[string]*string{}
	for name, value := range settings {
		configs[name] = &value
	}
	c.await("the topic "+topic, func(ctx context.Context, admin *kadm.Client) error {
		_, refusal := admin.CreateTopic(ctx, partitions, int16(len(c.nodes)), configs, topic)
		if ends, err := admin.ListEndOffsets(ctx, topic); errors.Join(err, ends.Error()) != nil {
			return errors.Join(refusal, err, ends.Error())
		}
		return nil
	})
}

func (c *cluster) tryWrite(records []*kgo.Record, options ...kgo.Opt) error {
	client := c.clients.New(options...)
	defer client.Close()
	return client.ProduceSync(bounded(c.t), records...).FirstErr()
}

// write appends records with these values to a partition.
func (c *cluster) write(topic string, partition int32, values ...string) {
	c.t.Helper()
	check(c.t, c.tryWrite(recordsOf(topic, partition, values...)))
}

func recordsOf(topic string, partition int32, values ...string) (records []*kgo.Record) {
	for _, value := range values {
		records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value)})
	}
	return records
}

// holds waits until the Java consumer finds these committed values, and no others, in partition 0.
func (c *cluster) holds(topic string, want ...string) {
	c.t.Helper()
	check(c.t, c.clients.Retry("the records of "+topic, func(context.Context) error {
		records, err := c.java().TryConsume(c.t, topic, kafka.Committed)
		var got []string
		for _, r := range records {
			got = append(got, string(r.Value))
		}
		if err == nil && !slices.Equal(got, want) {
			return fmt.Errorf("it holds %q, want %q", got, want)
		}
		return err
	}))
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}
