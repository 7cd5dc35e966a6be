package codec

import (
	"bytes"

	"github.com/klauspost/compress/gzip"
)

type gzipWriter struct {
	out sink
	w   *gzip.Writer
}

type gzipReader struct {
	in bytes.Reader
	r  gzip.Reader
}

var (
	gzipWriters pool[gzipWriter]
	gzipReaders pool[gzipReader]
)

// AppendGzip appends src to dst as a gzip stream.
func AppendGzip(dst, src []byte) ([]byte, error) {
	z := gzipWriters.get()
	defer gzipWriters.put(z)
	if z.w == nil {
		z.w = gzip.NewWriter(&z.out)
	}
	z.w.Reset(&z.out)
	return z.out.fill(z.w, dst, src)
}

// DecodeGzip inflates a gzip stream.
func DecodeGzip(buf, src []byte, limit int) ([]byte, error) {
	z := gzipReaders.get()
	defer gzipReaders.put(z)
	z.in.Reset(src)
	defer z.in.Reset(nil)
	if err := z.r.Reset(&z.in); err != nil {
		return nil, err
	}
	return readAll(buf, &z.r, limit)
}
