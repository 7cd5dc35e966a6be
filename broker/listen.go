package broker

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/kauri/kauri/internal/admin/metrics"
	"github.com/kauri/kauri/internal/api"
	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/health"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/internal/settings"
)

// clientPorts are where clients connect. They are closed while the node has withdrawn, and between
// two runs, so that clients take the node for dead and ask another.
type clientPorts struct {
	over Network
	// bound has the ports that the first listen got, so that each later one takes the same.
	bound []settings.Listener
	first string // the HOST:PORT of the first listener
	// inProcess is nil until clients are first admitted.
	inProcess atomic.Pointer[[]entrance]
}

func newClientPorts(over Network, listeners []settings.Listener) *clientPorts {
	return &clientPorts{over: over, bound: slices.Clone(listeners)}
}

// listen opens every listener, or none.
func (c *clientPorts) listen(ctx context.Context) (listeners []net.Listener, _ error) {
	for i := range c.bound {
		listener, err := c.over.Listen(ctx, "tcp", c.bound[i].Address())
		if err != nil {
			closeAll(listeners)
			return nil, err
		}
		c.bound[i].Port = int(network.BoundTo(listener).Port())
		listeners = append(listeners, listener)
	}
	if c.first == "" {
		c.first = listeners[0].Addr().String()
	}
	return listeners, nil
}

func closeAll(listeners []net.Listener) {
	for _, listener := range listeners {
		_ = listener.Close() // its server may have closed it already
	}
}

// endpoints returns where clients are to find the listeners.
func (c *clientPorts) endpoints(advertised []settings.Listener) (endpoints []metadata.Endpoint, _ error) {
	for _, bound := range c.bound {
		endpoint, err := advertise(bound, advertised)
		if err != nil {
			return nil, err
		}
		endpoints = append(endpoints, endpoint)
	}
	return endpoints, nil
}

// advertise returns the address that clients are told for a listener.
func advertise(bound settings.Listener, advertised []settings.Listener) (_ metadata.Endpoint, err error) {
	told := bound
	for _, l := range advertised {
		if l.Name == told.Name {
			told = l
		}
	}
	if told.Port == 0 {
		told.Port = bound.Port
	}
	if told.Everywhere() {
		if told.Host, err = os.Hostname(); err != nil {
			err = fmt.Errorf("set advertised.listeners, since this machine's name is unknown: %w", err)
		}
	}
	return metadata.Endpoint{Listener: told.Name, Host: told.Host, Port: int32(told.Port)}, err
}

// servePeers answers the fetches, markers and verifications of the other brokers.
func (r *run) servePeers(node *api.Node) {
	if !node.HasPeers() {
		return
	}
	server := wire.NewServer(wire.Config{
		APIs: node.ForPeers(), Logger: node.Logger,
		MaxConnections: math.MaxInt, MaxRequestBytes: api.MaxPeerRequestBytes, MaxBytesInFlight: math.MaxInt64, IdleTime: time.Hour,
	})
	r.undo.add(func() error { server.Close(); return nil })
	server.Serve("", node.Peers.Listener())
}

func (r *run) serveClients(node *api.Node, listeners []net.Listener) {
	s := node.Settings
	inFlight := s.MaxBytesInFlight
	if inFlight <= 0 {
		inFlight = math.MaxInt64
	}
	node.Health, node.OnDenial = health.Start(node.Member, node.Replicas, &r.problems), r.monitor.OnDenial
	server := wire.NewServer(wire.Config{
		APIs: node.ForClients(), Features: api.Features, Logger: node.Logger, OnAnswer: r.monitor.OnAnswer, OnFailedLogin: r.monitor.OnFailedLogin,
		MaxConnections: s.MaxConnections, MaxRequestBytes: s.MaxRequestBytes, MaxBytesInFlight: inFlight, IdleTime: s.IdleTime,
		Intercept: r.hooks.Intercept,
	})
	if r.hooks.OnRun != nil {
		r.hooks.OnRun(node, server)
	}
	for i, listener := range listeners {
		name := s.Listeners[i].Name
		warnIfExposed(node.Logger, name, s.Security.ByListener[name], network.BoundTo(listener))
	}
	serving, stop := context.WithCancel(context.Background())
	var admitting sync.WaitGroup
	turnAway := r.admit(server, listeners)
	admitting.Go(func() { r.followWithdrawals(serving, server, turnAway) })
	r.monitor.Serving.Store(&metrics.Sources{Node: node, Server: server})
	r.undo.add(func() error {
		r.monitor.Serving.Store(nil)
		node.Health.Close()
		stop()
		admitting.Wait()
		if r.hooks.SkipHandOver == nil || !r.hooks.SkipHandOver() {
			node.HandOver() // while clients can still ask who leads instead
		}
		server.Close()
		return nil
	})
}

// admit serves the listeners until turnAway closes them and their connections.
func (r *run) admit(server *wire.Server, listeners []net.Listener) (turnAway func()) {
	admitting, turnAway := context.WithCancel(context.Background())
	var entrances []entrance
	for i, listener := range listeners {
		name := r.settings.Listeners[i].Name
		inProcess := newEntrance(admitting, network.BoundTo(listener), r.clients.bound[i].Host, r.member.Endpoints[i])
		for _, l := range []net.Listener{listener, inProcess.listener} {
			server.ServeBehind(admitting, r.security.gates[name], name, l)
		}
		entrances = append(entrances, inProcess)
	}
	r.clients.inProcess.Store(&entrances)
	return turnAway
}

// followWithdrawals turns clients away whenever the node has withdrawn, until ctx ends.
func (r *run) followWithdrawals(ctx context.Context, server *wire.Server, turnAway func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case away := <-r.member.Quorum.TurnAway():
			if away && turnAway != nil {
				turnAway()
				turnAway = nil
			} else if !away && turnAway == nil {
				turnAway = r.admitAgain(ctx, server)
			}
		}
	}
}

// admitAgain returns nil if ctx ends first.
func (r *run) admitAgain(ctx context.Context, server *wire.Server) (turnAway func()) {
	r.member.AskController(ctx) // or clients would hear of the leaders from before the withdrawal
	r.member.ApplyLatest()
	seldom := rate.Sometimes{Interval: time.Minute}
	for ctx.Err() == nil {
		listeners, err := r.clients.listen(ctx)
		if err == nil {
			return r.admit(server, listeners)
		}
		seldom.Do(func() { r.config.Logger.Error("cannot listen for clients again, and keeps trying", "error", err) })
		retry.Sleep(ctx, 100*time.Millisecond)
	}
	return nil
}

func warnIfExposed(logger *slog.Logger, name string, p settings.Protection, address netip.AddrPort) {
	switch {
	case address.Addr().IsLoopback():
	case !p.Authenticates():
		logger.Warn("listening beyond loopback without authentication; see docs/security.md", "listener", name, "address", address.String())
	case !p.TLS && slices.Contains(p.Mechanisms, auth.Plain):
		logger.Warn("SASL PLAIN without TLS lets the network read passwords", "listener", name)
	}
}
