package wire

import (
	"math/bits"
	"sync"
)

// The largest buffer holds the response to a follower's fetch.
const minBufferShift, maxBufferShift = 12, 24

// buffers has a pool for each power of two, so that an idle connection need keep no buffer.
var buffers [maxBufferShift + 1]sync.Pool

// newBuffer returns size bytes, which are not zeroed.
func newBuffer(size int) *[]byte {
	shift := max(bits.Len(uint(max(size, 1)-1)), minBufferShift)
	if shift > maxBufferShift {
		return new(make([]byte, size))
	}
	b, ok := buffers[shift].Get().(*[]byte)
	if !ok {
		b = new(make([]byte, 1<<shift))
	}
	*b = (*b)[:size]
	return b
}

func recycle(b *[]byte) {
	if shift := bits.Len(uint(cap(*b))) - 1; shift >= minBufferShift && shift <= maxBufferShift {
		buffers[shift].Put(b)
	}
}
