// Package zerocopy sends a range of a file to a socket, on Linux without
// copying it through the process.
//
// A [Range] reads by position, so any number of them can share one open file.
// Its [Pin] keeps the bytes in place, and is checked after every read:
//
//   - ReadAt and a copying WriteTo hand over only bytes read before a good check.
//   - With sendfile(2) the bytes leave before the check, so after an error the
//     caller must drop the connection. The kernel also goes on reading the
//     file's pages until the peer has them: a range that is overwritten in place
//     just after WriteTo returns can still arrive changed, and only a checksum
//     in the data shows it.
//   - A file that ends inside the range is an error, never a short success.
package zerocopy

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"github.com/kauri/kauri/vfs"
)

// copyBytes is small enough to stay in a core's cache between read and write.
const copyBytes = 128 << 10

var buffers = sync.Pool{New: func() any { return new([copyBytes]byte) }}

// A Pin keeps a range's file open, and knows whether its bytes have changed, as a
// truncation of the log changes them.
type Pin interface {
	// Check returns an error once the bytes may have changed. A call that races
	// with [Range.Close] can reach it after Release.
	Check() error
	// Release ends the pin. It is called once.
	Release()
}

// Range is a run of bytes in a file. WriteTo is for one goroutine at a time;
// the other methods are safe for concurrent use, also beside it.
type Range struct {
	file     vfs.File
	position int64
	length   int64
	pin      Pin
	sent     int64
	closed   atomic.Bool
}

// NewRange returns the length bytes of file that start at position. The range
// owns pin, which may be nil, but not file, which may be nil if length is 0.
func NewRange(file vfs.File, position, length int64, pin Pin) *Range {
	return &Range{file: file, position: position, length: length, pin: pin}
}

// Len returns the range's whole length in bytes, however much has been sent.
func (r *Range) Len() int64 { return r.length }

// WriteTo sends what is still unsent, so a call after a missed write deadline
// resumes. It uses sendfile(2) on Linux when w is a [*net.TCPConn], the file is
// the operating system's and at least 32 KiB remain. Otherwise it copies.
//
// It fails with the pin's error if there is one, and with
// [io.ErrUnexpectedEOF] if the file ends early.
func (r *Range) WriteTo(w io.Writer) (int64, error) {
	if err := r.check(); err != nil {
		return 0, err
	}
	start := r.sent
	err := r.sendfile(w)
	if err == nil && r.sent < r.length {
		err = r.copyTo(w)
	}
	return r.sent - start, err
}

func (r *Range) copyTo(w io.Writer) error {
	buffer := buffers.Get().(*[copyBytes]byte)
	defer buffers.Put(buffer)
	for r.sent < r.length {
		chunk := buffer[:min(copyBytes, r.length-r.sent)]
		if _, err := r.ReadAt(chunk, r.sent); err != nil {
			return err
		}
		n, err := w.Write(chunk)
		r.sent += int64(n)
		if err != nil {
			return err
		}
		if n < len(chunk) {
			return io.ErrShortWrite
		}
	}
	return nil
}

// ReadAt implements [io.ReaderAt], with off counted from the range's start. It
// fails as WriteTo does, and returns no bytes with the pin's error.
func (r *Range) ReadAt(p []byte, off int64) (int, error) {
	switch {
	case r.closed.Load():
		return 0, os.ErrClosed
	case off < 0:
		return 0, fmt.Errorf("read at byte %d of a range: %w", off, os.ErrInvalid)
	case off >= r.length:
		return 0, io.EOF
	}
	want := int(min(int64(len(p)), r.length-off))
	n, err := r.file.ReadAt(p[:want], r.position+off)
	// The pin's error comes first, since it explains a file that was cut.
	if stale := r.check(); stale != nil {
		return 0, stale
	}
	switch {
	case errors.Is(err, io.EOF):
		return n, io.ErrUnexpectedEOF
	case err == nil && n < len(p):
		return n, io.EOF
	}
	return n, err
}

// Close releases the pin. Any later call but Len fails with [os.ErrClosed].
func (r *Range) Close() error {
	if r.closed.Swap(true) {
		return os.ErrClosed
	}
	if r.pin != nil {
		r.pin.Release()
	}
	return nil
}

// check fails if the bytes read so far may not be the range's own.
func (r *Range) check() error {
	if r.closed.Load() {
		return os.ErrClosed
	}
	if r.pin == nil {
		return nil
	}
	return r.pin.Check()
}
