package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
)

// The framing of the xerial library, which Java clients use: a magic, a
// version, the oldest version that can read it, and blocks that each follow an
// int32 length.
const (
	xerialMagic      = "\x82SNAPPY\x00"
	xerialHeader     = xerialMagic + "\x00\x00\x00\x01\x00\x00\x00\x01"
	xerialLengthSize = 4
	xerialBlockBytes = 32 << 10
)

// maxSnappyRatio follows from the densest element: 3 bytes that copy 64.
const maxSnappyRatio = 22

// AppendSnappy appends src to dst as snappy blocks in xerial's framing.
func AppendSnappy(dst, src []byte) ([]byte, error) {
	dst = append(dst, xerialHeader...)
	for block := range slices.Chunk(src, xerialBlockBytes) {
		start := len(dst) + xerialLengthSize
		dst = slices.Grow(dst, xerialLengthSize+s2.MaxEncodedLen(len(block)))
		size := len(s2.EncodeSnappy(dst[start:cap(dst)], block))
		dst = binary.BigEndian.AppendUint32(dst, uint32(size))[:start+size]
	}
	return dst, nil
}

// DecodeSnappy inflates blocks in xerial's framing, or the one bare block that
// librdkafka writes.
func DecodeSnappy(buf, src []byte, limit int) ([]byte, error) {
	buf = buf[:0]
	if !bytes.HasPrefix(src, []byte(xerialMagic)) {
		return appendSnappyBlock(buf, src, limit)
	}
	if len(src) < len(xerialHeader) {
		return nil, errors.New("xerial header is cut short")
	}
	for src = src[len(xerialHeader):]; len(src) > 0; {
		if len(src) < xerialLengthSize || int64(binary.BigEndian.Uint32(src)) > int64(len(src)-xerialLengthSize) {
			return nil, errors.New("xerial block is cut short")
		}
		end := xerialLengthSize + int(binary.BigEndian.Uint32(src))
		var err error
		if buf, err = appendSnappyBlock(buf, src[xerialLengthSize:end], limit); err != nil {
			return nil, err
		}
		src = src[end:]
	}
	return buf, nil
}

func appendSnappyBlock(buf, block []byte, limit int) ([]byte, error) {
	size, err := snappy.DecodedLen(block)
	switch {
	case err != nil:
		return nil, err
	case size/maxSnappyRatio > len(block):
		return nil, fmt.Errorf("block of %d bytes cannot hold the %d it declares", len(block), size)
	case size > limit-len(buf):
		return nil, ErrLimit
	}
	end := len(buf) + size
	if end > cap(buf) {
		buf = append(make([]byte, 0, max(end, nextCapacity(len(buf), limit))), buf...)
	}
	// Plain Decode also takes S2's extensions, which Kafka's clients cannot read.
	if _, err := snappy.DecodeStrict(buf[len(buf):end], block); err != nil {
		return nil, err
	}
	return buf[:end], nil
}
