package record

import "math/bits"

// The widths in bits of Kafka's varint and varlong. Kafka refuses a value that is padded
// beyond its width, so this package does too.
const (
	width32 = 32
	width64 = 64
)

// varint reads the value at b[pos:] and returns the position after it, or -1
// if there is none. A pos of -1 fails again, so a run of reads needs one check.
// Unlike binary.Varint, it is small enough to be inlined.
func varint(b []byte, pos int, width uint) (value int64, next int) {
	var u uint64
	for shift := uint(0); shift < width && uint(pos) < uint(len(b)); shift += 7 {
		c := b[pos]
		pos++
		u |= uint64(c&0x7f) << shift
		if c < 0x80 {
			return int64(u>>1) ^ -int64(u&1), pos
		}
	}
	return 0, -1
}

// field returns the n bytes at b[pos:], nil for an n of -1, and the position
// after them. It fails like varint.
func field(b []byte, pos int, n int64) (data []byte, next int) {
	if n == -1 {
		return nil, pos
	}
	if pos < 0 || uint64(n) > uint64(len(b)-pos) {
		return nil, -1
	}
	next = pos + int(n)
	return b[pos:next:next], next
}

func zigzag(v int64) uint64 { return uint64(v<<1) ^ uint64(v>>63) }

// zigzagLength returns the length to store before data, which is -1 for nil.
func zigzagLength(data []byte) uint64 {
	if data == nil {
		return 1
	}
	return uint64(len(data)) << 1
}

// uvarintSize is the bit length divided by 7 and rounded up, without dividing.
func uvarintSize(u uint64) int { return (9*bits.Len64(u) + 64) >> 6 }

func putUvarint(b []byte, pos int, u uint64) (next int) {
	for ; u >= 0x80; u >>= 7 {
		b[pos] = byte(u) | 0x80
		pos++
	}
	b[pos] = byte(u)
	return pos + 1
}
