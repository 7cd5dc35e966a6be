package wire

import (
	"math/bits"
	"sync"
)

const minBufferShift, maxBufferShift = 12, 22

// buffers pools frames by powers of two, so that an idle connection holds none.
var buffers [maxBufferShift + 1]sync.Pool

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
