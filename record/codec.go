package record

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/kauri/kauri/internal/store/codec"
)

// Codec is how a batch's records are compressed, by Kafka's number for it.
type Codec int8

// The codecs that Kafka knows.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

// DefaultLimit is a bound on inflated records that suits most readers. It is
// 64 times the largest batch that Kafka accepts by default.
const DefaultLimit = 64 << 20

var codecs = [...]struct {
	name       string
	compress   func(dst, src []byte) ([]byte, error)
	decompress func(buf, src []byte, limit int) ([]byte, error)
}{
	None:   {name: "none"},
	Gzip:   {"gzip", codec.AppendGzip, codec.DecodeGzip},
	Snappy: {"snappy", codec.AppendSnappy, codec.DecodeSnappy},
	LZ4:    {"lz4", codec.AppendLZ4, codec.DecodeLZ4},
	Zstd:   {"zstd", codec.AppendZstd, codec.DecodeZstd},
}

func (c Codec) known() bool { return c >= None && c <= Zstd }

// String returns the codec's name as in Kafka's compression.type.
func (c Codec) String() string {
	if !c.known() {
		return "codec(" + strconv.Itoa(int(c)) + ")"
	}
	return codecs[c].name
}

// scratch is a pooled buffer for a codec's output, whose size is not known
// beforehand.
type scratch struct{ buf []byte }

// maxScratchBytes keeps one huge batch from pinning its memory in the pool.
const maxScratchBytes = 8 << 20

var scratchPool = sync.Pool{New: func() any { return new(scratch) }}

func borrowScratch() *scratch { return scratchPool.Get().(*scratch) }

func (s *scratch) release() {
	if cap(s.buf) <= maxScratchBytes {
		scratchPool.Put(s)
	}
}

// inflate decompresses src. The result is valid until release.
func (s *scratch) inflate(c Codec, src []byte, limit int) ([]byte, error) {
	if !c.known() {
		return nil, fmt.Errorf("%w: unknown codec %d", ErrCorrupt, c)
	}
	if len(src) == 0 {
		return nil, nil
	}
	if limit <= 0 {
		limit = DefaultLimit
	}
	limit = min(limit, maxLength)
	out, err := codecs[c].decompress(s.buf, src, limit)
	if errors.Is(err, codec.ErrLimit) {
		return nil, fmt.Errorf("inflate %s records: %w", c, &TooLargeError{Bytes: int64(limit) + 1, Limit: int64(limit)})
	}
	if err != nil {
		// The cause is not wrapped, so that a stream cut short cannot pass
		// for the io.ErrUnexpectedEOF of a file or a socket.
		return nil, corrupt(c.String() + ": " + err.Error())
	}
	s.buf = out
	return out, nil
}

// inflate decompresses src into a buffer that is the caller's to keep.
func inflate(c Codec, src []byte, limit int) ([]byte, error) {
	s := borrowScratch()
	defer s.release()
	out, err := s.inflate(c, src, limit)
	if cap(s.buf) > maxScratchBytes {
		return out, err // the pool will not take it back
	}
	return bytes.Clone(out), err
}

// deflateTail replaces buf[from:] with its compressed form.
func deflateTail(c Codec, buf []byte, from int) ([]byte, error) {
	if !c.known() {
		return nil, fmt.Errorf("cannot compress with unknown codec %d", c)
	}
	s := borrowScratch()
	defer s.release()
	out, err := codecs[c].compress(s.buf[:0], buf[from:])
	if err != nil {
		return nil, fmt.Errorf("compress with %s: %w", c, err)
	}
	s.buf = out
	return append(buf[:from], out...), nil
}
