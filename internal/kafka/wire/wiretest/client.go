// Package wiretest is a client for tests that sends exactly the requests it is
// given, in the versions they name, and retries nothing.
package wiretest

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Patience bounds each read and write. Only a failing test waits for it.
const Patience = 60 * time.Second

// A Client is one connection. It fails its test on any error.
type Client struct {
	net.Conn
	t          testing.TB
	sent, read int32
}

// Dial connects to a broker until the test ends.
func Dial(t testing.TB, address string) *Client {
	t.Helper()
	conn, err := net.DialTimeout("tcp", address, Patience)
	if err != nil {
		t.Fatal(err)
	}
	return Over(t, conn)
}

// Over takes a connection, and closes it when the test ends.
func Over(t testing.TB, conn net.Conn) *Client {
	t.Cleanup(func() { _ = conn.Close() })
	return &Client{Conn: conn, t: t}
}

// Frame returns a request as it travels.
func Frame(request kmsg.Request, correlation int32) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, request, correlation)
}

// Send writes requests in one piece, without waiting for answers.
func (c *Client) Send(requests ...kmsg.Request) {
	c.t.Helper()
	var frames []byte
	for _, request := range requests {
		correlation := int32(-1)
		if produce, ok := request.(*kmsg.ProduceRequest); !ok || produce.Acks != 0 {
			c.sent++
			correlation = c.sent
		}
		frames = append(frames, Frame(request, correlation)...)
	}
	c.SendBytes(frames)
}

// SendBytes writes bytes that need be no request.
func (c *Client) SendBytes(b []byte) {
	c.t.Helper()
	_ = c.SetWriteDeadline(time.Now().Add(Patience))
	if _, err := c.Write(b); err != nil {
		c.t.Fatal(err)
	}
}

// TryReceive reads the answer to request, which must be the oldest unanswered.
// The answer must encode again to the bytes that came, so none is left over.
func (c *Client) TryReceive(request kmsg.Request) (kmsg.Response, error) {
	_ = c.SetReadDeadline(time.Now().Add(Patience))
	var head struct{ Size, Correlation int32 }
	if err := binary.Read(c, binary.BigEndian, &head); err != nil {
		return nil, err
	}
	c.read++
	if head.Correlation != c.read {
		return nil, fmt.Errorf("got the answer to request %d, not %d", head.Correlation, c.read)
	}
	body := make([]byte, head.Size-4)
	if _, err := io.ReadFull(c, body); err != nil {
		return nil, err
	}
	response := request.ResponseKind()
	if response.IsFlexible() && response.Key() != int16(kmsg.ApiVersions) {
		body = body[1:]
	}
	if err := response.ReadFrom(body); err != nil {
		return nil, err
	}
	if again := response.AppendTo(nil); !bytes.Equal(again, body) {
		return response, fmt.Errorf("%T v%d came as %d bytes and encodes as %d others", response, response.GetVersion(), len(body), len(again))
	}
	return response, nil
}

// Receive is [Client.TryReceive] for an answer of type R.
func Receive[R kmsg.Response](c *Client, request kmsg.Request) R {
	c.t.Helper()
	response, err := c.TryReceive(request)
	if err != nil {
		c.t.Fatalf("%T v%d: %v", request, request.GetVersion(), err)
	}
	return response.(R)
}

// Ask sends a request and reads its answer.
func Ask[R kmsg.Response](c *Client, request kmsg.Request) R {
	c.t.Helper()
	c.Send(request)
	return Receive[R](c, request)
}

// ExpectHangup checks that the broker closes the connection without a word.
func (c *Client) ExpectHangup() {
	c.t.Helper()
	_ = c.SetReadDeadline(time.Now().Add(Patience))
	n, err := c.Read(make([]byte, 1))
	if timeout, ok := errors.AsType[net.Error](err); n > 0 || ok && timeout.Timeout() {
		c.t.Fatalf("the connection is still open: read %d bytes, %v", n, err)
	}
}

// Longest is as long as a string on the wire may be.
var Longest = strings.Repeat("l", math.MaxInt16)

// Overlong returns the frame of a flexible request that holds [Longest], with one
// more byte in that string. It returns nil if the frame does not have it.
func Overlong(request kmsg.Request) []byte {
	compact := func(s string) []byte { return append(binary.AppendUvarint(nil, uint64(len(s)+1)), s...) }
	frame := Frame(request, 1)
	if !request.IsFlexible() || !bytes.Contains(frame, compact(Longest)) {
		return nil
	}
	frame = bytes.Replace(frame, compact(Longest), compact(Longest+"l"), 1)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}

// AwaitTopic must come between a client's first records for a topic and the end of
// their transaction. franz-go may send them before it has noted the topic, and
// would then find nothing to commit, abort, and report success.
func AwaitTopic(ctx context.Context, client *kgo.Client, topic string) error {
	for ctx.Err() == nil {
		if leader, _, err := client.PartitionLeader(topic, 0); leader >= 0 || err != nil {
			break
		}
		time.Sleep(time.Millisecond)
	}
	return ctx.Err()
}
