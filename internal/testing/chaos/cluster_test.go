package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/internal/cluster/peer/peertest"
	"github.com/kauri/kauri/internal/testing/workload"
)

const (
	nodes    = 3
	session  = time.Second
	patience = 90 * time.Second
)

// A cluster is what the clients and the faults know of three nodes, however those run.
type cluster struct {
	t         *testing.T
	random    *rand.Rand
	network   *peertest.Network
	addresses []string
	clients   *workload.Clients
	settings  []map[string]string
	log       *os.File

	isolation kgo.IsolationLevel
	planted   bool // a promise is broken on purpose, so clients may fail

	journaledCrashes int // how often a node has ended while a partition depended on its journal
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{t: t, random: rand.New(rand.NewPCG(*seed, 0)), network: peertest.NewNetwork(t), isolation: kgo.ReadCommitted()}
	var err error
	c.log, err = os.OpenFile(t.ArtifactDir()+"/log", os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	c.must(err)
	t.Cleanup(func() {
		if text, _ := os.ReadFile(c.log.Name()); t.Failed() {
			t.Logf("the end of the log, which -artifacts keeps:\n%s", text[max(len(text)-8000, 0):])
		}
		c.must(c.log.Close())
	})
	var voters []string
	for id := int32(1); id <= nodes; id++ {
		address, bound := peertest.FreeAddress(t), peertest.FreeAddress(t)
		voters, c.addresses = append(voters, fmt.Sprintf("%d@%s", id, c.network.Proxy(id, bound))), append(c.addresses, address)
		c.settings = append(c.settings, map[string]string{
			"node.id": fmt.Sprint(id), "listeners": "PLAINTEXT://" + address + ",PEER://" + bound, "controller.listener.names": "PEER",
			"broker.session.timeout.ms": fmt.Sprint(session.Milliseconds()), "replica.lag.time.max.ms": "2000",
			"leader.imbalance.check.interval.seconds": "2", "log.scrub.interval.ms": "500", "log.scrub.bytes.per.second": "100000000",
			"group.initial.rebalance.delay.ms": "0", "group.consumer.heartbeat.interval.ms": "200", "group.consumer.session.timeout.ms": "6000",
			"offsets.topic.num.partitions": "3", "transaction.state.log.num.partitions": "3", "log.segment.bytes": "1048576",
			"offsets.topic.segment.bytes": "1048576", "transaction.state.log.segment.bytes": "1048576", "log.cleaner.backoff.ms": "1000",
			"auto.create.topics.enable": "false",
		})
	}
	c.clients = &workload.Clients{Addresses: c.addresses, Poll: 30 * time.Millisecond, Patience: patience}
	c.set("controller.quorum.voters", strings.Join(voters, ","))
	return c
}

func (c *cluster) set(name, value string) {
	for _, settings := range c.settings {
		settings[name] = value
	}
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) say(what ...any) {
	_, _ = fmt.Fprintln(c.log, append([]any{"==", time.Now().UTC().Format("15:04:05.000")}, what...)...) // only for people
}

func (c *cluster) patient() context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	c.t.Cleanup(cancel)
	return ctx
}

// everywhere runs do for all nodes at once.
func (c *cluster) everywhere(do func(id int32) error) {
	c.t.Helper()
	var all sync.WaitGroup
	errs := make([]error, nodes)
	for i := range errs {
		all.Go(func() { errs[i] = do(int32(i + 1)) })
	}
	all.Wait()
	c.must(errors.Join(errs...))
}

func (c *cluster) await(what string, step func(context.Context, *kadm.Client) error) {
	c.t.Helper()
	c.must(c.clients.Await(what, step))
}

func (c *cluster) createTopics() {
	c.t.Helper()
	c.must(c.clients.CreateTopics())
}

func (c *cluster) awaitWhole() {
	c.t.Helper()
	c.must(c.clients.AwaitWhole())
}

func (c *cluster) startWork() *workload.Workload {
	config := workload.Config{Clients: c.clients, Isolation: c.isolation, Slowdown: 1}
	if !c.planted {
		config.OnFailure = func(err error) { c.t.Error(err) }
	}
	w := workload.Start(config)
	c.t.Cleanup(w.Stop)
	return w
}

func (c *cluster) isolate(id int32) {
	for other := int32(1); other <= nodes; other++ {
		c.network.Cut(id, other)
		c.network.Cut(other, id)
	}
}

func (c *cluster) wantSound(w *workload.Workload) {
	c.t.Helper()
	found, err := w.Finish()
	c.must(err)
	for kind, example := range found {
		c.t.Errorf("%s: %s", kind, example)
	}
	n := w.Count()
	c.t.Logf("checked %d acknowledged records, %d committed and %d aborted transactions, and %d reads", n.Acknowledged, n.Committed, n.Aborted, n.Read)
}
