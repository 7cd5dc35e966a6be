// Package network is the one seam through which a node listens and dials, as vfs is
// for its files. A test can therefore run a whole cluster without a socket.
package network

import (
	"context"
	"net"
	"net/netip"
)

// A Network has the methods of [net.ListenConfig] and [net.Dialer].
type Network interface {
	Listen(ctx context.Context, network, address string) (net.Listener, error)
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// OS returns the operating system's network.
func OS() Network { return new(system) }

type system struct {
	net.ListenConfig
	net.Dialer
}

// BoundTo returns the IP address and the port that a listener has got.
func BoundTo(listener net.Listener) netip.AddrPort {
	address, _ := netip.ParseAddrPort(listener.Addr().String()) // one that is none is not loopback either
	return address
}
