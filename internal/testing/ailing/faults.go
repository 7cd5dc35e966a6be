package ailing

import (
	"errors"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/security/auth/authtest"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/tool/recovery"
	"github.com/kauri/kauri/vfs"
)

// A Fault is a state of a cluster, and the way into it.
type Fault struct {
	Name     string
	Nodes    int
	Settings func(testing.TB) map[string]string // may be nil
	// Cause brings the state about. It lasts until [Cluster.Mend].
	Cause func(*Cluster)
}

// Of a disk of 4 GiB, these are the free bytes at which it is nearly full and full.
const littleSpace, noSpace = 350 << 20, 100 << 20

// States in which no client fails.
var (
	None = Fault{Name: "none", Nodes: 3, Cause: func(*Cluster) {}}

	// RollingRestart goes on after Cause has returned. Each node is away for two minutes.
	RollingRestart = Fault{Name: "a rolling restart", Nodes: 3, Cause: func(c *Cluster) {
		c.background.Go(func() {
			for _, n := range c.Nodes {
				n.stop()
				retry.Sleep(c.running, 2*time.Minute)
				n.start()
				for status := 0; status != http.StatusOK && retry.Sleep(c.running, time.Second); {
					status, _ = n.Get("/readyz?in-sync")
				}
			}
		})
	}}
)

// Faults of a cluster's disks.
var (
	SlowSyncs = Fault{Name: "slow syncs and a killed controller", Nodes: 3, Cause: func(c *Cluster) {
		for _, n := range c.Nodes {
			n.disk.Intercept(func(op vfs.Op) error {
				if isSync(op) {
					time.Sleep(200 * time.Millisecond)
				}
				return nil
			})
		}
		c.strikeController().kill()
	}}
	HungController = Fault{Name: "the controller's syncs hang", Nodes: 3, Cause: func(c *Cluster) { c.strikeController().hang(isSync) }}
	HungOther      = Fault{Name: "another node's syncs hang", Nodes: 3, Cause: func(c *Cluster) { c.strikeOther().hang(isSync) }}
	AllHung        = Fault{Name: "every call on every disk hangs", Nodes: 3, Cause: func(c *Cluster) {
		c.strikeController()
		for _, n := range c.Nodes {
			n.hang(anyCall)
		}
	}}
	FullLeader  = Fault{Name: "a leader's disk is full", Nodes: 3, Cause: func(c *Cluster) { c.strikeOther().fill(noSpace) }}
	FailingDisk = Fault{Name: "a disk fails", Nodes: 3, Cause: func(c *Cluster) {
		c.strikeOther().disk.Intercept(func(op vfs.Op) error {
			if isSync(op) || op.Kind == vfs.OpWrite {
				return syscall.EIO
			}
			return nil
		})
	}}
)

// Faults of a cluster's nodes and links. Where two nodes go, the victim is the one that is left.
var (
	TwoDead = Fault{Name: "two nodes are dead", Nodes: 3, Cause: func(c *Cluster) {
		var others []*Node
		c.Victim, others = c.byRole()
		for _, n := range others {
			n.plug.pulled.Store(true) // both at once, so that the metadata never learns of either
		}
		for _, n := range others {
			n.kill()
		}
	}}
	TwoSilent = Fault{Name: "two nodes are silent", Nodes: 3, Cause: func(c *Cluster) {
		left := c.strikeOther()
		for _, n := range c.Nodes {
			n.plug.pulled.Store(n != left)
		}
	}}
	Leaderless = Fault{Name: "a partition's only node is dead", Nodes: 3, Cause: func(c *Cluster) {
		c.CreateTopic("single", 1, nil)
		c.strikeOther().kill()
	}}
	UnderMinISR = Fault{Name: "a topic needs a node that is stopped", Nodes: 3, Cause: func(c *Cluster) {
		c.CreateTopic("strict", 3, map[string]*string{"min.insync.replicas": new("3")})
		c.strikeOther().stop()
	}}
	CutFollower = Fault{
		Name: "a follower in the ISR cannot reach its leader", Nodes: 3,
		Settings: func(testing.TB) map[string]string { return map[string]string{"replica.lag.time.max.ms": "3600000"} },
		Cause: func(c *Cluster) {
			_, others := c.byRole()
			c.Victim = others[0]
			others[1].plug.cutTo.Store(new(c.Victim.address(peerPort)))
		},
	}
)

// What a recovery from a lost majority can leave behind.
var (
	// Split recovers the victim while the others are stopped, and then starts them all. Mending it undoes the recovery.
	Split = Fault{Name: "a recovered node runs beside the old majority", Nodes: 3, Cause: func(c *Cluster) {
		c.Victim = c.Nodes[2]
		for _, n := range c.Nodes {
			n.plug.pulled.Store(true) // all at once, so that every replica stays in its ISR
		}
		for _, n := range c.Nodes {
			n.kill()
		}
		plan, err := recovery.NewPlan(recovery.Config{DataDir: c.Victim.config.DataDir, FS: c.Victim.disk, Network: c.network})
		if err == nil {
			err = errors.Join(plan.Apply(), plan.Close())
		}
		c.check(err)
		c.start(c.Nodes[:2]) // first, since they would not start beside the new cluster
		c.Victim.start()
		c.undo = c.Victim.wipe
	}}
	CleaningPaused = lone("cleaning stays paused", func(n *Node) {
		set := func(value string) {
			_, err := n.Admin().Kadm.AlterBrokerConfigs(n.cluster.running, []kadm.AlterConfig{{Name: settings.CleaningPaused, Value: &value}})
			n.cluster.check(err)
		}
		set("true")
		n.cluster.undo = func() { set("false") }
	})
)

// Faults of a lone node.
var (
	LoneDead    = lone("a lone node is dead", (*Node).kill)
	LoneFull    = lone("a lone node's disk is full", func(n *Node) { n.fill(noSpace) })
	LoneLow     = lone("a lone node's disk is nearly full", func(n *Node) { n.fill(littleSpace) })
	LoneHung    = lone("every call on a lone node's disk hangs", func(n *Node) { n.hang(anyCall) })
	LoneOffline = lone("a lone node has lost a partition's files", func(n *Node) {
		n.stop()
		dir := manifest.Dir{FS: n.disk, Path: "/data/" + Topic + "-0"}
		names, err := n.disk.List(dir.Path)
		n.cluster.check(err)
		n.cluster.check(dir.RemoveAll(names))
		n.cluster.check(n.disk.Remove(dir.Path))
		n.start()
	})
)

func lone(name string, cause func(*Node)) Fault {
	return Fault{Name: name, Nodes: 1, Cause: func(c *Cluster) {
		c.Victim = c.Nodes[0]
		cause(c.Victim)
	}}
}

// Faults of clients, and of what admits them.
var (
	OpenTransaction = Fault{
		Name: "a transaction stays open", Nodes: 1,
		Settings: func(testing.TB) map[string]string { return map[string]string{"transaction.max.timeout.ms": "3600000"} },
		Cause: func(c *Cluster) {
			client := c.Client(kgo.TransactionalID("x"), kgo.TransactionTimeout(time.Hour))
			c.check(client.BeginTransaction())
			c.check(client.ProduceSync(c.running, &kgo.Record{Topic: Topic}).FirstErr())
		},
	}
	// Refusals has a certificate with a day left, a client that comes to its listener without TLS, and one
	// that asks for what no ACL allows.
	Refusals = Fault{
		Name: "clients are refused", Nodes: 1,
		Settings: func(t testing.TB) map[string]string {
			return map[string]string{
				"listeners": "PLAINTEXT://127.0.0.1:9092,SSL://127.0.0.1:9094", "ssl.keystore.location": authtest.NewAuthority(t).Issue("broker"),
				"authorizer.class.name": "StandardAuthorizer",
			}
		},
		Cause: func(c *Cluster) {
			stranger := c.Client(kgo.SeedBrokers("127.0.0.1:9094"))
			c.every(2*time.Second, func(client *kgo.Client) {
				_ = stranger.Ping(c.running)                                            // which fails, as it should
				_, _ = kadm.NewClient(client).CreateTopic(c.running, 1, 1, nil, "mine") // likewise
			})
		},
	}
)
