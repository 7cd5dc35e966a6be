package wire

import "github.com/twmb/franz-go/pkg/kmsg"

const (
	// slabBytes holds two batches of the default max.message.bytes, and the fields after them.
	slabBytes = 2 << 20
	// fieldBytes is enough for the fields between two batches, with the longest topic name but without tags.
	fieldBytes = 33 << 10
)

// A frame is a request as it arrives. A large Produce lies in several pooled
// slabs, with each batch in one piece, so that nothing large is allocated or moved.
type frame struct {
	conn  *conn
	left  int // bytes that have yet to be read
	slabs []*[]byte
	err   error
}

// openFrame reads the start of a request, and only then takes its cost from the budget.
// So a client that sends a size and then stalls holds none.
func (c *conn) openFrame(j *job) (f *frame, start []byte) {
	f = &frame{conn: c, left: j.size}
	start = f.read(f.newSlab(min(j.size, unbudgetedBytes)), min(j.size, unbudgetedBytes))
	cost := int64(j.size)
	if j.key != int16(kmsg.Produce) {
		cost *= decodedPerByte
	}
	if f.err == nil && (cost > unbudgetedBytes || c.unanswered.Load() > 0) {
		j.held, f.err = c.take(cost)
	}
	return f, start
}

// extend reads on until unread, the bytes that are not decoded yet, has at least n or the
// request ends. It moves them to a new slab if theirs has no room.
func (f *frame) extend(unread []byte, n int) []byte {
	const growth = 8 // a false length gets little more memory than has been sent
	n = min(n, len(unread)+f.left)
	for len(unread) < n && f.err == nil {
		all := len(unread) + f.left
		want := min(n+fieldBytes, all, max(slabBytes, growth*len(unread)))
		if cap(unread) < want {
			unread = append(f.newSlab(min(max(want, slabBytes), all)), unread...)
		}
		unread = f.read(unread, want)
	}
	return unread
}

func (f *frame) newSlab(size int) []byte {
	slab := newBuffer(size)
	f.slabs = append(f.slabs, slab)
	return (*slab)[:0]
}

func (f *frame) read(have []byte, size int) []byte {
	if f.err = f.conn.fill(have[len(have):size]); f.err != nil {
		return have
	}
	f.left -= size - len(have)
	return have[:size]
}

func (f *frame) recycle() {
	for _, slab := range f.slabs {
		recycle(slab)
	}
}
