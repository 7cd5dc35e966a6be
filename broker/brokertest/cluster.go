package brokertest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/cluster/peer/peertest"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
)

// A Cluster is brokers that replicate each other, until their test ends.
type Cluster struct {
	// Nodes can be stopped and restarted one by one. The first has the id 1.
	Nodes []*Broker
}

// StartCluster starts a cluster in which every node votes, or fails the test.
// Its topics have up to three replicas.
func StartCluster(t testing.TB, nodes int, options ...Option) *Cluster {
	t.Helper()
	var voters []string
	for id := range nodes {
		voters = append(voters, fmt.Sprintf("%d@%s", id+1, peertest.FreeAddress(t)))
	}
	c, s := new(Cluster), setup{}
	for id := range nodes {
		s = newSetup(t, options)
		s.config.NodeID, s.config.Controllers, s.config.Logger = id+1, strings.Join(voters, ","), s.config.Logger.With("node", id+1)
		c.Nodes = append(c.Nodes, &Broker{t: t, config: s.config})
	}
	t.Cleanup(c.Stop)
	c.Restart()
	c.Nodes[0].create(s.topics)
	return c
}

// Addrs returns the HOST:PORT of each node.
func (c *Cluster) Addrs() (addresses []string) {
	for _, node := range c.Nodes {
		addresses = append(addresses, node.Addr())
	}
	return addresses
}

// Stop stops the nodes that run, all at once.
func (c *Cluster) Stop() {
	var all sync.WaitGroup
	for _, node := range c.Nodes {
		all.Go(node.Stop)
	}
	all.Wait()
}

// Restart stops the nodes and starts them together. One alone would wait for a majority.
func (c *Cluster) Restart() {
	t := c.Nodes[0].t
	t.Helper()
	c.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), wiretest.Patience)
	defer cancel()
	var all sync.WaitGroup
	errs := make([]error, len(c.Nodes))
	for i, node := range c.Nodes {
		all.Go(func() {
			if errs[i] = node.start(ctx); errs[i] != nil {
				cancel()
			}
		})
	}
	all.Wait()
	if errors.Join(errs...) != nil {
		t.Fatal("brokertest: ", errors.Join(errs...))
	}
}

func (b *Broker) start(ctx context.Context) (err error) {
	b.running, err = broker.StartContext(ctx, b.config)
	return err
}
