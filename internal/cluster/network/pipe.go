package network

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

const (
	// pipeBytes is how far a writer may be ahead of its reader, about as over a loopback socket.
	pipeBytes = 4 << 20
	// keptBytes is the largest buffer that a pipe keeps once it has been read empty.
	keptBytes = 256 << 10
)

// A pipeEnd is one end of a connection inside the process. Unlike [net.Pipe] it has a socket's buffer,
// so a client may write before it reads, and a socket's errors, since clients retry only after those.
// Its waits let the clock of testing/synctest move on.
type pipeEnd struct {
	in, out *flow
	// address stands for both ends, since ACLs and groups need a client's host.
	address net.Addr
}

// A flow is one direction of a pipe.
type flow struct {
	mu             sync.Mutex
	changed        sync.Cond
	unread         bytes.Buffer
	reader, writer side
	writing        bool // a Write is under way, and another must not mix its bytes in
}

type side struct {
	closed   bool
	deadline time.Time
}

func newPipe(address net.Addr) (near, far *pipeEnd) {
	there, back := new(flow), new(flow)
	there.changed.L, back.changed.L = &there.mu, &back.mu
	return &pipeEnd{back, there, address}, &pipeEnd{there, back, address}
}

// failure returns why the side can no longer be used, or nil.
func (s *side) failure() error {
	switch {
	case s.closed:
		return net.ErrClosed
	case !s.deadline.IsZero() && time.Until(s.deadline) <= 0:
		return os.ErrDeadlineExceeded
	}
	return nil
}

// await returns once ready reports true, or with the side's failure. It needs mu.
func (f *flow) await(s *side, ready func() bool) error {
	for {
		if err := s.failure(); err != nil || ready() {
			return err
		}
		if s.deadline.IsZero() {
			f.changed.Wait()
			continue
		}
		alarm := time.AfterFunc(time.Until(s.deadline), func() { f.change(func() {}) })
		f.changed.Wait()
		alarm.Stop()
	}
}

// change makes an edit, and has all who wait look again.
func (f *flow) change(edit func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit()
	f.changed.Broadcast()
}

func (e *pipeEnd) Read(p []byte) (int, error) {
	f := e.in
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.await(&f.reader, func() bool { return f.unread.Len() > 0 || f.writer.closed || len(p) == 0 }); err != nil {
		return 0, e.failed("read", err)
	}
	if f.unread.Len() == 0 && len(p) > 0 {
		return 0, io.EOF
	}
	n := copy(p, f.unread.Next(len(p)))
	if f.unread.Len() == 0 && f.unread.Cap() > keptBytes {
		f.unread = bytes.Buffer{}
	}
	f.changed.Broadcast()
	return n, nil
}

func (e *pipeEnd) Write(p []byte) (written int, _ error) {
	f := e.out
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.await(&f.writer, func() bool { return !f.writing }); err != nil {
		return 0, e.failed("write", err)
	}
	f.writing = true
	defer func() { f.writing = false; f.changed.Broadcast() }()
	for written < len(p) {
		if err := f.await(&f.writer, func() bool { return f.unread.Len() < pipeBytes || f.reader.closed }); err != nil {
			return written, e.failed("write", err)
		}
		if f.reader.closed {
			return written, e.failed("write", os.NewSyscallError("write", syscall.EPIPE))
		}
		n := min(len(p)-written, pipeBytes-f.unread.Len())
		f.unread.Write(p[written : written+n])
		written += n
		f.changed.Broadcast()
	}
	return written, nil
}

func (e *pipeEnd) failed(op string, cause error) error {
	return &net.OpError{Op: op, Net: "tcp", Addr: e.address, Err: cause}
}

// Close lets the other end read what has been written, and then [io.EOF].
func (e *pipeEnd) Close() error {
	e.in.change(func() { e.in.reader.closed, e.in.unread = true, bytes.Buffer{} })
	e.out.change(func() { e.out.writer.closed = true })
	return nil
}

func (e *pipeEnd) SetReadDeadline(t time.Time) error {
	e.in.change(func() { e.in.reader.deadline = t })
	return nil
}

func (e *pipeEnd) SetWriteDeadline(t time.Time) error {
	e.out.change(func() { e.out.writer.deadline = t })
	return nil
}

func (e *pipeEnd) SetDeadline(t time.Time) error {
	_ = e.SetReadDeadline(t) // it cannot fail
	return e.SetWriteDeadline(t)
}

func (e *pipeEnd) LocalAddr() net.Addr  { return e.address }
func (e *pipeEnd) RemoteAddr() net.Addr { return e.address }
