package record

import (
	"fmt"
	"math"

	"github.com/kauri/kauri/internal/store/codec"
)

// A v0 or v1 entry is an offset, a length, a CRC, the magic, the attributes, a
// timestamp in v1 only, and a key and a value that each follow an int32 length.
const (
	posLegacyCRC       = 12
	posLegacyFlags     = 17
	posLegacyTimestamp = 18

	minLengthV0 = 14
	minLengthV1 = minLengthV0 + 8
)

func (b Batch) legacyTimestamp() int64 {
	if b[posMagic] == 0 {
		return NoTimestamp
	}
	return b.int64At(posLegacyTimestamp)
}

// legacyRecord returns the key and the value of a whole entry.
func (b Batch) legacyRecord() (Record, error) {
	pos := posLegacyTimestamp
	if b.Magic() == 1 {
		pos += 8
	}
	var r Record
	r.Key, pos = b.legacyField(pos)
	r.Value, pos = b.legacyField(pos)
	if pos != len(b) {
		return Record{}, corrupt("key and value do not add up to the entry's length")
	}
	return r, nil
}

func (b Batch) legacyField(pos int) (data []byte, next int) {
	if pos < 0 || len(b)-pos < 4 {
		return nil, -1
	}
	return field(b, pos+4, int64(b.int32At(pos)))
}

// openLegacy translates the entry's records to v2's layout, which keeps the
// old formats out of Next.
func (c *Cursor) openLegacy(b Batch, limit int) error {
	r, err := b.legacyRecord()
	if err != nil {
		return err
	}
	if b.Codec() == None {
		c.baseOffset, c.baseMillis, c.left = b.LastOffset(), b.MaxTimestamp(), 1
		c.body = appendRecord(c.loan.translationBuffer(len(b)), &r, 0, 0)
		return nil
	}
	switch {
	case b.Codec() == Zstd:
		return fmt.Errorf("%w: format v%d has no zstd", ErrCorrupt, b.Magic())
	case b.Codec() == LZ4 && b.Magic() == 0:
		r.Value = codec.MendLZ4Header(r.Value)
	}
	s := borrowScratch()
	defer s.release()
	entries, err := s.inflate(b.Codec(), r.Value, limit)
	if err != nil {
		return err
	}
	return c.unwrap(b, entries)
}

// unwrap translates the entries that the wrapper's value inflated to.
func (c *Cursor) unwrap(wrapper Batch, entries []byte) error {
	if len(entries) == 0 {
		return corrupt("wrapper holds no entries")
	}
	c.body = c.loan.translationBuffer(len(entries))
	var first, last int64
	for len(entries) > 0 {
		entry, r, err := innerEntry(wrapper, entries)
		if err != nil {
			return fmt.Errorf("entry %d of a wrapper: %w", c.left, err)
		}
		offset := entry.LastOffset()
		if c.left == 0 {
			first, c.baseMillis = offset, entry.MaxTimestamp()
		}
		if offset < 0 || (c.left > 0 && offset <= last) || offset-first > math.MaxInt32 {
			return fmt.Errorf("%w: entry %d of a wrapper has impossible offset %d", ErrCorrupt, c.left, offset)
		}
		c.body = appendRecord(c.body, &r, offset-first, entry.MaxTimestamp()-c.baseMillis)
		c.left++
		last, entries = offset, entries[len(entry):]
	}

	end := wrapper.LastOffset()
	c.baseOffset = first
	if wrapper.Magic() == 1 {
		c.baseOffset += end - last // v1's inner offsets are relative
	}
	if last > end || end-c.baseOffset > math.MaxInt32 {
		return fmt.Errorf("%w: wrapper at offset %d holds offsets %d to %d", ErrCorrupt, end, first, last)
	}
	c.lastDelta = end - c.baseOffset
	return nil
}

// innerEntry checks and decodes the first of a wrapper's entries.
func innerEntry(wrapper Batch, entries []byte) (Batch, Record, error) {
	size, err := SizeOf(entries)
	if err != nil {
		return nil, Record{}, err
	}
	entry := Batch(entries[:min(size, len(entries))])
	if err := entry.CheckCRC(); err != nil {
		return nil, Record{}, err
	}
	if entry.Magic() != wrapper.Magic() {
		return nil, Record{}, fmt.Errorf("%w: format v%d inside v%d", ErrCorrupt, entry.Magic(), wrapper.Magic())
	}
	if entry.Codec() != None {
		return nil, Record{}, corrupt("wrappers are nested")
	}
	r, err := entry.legacyRecord()
	return entry, r, err
}
