package zerocopy

import (
	"cmp"
	"errors"
	"io"
	"os"
	"reflect"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// Below this size, a read and a write cost less than sendfile's work on page references.
	minSendfileBytes = 32 << 10
	// One call sends no more than this, so that deadlines and the pin are checked often
	// even when the peer keeps up.
	maxSendfileBytes = 4 << 20
	// A call that waits for the disk keeps its thread. Beyond this many, ranges are
	// copied, so that the file system's own bound on threads applies.
	maxSendfileCalls = 64
)

var sendfileCalls atomic.Int32

// sendfile sends the rest of the range if the kernel can do so. When it returns
// nil, whatever is left is for the caller to copy.
func (r *Range) sendfile(w io.Writer) error {
	conn, ok := asTCPConn(w)
	if !ok || r.length-r.sent < minSendfileBytes {
		return nil
	}
	native := r.file.OSFile()
	if native == nil {
		return nil
	}
	socket, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	file, err := native.SyscallConn()
	if err != nil {
		return err
	}
	for r.sent < r.length {
		err := r.sendSome(socket, file)
		if stale := r.check(); stale != nil {
			return stale
		}
		if errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, os.ErrClosed) {
			return nil // not every file system can feed sendfile, and a pooled file may lose its descriptor
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// asTCPConn is w.(*net.TCPConn). It goes by the type's name, since importing net would link
// every program that uses a log against the C library. Asking for methods would not do: a
// wrapper that embeds the connection has them all, and its Write must not be bypassed.
func asTCPConn(w io.Writer) (syscall.Conn, bool) {
	conn, ok := w.(syscall.Conn)
	if !ok {
		return nil, false
	}
	t := reflect.TypeOf(conn)
	return conn, t.Kind() == reflect.Pointer && t.Elem().PkgPath() == "net" && t.Elem().Name() == "TCPConn"
}

// sendSome waits in the runtime's poller until the socket takes some bytes.
func (r *Range) sendSome(socket, file syscall.RawConn) error {
	var failure error
	err := socket.Write(func(out uintptr) bool {
		// The file is held only for the call, so closing it never waits for a peer.
		if file.Control(func(in uintptr) { failure = r.sendOnce(int(out), int(in)) }) != nil {
			failure = os.ErrClosed
		}
		return !errors.Is(failure, unix.EAGAIN)
	})
	return cmp.Or(err, failure)
}

func (r *Range) sendOnce(out, in int) error {
	defer sendfileCalls.Add(-1)
	if sendfileCalls.Add(1) > maxSendfileCalls {
		return errors.ErrUnsupported
	}
	// Given a position, the kernel leaves the file's shared one alone.
	position := r.position + r.sent
	n, err := unix.Sendfile(out, in, &position, int(min(r.length-r.sent, maxSendfileBytes)))
	switch {
	case errors.Is(err, unix.EINTR):
		return nil // nothing was sent, so the caller comes round again
	case err != nil:
		return os.NewSyscallError("sendfile", err)
	case n == 0:
		return io.ErrUnexpectedEOF
	}
	r.sent += int64(n)
	return nil
}
