package wire

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	readBufferBytes = 4 << 10
	// freeBytes is what a connection's only request may cost outside the budget,
	// so that small requests never wait for large ones.
	freeBytes = 128 << 10
	// decodedPerByte is the most that kmsg was measured to allocate for a byte.
	decodedPerByte = 100
	// bytesPerEntry is what a Produce keeps for a topic or partition until it is answered.
	bytesPerEntry = 512
	// maxPipelined bounds the requests that have begun and are not answered.
	maxPipelined = 128
	// lingerTime lets the last replies reach a client whose requests go unread.
	lingerTime = 100 * time.Millisecond
)

var errRefused = errors.New("refused")

// A conn has one goroutine that reads requests and takes their first step, and
// one that takes the second and writes the replies.
type conn struct {
	socket
	in   *bufio.Reader
	call Call

	jobs       chan *job
	unanswered atomic.Int32
	answering  sync.WaitGroup
	pipelining bool // the unanswered requests are of a pipelined API
	failure    atomic.Pointer[error]
}

// A job is a request between its two steps.
type job struct {
	head
	wait      Wait
	pipelined bool
	held      int64
	began     time.Time
}

func newConn(s *Server, listener string, raw net.Conn) *conn {
	host, _, _ := net.SplitHostPort(raw.RemoteAddr().String())
	return &conn{
		socket: socket{Conn: raw, server: s},
		in:     bufio.NewReaderSize(raw, readBufferBytes),
		call:   Call{Context: s.stopped, Host: host, Listener: listener},
		jobs:   make(chan *job, maxPipelined),
	}
}

func (c *conn) serve() {
	s := c.server
	defer context.AfterFunc(s.stopped, func() { _ = c.Close() })()
	defer context.AfterFunc(s.stopping, func() { _ = c.SetReadDeadline(time.Now()) })()

	parked, unpark := context.WithCancel(s.stopping)
	var responder sync.WaitGroup
	responder.Go(func() { c.respond(parked) })
	var err error
	for err == nil {
		err = c.receive()
	}
	busy := c.unanswered.Load() > 0
	unpark()
	close(c.jobs)
	responder.Wait()

	if failure := c.failure.Load(); failure != nil {
		err = *failure
	} else if busy {
		c.linger()
	}
	_ = c.Close() // all that matters has been sent
	if errors.Is(err, errRefused) || errors.Is(err, errMalformed) || errors.Is(err, errStalled) {
		s.warnOfRefusal("closed a connection", slog.String("client", c.RemoteAddr().String()), slog.Any("reason", err))
	}
}

// linger reads on for a moment. Closing with unread bytes would reset the
// connection, and drop replies that are still on their way.
func (c *conn) linger() {
	if tcp, ok := c.Conn.(interface{ CloseWrite() error }); ok && tcp.CloseWrite() == nil {
		_ = c.SetReadDeadline(time.Now().Add(lingerTime))
		_, _ = io.Copy(io.Discard, c.Conn)
	}
}

// receive reads one request and begins it.
func (c *conn) receive() error {
	h, err := c.readHead()
	if err != nil {
		return err
	}
	api, known := c.server.apis[h.key]
	newerVersions := h.key == apiVersionsKey && h.version > api.max
	switch {
	case !known:
		return fmt.Errorf("%w: API %d (%s) is not served", errRefused, h.key, kmsg.NameForKey(h.key))
	case (h.version < api.min || h.version > api.max) && !newerVersions:
		return fmt.Errorf("%w: %s v%d is not served, only v%d to v%d", errRefused, kmsg.NameForKey(h.key), h.version, api.min, api.max)
	case h.size > api.maxBytes:
		return fmt.Errorf("%w: a %s request has %d bytes, and the limit is %d", errRefused, kmsg.NameForKey(h.key), h.size, api.maxBytes)
	}
	if !api.pipelined || !c.pipelining {
		c.answering.Wait()
	}
	c.pipelining = api.pipelined

	j := &job{head: h, pipelined: api.pipelined, began: time.Now()}
	f, start := c.openFrame(j)
	if h.key != int16(kmsg.Produce) {
		start = f.extend(start, h.size)
	}
	switch err = f.err; {
	case err != nil:
	case newerVersions:
		j.version, j.wait = 0, Now(tooNew())
	default:
		err = c.begin(j, api, f, start)
	}
	if err != nil || !api.pipelined {
		c.give(j.held)
		j.held = 0
	}
	if err != nil {
		return err
	}
	c.unanswered.Add(1)
	c.answering.Add(1)
	c.jobs <- j
	return nil
}

func (c *conn) begin(j *job, api API, f *frame, start []byte) error {
	if api.pipelined {
		defer f.recycle()
	}
	request, clientID, err := decodeFrom(j.head, start, f)
	if err = cmp.Or(f.err, err); err != nil {
		return err
	}
	if produce, ok := request.(*kmsg.ProduceRequest); ok {
		c.chargeEntries(j, produce)
	}
	call := c.call
	call.ClientID = clientID
	j.wait = api.begin(&call, request)
	return nil
}

// chargeEntries covers a Produce whose answer outweighs its bytes. To wait for
// the budget while holding some could deadlock, so without room it goes alone.
func (c *conn) chargeEntries(j *job, produce *kmsg.ProduceRequest) {
	entries := len(produce.Topics)
	for _, topic := range produce.Topics {
		entries += len(topic.Partitions)
	}
	switch extra := int64(entries*bytesPerEntry - j.size); {
	case extra <= readBufferBytes:
	case c.server.budget.free.TryAcquire(extra):
		c.held.Add(extra)
		j.held += extra
	default:
		c.answering.Wait()
	}
}

// readHead waits for the next request.
func (c *conn) readHead() (head, error) {
	start, err := c.peek(sizeBytes)
	if err != nil {
		return head{}, err
	}
	if size, limit := frameSize(start), c.server.config.MaxRequestBytes; size < headBytes-sizeBytes || size > limit {
		return head{}, fmt.Errorf("%w: a request claims %d bytes, and socket.request.max.bytes is %d%s", errRefused, size, limit, guessProtocol(start))
	}
	if start, err = c.peek(headBytes); err != nil {
		return head{}, err
	}
	h := parseHead(start)
	_, err = c.in.Discard(headBytes)
	return h, err
}

func guessProtocol(start []byte) string {
	switch {
	case start[0] == 0x16 && start[1] == 0x03:
		return "; it looks like TLS, and this listener is plaintext"
	case string(start) == "kaur":
		return "; it looks like another node, which must be given a controller address"
	case string(start) == "GET " || string(start) == "POST" || string(start) == "HEAD":
		return "; it looks like HTTP"
	}
	return ""
}

// peek does not count the time in which the client waits for us as idle.
func (c *conn) peek(n int) ([]byte, error) {
	for {
		wasBusy := c.unanswered.Load() > 0
		if c.in.Buffered() < n {
			if err := c.SetReadDeadline(time.Now().Add(c.server.config.IdleTime)); err != nil {
				return nil, err
			}
		}
		// Checked after the deadline is set, since stopping sets one too.
		if err := c.server.stopping.Err(); err != nil {
			return nil, err
		}
		b, err := c.in.Peek(n)
		if !errors.Is(err, os.ErrDeadlineExceeded) || !wasBusy {
			return b, err
		}
	}
}

func (c *conn) fill(b []byte) error {
	if len(b) <= c.in.Buffered() {
		_, err := io.ReadFull(c.in, b)
		return err
	}
	return c.persist(c.SetReadDeadline, func() (int64, error) {
		if err := c.server.stopping.Err(); err != nil {
			return 0, err
		}
		n, err := io.ReadFull(c.in, b)
		b = b[n:]
		return int64(n), err
	})
}

// respond finishes every job, also once no reply can be sent.
func (c *conn) respond(parked context.Context) {
	for j := range c.jobs {
		ctx := parked
		if j.pipelined {
			ctx = c.server.stopped
		}
		reply := j.wait(ctx)
		c.give(j.held)
		if c.failure.Load() == nil {
			if err := c.write(j.head, reply); err != nil {
				c.failure.Store(&err)
				_ = c.Close() // which stops the reader
			}
		}
		for _, records := range reply.Records {
			if records != nil {
				_ = records.Close() // it only lets go of a pin
			}
		}
		if onAnswer := c.server.config.OnAnswer; onAnswer != nil {
			onAnswer(j.key, time.Since(j.began))
		}
		c.unanswered.Add(-1)
		c.answering.Done()
	}
}
