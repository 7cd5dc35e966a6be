package record

import (
	"slices"
	"sync"
)

// Lend has the cursor reuse its memory from the next [Cursor.Reset] on, so that it allocates
// nothing for each record. A record's bytes then hold only until the next Reset, and its
// Headers until the next [Cursor.Next]. Header keys are ordinary strings, which never change.
// Call [Cursor.Release] afterwards.
func (c *Cursor) Lend() {
	if c.loan == nil {
		c.loan = loanPool.Get().(*loan)
	}
}

// Release gives back the memory that the cursor has lent, and leaves the zero Cursor.
func (c *Cursor) Release() {
	if c.loan != nil {
		c.loan.release()
	}
	*c = Cursor{}
}

// A loan is the memory that a Cursor lends. Its methods allocate anew if it is nil.
type loan struct {
	inflated   *scratch // nil until a batch is compressed
	translated []byte   // a legacy entry's records, in v2's layout
	headers    []Header
	keys       map[string]string // header keys that have been seen
}

// These bound the header keys that a loan remembers.
const (
	maxKnownKeys     = 1024
	maxKnownKeyBytes = 256
)

var loanPool = sync.Pool{New: func() any { return new(loan) }}

func (l *loan) release() {
	if l.inflated != nil {
		l.inflated.release()
	}
	*l = loan{}
	loanPool.Put(l)
}

func (l *loan) inflate(c Codec, src []byte, limit int) ([]byte, error) {
	if l == nil {
		return inflate(c, src, limit)
	}
	if l.inflated == nil {
		l.inflated = borrowScratch()
	}
	return l.inflated.inflate(c, src, limit)
}

// translationBuffer returns an empty slice with room for size bytes.
func (l *loan) translationBuffer(size int) []byte {
	if l == nil {
		return make([]byte, 0, size)
	}
	l.translated = slices.Grow(l.translated[:0], size)
	return l.translated
}

// headersFor returns count headers, which may still hold those of an earlier record.
func (l *loan) headersFor(count int) []Header {
	if l == nil {
		return make([]Header, count)
	}
	l.headers = slices.Grow(l.headers[:0], count)
	return l.headers[:count:count]
}

// headerKey returns key as a string. A string must never change, so it cannot point into
// lent bytes. Instead the few keys that a log repeats are each allocated once.
func (l *loan) headerKey(key []byte) string {
	if l == nil || len(key) > maxKnownKeyBytes {
		return string(key)
	}
	if known, ok := l.keys[string(key)]; ok {
		return known
	}
	if l.keys == nil || len(l.keys) == maxKnownKeys {
		l.keys = map[string]string{}
	}
	fresh := string(key)
	l.keys[fresh] = fresh
	return fresh
}
