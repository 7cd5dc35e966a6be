// Package ailing brings about, in real brokers, the states that monitoring must show. They run in
// simulated time, on disks and a network in memory, so a fault can last for many minutes.
//
// The tests of package health look at the log, the probes and the status in each state, and those of
// interop/alerts at the alerts that fire.
package ailing

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/vfs"
)

const (
	clientPort, peerPort, metricsPort = 9092, 9093, 9190
	// Topic has a partition for each node, and a replica of each on every node.
	Topic = "t"
	// Group commits an offset in it every few seconds.
	Group = "g"
)

// A Cluster is some brokers, with clients that write to them and commit offsets all the while.
type Cluster struct {
	Nodes []*Node
	// Victim is the node that a fault has struck, if it has chosen one.
	Victim *Node

	t          *testing.T
	network    *network.Memory
	running    context.Context // ends with the test
	background sync.WaitGroup
	mended     chan struct{}
	unhang     func()
	undo       func() // ends a fault that is of no disk or link; may be nil
}

// Run starts a fault's cluster inside testing/synctest, and gives it to test while it is still well.
func Run(t *testing.T, f Fault, test func(*testing.T, *Cluster)) {
	synctest.Test(t, func(t *testing.T) {
		running, stop := context.WithCancel(context.Background())
		c := &Cluster{t: t, network: new(network.Memory), running: running, mended: make(chan struct{})}
		c.unhang = sync.OnceFunc(func() { close(c.mended) })
		defer func() {
			stop()
			c.close()
		}()
		c.configure(f)
		c.start(c.Nodes)
		c.every(time.Second, c.produce)
		c.every(2*time.Second, c.commit)
		time.Sleep(4 * time.Second)
		if f.Nodes > 1 { // whichever node started first may lead everything, and a fault should strike a leader
			_, err := kadm.NewClient(c.Client()).ElectLeaders(running, kadm.ElectPreferredReplica, nil)
			c.check(err)
		}
		time.Sleep(2 * time.Second)
		test(t, c)
	})
}

func (c *Cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Error(err) // not Fatal, since several goroutines check
	}
}

func (c *Cluster) configure(f Fault) {
	var voters []string
	for id := range int32(f.Nodes) {
		n := &Node{ID: id + 1, cluster: c, disk: vfs.NewMemory(), plug: &plug{Memory: c.network}}
		n.disk.SetCapacity(diskBytes)
		c.Nodes, voters = append(c.Nodes, n), append(voters, fmt.Sprintf("%d@%s", n.ID, n.address(peerPort)))
	}
	for _, n := range c.Nodes {
		n.config = broker.Config{
			DataDir: "/data", FS: n.disk, Network: n.plug, NodeID: int(n.ID), Listen: n.Address(), Logger: slog.New(slog.NewTextHandler(&n.log, nil)),
			Topics:   []broker.Topic{{Name: Topic, Partitions: int32(f.Nodes)}},
			Settings: map[string]string{"metrics.listener": n.address(metricsPort), "offsets.topic.num.partitions": "3", "transaction.state.log.num.partitions": "1"},
		}
		if f.Nodes > 1 {
			n.config.Controllers = strings.Join(voters, ",")
		}
		if f.Settings != nil {
			maps.Copy(n.config.Settings, f.Settings(c.t))
		}
		if n.config.Settings["listeners"] != "" {
			n.config.Listen = ""
		}
	}
}

// start starts those of some nodes that are stopped.
func (c *Cluster) start(nodes []*Node) {
	var starting sync.WaitGroup
	for _, n := range nodes {
		if n.broker == nil {
			starting.Go(n.start)
		}
	}
	starting.Wait()
}

// Mend ends the faults of disks and links, and starts the nodes that are stopped.
func (c *Cluster) Mend() {
	c.mendInPlace()
	if c.undo != nil {
		c.undo()
	}
	c.start(c.Nodes)
}

func (c *Cluster) mendInPlace() {
	for _, n := range c.Nodes {
		n.mend()
	}
	c.unhang()
}

func (c *Cluster) close() {
	c.background.Wait()
	c.mendInPlace()
	for _, n := range c.Nodes {
		n.stop()
		if c.t.Failed() {
			c.t.Logf("node %d logged:\n%s", n.ID, n.Log())
		}
	}
}

func (c *Cluster) dial(options ...kgo.Opt) (*kgo.Client, error) {
	var seeds []string
	for _, n := range c.Nodes {
		seeds = append(seeds, n.Address())
	}
	return kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(seeds...), kgo.Dialer(c.network.DialContext), kgo.DisableClientMetrics()}, options...)...)
}

// Client returns a client that lasts until the test ends.
func (c *Cluster) Client(options ...kgo.Opt) *kgo.Client {
	client, err := c.dial(options...)
	c.check(err)
	c.background.Go(func() {
		<-c.running.Done()
		client.Close()
	})
	return client
}

// Admin returns what the commands use when they are pointed at the node.
func (n *Node) Admin() *admin.Client {
	client := n.cluster.Client(kgo.SeedBrokers(n.Address()))
	dial := func(address string) (*kgo.Client, error) { return n.cluster.dial(kgo.SeedBrokers(address)) }
	return &admin.Client{Kgo: client, Kadm: kadm.NewClient(client), Dial: dial}
}

// every repeats what a client does, with a pause, until the test ends.
func (c *Cluster) every(pause time.Duration, do func(*kgo.Client)) {
	// An idempotent client holds a sync.Mutex while it waits for its producer id, which would stop the clock.
	client := c.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DisableIdempotentWrite())
	c.background.Go(func() {
		for retry.Sleep(c.running, pause) {
			do(client)
		}
	})
}

func (c *Cluster) produce(client *kgo.Client) {
	for index := range int32(len(c.Nodes)) {
		client.TryProduce(context.Background(), &kgo.Record{Topic: Topic, Partition: index, Value: make([]byte, 200)}, nil)
	}
}

func (c *Cluster) commit(client *kgo.Client) {
	offsets := kadm.Offsets{}
	offsets.AddOffset(Topic, 0, 1, -1)
	_, _ = kadm.NewClient(client).CommitOffsets(c.running, Group, offsets) // a fault may well make it fail
}

// byRole returns the controller, and the other nodes.
func (c *Cluster) byRole() (controller *Node, others []*Node) {
	id, _, err := c.Nodes[0].Admin().Quorum(c.running)
	c.check(err)
	for _, n := range c.Nodes {
		if n.ID == id {
			controller = n
		} else {
			others = append(others, n)
		}
	}
	return controller, others
}

// strikeController makes the controller the victim.
func (c *Cluster) strikeController() *Node {
	c.Victim, _ = c.byRole()
	return c.Victim
}

// strikeOther makes a node the victim that is not the controller.
func (c *Cluster) strikeOther() *Node {
	_, others := c.byRole()
	c.Victim = others[0]
	return c.Victim
}

// CreateTopic makes a topic with a partition for each node.
func (c *Cluster) CreateTopic(name string, replicas int16, settings map[string]*string) {
	_, err := kadm.NewClient(c.Client()).CreateTopic(c.running, int32(len(c.Nodes)), replicas, settings, name)
	c.check(err)
}
