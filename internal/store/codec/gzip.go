package codec

import (
	"bytes"
	"sync"

	"github.com/klauspost/compress/gzip"
)

type gzipWriter struct {
	out bytes.Buffer
	w   *gzip.Writer
}

type gzipReader struct {
	in bytes.Reader
	r  gzip.Reader
}

var (
	gzipWriters = sync.Pool{New: func() any { return &gzipWriter{w: gzip.NewWriter(nil)} }}
	gzipReaders = sync.Pool{New: func() any { return new(gzipReader) }}
)

// AppendGzip appends src to dst as a gzip stream.
func AppendGzip(dst, src []byte) ([]byte, error) {
	z := gzipWriters.Get().(*gzipWriter)
	defer gzipWriters.Put(z)
	z.w.Reset(&z.out)
	return appendThrough(z.w, &z.out, dst, src)
}

// DecodeGzip inflates a gzip stream.
func DecodeGzip(buf, src []byte, limit int) ([]byte, error) {
	z := gzipReaders.Get().(*gzipReader)
	defer gzipReaders.Put(z)
	z.in.Reset(src)
	defer z.in.Reset(nil)
	if err := z.r.Reset(&z.in); err != nil {
		return nil, err
	}
	return readAll(buf, &z.r, limit)
}
