package network

import (
	"context"
	"io"
	"net"
	"sync"
)

// A Plug is one process's way into a network, which can be pulled.
type Plug struct {
	into Network

	mu   sync.Mutex
	open map[*held]struct{} // nil once it is pulled
}

// held is a listener or a connection of a plug.
type held struct {
	plug   *Plug
	closer io.Closer
}

// NewPlug returns a plug that is in.
func NewPlug(into Network) *Plug { return &Plug{into: into, open: map[*held]struct{}{}} }

// Pull closes the plug's listeners and connections. Once it returns, no byte leaves through the plug.
func (p *Plug) Pull() {
	p.mu.Lock()
	open := p.open
	p.open = nil
	p.mu.Unlock()
	for h := range open {
		_ = h.closer.Close() // its owner may have closed it just now
	}
}

// hold has Pull close something. If that has been called, it closes it now, and reports false.
func (p *Plug) hold(closer io.Closer) (*held, bool) {
	h := &held{p, closer}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open == nil {
		_ = closer.Close() // nobody has used it
		return nil, false
	}
	p.open[h] = struct{}{}
	return h, true
}

func (h *held) close() error {
	h.plug.mu.Lock()
	delete(h.plug.open, h)
	h.plug.mu.Unlock()
	return h.closer.Close()
}

// Listen implements [Network].
func (p *Plug) Listen(ctx context.Context, network, address string) (net.Listener, error) {
	listener, err := p.into.Listen(ctx, network, address)
	if err != nil {
		return nil, err
	}
	if h, ok := p.hold(listener); ok {
		return pluggedListener{listener, h}, nil
	}
	return nil, net.ErrClosed
}

// DialContext implements [Network].
func (p *Plug) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := p.into.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	if h, ok := p.hold(conn); ok {
		return pluggedConn{conn, h}, nil
	}
	return nil, ErrRefused
}

type pluggedListener struct {
	net.Listener
	held *held
}

func (l pluggedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	if h, ok := l.held.plug.hold(conn); ok {
		return pluggedConn{conn, h}, nil
	}
	return nil, net.ErrClosed
}

func (l pluggedListener) Close() error { return l.held.close() }

type pluggedConn struct {
	net.Conn
	held *held
}

func (c pluggedConn) Close() error { return c.held.close() }
