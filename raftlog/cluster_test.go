package raftlog_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/raftlog"
	"github.com/kauri/kauri/vfs"
)

// ledger is a state machine that lists its commands.
type ledger struct {
	mu       sync.Mutex
	commands []string
}

func (l *ledger) Apply(e *raft.Log) any {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.commands = append(l.commands, string(e.Data))
	return nil
}

func (l *ledger) list() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.commands)
}

func (l *ledger) Snapshot() (raft.FSMSnapshot, error) { return listing(l.list()), nil }

func (l *ledger) Restore(from io.ReadCloser) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.commands = nil
	return json.NewDecoder(from).Decode(&l.commands)
}

type listing []string

func (l listing) Persist(sink raft.SnapshotSink) error { return json.NewEncoder(sink).Encode(l) }
func (listing) Release()                               {}

type node struct {
	id        raft.ServerID
	disk      *vfs.Memory
	snapshots raft.SnapshotStore
	transport *raft.InmemTransport

	raft   *raft.Raft // nil while it is down
	store  *raftlog.Store
	ledger *ledger
}

type cluster struct {
	*testing.T
	nodes    []*node
	installs atomic.Int64
}

// Write counts the snapshots that raft says it has installed.
func (c *cluster) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("Installed remote snapshot")) {
		c.installs.Add(1)
	}
	return len(line), nil
}

func (c *cluster) start(n *node) {
	config := raft.DefaultConfig()
	config.LocalID, config.LogOutput, config.LogLevel = n.id, c, "info"
	config.SnapshotThreshold, config.TrailingLogs, config.SnapshotInterval = 8, 4, time.Second
	_, n.transport = raft.NewInmemTransport(raft.ServerAddress(n.id))
	for _, peer := range c.up() {
		peer.transport.Connect(n.transport.LocalAddr(), n.transport)
		n.transport.Connect(peer.transport.LocalAddr(), peer.transport)
	}
	n.store, n.ledger = open(c, n.disk), new(ledger)
	var err error
	n.raft, err = raft.NewRaft(config, n.ledger, n.store, n.store, n.snapshots, n.transport)
	must(c, err)
}

func (c *cluster) isolate(n *node) {
	n.transport.DisconnectAll()
	for _, peer := range c.up() {
		peer.transport.Disconnect(n.transport.LocalAddr())
	}
}

// crash leaves n with what a power cut spares of its disk.
func (c *cluster) crash(n *node, seed uint64) {
	c.isolate(n)
	synctest.Wait() // or it could answer a call after the moment of the cut
	n.disk = n.disk.Crash(seed)
	must(c, n.raft.Shutdown().Error())
	must(c, n.store.Close())
	n.raft = nil
}

func (c *cluster) up() []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return n.raft == nil })
}

// commit tries until a leader has committed the command, and returns it.
func (c *cluster) commit(command string) *node {
	for range 1000 {
		for _, n := range c.up() {
			if n.raft.State() == raft.Leader && n.raft.Apply([]byte(command), 0).Error() == nil {
				return n
			}
		}
		time.Sleep(100 * time.Millisecond)
	}
	c.Fatal("no leader")
	return nil
}

func TestThreeNodesKeepWhatTheyCommitted(t *testing.T) {
	slow.Test(t)
	for seed := range uint64(3) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { runCluster(&cluster{T: t}, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func runCluster(c *cluster, random *rand.Rand) {
	var members raft.Configuration
	for _, id := range []raft.ServerID{"a", "b", "c"} {
		snapshots, err := raft.NewFileSnapshotStore(c.TempDir(), 1, io.Discard)
		must(c, err)
		c.nodes = append(c.nodes, &node{id: id, disk: vfs.NewMemory(), snapshots: snapshots})
		members.Servers = append(members.Servers, raft.Server{ID: id, Address: raft.ServerAddress(id)})
		c.start(c.nodes[len(c.nodes)-1])
	}
	defer func() {
		for _, n := range c.up() {
			c.crash(n, 0)
		}
	}()
	must(c, c.nodes[0].raft.BootstrapCluster(members).Error())

	var committed []string
	commit := func(count int) (leader *node) {
		for range count {
			committed = append(committed, strconv.Itoa(len(committed)))
			leader = c.commit(committed[len(committed)-1])
		}
		return leader
	}
	for round := range 12 {
		victims := []*node{commit(1)}
		switch round % 3 {
		case 0: // a leader with entries that its successor must cut
			c.isolate(victims[0])
			synctest.Wait()
			for range 3 {
				victims[0].raft.Apply([]byte("lost"), 0)
			}
		case 1:
			victims = []*node{c.nodes[random.IntN(3)]}
		case 2:
			victims = c.nodes
		}
		for _, n := range victims {
			c.crash(n, random.Uint64N(50))
		}
		if len(victims) == 1 {
			commit(1 + random.IntN(2)*30) // the longer run outgrows the leader's log
			time.Sleep(3 * time.Second)
		}
		for _, n := range victims {
			c.start(n)
		}
		commit(1)
		time.Sleep(30 * time.Second)
		for _, n := range c.nodes {
			// A command whose leader fell may have been sent twice.
			if got := slices.Compact(n.ledger.list()); !slices.Equal(got, committed) {
				c.Fatalf("round %d: %s has %v, want all %d", round, n.id, got, len(committed))
			}
		}
	}
	if first, _ := c.nodes[0].store.FirstIndex(); first == 1 || c.installs.Load() == 0 {
		c.Errorf("the log starts at %d and %d snapshots were sent, so too little was tried", first, c.installs.Load())
	}
}
