package member

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/peer"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/kafka/wire"
)

const (
	maxIdleConnections = 16 // to each broker
	// answerTime is how long another broker may itself wait before it answers.
	answerTime = time.Second
)

// Peers carries Kafka's protocol between this broker and the others, for replication and transactions.
type Peers struct {
	member  *Member
	port    *peer.Port
	address string // where other nodes reach the port; empty for a lone node

	mu   sync.Mutex
	idle map[int32][]idleClient // nil once closed
}

// An idleClient is a connection that is of use only while its broker has not restarted.
type idleClient struct {
	*wire.Client
	brokerEpoch uint64
}

// Dial opens a connection of its own for the caller.
func (p *Peers) Dial(ctx context.Context, to metadata.Broker) (*wire.Client, error) {
	conn, err := p.port.Dial(ctx, quorum.TargetOf(to), peer.Data)
	if err != nil {
		return nil, err
	}
	return wire.NewClient(conn), nil
}

// Listener returns the connections that other brokers open.
func (p *Peers) Listener() net.Listener { return p.port.Listener(peer.Data, "") }

// Ask sends a request over a pooled connection. The response must have no byte slices, since those
// would point into that connection's buffer. It waits about as long as it takes for a silent
// broker to be replaced.
func (p *Peers) Ask(ctx context.Context, id int32, request kmsg.Request) (_ kmsg.Response, err error) {
	to, known := p.member.Image().Brokers[id]
	if !known {
		return nil, kerr.LeaderNotAvailable
	}
	ctx, cancel := context.WithTimeout(ctx, p.member.Settings.Cluster.Session+answerTime)
	defer cancel()
	c := p.take(to)
	if c == nil {
		if c, err = p.Dial(ctx, to); err != nil {
			return nil, err
		}
	}
	response, err := c.Ask(ctx, request)
	if err != nil {
		c.Close()
		return nil, err
	}
	p.giveBack(to, c)
	return response, nil
}

// take returns an idle connection to a broker, or nil.
func (p *Peers) take(to metadata.Broker) *wire.Client {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range slices.Backward(p.idle[to.ID]) {
		p.idle[to.ID] = p.idle[to.ID][:len(p.idle[to.ID])-1]
		if c.brokerEpoch == to.Epoch {
			return c.Client
		}
		c.Close()
	}
	return nil
}

func (p *Peers) giveBack(to metadata.Broker, c *wire.Client) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle == nil || len(p.idle[to.ID]) >= maxIdleConnections {
		c.Close()
		return
	}
	p.idle[to.ID] = append(p.idle[to.ID], idleClient{c, to.Epoch})
}

func (p *Peers) close() error {
	p.mu.Lock()
	idle := p.idle
	p.idle = nil
	p.mu.Unlock()
	for _, clients := range idle {
		for _, c := range clients {
			c.Close()
		}
	}
	return p.closePort()
}

// closePort may be called again, since a start that fails may or may not have reopened the port.
func (p *Peers) closePort() error {
	if p.port == nil {
		return nil
	}
	if err := p.port.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}
