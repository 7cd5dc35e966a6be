package brokertest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/api"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/cluster/peer/peertest"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/store/bubble"
	"github.com/kauri/kauri/vfs"
)

// patience bounds each wait for the nodes. Only a failing test uses it up.
const patience = time.Minute

// clientsLinger is the simulated time that clients get to end their goroutines after a test. sarama's
// may still sleep when its Close returns, which synctest would report as a deadlock.
const clientsLinger = time.Minute

// A Cluster is brokers that replicate each other, until their test ends. A fault
// that is set on it acts on whichever node gets the request.
type Cluster struct {
	// Nodes can be stopped and restarted one by one. The first has the id 1.
	Nodes []*Broker

	faults
	inBubble bool        // it was started under testing/synctest
	finished atomic.Bool // its test has ended

	// These are only for nodes in memory.
	memory   *network.Memory
	roster   *quorum.Roster
	dialHint dialHint
	crashed  sync.WaitGroup // the processes that have yet to be closed
}

// StartCluster starts a cluster in which every node votes, or fails the test.
// Its topics have up to three replicas.
func StartCluster(t testing.TB, nodes int, options ...Option) *Cluster {
	t.Helper()
	if nodes < 1 {
		t.Fatalf("brokertest: StartCluster: a cluster cannot have %d nodes", nodes)
	}
	s := newSetup(t, options)
	c := newCluster(t, nodes, s)
	var voters []string
	for _, node := range c.Nodes {
		voters = append(voters, fmt.Sprintf("%d@%s", node.id, c.freeAddress(nodePorts+node.id)))
	}
	for _, node := range c.Nodes {
		node.config.NodeID, node.config.Controllers = int(node.id), strings.Join(voters, ",")
	}
	c.start(s.topics)
	return c
}

func newSetup(t testing.TB, options []Option) setup {
	t.Helper()
	s := setup{settings: map[string]string{"group.initial.rebalance.delay.ms": "0"}}
	for _, option := range options {
		option(&s)
	}
	if !s.inMemory && bubble.Inside() {
		t.Fatal("brokertest: under testing/synctest a broker needs InMemory, since a socket would stop the clock")
	}
	// A follower at rest fetches twice in that time. None can lag in memory, and one that is down is fenced.
	const lag = "replica.lag.time.max.ms"
	if _, given := s.settings[lag]; s.inMemory && !given {
		s.settings[lag] = fmt.Sprint((24 * time.Hour).Milliseconds())
	}
	return s
}

// checkBubble panics if the caller and the cluster are on different sides of a synctest bubble. The runtime would
// end the process for that without naming the cause, and a returned error would only make a client retry.
func (c *Cluster) checkBubble() {
	if bubble.Inside() != c.inBubble {
		panic("brokertest: a broker and its clients must all be started inside synctest.Test, or all outside")
	}
}

// In memory, a node's ports are its id above these.
const clientPorts, nodePorts = 10_000, 20_000

func (c *Cluster) freeAddress(portInMemory int32) string {
	if c.memory != nil {
		return fmt.Sprintf("127.0.0.1:%d", portInMemory)
	}
	return peertest.FreeAddress(c.t)
}

// clustersStarted gives each cluster in memory addresses of its own, so that a test with two cannot mix them up.
var clustersStarted atomic.Int64

func newCluster(t testing.TB, nodes int, s setup) *Cluster {
	c := &Cluster{faults: faults{t: t}, inBubble: bubble.Inside(), dialHint: dialHint{t: t}}
	serial := clustersStarted.Add(1)
	if s.inMemory {
		c.memory, c.roster = new(network.Memory), quorum.NewRoster(nodes)
	}
	for i := range int32(nodes) {
		b := &Broker{faults: faults{t: t}, cluster: c, id: i + 1}
		b.config = broker.Config{Listen: c.freeAddress(clientPorts + b.id), NoSync: !s.sync, Settings: s.settings}
		if s.inMemory {
			// No resolver takes this for a name. So a client without the dialer reaches nobody, and its error says why.
			b.address = fmt.Sprintf("cluster%d-node%d(needs-brokertest.Dial):9092", serial, b.id)
			b.disk, b.config.DataDir, b.config.Advertise = vfs.NewMemory(), "/data", b.address
		} else {
			b.address, b.config.DataDir = b.config.Listen, t.TempDir()
		}
		c.Nodes = append(c.Nodes, b)
	}
	return c
}

// start returns once every node serves, and has the topics.
func (c *Cluster) start(topics []broker.Topic) {
	c.t.Helper()
	c.t.Cleanup(c.finish)
	c.restart(c.Nodes...)
	var names []string
	for _, topic := range topics {
		var err error
		switch {
		case topic.Partitions < 1:
			err = fmt.Errorf("it cannot have %d partitions", topic.Partitions)
		case slices.Contains(names, topic.Name):
			err = errors.New("it is given twice")
		default:
			c.Nodes[0].use(func(ctx context.Context, node *api.Node) {
				ctx, cancel := context.WithTimeout(ctx, patience)
				defer cancel()
				err = node.EnsureTopic(ctx, topic.Name, topic.Partitions, topic.Settings)
			})
		}
		if err != nil {
			c.t.Fatalf("brokertest: cannot create the topic %q: %v", topic.Name, err)
		}
		names = append(names, topic.Name)
	}
	c.catchUp(names...)
}

// catchUp returns once the nodes that run have the latest metadata, and their logs of some topics.
func (c *Cluster) catchUp(topics ...string) {
	var all sync.WaitGroup
	for _, b := range c.Nodes {
		all.Go(func() {
			b.use(func(ctx context.Context, node *api.Node) {
				node.AskController(ctx)
				node.ApplyAndAwait(topics...)
			})
		})
	}
	all.Wait()
}

// finish stops the nodes, and names what may have misled the test.
func (c *Cluster) finish() {
	c.t.Helper()
	c.finished.Store(true)
	c.Stop()
	c.crashed.Wait()
	c.logUnused()
	for _, node := range c.Nodes {
		node.logUnused()
	}
	c.dialHint.conclude(c.t.Failed())
	if c.inBubble {
		time.Sleep(clientsLinger)
	}
}

// Addrs returns the HOST:PORT of each node.
func (c *Cluster) Addrs() (addresses []string) {
	for _, node := range c.Nodes {
		addresses = append(addresses, node.Addr())
	}
	return addresses
}

// Dial is [Broker.Dial] for whichever node has the address.
func (c *Cluster) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	i := slices.Index(c.Addrs(), address)
	if i < 0 {
		return nil, fmt.Errorf("brokertest: cannot dial %s, since the nodes are at %s", address, strings.Join(c.Addrs(), ", "))
	}
	return c.Nodes[i].connect(ctx, network)
}

// CutConnections is [Broker.CutConnections] for every node. Those between the nodes stay.
func (c *Cluster) CutConnections() {
	for _, node := range c.Nodes {
		node.CutConnections()
	}
}

// Stop stops the nodes that run, all at once.
func (c *Cluster) Stop() {
	for _, node := range c.Nodes {
		if p := node.process(); p != nil {
			p.skipsHandOver.Store(true) // nobody will be left to take over
		}
	}
	var all sync.WaitGroup
	for _, node := range c.Nodes {
		all.Go(node.Stop)
	}
	all.Wait()
}

// Restart stops the nodes and starts them together. One alone would wait for a majority.
func (c *Cluster) Restart() {
	c.t.Helper()
	c.Stop()
	c.restart(c.Nodes...)
	c.catchUp()
}

func (c *Cluster) restart(nodes ...*Broker) {
	c.t.Helper()
	limited, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	all, ctx := errgroup.WithContext(limited)
	for _, node := range nodes {
		all.Go(func() error {
			node.changing.Lock()
			defer node.changing.Unlock()
			node.stop()
			if c.finished.Load() { // an interceptor's goroutine may outlast the test
				return nil
			}
			return node.start(ctx)
		})
	}
	switch err := all.Wait(); {
	case err != nil && limited.Err() != nil && len(nodes) < len(c.Nodes):
		c.t.Fatalf("brokertest: node %d did not start, and needs a majority of the nodes to run; Cluster.Restart starts them together: %v", nodes[0].id, err)
	case err != nil:
		c.t.Fatalf("brokertest: %v", err)
	case c.memory != nil: // on a disk, a test may have damaged a replica that is never to be in sync
		nodes[0].use(awaitInSync)
	}
}

// Crash is [Broker.Crash] for every node that runs, all at once. [Cluster.Restart] brings them back.
func (c *Cluster) Crash() {
	c.t.Helper()
	c.crash(c.Nodes...)
}

// crash does not wait for the processes to end, since its caller may be one of their goroutines.
func (c *Cluster) crash(nodes ...*Broker) {
	c.t.Helper()
	if c.memory == nil {
		c.t.Error("brokertest: Crash needs InMemory, since a real disk cannot be made to lose what is not synced; Stop stops a broker cleanly")
		return
	}
	var ended []*process
	for _, node := range nodes {
		if p := node.cutPower(); p != nil {
			ended = append(ended, p)
		}
	}
	if ended == nil {
		c.t.Error("brokertest: Crash: the broker is down already; Restart brings it back")
		return
	}
	for _, p := range ended {
		c.roster.Remove(p.node.Load().Quorum)
		c.crashed.Go(func() { _ = p.close() }) // it may well fail, and nothing hangs on it
	}
}
