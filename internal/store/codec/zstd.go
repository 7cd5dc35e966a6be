package codec

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/kauri/kauri/internal/store/bubble"
)

// maxZstdRatio follows from the densest block: 4 bytes that repeat one byte
// 128 Ki times.
const maxZstdRatio = 32 << 10

// maxZstdWindow is what libzstd, and so Kafka, reads by default, and what its
// highest level declares.
const maxZstdWindow = 1 << 27

// zstdSlack is spare room in the output for one more block, and for the decoder to
// overshoot it. The library reports a block that does not fit in the same way as a damaged
// one. With the slack, an error is damage unless the output has outgrown its planned size.
const zstdSlack = 128<<10 + 64

// An encoder or decoder holds a channel, so one that was made in a synctest bubble is not pooled.
var zstdEncoders, zstdDecoders sync.Pool

// AppendZstd appends src to dst as a zstd frame.
func AppendZstd(dst, src []byte) (out []byte, err error) {
	e, pooled := zstdEncoders.Get().(*zstd.Encoder)
	if !pooled {
		// The window is that of Kafka's default level. The batch has a CRC of its own.
		e, err = zstd.NewWriter(nil,
			zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(2<<20), zstd.WithEncoderCRC(false))
		if err != nil {
			return nil, err
		}
	}
	if pooled || !bubble.Inside() {
		defer zstdEncoders.Put(e)
	}
	return e.EncodeAll(src, dst), nil
}

// DecodeZstd inflates zstd frames.
//
// A streaming decoder would allocate whatever window a frame declares, and
// Kafka's frames declare megabytes for the smallest batch. So the output serves
// as the window, and decoding starts over whenever it proves too small.
func DecodeZstd(buf, src []byte, limit int) (_ []byte, err error) {
	var h zstd.Header
	if err := h.Decode(src); err != nil {
		return nil, err
	}
	possible := uint64(len(src)) * maxZstdRatio
	switch {
	case h.FrameContentSize > possible:
		return nil, fmt.Errorf("frame of %d bytes cannot hold the %d it declares", len(src), h.FrameContentSize)
	case h.FrameContentSize > uint64(limit):
		return nil, ErrLimit
	case h.WindowSize > maxZstdWindow:
		return nil, fmt.Errorf("window of %d bytes is more than Kafka reads", h.WindowSize)
	}

	d, pooled := zstdDecoders.Get().(*zstd.Decoder)
	if !pooled {
		d, err = zstd.NewReader(nil,
			zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxWindow(1<<31))
		if err != nil {
			return nil, err
		}
	}
	if pooled || !bubble.Inside() {
		defer zstdDecoders.Put(d)
	}

	most := int(min(uint64(limit), possible, math.MaxInt-zstdSlack))
	size := min(int(h.FrameContentSize), most)
	if !h.HasFCS {
		size = nextCapacity(len(src), most)
	}
	for size = max(size, min(cap(buf)-zstdSlack, most)); ; size = nextCapacity(size, most) {
		if cap(buf) < size+zstdSlack {
			buf = make([]byte, 0, size+zstdSlack)
		}
		out, err := d.DecodeAll(src, buf[:0:size+zstdSlack])
		switch {
		case len(out) > limit:
			return nil, ErrLimit
		case err == nil:
			return append(buf[:0], out...), nil // buf, unlike out, has its full capacity
		case len(out) <= size && !errors.Is(err, zstd.ErrDecoderSizeExceeded):
			return nil, err
		case size == limit:
			return nil, ErrLimit
		case size == most:
			return nil, errors.New("frames declare more than they can hold")
		}
	}
}
