package segment

import (
	"encoding/binary"
	"errors"
	"io"
	"sort"

	"github.com/kauri/kauri/record"
)

// SeekOffset moves to the first batch that ends at or after offset, or to the
// end if there is none. Without an index it walks on from where the Reader is.
func (r *Reader) SeekOffset(offset int64) error {
	if r.indexed {
		n := r.offsets.Search(offset - 1)
		if r.tryEntry(n, offset) {
			return nil
		}
		r.moveToEntry(n - 1)
		r.window.ahead = r.likelyReach(n, offset)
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
		// A batch that continues the last one bears out that one's header.
		// Otherwise only its CRC can show that it did not hold the offset.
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

// tryEntry looks in the batch of entry n, the first to end at or after offset.
// Where batches are large each has an entry, and this saves reading two.
func (r *Reader) tryEntry(n int, offset int64) bool {
	if n == r.offsets.Len() {
		return false
	}
	entry := r.offsets.At(n)
	if entry.Offset != offset && entry.Position-r.entryPosition(n-1) <= 2*indexInterval {
		return false
	}
	r.moveToEntry(n)
	r.window.ahead = int(min(r.entryPosition(n+1)-entry.Position, fullRead/4))
	header, err := r.Peek()
	return err == nil && header.BaseOffset() <= offset
}

// likelyReach guesses how far past entry n-1 the batch of offset ends. Copying
// cold bytes is most of a lookup, and a short guess costs only another read.
func (r *Reader) likelyReach(n int, offset int64) int {
	span := min(r.entryPosition(n)-r.entryPosition(n-1), 2*indexInterval)
	if n > 0 && n < r.offsets.Len() {
		low, high := r.offsets.At(n-1).Offset, r.offsets.At(n).Offset
		return int(min(span*(offset-low)/(high-low)+span*2/3, span+firstRead/2))
	}
	return int(span) + firstRead/2
}

// entryPosition is entry n's position, with the file's ends for those beyond.
func (r *Reader) entryPosition(n int) int64 {
	switch {
	case n < 0:
		return 0
	case n >= r.offsets.Len():
		return r.source.Size
	}
	return r.offsets.At(n).Position
}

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
		// The batch of the last entry within reach may not fit, but the one of the
		// entry before does, and stepping over that gives the exact next offset.
		n := sort.Search(r.offsets.Len(), func(i int) bool { return r.offsets.At(i).Position > end })
		if r.entryPosition(n-2) > r.position {
			position, next := r.position, r.next
			r.moveToEntry(n - 2)
			if _, err := r.Peek(); err != nil {
				r.MoveTo(position, next) // only a walk can tell the offset in front of it
			}
		}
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

// Resync moves from damage to the next sound batch whose offsets follow those
// read so far, or to the end, and then reports false. It drops the index.
//
// A record's value may itself hold a batch, so what it finds is a candidate,
// not a proof.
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
