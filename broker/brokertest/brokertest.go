// Package brokertest runs a Kafka-compatible broker inside a Go test, as
// net/http/httptest does an HTTP server.
//
//	address := brokertest.Start(t, brokertest.Topic("orders", 3)).Addr()
//
// The broker is the real one, on a free loopback port and a temporary directory.
// Unless told otherwise it does not sync its records, and a new group does not wait
// for more members.
//
// With [InMemory] it has no socket and no disk, so testing/synctest can move its time, and
// [Broker.Crash] can cut its power. Any broker can be made to fail, delay or drop a client's
// requests. docs/brokertest.md has examples of all that.
//
// Every method may be called from any goroutine. A mistake in a call fails the test, with the cause.
// Those that return a value or start a node also end it, as [testing.T.Fatal] does.
package brokertest

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/vfs"
)

// An Option changes how [Start] sets up the broker.
type Option func(*setup)

type setup struct {
	settings       map[string]string
	topics         []broker.Topic
	sync, inMemory bool
}

// Topic creates a topic. Its settings are written as "retention.ms=1000".
func Topic(name string, partitions int, settings ...string) Option {
	topic := broker.Topic{Name: name, Partitions: int32(partitions), Settings: map[string]string{}}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		topic.Settings[name] = value
	}
	return func(s *setup) { s.topics = append(s.topics, topic) }
}

// Setting sets a broker's setting, by Kafka's name.
func Setting(name, value string) Option {
	return func(s *setup) { s.settings[name] = value }
}

// Sync acknowledges records only once they are on disk, as a broker does by default. [InMemory] includes it.
func Sync() Option { return func(s *setup) { s.sync = true } }

// InMemory runs the broker with no socket and no disk. Its clients must connect through
// [Broker.Dial] or [Cluster.Dial]. Under testing/synctest, days then pass in a moment.
//
// It syncs before it acknowledges, which costs nothing here. Nodes in memory send each other no
// heartbeats, since they are told when one stops or crashes.
func InMemory() Option { return func(s *setup) { s.inMemory, s.sync = true, true } }

// A Broker runs until its test ends.
type Broker struct {
	faults
	cluster *Cluster // of one, if it was started alone
	config  broker.Config
	id      int32
	address string

	changing iolock.Mutex // held for a Stop or a Restart

	mu      sync.Mutex
	running *process    // nil while it is down
	disk    *vfs.Memory // nil unless it is in memory
}

// Start starts a broker, or fails the test. Its warnings go to the test's log.
func Start(t testing.TB, options ...Option) *Broker {
	t.Helper()
	s := newSetup(t, options)
	c := newCluster(t, 1, s)
	c.start(s.topics)
	return c.Nodes[0]
}

// Addr returns the HOST:PORT to give a client. It stays the same across restarts.
func (b *Broker) Addr() string {
	if b.cluster.memory != nil {
		b.cluster.checkBubble()
		b.cluster.dialHint.noteAddressTaken()
	}
	return b.address
}

// ID returns the node's id, by which clients know it.
func (b *Broker) ID() int32 { return b.id }

// Dir returns the data directory. A broker in memory has none.
func (b *Broker) Dir() string {
	b.t.Helper()
	if b.cluster.memory != nil {
		b.t.Fatal("brokertest: Dir: a broker that is started with InMemory has no directory on disk")
	}
	return b.config.DataDir
}

// Dial connects to the broker at [Broker.Addr] with no socket. It suits franz-go's kgo.Dialer and
// kafka-go's Transport.Dial. The connection is refused while the broker is down.
func (b *Broker) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	if address != b.address {
		hint := ""
		if len(b.cluster.Nodes) > 1 {
			hint = "; a client of a cluster needs Cluster.Dial"
		}
		return nil, fmt.Errorf("brokertest: cannot dial %s, since this broker is at %s%s", address, b.address, hint)
	}
	return b.connect(ctx, network)
}

func (b *Broker) connect(ctx context.Context, kind string) (net.Conn, error) {
	b.cluster.checkBubble()
	if memory := b.cluster.memory; memory != nil { // so that a crash cuts it with all the others
		b.cluster.dialHint.conclude(false)
		return memory.DialContext(ctx, kind, b.config.Listen)
	}
	if p := b.process(); p != nil {
		return p.broker.Dial(ctx, kind, b.address)
	}
	return nil, network.ErrRefused
}

func (b *Broker) process() *process {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.running
}

// CutConnections closes the connection of every client. Requests that have begun go unanswered,
// and may still take effect. Clients can connect again at once.
func (b *Broker) CutConnections() {
	if p := b.process(); p != nil {
		p.clients.Load().CutConnections()
	}
}

// Stop stops the broker cleanly, if it runs. A node of a cluster first hands its partitions to the others.
func (b *Broker) Stop() {
	b.t.Helper()
	b.changing.Lock()
	defer b.changing.Unlock()
	b.stop()
}

// stop needs changing.
func (b *Broker) stop() {
	b.t.Helper()
	b.mu.Lock()
	p := b.running
	b.running = nil
	b.mu.Unlock()
	if p == nil {
		return
	}
	if err := p.close(); err != nil {
		b.t.Errorf("brokertest: %v", err)
	}
}

// Restart stops the broker if it runs, and starts it again with its data.
// In memory it also waits until the replicas have caught up with their leaders.
func (b *Broker) Restart() {
	b.t.Helper()
	b.cluster.restart(b)
}

// Crash cuts the broker's power: its connections break, and its disk keeps only what was synced.
// That is all that it has acknowledged, unless the setting log.no.sync makes it behave as Kafka
// does. [Broker.Restart] brings it back. It needs [InMemory], and a broker that runs.
func (b *Broker) Crash() {
	b.t.Helper()
	b.cluster.crash(b)
}
