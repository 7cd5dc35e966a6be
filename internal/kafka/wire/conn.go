package wire

// This file runs one connection. A request has two steps, and each step has a goroutine:
//
//	reader                               responder
//	  read the head, check its size        take the next job
//	  take budget, read and decode         second step: the Wait, which may block
//	  first step: the API's begin          write the reply
//	  queue a job ───────── jobs ───────▶  release the records
//
// The reader begins a request only once all earlier ones are answered, as Kafka does. The one
// exception is a run of pipelined requests, which is to say Produce. Its first step appends and its
// second waits for the sync and the replicas, so the next request is appended during that wait.
// Since jobs is a queue, replies go out in order either way.
//
// Memory is bounded by the server's budget. A request takes its cost before most of its bytes are
// read, and gives it back after its first step or, if it is pipelined, after its second. A small
// request on an otherwise idle connection takes none, so heartbeats never queue behind bulk data.
// No request waits for the budget while it holds some itself.
//
// A connection ends in one of two ways:
//
//   - The reader stops: the client has gone, a request was bad, or the server is stopping. It
//     cancels the waits that are not pipelined, and the responder still answers every job.
//   - A write fails. The responder closes the socket, which stops the reader, and takes the
//     remaining jobs through their second step without writing, to release what they hold.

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
	// unbudgetedBytes is what a connection's only request may cost without taking from the
	// budget. It is also how much of a larger request is read before that takes its cost.
	unbudgetedBytes = 128 << 10
	// decodedPerByte is the most that kmsg was measured to allocate for one byte of a request.
	decodedPerByte = 100
	// bytesPerEntry is what a Produce keeps for a topic or partition until it is answered.
	bytesPerEntry = 512
	// maxPipelined bounds the requests that have begun and are not answered.
	maxPipelined = 128
	// lingerTime lets the last replies reach a client whose requests go unread.
	lingerTime = 100 * time.Millisecond
)

var errRefused = errors.New("refused")

// A conn is one client's connection. Only the reader uses in, pipelining and endWait.
type conn struct {
	socket
	in   *bufio.Reader
	call Call

	jobs       chan *job
	unanswered atomic.Int32          // the jobs that are queued or with the responder
	answering  sync.WaitGroup        // counts the same, to be waited for
	pipelining bool                  // the unanswered requests are of a pipelined API
	waits      context.Context       // ends when the reader stops
	endWait    context.CancelFunc    // of the last request, if its API is yielding
	failure    atomic.Pointer[error] // why the responder has stopped writing
}

// A job is a request between its two steps.
type job struct {
	head
	wait      Wait
	waitUntil context.Context
	pipelined bool
	held      int64 // of the budget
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

// serve is the reader. It returns once the responder has ended and the socket is closed.
func (c *conn) serve() {
	s := c.server
	defer context.AfterFunc(s.stopped, func() { _ = c.Close() })()
	defer context.AfterFunc(s.stopping, func() { _ = c.SetReadDeadline(time.Now()) })()

	waits, cancelWaits := context.WithCancel(s.stopping)
	c.waits = waits
	var responder sync.WaitGroup
	responder.Go(c.respond)
	var err error
	for err == nil {
		err = c.receive()
	}
	busy := c.unanswered.Load() > 0
	cancelWaits()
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

// linger discards what the client sends for a moment. Closing with unread bytes would reset
// the connection, and drop replies that are still on their way.
func (c *conn) linger() {
	if closeWrite(c.Conn) == nil {
		_ = c.SetReadDeadline(time.Now().Add(lingerTime))
		_, _ = io.Copy(io.Discard, c.Conn)
	}
}

// closeWrite shuts the sending side of a connection that can do so, as TCP can.
func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// receive reads one request, takes its first step and queues it for the responder.
func (c *conn) receive() error {
	h, err := c.readHead()
	if err != nil {
		return err
	}
	api, known := c.server.apis[h.key]
	isTooNew := h.key == apiVersionsKey && h.version > api.max
	switch {
	case !known:
		return fmt.Errorf("%w: API %d (%s) is not served", errRefused, h.key, kmsg.NameForKey(h.key))
	case (h.version < api.min || h.version > api.max) && !isTooNew:
		return fmt.Errorf("%w: %s v%d is not served, only v%d to v%d", errRefused, kmsg.NameForKey(h.key), h.version, api.min, api.max)
	case h.size > api.maxBytes:
		return fmt.Errorf("%w: a %s request has %d bytes, and the limit is %d", errRefused, kmsg.NameForKey(h.key), h.size, api.maxBytes)
	}
	if c.endWait != nil {
		c.endWait()
		c.endWait = nil
	}
	if !api.pipelined || !c.pipelining {
		c.answering.Wait()
	}
	c.pipelining = api.pipelined

	j := &job{head: h, pipelined: api.pipelined, began: time.Now(), waitUntil: c.waits}
	if api.pipelined {
		j.waitUntil = c.server.stopped
	} else if api.yielding {
		j.waitUntil, c.endWait = context.WithCancel(c.waits)
	}
	f, start := c.openFrame(j)
	if h.key != int16(kmsg.Produce) {
		start = f.extend(start, h.size) // only a Produce is decoded as it arrives
	}
	switch {
	case f.err != nil:
		err = f.err
	case isTooNew:
		j.version, j.wait = 0, Now(unsupportedAPIVersions())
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
		defer f.recycle() // any other handler may keep slices of its request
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

// chargeEntries takes more budget for a Produce with so many small batches that its answer
// outweighs its bytes. To wait for the budget while holding some could deadlock. So if there is
// no room, the request waits for the earlier ones instead, and is then the only one unanswered.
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

// guessProtocol explains a nonsensical size by the first four bytes of another protocol.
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

// peek waits for n bytes, for up to connections.max.idle.ms. A client that is waiting for a
// reply is not idle, so then the time starts again.
func (c *conn) peek(n int) ([]byte, error) {
	for {
		wasBusy := c.unanswered.Load() > 0
		if c.in.Buffered() < n {
			if err := c.SetReadDeadline(time.Now().Add(c.server.config.IdleTime)); err != nil {
				return nil, err
			}
		}
		// Stopping interrupts a read by setting a deadline, which the call above may have overwritten.
		if err := c.server.stopping.Err(); err != nil {
			return nil, err
		}
		b, err := c.in.Peek(n)
		if !errors.Is(err, os.ErrDeadlineExceeded) || !wasBusy {
			return b, err
		}
	}
}

// fill reads all of b, unless the client stalls or the server stops.
func (c *conn) fill(b []byte) error {
	if len(b) <= c.in.Buffered() {
		_, err := io.ReadFull(c.in, b)
		return err
	}
	return c.transfer(c.SetReadDeadline, func() (int64, error) {
		if err := c.server.stopping.Err(); err != nil {
			return 0, err
		}
		n, err := io.ReadFull(c.in, b)
		b = b[n:]
		return int64(n), err
	})
}

// respond is the responder. It finishes every job, even once no reply can be sent.
func (c *conn) respond() {
	for j := range c.jobs {
		reply := j.wait(j.waitUntil)
		c.give(j.held)
		if c.failure.Load() == nil {
			if err := c.write(j.head, reply); err != nil {
				c.failure.Store(&err)
				_ = c.Close() // which stops the reader
			}
		}
		for _, records := range reply.Records {
			if records != nil {
				_ = records.Close() // it only unpins a segment
			}
		}
		if onAnswer := c.server.config.OnAnswer; onAnswer != nil {
			onAnswer(j.key, time.Since(j.began), reply)
		}
		c.unanswered.Add(-1)
		c.answering.Done()
	}
}
