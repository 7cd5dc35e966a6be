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
	"time"

	"github.com/kauri/kauri/internal/admin/metrics"
	"github.com/kauri/kauri/internal/api"
	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/health"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/internal/settings"
)

// listen opens every listener, and returns where clients are to find them.
func (b *Broker) listen(ctx context.Context, over Network, s *settings.Broker) (listeners []net.Listener, endpoints []metadata.Endpoint, err error) {
	for _, bound := range s.Listeners {
		listener, err := over.Listen(ctx, "tcp", bound.Address())
		if err != nil {
			return nil, nil, err
		}
		b.onClose(func() error { _ = listener.Close(); return nil }) // its server may have closed it already
		endpoint, err := advertise(bound, int(network.BoundTo(listener).Port()), s.Advertised)
		if err != nil {
			return nil, nil, err
		}
		listeners, endpoints = append(listeners, listener), append(endpoints, endpoint)
	}
	return listeners, endpoints, nil
}

// advertise returns the address that clients are told for a listener.
func advertise(told settings.Listener, boundPort int, advertised []settings.Listener) (_ metadata.Endpoint, err error) {
	for _, l := range advertised {
		if l.Name == told.Name {
			told = l
		}
	}
	if told.Port == 0 {
		told.Port = boundPort
	}
	if told.Everywhere() {
		if told.Host, err = os.Hostname(); err != nil {
			err = fmt.Errorf("set advertised.listeners, since this machine's name is unknown: %w", err)
		}
	}
	return metadata.Endpoint{Listener: told.Name, Host: told.Host, Port: int32(told.Port)}, err
}

// servePeers answers the fetches, markers and verifications of the other brokers.
func (b *Broker) servePeers(node *api.Node) {
	if !node.HasPeers() {
		return
	}
	server := wire.NewServer(wire.Config{
		APIs: node.ForPeers(), Logger: node.Logger,
		MaxConnections: math.MaxInt, MaxRequestBytes: api.MaxPeerRequestBytes, MaxBytesInFlight: math.MaxInt64, IdleTime: time.Hour,
	})
	b.onClose(func() error { server.Close(); return nil })
	server.Serve("", node.Peers.Listener())
}

func (b *Broker) serveClients(node *api.Node, listeners []net.Listener) {
	s := node.Settings
	inFlight := s.MaxBytesInFlight
	if inFlight <= 0 {
		inFlight = math.MaxInt64
	}
	node.Health, node.OnDenial = health.Start(node.Member, node.Replicas), b.monitor.OnDenial
	server := wire.NewServer(wire.Config{
		APIs: node.ForClients(), Features: api.Features, Logger: node.Logger, OnAnswer: b.monitor.OnAnswer, OnFailedLogin: b.monitor.OnFailedLogin,
		MaxConnections: s.MaxConnections, MaxRequestBytes: s.MaxRequestBytes, MaxBytesInFlight: inFlight, IdleTime: s.IdleTime,
	})
	for i, listener := range listeners {
		name := s.Listeners[i].Name
		warnIfExposed(node.Logger, name, s.Security.ByListener[name], network.BoundTo(listener))
		server.ServeBehind(b.security.gates[name], name, listener)
	}
	b.monitor.Serving.Store(&metrics.Sources{Node: node, Server: server})
	b.onClose(func() error {
		b.monitor.Serving.Store(nil)
		node.Health.Close()
		node.HandOver() // while clients can still ask who leads instead
		server.Close()
		return nil
	})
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
