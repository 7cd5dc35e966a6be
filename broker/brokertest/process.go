package brokertest

import (
	"context"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/broker/internal/testhooks"
	"github.com/kauri/kauri/internal/api"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/kafka/wire"
)

// A process is a broker from one start until it stops or crashes.
type process struct {
	broker  *broker.Broker
	node    atomic.Pointer[api.Node]
	clients atomic.Pointer[wire.Server]
	plug    *network.Plug // nil unless it is in memory

	logLevel      slog.LevelVar
	skipsHandOver atomic.Bool

	alive context.Context // ends when it begins to close
	end   context.CancelFunc
	users sync.WaitGroup // the calls of [Broker.use]
}

// start needs changing, and the broker to be down.
func (b *Broker) start(ctx context.Context) (err error) {
	c, p, config := b.cluster, new(process), b.config
	p.alive, p.end = context.WithCancel(context.Background())
	p.logLevel.Set(slog.LevelWarn)
	config.Logger = slog.New(slog.NewTextHandler(b.t.Output(), &slog.HandlerOptions{Level: &p.logLevel}))
	if len(c.Nodes) > 1 {
		config.Logger = config.Logger.With("node", b.id)
	}
	if c.memory != nil {
		p.plug = network.NewPlug(c.memory)
		b.mu.Lock()
		config.Network, config.FS = p.plug, b.disk
		b.mu.Unlock()
	}
	p.broker, err = broker.StartContext(testhooks.With(ctx, testhooks.Hooks{
		Roster: c.roster, SkipHandOver: p.skipsHandOver.Load,
		OnRun: func(node *api.Node, clients *wire.Server) {
			p.node.Store(node)
			p.clients.Store(clients)
		},
		Intercept: func(request kmsg.Request, begin func() wire.Wait) wire.Wait {
			return b.intercept(p, request, func() wire.Wait { return c.intercept(p, request, begin) })
		},
	}), config)
	if err != nil {
		p.end()
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.running = p
	return nil
}

// use calls work with the broker's insides, which stay open until it returns. Its context ends when the broker
// begins to close. It reports false if the broker is down.
func (b *Broker) use(work func(context.Context, *api.Node)) (isUp bool) {
	b.mu.Lock()
	p := b.running
	if p != nil {
		p.users.Add(1)
		defer p.users.Done()
	}
	b.mu.Unlock()
	if p != nil {
		work(p.alive, p.node.Load())
	}
	return p != nil
}

func (p *process) close() error {
	p.end()
	p.users.Wait()
	return p.broker.Close()
}

// cutPower returns the process that ran, or nil. Goroutines cannot be killed, so that goes on until it is
// closed, with no network and on a disk that no longer counts.
func (b *Broker) cutPower() *process {
	b.mu.Lock()
	defer b.mu.Unlock()
	p := b.running
	if p == nil {
		return nil
	}
	b.running = nil
	p.logLevel.Set(math.MaxInt)
	p.skipsHandOver.Store(true)
	// The network goes first, so that the disk has every sync that anyone has heard of.
	p.plug.Pull()
	const keepOnlySynced = 0
	b.disk = b.disk.Crash(keepOnlySynced)
	return p
}
