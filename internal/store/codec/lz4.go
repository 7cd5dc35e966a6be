package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"sync"

	"github.com/pierrec/lz4/v4"
)

// An LZ4 frame starts with the magic, the flags, the block size, an optional
// content size and a checksum of those after the magic.
const (
	lz4Magic    = "\x04\x22\x4d\x18"
	posLZ4Flags = len(lz4Magic)

	lz4Independent     = 0x20
	lz4BlockChecksums  = 0x10
	lz4ContentSize     = 0x08
	lz4ContentChecksum = 0x04

	lz4WordSize = 4 // a block's length, or a checksum
)

type lz4Writer struct {
	out bytes.Buffer
	w   *lz4.Writer
}

type lz4Reader struct {
	in bytes.Reader
	r  *lz4.Reader
}

var (
	lz4Writers = sync.Pool{New: func() any { return &lz4Writer{w: lz4.NewWriter(nil)} }}
	lz4Readers = sync.Pool{New: func() any { return &lz4Reader{r: lz4.NewReader(nil)} }}
)

// AppendLZ4 appends src to dst as the LZ4 frame that Kafka writes: independent
// blocks of 64 KiB, without checksums.
func AppendLZ4(dst, src []byte) ([]byte, error) {
	z := lz4Writers.Get().(*lz4Writer)
	defer lz4Writers.Put(z)
	z.w.Reset(&z.out)
	if err := z.w.Apply(lz4Options...); err != nil {
		return nil, err
	}
	return appendThrough(z.w, &z.out, dst, src)
}

var lz4Options = []lz4.Option{lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false)}

// DecodeLZ4 inflates one LZ4 frame. Like Kafka, it refuses linked blocks.
func DecodeLZ4(buf, src []byte, limit int) ([]byte, error) {
	if err := checkLZ4Frame(src); err != nil {
		return nil, err
	}
	z := lz4Readers.Get().(*lz4Reader)
	defer lz4Readers.Put(z)
	z.in.Reset(src)
	defer z.in.Reset(nil)
	z.r.Reset(&z.in)
	return readAll(buf, z.r, limit)
}

// checkLZ4Frame checks that src is one whole frame that Kafka's clients can read. The lz4
// library accepts more than they do.
func checkLZ4Frame(src []byte) error {
	headerSize := lz4HeaderSize(src)
	if headerSize == 0 {
		return errors.New("no frame header")
	}
	flags := src[posLZ4Flags]
	if flags&lz4Independent == 0 {
		return errors.New("blocks are linked, which Kafka does not read")
	}
	pos, end := int64(headerSize), int64(len(src))
	if flags&lz4ContentChecksum != 0 {
		end -= lz4WordSize
	}
	for pos+lz4WordSize <= end {
		word := binary.LittleEndian.Uint32(src[pos:])
		pos += lz4WordSize
		if word == 0 {
			if pos < end {
				return errors.New("bytes after the frame")
			}
			return nil
		}
		pos += int64(word & math.MaxInt32) // the top bit marks a stored block
		if flags&lz4BlockChecksums != 0 {
			pos += lz4WordSize
		}
	}
	return errors.New("frame is cut short")
}

// lz4HeaderSize returns 0 unless src starts with a whole frame header.
func lz4HeaderSize(src []byte) int {
	size := len(lz4Magic) + 3
	if len(src) < size || string(src[:len(lz4Magic)]) != lz4Magic {
		return 0
	}
	if src[posLZ4Flags]&lz4ContentSize != 0 {
		size += 8
	}
	if len(src) < size {
		return 0
	}
	return size
}

// MendLZ4Header returns a copy of a frame with a correct header checksum. In format v0,
// Kafka wrongly included the magic in that checksum. Bytes that are no frame are returned
// as they are.
func MendLZ4Header(frame []byte) []byte {
	size := lz4HeaderSize(frame)
	if size == 0 {
		return frame
	}
	// The library keeps its xxHash32 private, but the checksum is one byte, so try each.
	frame = bytes.Clone(frame)
	for sum := range 256 {
		frame[size-1] = byte(sum)
		if ok, err := lz4.ValidFrameHeader(frame[:size]); ok && err == nil {
			break
		}
	}
	return frame
}
