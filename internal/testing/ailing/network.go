package ailing

import (
	"context"
	"net"
	"sync/atomic"
	"syscall"

	"github.com/kauri/kauri/internal/cluster/network"
)

// A plug is one node's way into the network.
type plug struct {
	*network.Memory
	pulled atomic.Bool            // all that it sends is dropped
	cutTo  atomic.Pointer[string] // its connections to this address fail
}

func (p *plug) DialContext(ctx context.Context, kind, address string) (net.Conn, error) {
	conn, err := p.Memory.DialContext(ctx, kind, address)
	if err != nil {
		return nil, err
	}
	return pluggedConn{conn, p, address}, nil
}

func (p *plug) Listen(ctx context.Context, kind, address string) (net.Listener, error) {
	listener, err := p.Memory.Listen(ctx, kind, address)
	if err != nil {
		return nil, err
	}
	return pluggedListener{listener, p}, nil
}

type pluggedListener struct {
	net.Listener
	plug *plug
}

func (l pluggedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return pluggedConn{Conn: conn, plug: l.plug}, nil
}

type pluggedConn struct {
	net.Conn
	plug    *plug
	dialled string // empty for a connection that was accepted
}

func (c pluggedConn) Write(data []byte) (int, error) {
	if c.plug.pulled.Load() {
		return len(data), nil
	}
	if cut := c.plug.cutTo.Load(); cut != nil && *cut == c.dialled {
		return 0, syscall.ECONNRESET
	}
	return c.Conn.Write(data)
}
