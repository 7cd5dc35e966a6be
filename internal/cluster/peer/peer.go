// Package peer carries all traffic between nodes over one port of each: raft, requests to
// the controller, and Kafka's protocol for replicas and coordinators. None of that is served on
// a listener for clients, so no client can pose as a node, and there is one port to protect.
//
// A connection opens in three steps, and then belongs to the user of its [Channel]:
//
//  1. If the port has [Trust], both ends check each other's certificate.
//  2. The caller sends a [Hello], which names the channel and the data directory it wants.
//  3. The node answers with one byte if it has that directory, and otherwise hangs up.
//
// A node that has lost its disk has a new directory id, and so never answers in its old name.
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

	"golang.org/x/time/rate"

	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/kafka/retry"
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

// helloTime bounds those three steps together.
const helloTime = 2 * time.Second

// A Hello opens each connection. It is answered with one byte if it is accepted.
type Hello struct {
	Magic     [8]byte
	Channel   Channel
	From      int32    // the caller's node id
	Directory [16]byte // zero for any, which only the Control channel allows
}

// The last byte of magic is the version of the protocol between nodes.
var magic = [8]byte{'k', 'a', 'u', 'r', 'i', 'p', 'r', 1}

// A Target is a node to connect to, with the id of the data directory that it must have.
type Target struct {
	Address   string
	Directory [16]byte
}

// A Port is this node's end of all traffic between nodes, in both directions.
type Port struct {
	network   network.Network
	node      int32
	directory [16]byte
	listener  net.Listener // nil for a lone node
	trust     *Trust       // nil for plaintext
	accepted  [channels]chan net.Conn
	strays    chan int32

	tlsWarnings rate.Sometimes

	open    context.Context
	close   context.CancelFunc
	running sync.WaitGroup
}

// NewPort serves listener, which may be nil, until Close. Without trust it is plaintext.
func NewPort(over network.Network, listener net.Listener, node int32, directory [16]byte, trust *Trust) *Port {
	p := &Port{network: over, node: node, directory: directory, listener: listener, trust: trust, strays: make(chan int32, 1)}
	p.tlsWarnings.Interval = 10 * time.Second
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
	greeting := make(chan struct{}, 128) // so that callers who send no hello cannot use up the descriptors
	for {
		conn, err := p.listener.Accept()
		if err != nil { // unless it is closed, most likely out of file descriptors for now
			if errors.Is(err, net.ErrClosed) || !retry.Sleep(p.open, 50*time.Millisecond) {
				return
			}
			continue
		}
		greeting <- struct{}{}
		p.running.Go(func() {
			defer func() { <-greeting }()
			if !p.greet(conn) {
				_ = conn.Close() // no user has had it
			}
		})
	}
}

// greet reads the hello, and reports whether it has handed the connection to its channel.
func (p *Port) greet(raw net.Conn) bool {
	ctx, cancel := context.WithTimeout(p.open, helloTime)
	defer cancel()
	keepOpen := context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn, err := p.secure(ctx, raw, "")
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
	if _, err := conn.Write([]byte{1}); err != nil || !keepOpen() {
		return false
	}
	if _, secured := conn.(abrupt); secured && hello.Channel == Data {
		conn = steadfast{conn}
	}
	select {
	case p.accepted[hello.Channel] <- conn:
		return true
	case <-ctx.Done():
		return false
	}
}

// Strays gives the id of a node that has dialled this address for another data directory.
// It holds one id at most.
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
	keepOpen := context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn, err := p.secure(ctx, raw, to.Address)
	if err == nil {
		err = binary.Write(conn, binary.BigEndian, Hello{magic, channel, p.node, to.Directory})
	}
	if err == nil {
		_, err = io.ReadFull(conn, make([]byte, 1))
	}
	if !keepOpen() || err != nil {
		_ = conn.Close() // the error says more
		return nil, fmt.Errorf("%s does not answer as the node expected there; it must be a controller address, secured as this one is", to.Address)
	}
	return conn, nil
}

// Listener returns the incoming connections of one channel. address is only what its Addr
// reports. Closing it leaves the other channels open.
func (p *Port) Listener(channel Channel, address string) net.Listener {
	return network.NewListener(p.open, address, p.accepted[channel])
}

// Close stops accepting and dialling. Connections belong to their users.
func (p *Port) Close() (err error) {
	p.close()
	if p.listener != nil {
		err = p.listener.Close()
	}
	p.running.Wait()
	return err
}
