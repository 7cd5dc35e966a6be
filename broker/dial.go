package broker

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/network"
)

// Dial connects a client in the same process, with no socket. It suits franz-go's kgo.Dialer and
// kafka-go's Transport.Dial.
//
// The address chooses one of this broker's listeners, by where that is bound or advertised. Any
// other is an error, also that of another node. The listener's TLS, SASL, ACLs and limits apply
// as to a socket from this machine. While the broker starts again after a failure of its disk,
// and after Close, the connection is refused.
func (b *Broker) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	if !slices.Contains([]string{"tcp", "tcp4", "tcp6"}, network) {
		return nil, fmt.Errorf("cannot dial %s: %w", address, net.UnknownNetworkError(network))
	}
	listener, err := b.clients.entranceAt(address)
	if err != nil {
		return nil, err
	}
	conn, err := listener.Connect(ctx)
	if err != nil && b.closing.Load() {
		return nil, fmt.Errorf("the broker at %s is closed: %w", address, err)
	}
	return conn, err
}

// An entrance is a listener's counterpart for [Broker.Dial].
type entrance struct {
	listener *network.Listener
	// advertised is the HOST:PORT that clients are told, and bound has each way to write where the listener is.
	advertised string
	bound      []string
}

// newEntrance returns one that is open until ctx ends. host is the listener's, as the settings spell it.
func newEntrance(ctx context.Context, at netip.AddrPort, host string, told metadata.Endpoint) entrance {
	port := strconv.Itoa(int(at.Port()))
	e := entrance{advertised: net.JoinHostPort(told.Host, strconv.Itoa(int(told.Port))), bound: []string{at.String(), net.JoinHostPort(host, port)}}
	// ACLs must see the host that a socket from this machine would come from.
	from := at
	if at.Addr().IsUnspecified() {
		from = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), at.Port())
	}
	if from.Addr().IsLoopback() {
		e.bound = append(e.bound, from.String(), net.JoinHostPort("localhost", port))
	}
	e.listener = network.NewListener(ctx, from.String(), make(chan net.Conn))
	return e
}

// entranceAt prefers an advertised address, since a client must come back to the listener that told it of that.
func (c *clientPorts) entranceAt(address string) (*network.Listener, error) {
	entrances := *c.inProcess.Load()
	isAddress := func(other string) bool { return strings.EqualFold(other, address) }
	var advertised []string
	for _, e := range entrances {
		if isAddress(e.advertised) {
			return e.listener, nil
		}
		advertised = append(advertised, e.advertised)
	}
	for _, e := range entrances {
		if slices.ContainsFunc(e.bound, isAddress) {
			return e.listener, nil
		}
	}
	return nil, fmt.Errorf("cannot dial %s: this broker serves clients at %s, and its Dial reaches no other node", address, strings.Join(advertised, " and "))
}
