package segment

import (
	"encoding/binary"
	"errors"
	"io"
	"sort"

	"github.com/kauri/kauri/record"
)

// A seek bisects the offset index, and then walks over headers from the entry before the
// target. It checks no CRC on the way unless a header looks wrong, so it costs about one
// small read.

// SeekOffset moves to the first batch that ends at or after offset, or to the
// end if there is none. Without an index it walks on from where the Reader is.
func (r *Reader) SeekOffset(offset int64) error {
	if r.indexed {
		var found bool
		r.withIndex(func() { found = r.bisect(offset) })
		if found {
			return nil
		}
	}

	previous, previousNext := int64(-1), int64(0)
	for {
		position, next := r.position, r.next
		header, err := r.Peek()
		if err == nil && header.LastOffset() < offset {
			previous, previousNext = position, next
			r.advance(header)
			continue
		}
		// If this batch continues the previous one, the previous header was right.
		// Otherwise its last offset may be damaged, and only its CRC can show that it did
		// not hold offset.
		if previous >= 0 && (err != nil || header.BaseOffset() != next) {
			r.MoveTo(previous, previousNext)
			if _, err := r.Next(); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	}
}

// Lookup is SeekOffset and then Next, for a Reader with an index. If memory is not nil, it
// is read in place of the file. It must have the same bytes and cost nothing for each call,
// as a mapping does, since only the bytes that are needed are then copied.
func (r *Reader) Lookup(offset int64, memory io.ReaderAt) (batch record.Batch, err error) {
	if memory != nil {
		r.window.use(memory, true)
		defer r.window.use(r.source.File, false)
	}
	if err := r.SeekOffset(offset); err != nil {
		return nil, err
	}
	return r.Next()
}

// Around returns two positions between which the index puts the batch that holds offset.
func (r *Reader) Around(offset int64) (from, until int64) {
	r.withIndex(func() {
		n := r.offsets.Search(offset - 1)
		from, until = r.entryPosition(n-1), r.entryPosition(n+1)
	})
	return from, until
}

// bisect moves as near to offset as the index tells, and reports whether the next batch holds it.
func (r *Reader) bisect(offset int64) bool {
	n := r.offsets.Search(offset - 1)
	if r.tryEntry(n, offset) {
		return true
	}
	r.moveToEntry(n - 1)
	if !r.window.exact {
		r.window.ahead = r.likelyReach(n, offset)
	}
	return false
}

// tryEntry moves to the batch of index entry n, the first entry at or after offset, and
// reports whether that batch holds offset. Large batches each have an entry, so this saves
// reading the batch before.
func (r *Reader) tryEntry(n int, offset int64) bool {
	if n == r.offsets.Len() {
		return false
	}
	entry := r.offsets.At(n)
	likely := entry.Offset == offset || entry.Position-r.entryPosition(n-1) > 2*indexInterval
	// In memory a wrong try costs only one header, and a right one saves several.
	worthTrying := r.window.exact && n > 0 && 3*(entry.Offset-offset) < entry.Offset-r.offsets.At(n-1).Offset
	if !likely && !worthTrying {
		return false
	}
	r.moveToEntry(n)
	r.window.ahead = int(min(r.entryPosition(n+1)-entry.Position, fullRead/4))
	header, err := r.Peek()
	return err == nil && header.BaseOffset() <= offset
}

// likelyReach guesses how many bytes past entry n-1 the batch that holds offset ends. Most
// of a lookup's time goes to copying bytes, and a short guess costs only another read.
func (r *Reader) likelyReach(n int, offset int64) int {
	span := min(r.entryPosition(n)-r.entryPosition(n-1), 2*indexInterval)
	if n > 0 && n < r.offsets.Len() {
		low, high := r.offsets.At(n-1).Offset, r.offsets.At(n).Offset
		return int(min(span*(offset-low)/(high-low)+span*2/3, span+firstRead/2))
	}
	return int(span) + firstRead/2
}

// entryPosition returns the position of entry n, or the file's start or end if n is out of range.
func (r *Reader) entryPosition(n int) int64 {
	switch {
	case n < 0:
		return 0
	case n >= r.offsets.Len():
		return r.source.Size
	}
	return r.offsets.At(n).Position
}

// moveToEntry moves to the batch of entry n. An entry does not say where its batch starts,
// so r.next is then only a lower bound.
func (r *Reader) moveToEntry(n int) {
	r.position, r.next = r.entryPosition(n), r.source.Base
	if n > 0 {
		r.next = r.offsets.At(n-1).Offset + 1
	}
	r.expect(max(n, 0))
}

// SkipBytes steps over the next batch, and over as many more as keep the total
// within maxBytes. It reads only headers.
func (r *Reader) SkipBytes(maxBytes int64) error {
	end := min(r.position+min(maxBytes, r.source.Size), r.source.Size)
	if _, err := r.Skip(); err != nil {
		return err
	}
	if r.indexed {
		r.withIndex(func() { r.jumpTowards(end) })
	}
	for {
		header, err := r.Peek()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil || r.position+int64(r.batchSize) > end {
			return err
		}
		r.advance(header)
	}
}

// jumpTowards moves ahead by the index, to a batch that ends by the position end.
func (r *Reader) jumpTowards(end int64) {
	// Entry n-1 is the last within reach, and its batch may end beyond it. The batch of
	// entry n-2 fits, and stepping over that makes r.next exact.
	n := sort.Search(r.offsets.Len(), func(i int) bool { return r.offsets.At(i).Position > end })
	if r.entryPosition(n-2) > r.position {
		position, next := r.position, r.next
		r.moveToEntry(n - 2)
		if _, err := r.Peek(); err != nil {
			r.MoveTo(position, next) // walk to the damage instead, to report its exact offset
		}
	}
}

// Resync searches, byte by byte, from damage to the next sound batch whose offsets follow
// those read so far. If there is none it moves to the end and reports false. The Reader
// stops using its index.
//
// A record's value may itself hold a batch, so the batch found may not be one of the log's.
func (r *Reader) Resync() (bool, error) {
	r.indexed = false
	// Each false lead costs a CRC, so bound them to keep the search linear.
	budget := 4*(r.source.Size-r.position) + int64(r.source.Limit)
	for r.position++; r.position+record.PrefixSize <= r.source.Size; r.position++ {
		raw, err := r.window.at(r.position, record.PrefixSize)
		if err != nil {
			return false, err
		}
		if len(raw) < record.PrefixSize {
			break
		}
		if !r.plausible(raw) {
			continue
		}
		position, next := r.position, r.next
		r.batchSize = 0
		if _, err = r.Next(); !isCorrupt(err) {
			r.MoveTo(position, next)
			return err == nil, err
		}
		if position+int64(r.batchSize) <= r.source.Size {
			budget -= int64(r.batchSize)
		}
		if budget < 0 {
			return false, r.corrupt(errors.New("too many false batch headers follow the damage to search past them"))
		}
	}
	r.position = r.source.Size
	return false, nil
}

// plausible is a quick filter on a batch's first bytes.
func (r *Reader) plausible(prefix []byte) bool {
	const magicAt = record.PrefixSize - 1
	if prefix[magicAt] > 2 {
		return false
	}
	offset := int64(binary.BigEndian.Uint64(prefix))
	length := int32(binary.BigEndian.Uint32(prefix[8:]))
	return length > 0 && int64(length) < r.source.Size-r.position && offset >= r.next && offset-r.next <= MaxSpan
}
