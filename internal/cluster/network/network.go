// Package network is the one seam through which a node listens and dials, as vfs is
// for its files. A test can therefore run a whole cluster without a socket.
package network

import (
	"context"
	"net"
	"net/netip"
	"os"
	"syscall"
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

// A Listener accepts the connections that are sent on a channel. It is its own [net.Addr].
type Listener struct {
	incoming chan net.Conn
	address  string
	open     context.Context
	close    context.CancelFunc
}

// NewListener returns a listener that is also closed when ctx ends.
func NewListener(ctx context.Context, address string, incoming chan net.Conn) *Listener {
	l := &Listener{incoming: incoming, address: address}
	l.open, l.close = context.WithCancel(ctx)
	return l
}

// Accept returns [net.ErrClosed] once the listener is closed.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.incoming:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

// ErrRefused is as the real network's, since clients try again only after a [net.OpError].
var ErrRefused error = &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}

// Connect opens a connection inside the process, and returns once it has been accepted.
// A listener that is closed or nil gives [ErrRefused].
func (l *Listener) Connect(ctx context.Context) (net.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if !l.isOpen() {
		return nil, ErrRefused
	}
	near, far := newPipe(l)
	select {
	case l.incoming <- far:
		return near, nil
	case <-l.open.Done():
		return nil, ErrRefused
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (l *Listener) isOpen() bool    { return l != nil && l.open.Err() == nil }
func (l *Listener) Close() error    { l.close(); return nil }
func (l *Listener) Addr() net.Addr  { return l }
func (l *Listener) Network() string { return "tcp" }
func (l *Listener) String() string  { return l.address }
