// Package peer carries all traffic between nodes over one port of each: raft,
// requests to the controller, and Kafka's protocol for replicas and coordinators.
// So no client can pose as a node, and there is one port to protect.
//
// A connection opens with a hello that names the data directory it is meant for.
// A node that has lost its disk therefore never answers in its old name.
package peer

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/kauri/kauri/internal/cluster/network"
)

// A Channel is a kind of traffic.
type Channel byte

// The channels.
const (
	Raft Channel = iota
	Control
	Data
	channels
)

const helloTime = 2 * time.Second

// A Hello opens each connection. It is answered with one byte if it is accepted.
type Hello struct {
	Magic     [8]byte
	Channel   Channel
	From      int32
	Directory [16]byte // zero for whoever is there
}

// The last byte is the version of what nodes say to each other.
var magic = [8]byte{'k', 'a', 'u', 'r', 'i', 'p', 'r', 1}

// A Target is a node to connect to.
type Target struct {
	Address   string
	Directory [16]byte
}

// A Port is this node's end of the traffic.
type Port struct {
	network   network.Network
	node      int32
	directory [16]byte
	listener  net.Listener // nil for a lone node
	trust     *Trust       // nil for plaintext
	accepted  [channels]chan net.Conn
	strays    chan int32

	open    context.Context
	close   context.CancelFunc
	running sync.WaitGroup
}

// NewPort serves listener, which may be nil, until Close. Without trust it is plaintext.
func NewPort(over network.Network, listener net.Listener, node int32, directory [16]byte, trust *Trust) *Port {
	p := &Port{network: over, node: node, directory: directory, listener: listener, trust: trust, strays: make(chan int32, 1)}
	p.open, p.close = context.WithCancel(context.Background())
	for i := range p.accepted {
		p.accepted[i] = make(chan net.Conn)
	}
	if listener != nil {
		p.running.Go(p.accept)
	}
	return p
}

func (p *Port) accept() {
	greeting := make(chan struct{}, 128) // so that strangers cannot use up the descriptors
	for {
		conn, err := p.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // most likely out of file descriptors, for now
			time.Sleep(50 * time.Millisecond)
			continue
		}
		greeting <- struct{}{}
		p.running.Go(func() {
			defer func() { <-greeting }()
			if !p.greet(conn) {
				_ = conn.Close() // nothing has been said
			}
		})
	}
}

func (p *Port) greet(raw net.Conn) bool {
	ctx, cancel := context.WithTimeout(p.open, helloTime)
	defer cancel()
	spare := context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn, err := p.trust.secure(ctx, raw, "")
	var hello Hello
	if err != nil || binary.Read(conn, binary.BigEndian, &hello) != nil || hello.Magic != magic || hello.Channel >= channels {
		return false
	}
	if hello.Directory != p.directory && (hello.Directory != [16]byte{} || hello.Channel != Control) {
		select {
		case p.strays <- hello.From:
		default:
		}
		return false
	}
	if _, err := conn.Write([]byte{1}); err != nil || !spare() {
		return false
	}
	select {
	case p.accepted[hello.Channel] <- conn:
		return true
	case <-ctx.Done():
		return false
	}
}

// Strays gives the id of a node that has called here for another directory.
func (p *Port) Strays() <-chan int32 { return p.strays }

// Dial connects to another node.
func (p *Port) Dial(ctx context.Context, to Target, channel Channel) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, helloTime)
	defer cancel()
	defer context.AfterFunc(p.open, cancel)()
	raw, err := p.network.DialContext(ctx, "tcp", to.Address)
	if err != nil {
		return nil, err
	}
	spare := context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn, err := p.trust.secure(ctx, raw, to.Address)
	if err == nil {
		err = binary.Write(conn, binary.BigEndian, Hello{magic, channel, p.node, to.Directory})
	}
	if err == nil {
		_, err = io.ReadFull(conn, make([]byte, 1))
	}
	if !spare() || err != nil {
		_ = conn.Close() // the error says more
		return nil, fmt.Errorf("%s does not answer as the node expected there; it must be a controller address, secured as this one is", to.Address)
	}
	return conn, nil
}

// Listener returns the connections of one channel. Closing it leaves the others.
func (p *Port) Listener(channel Channel, address string) net.Listener {
	l := &listener{accepted: p.accepted[channel], address: address}
	l.open, l.close = context.WithCancel(p.open)
	return l
}

// Close stops accepting and dialling. Connections belong to their users.
func (p *Port) Close() (err error) {
	if p.close(); p.listener != nil {
		err = p.listener.Close()
	}
	p.running.Wait()
	return err
}

type listener struct {
	accepted chan net.Conn
	address  string
	open     context.Context
	close    context.CancelFunc
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error    { l.close(); return nil }
func (l *listener) Addr() net.Addr  { return l }
func (l *listener) Network() string { return "tcp" }
func (l *listener) String() string  { return l.address }
