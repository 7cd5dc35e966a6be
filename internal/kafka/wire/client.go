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
	return c.Poll(ctx, context.Background(), request)
}

// Poll is Ask for an API that is [API.Yielding]. Once patience ends, it has the server answer with what it has.
func (c *Client) Poll(ctx, patience context.Context, request kmsg.Request) (kmsg.Response, error) {
	c.release()
	disarm := context.AfterFunc(ctx, func() { _ = c.conn.SetDeadline(time.Now()) })
	response, err := c.exchange(patience, request)
	if !disarm() {
		return nil, context.Cause(ctx)
	}
	return response, err
}

func (c *Client) exchange(patience context.Context, request kmsg.Request) (kmsg.Response, error) {
	c.correlation += 2
	own, next := c.correlation-1, c.correlation
	if err := c.send(request, own); err != nil {
		return nil, err
	}
	// Any request behind this one ends its wait, and every server answers ApiVersions.
	hurried := make(chan error, 1)
	stayPatient := context.AfterFunc(patience, func() { hurried <- c.send(kmsg.NewPtrApiVersionsRequest(), next) })
	frame, err := c.receive(request.Key(), own)
	c.frame = frame
	if !stayPatient() && err == nil {
		if err = <-hurried; err == nil {
			_, err = c.receive(apiVersionsKey, next)
		}
	}
	if err != nil {
		return nil, err
	}
	response := request.ResponseKind()
	r := reader{Reader: kbin.Reader{Src: *frame}, flexible: response.IsFlexible()}
	r.skipTags()
	return response, response.ReadFrom(r.Src)
}

func (c *Client) send(request kmsg.Request, correlation int32) error {
	out := newBuffer(0)
	defer recycle(out)
	*out = new(kmsg.RequestFormatter).AppendRequest(*out, request, correlation)
	_, err := c.conn.Write(*out)
	return err
}

func (c *Client) receive(key int16, correlation int32) (*[]byte, error) {
	var head [8]byte
	if _, err := io.ReadFull(c.conn, head[:]); err != nil {
		return nil, err
	}
	size := frameSize(head[:]) - 4
	if size < 0 || size > maxResponseBytes || int32(binary.BigEndian.Uint32(head[4:])) != correlation {
		return nil, fmt.Errorf("%s sent what is no answer to %s", c.conn.RemoteAddr(), kmsg.NameForKey(key))
	}
	frame := newBuffer(size)
	_, err := io.ReadFull(c.conn, *frame)
	return frame, err
}

// KeepResponse keeps the last response's byte slices valid until release is called, once.
func (c *Client) KeepResponse() (release func()) {
	frame := c.frame
	c.frame = nil
	return func() {
		if frame != nil {
			recycle(frame)
		}
	}
}

func (c *Client) release() { c.KeepResponse()() }

// Close ends the connection.
func (c *Client) Close() {
	c.release()
	_ = c.conn.Close() // nothing is left to send
}
