package network

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
)

// Memory is a network inside the process, whose addresses are IP:PORT. Its connections are
// [net.Pipe]s, so a goroutine that waits on one lets the clock of testing/synctest move on.
// The zero value is ready for use.
type Memory struct {
	mu        sync.Mutex
	listeners map[netip.AddrPort]*Listener
}

// Listen takes an address that is free, or for port 0 any free port.
func (m *Memory) Listen(_ context.Context, _, address string) (net.Listener, error) {
	at, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if at.Port() == 0 {
		const firstEphemeralPort = 49152
		at = netip.AddrPortFrom(at.Addr(), firstEphemeralPort)
		for m.listeners[at].isOpen() {
			at = netip.AddrPortFrom(at.Addr(), at.Port()+1)
		}
	}
	if m.listeners[at].isOpen() {
		return nil, syscall.EADDRINUSE
	}
	if m.listeners == nil {
		m.listeners = map[netip.AddrPort]*Listener{}
	}
	m.listeners[at] = NewListener(context.Background(), at.String(), make(chan net.Conn))
	return m.listeners[at], nil
}

// errRefused is as the real network's, since clients try again only after a [net.OpError].
var errRefused = &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}

// DialContext returns once the listener has accepted the connection.
func (m *Memory) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	at, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	l := m.listeners[at]
	m.mu.Unlock()
	if !l.isOpen() {
		return nil, errRefused
	}
	near, far := net.Pipe()
	select {
	case l.incoming <- conn{far, l}:
		return conn{near, l}, nil
	case <-l.open.Done():
		return nil, errRefused
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// conn gives both ends of a pipe the listener's address, since ACLs and groups need a client's host.
type conn struct {
	net.Conn
	address net.Addr
}

func (c conn) LocalAddr() net.Addr  { return c.address }
func (c conn) RemoteAddr() net.Addr { return c.address }

// Read and Write give a socket's errors in place of a pipe's, since clients retry only after those.
func (c conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if errors.Is(err, io.ErrClosedPipe) { // only this end's Close gives a reader that
		err = &net.OpError{Op: "read", Net: "tcp", Err: net.ErrClosed}
	}
	return n, err
}

func (c conn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if errors.Is(err, io.ErrClosedPipe) {
		err = &net.OpError{Op: "write", Net: "tcp", Err: os.NewSyscallError("write", syscall.EPIPE)}
	}
	return n, err
}
