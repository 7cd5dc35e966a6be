package wire

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// maxResponseBytes is above a full Fetch with the largest batch on top.
const maxResponseBytes = 256 << 20

// A Client is a connection to another node, for one request at a time. After an
// error it must be closed.
type Client struct {
	conn        net.Conn
	correlation int32
	frame       *[]byte // the last response, whose byte slices point into it
}

// NewClient takes over a connection.
func NewClient(conn net.Conn) *Client { return &Client{conn: conn} }

// Ask sends a request and waits for its response, whose byte slices are valid until the next call.
func (c *Client) Ask(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	c.release()
	disarm := context.AfterFunc(ctx, func() { _ = c.conn.SetDeadline(time.Now()) })
	response, err := c.exchange(request)
	if !disarm() {
		return nil, context.Cause(ctx)
	}
	return response, err
}

func (c *Client) exchange(request kmsg.Request) (kmsg.Response, error) {
	c.correlation++
	if _, err := c.conn.Write(new(kmsg.RequestFormatter).AppendRequest(nil, request, c.correlation)); err != nil {
		return nil, err
	}
	var head [8]byte
	if _, err := io.ReadFull(c.conn, head[:]); err != nil {
		return nil, err
	}
	size := frameSize(head[:]) - 4
	if size < 0 || size > maxResponseBytes || int32(binary.BigEndian.Uint32(head[4:])) != c.correlation {
		return nil, fmt.Errorf("%s sent what is no answer to %s", c.conn.RemoteAddr(), kmsg.NameForKey(request.Key()))
	}
	c.frame = newBuffer(size)
	if _, err := io.ReadFull(c.conn, *c.frame); err != nil {
		return nil, err
	}
	response := request.ResponseKind()
	r := reader{Reader: kbin.Reader{Src: *c.frame}, flexible: response.IsFlexible()}
	r.skipTags()
	return response, response.ReadFrom(r.Src)
}

func (c *Client) release() {
	if c.frame != nil {
		recycle(c.frame)
		c.frame = nil
	}
}

// Close ends the connection.
func (c *Client) Close() {
	c.release()
	_ = c.conn.Close() // nothing is left to send
}
