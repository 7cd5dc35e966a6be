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
	"bytes"
	"errors"
	"io"
)

// ErrLimit means that data inflates to more than the caller allows.
var ErrLimit = errors.New("inflates past the limit")

// appendThrough sends src through w, which writes to out, and returns dst with the output
// appended. out forgets dst afterwards, since out goes back to a pool.
func appendThrough(w io.WriteCloser, out *bytes.Buffer, dst, src []byte) ([]byte, error) {
	*out = *bytes.NewBuffer(dst)
	defer func() { *out = bytes.Buffer{} }()
	_, err := w.Write(src)
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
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
