package network

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"syscall"
)

// Memory is a network inside the process, whose addresses are IP:PORT. A goroutine
// that waits on one of its connections lets the clock of testing/synctest move on.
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

// DialContext returns once the listener has accepted the connection.
func (m *Memory) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	at, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	l := m.listeners[at]
	m.mu.Unlock()
	return l.Connect(ctx)
}
