package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"
)

// A host is a node's id, or clientHost.
type host int32

const clientHost host = 0

func (h host) address(port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 1, byte(h)}), port)
}

// A route is one direction between two hosts.
type route struct{ from, to host }

// A link is what the faults do to a route. They add to it and take away, so that they can overlap.
type link struct {
	cuts      int // no byte travels this way
	firewalls int // no byte travels, either way, on the connections that were opened this way
	delay     time.Duration
}

// A network behaves as TCP does for its users. Bytes arrive late or not yet, but never with a
// gap, and a host whose process has ended refuses connections. The in-memory network of
// internal/cluster/network has no buffers, so it cannot hold bytes in flight.
type network struct {
	latency time.Duration // the most that a healthy route takes

	mu        sync.Mutex // guards the rest, and every socket table and connection
	links     map[route]link
	listeners map[netip.AddrPort]*listener
	conns     map[*conn]struct{} // the ends that are open
	changed   chan struct{}      // closed and replaced when a link changes
}

func newNetwork(latency time.Duration) *network {
	return &network{
		latency: latency, links: map[route]link{}, listeners: map[netip.AddrPort]*listener{},
		conns: map[*conn]struct{}{}, changed: make(chan struct{}),
	}
}

// impair adds an impairment to some routes, until mend is called.
func (n *network) impair(by link, routes ...route) (mend func()) {
	add := func(sign int) {
		n.mu.Lock()
		defer n.mu.Unlock()
		for _, r := range routes {
			l := n.links[r]
			n.links[r] = link{l.cuts + sign*by.cuts, l.firewalls + sign*by.firewalls, l.delay + time.Duration(sign)*by.delay}
		}
		for c := range n.conns {
			c.setAlarm()
		}
		close(n.changed)
		n.changed = make(chan struct{})
	}
	add(1)
	return func() { add(-1) }
}

// travelTime needs mu.
func (n *network) travelTime(r route) time.Duration {
	most := n.latency + n.links[r].delay
	return most/2 + rand.N(most/2)
}

// sockets are the listeners and connections of one process. They are its [broker.Network].
type sockets struct {
	network *network
	host    host
	closed  bool
}

// closeAll is what the kernel does when the process ends.
func (s *sockets) closeAll() {
	n := s.network
	n.mu.Lock()
	defer n.mu.Unlock()
	s.closed = true
	for _, l := range n.listeners {
		if l.owner == s {
			l.close()
		}
	}
	for c := range n.conns {
		if c.owner == s {
			c.close()
		}
	}
}

func (s *sockets) Listen(_ context.Context, _, address string) (net.Listener, error) {
	n, at := s.network, netip.MustParseAddrPort(address)
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case s.closed:
		return nil, net.ErrClosed
	case n.listeners[at] != nil:
		return nil, syscall.EADDRINUSE
	}
	const backlog = 1024
	n.listeners[at] = &listener{owner: s, address: at, backlog: make(chan *conn, backlog)}
	return n.listeners[at], nil
}

// DialContext takes one round trip, and waits for as long as the way there or back is cut.
func (s *sockets) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	there := route{s.host, host(to.Addr().As4()[3])}
	var c *conn
	if err = s.network.shakeHands(ctx, there); err == nil {
		c, err = s.connect(there, to)
	}
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: net.TCPAddrFromAddrPort(to), Err: err}
	}
	return c, nil
}

func (n *network) shakeHands(ctx context.Context, there route) error {
	back := route{there.to, there.from}
	for {
		n.mu.Lock()
		var answered <-chan time.Time
		if n.links[there].cuts+n.links[there].firewalls+n.links[back].cuts == 0 {
			answered = time.After(n.travelTime(there) + n.travelTime(back))
		}
		changed := n.changed
		n.mu.Unlock()
		select {
		case <-answered:
			return nil
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *sockets) connect(there route, to netip.AddrPort) (*conn, error) {
	n := s.network
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.listeners[to]
	switch {
	case s.closed:
		return nil, net.ErrClosed
	case l == nil:
		return nil, syscall.ECONNREFUSED
	case len(l.backlog) == cap(l.backlog):
		return nil, fmt.Errorf("the backlog is full: %w", syscall.ETIMEDOUT)
	}
	const anyEphemeralPort = 49152
	near, far := newConn(s, s.host.address(anyEphemeralPort), there), newConn(l.owner, to, there)
	near.peer, far.peer = far, near
	l.backlog <- far
	return near, nil
}

type listener struct {
	owner   *sockets
	address netip.AddrPort
	backlog chan *conn // closed with the listener
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.address) }

func (l *listener) Accept() (net.Conn, error) {
	if c, open := <-l.backlog; open {
		return c, nil
	}
	return nil, net.ErrClosed
}

func (l *listener) Close() error {
	l.owner.network.mu.Lock()
	defer l.owner.network.mu.Unlock()
	l.close()
	return nil
}

// close needs the network's mu.
func (l *listener) close() {
	listeners := l.owner.network.listeners
	if listeners[l.address] != l {
		return
	}
	delete(listeners, l.address)
	close(l.backlog)
	for c := range l.backlog {
		c.close()
	}
}

// dialWithin returns a client's dialer.
func dialWithin(timeout time.Duration, s *sockets) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, kind, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return s.DialContext(ctx, kind, address)
	}
}
