package main

import (
	"io"
	"net"
	"sync"
	"testing"
)

// A proxy is the one address that clients know. It leads to each broker in turn.
type proxy struct {
	listener net.Listener

	mu      sync.Mutex
	changed *sync.Cond
	target  string // empty while there is no broker
	closed  bool
	open    []net.Conn
}

func startProxy(t *testing.T) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	p := &proxy{listener: listener}
	p.changed = sync.NewCond(&p.mu)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.connect(client)
		}
	}()
	t.Cleanup(func() {
		must(t, listener.Close())
		p.cut()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.closed = true
		p.changed.Broadcast()
	})
	return p
}

func (p *proxy) address() string { return p.listener.Addr().String() }

// connect keeps a client waiting until there is a broker.
func (p *proxy) connect(client net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.target == "" && !p.closed {
		p.changed.Wait()
	}
	if p.closed {
		_ = client.Close()
		return
	}
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		_ = client.Close()
		return
	}
	p.open = append(p.open, client, server)
	go relay(client, server)
	go relay(server, client)
}

func relay(to, from net.Conn) {
	_, _ = io.Copy(to, from) // however it ends, both sides are to see that
	_, _ = to.Close(), from.Close()
}

func (p *proxy) leadTo(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
	p.changed.Broadcast()
}

// cut ends every connection. Nothing that the broker says after it reaches a client.
func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.open {
		_ = conn.Close() // it may have ended already
	}
	p.target, p.open = "", nil
}
