package sim

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"os"
	"time"
)

// A conn is one end of a connection. A write never waits: it puts a packet in the other end's
// inbox, dated with its arrival. One goroutine at a time may read. The network's mu guards the fields.
type conn struct {
	owner   *sockets
	address netip.AddrPort
	opened  route // from the host that dialled
	peer    *conn

	inbox                       []packet
	closed                      bool
	readDeadline, writeDeadline time.Time
	// alarm is all that a reader waits for. Whatever could end its wait sets the alarm anew.
	alarm *time.Timer
}

// A packet without data ends the stream.
type packet struct {
	data    []byte
	arrival time.Time
}

// newConn needs the network's mu.
func newConn(owner *sockets, address netip.AddrPort, opened route) *conn {
	c := &conn{owner: owner, address: address, opened: opened, alarm: time.NewTimer(0)}
	owner.network.conns[c] = struct{}{}
	return c
}

func (c *conn) lock() (unlock func()) {
	c.owner.network.mu.Lock()
	return c.owner.network.mu.Unlock
}

// nextArrival returns when the first packet can be read, or zero if none is on its way.
func (c *conn) nextArrival() time.Time {
	links := c.owner.network.links
	if len(c.inbox) == 0 || links[route{c.peer.owner.host, c.owner.host}].cuts > 0 || links[c.opened].firewalls > 0 {
		return time.Time{}
	}
	return c.inbox[0].arrival
}

func (c *conn) setAlarm() {
	due := c.nextArrival()
	if due.IsZero() || !c.readDeadline.IsZero() && c.readDeadline.Before(due) {
		due = c.readDeadline
	}
	switch {
	case c.closed:
		c.alarm.Reset(0)
	case due.IsZero():
		c.alarm.Stop()
	default:
		c.alarm.Reset(time.Until(due))
	}
}

func hasCome(t time.Time) bool { return !t.IsZero() && !t.After(time.Now()) }

func (c *conn) failure(op string, cause error) error {
	return &net.OpError{Op: op, Net: "tcp", Addr: c.RemoteAddr(), Err: cause}
}

func (c *conn) Read(p []byte) (int, error) {
	for {
		if n, err := c.readArrived(p); n > 0 || err != nil || len(p) == 0 {
			return n, err
		}
		<-c.alarm.C
	}
}

// readArrived sets the alarm if there is nothing to read yet.
func (c *conn) readArrived(p []byte) (n int, _ error) {
	defer c.lock()()
	switch {
	case c.closed:
		return 0, c.failure("read", net.ErrClosed)
	case hasCome(c.readDeadline):
		return 0, c.failure("read", os.ErrDeadlineExceeded)
	case !hasCome(c.nextArrival()):
		c.setAlarm()
		return 0, nil
	case c.inbox[0].data == nil:
		return 0, io.EOF
	}
	first := &c.inbox[0]
	n = copy(p, first.data)
	first.data = first.data[n:]
	if len(first.data) == 0 {
		c.inbox = c.inbox[1:]
	}
	return n, nil
}

func (c *conn) Write(p []byte) (int, error) {
	defer c.lock()()
	switch {
	case c.closed:
		return 0, c.failure("write", net.ErrClosed)
	case hasCome(c.writeDeadline):
		return 0, c.failure("write", os.ErrDeadlineExceeded)
	case len(p) > 0:
		c.send(bytes.Clone(p))
	}
	return len(p), nil
}

func (c *conn) send(data []byte) {
	to := c.peer
	if to.closed {
		return // the writer learns of that when it reads the end of the stream
	}
	to.inbox = append(to.inbox, packet{data, time.Now().Add(c.owner.network.travelTime(route{c.owner.host, to.owner.host}))})
	if len(to.inbox) == 1 {
		to.setAlarm()
	}
}

func (c *conn) Close() error {
	defer c.lock()()
	c.close()
	return nil
}

func (c *conn) close() {
	if c.closed {
		return
	}
	c.closed, c.inbox = true, nil
	delete(c.owner.network.conns, c)
	c.setAlarm()
	c.send(nil)
}

func (c *conn) CloseWrite() error {
	defer c.lock()()
	c.send(nil)
	return nil
}

func (c *conn) SetDeadline(t time.Time) error {
	_ = c.SetWriteDeadline(t) // it cannot fail
	return c.SetReadDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) error {
	defer c.lock()()
	c.readDeadline = t
	c.setAlarm()
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	defer c.lock()()
	c.writeDeadline = t
	return nil
}

func (c *conn) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(c.address) }
func (c *conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.peer.address) }
