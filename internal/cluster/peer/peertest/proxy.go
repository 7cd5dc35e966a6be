// Package peertest cuts the links between nodes on demand.
package peertest

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/kauri/kauri/internal/cluster/peer"
)

// A Network stands between the nodes of a test, with one proxy before each.
type Network struct {
	t       testing.TB
	open    context.Context
	running sync.WaitGroup

	mu  sync.Mutex
	cut map[[2]int32]bool
}

// NewNetwork returns a network that lasts until the test ends.
func NewNetwork(t testing.TB) *Network {
	n := &Network{t: t, cut: map[[2]int32]bool{}}
	var stop context.CancelFunc
	n.open, stop = context.WithCancel(context.Background())
	t.Cleanup(func() { stop(); n.running.Wait() })
	return n
}

// Cut holds back all bytes from one node to another, without telling either.
func (n *Network) Cut(from, to int32) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cut[[2]int32{from, to}] = true
}

// Mend lets everything through again, also what was held back.
func (n *Network) Mend() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.cut)
}

func (n *Network) isCut(from, to int32) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.cut[[2]int32{from, to}] && n.open.Err() == nil
}

// FreeAddress returns a loopback address on which nothing listens. A connection to
// it lasts until the test ends, so that the system gives its port to nobody else.
func FreeAddress(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	for _, open := range []func() (net.Conn, error){func() (net.Conn, error) { return net.Dial("tcp", listener.Addr().String()) }, listener.Accept} {
		end, err := open()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = end.Close() })
	}
	return listener.Addr().String()
}

// Proxy returns the address to give others for a node that listens at bound.
func (n *Network) Proxy(node int32, bound string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		n.t.Fatal(err)
	}
	context.AfterFunc(n.open, func() { _ = listener.Close() })
	n.running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			n.running.Go(func() { n.carry(conn, node, bound) })
		}
	})
	return listener.Addr().String()
}

func (n *Network) carry(caller net.Conn, node int32, bound string) {
	defer caller.Close()
	defer context.AfterFunc(n.open, func() { _ = caller.Close() })()
	var hello peer.Hello
	var read bytes.Buffer
	if binary.Read(io.TeeReader(caller, &read), binary.BigEndian, &hello) != nil {
		return
	}
	callee, err := net.Dial("tcp", bound)
	if err != nil {
		return
	}
	n.running.Go(func() { n.pump(caller, callee, node, hello.From) })
	n.pump(callee, io.MultiReader(&read, caller), hello.From, node)
}

func (n *Network) pump(to net.Conn, from io.Reader, sender, receiver int32) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for {
		count, err := from.Read(buffer)
		for n.isCut(sender, receiver) {
			time.Sleep(5 * time.Millisecond)
		}
		if _, writeErr := to.Write(buffer[:count]); err != nil || writeErr != nil {
			return
		}
	}
}
