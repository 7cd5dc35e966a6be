// Package codec compresses and decompresses in the framings that Kafka uses.
//
// Each Append function appends the compressed src to dst. Each Decode function
// inflates src over buf, growing it as needed, and gives up with [ErrLimit] as
// soon as the result is known to pass limit bytes. No size that src declares
// is allocated unless src is long enough to produce it.
//
// The functions are safe for concurrent use and start no goroutine.
package codec

import (
	"errors"
	"io"
	"sync"
)

// ErrLimit means that data inflates to more than the caller allows.
var ErrLimit = errors.New("inflates past the limit")

// pool hands out a zero T when it has no used one.
type pool[T gzipWriter | gzipReader | lz4Writer | lz4Reader | zstdWriter | zstdReader] struct {
	used sync.Pool
}

func (p *pool[T]) get() *T {
	if v, ok := p.used.Get().(*T); ok {
		return v
	}
	return new(T)
}

func (p *pool[T]) put(v *T) { p.used.Put(v) }

// sink is an io.Writer that appends to a slice.
type sink struct{ buf []byte }

func (s *sink) Write(p []byte) (int, error) {
	s.buf = append(s.buf, p...)
	return len(p), nil
}

// fill sends src through w, which writes to s, and returns dst with the output appended. s
// forgets dst afterwards, since s goes back to a pool.
func (s *sink) fill(w io.WriteCloser, dst, src []byte) ([]byte, error) {
	s.buf = dst
	_, err := w.Write(src)
	err = errors.Join(err, w.Close())
	dst, s.buf = s.buf, nil
	return dst, err
}

// nextCapacity returns the buffer size to try after have bytes were too few. It works in
// int64 because four times a large buffer overflows a 32-bit int.
func nextCapacity(have, most int) int {
	const least = 4 << 10
	return int(min(max(4*int64(have), least), int64(most)))
}

// readAll reads r to its end, reusing buf's memory.
func readAll(buf []byte, r io.Reader, limit int) ([]byte, error) {
	most := limit + 1 // one byte more tells a full result from a longer one
	buf = buf[:0]
	for {
		if len(buf) == cap(buf) {
			buf = append(make([]byte, 0, nextCapacity(len(buf), most)), buf...)
		}
		n, err := r.Read(buf[len(buf):min(cap(buf), most)])
		buf = buf[:len(buf)+n]
		switch {
		case len(buf) > limit:
			return nil, ErrLimit
		case errors.Is(err, io.EOF):
			return buf, nil
		case err != nil:
			return nil, err
		}
	}
}
