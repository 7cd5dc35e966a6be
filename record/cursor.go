package record

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"time"
)

// A v2 record is a run of zigzag varints and the bytes that they measure:
//
//	length | attributes | time delta | offset delta | key | value | header count | headers
//
// Next is the hottest loop of every read. Its helpers return the position -1 on failure and
// fail again when given it, so that a record needs few checks. The fail methods then work
// out what was wrong.

// Cursor reads the records of one batch after another. It allocates nothing
// for uncompressed v2 records without headers, and for others see [Cursor.Lend].
// It does not check the CRC: call [Batch.CheckCRC] first. Unless it lends, a copy
// of a Cursor goes on from the same record by itself.
// The zero Cursor is at the end of an empty batch.
type Cursor struct {
	body []byte // the records, uncompressed and in v2's layout
	pos  int    // of the next record in body
	left int32  // records that the header still promises
	err  error

	baseOffset int64
	lastDelta  int64
	minDelta   int64 // the lowest offset delta that the next record may have

	baseMillis int64
	timeMask   int64 // clears each record's time delta under LogAppendTime

	// The latest record's time, in both forms. Neighbouring records mostly share a
	// millisecond, so the conversion can be reused.
	millis int64
	time   time.Time

	dropHeaders bool  // check headers without building them
	loan        *loan // nil unless it lends
}

// Reset points the cursor at the first record of b, which it inflates if need
// be, to at most limit bytes. After an error, Next is false and Err repeats it.
func (c *Cursor) Reset(b Batch, limit int) error {
	*c = Cursor{timeMask: -1, millis: NoTimestamp, loan: c.loan}
	err := b.checkSize()
	if err == nil {
		if b.legacy() {
			err = c.openLegacy(b, limit)
		} else {
			err = c.open(b, limit)
		}
	}
	if err != nil {
		*c = Cursor{err: err, loan: c.loan}
		return err
	}
	if b.LogAppendTime() {
		c.baseMillis, c.timeMask = b.MaxTimestamp(), 0
	}
	return nil
}

func (c *Cursor) open(b Batch, limit int) (err error) {
	c.body, c.left = b[HeaderSize:], b.int32At(posCount)
	c.baseOffset, c.lastDelta = b.BaseOffset(), int64(b.int32At(posLastDelta))
	c.baseMillis = b.int64At(posBaseTimestamp)
	switch {
	case c.lastDelta < 0 || c.baseOffset > math.MaxInt64-c.lastDelta:
		return fmt.Errorf("%w: impossible last offset delta %d from offset %d", ErrCorrupt, c.lastDelta, c.baseOffset)
	case c.left < 0 || int64(c.left) > c.lastDelta+1:
		return fmt.Errorf("%w: impossible count of %d records in %d offsets", ErrCorrupt, c.left, c.lastDelta+1)
	case b.Codec() == None:
		return nil
	}
	c.body, err = c.loan.inflate(b.Codec(), c.body, limit)
	return err
}

// SkipTo steps over the records below offset without decoding their keys,
// values or headers. It never moves back.
func (c *Cursor) SkipTo(offset int64) {
	for c.left > 0 {
		length, pos := varint(c.body, c.pos, width32)
		rec, end := field(c.body, pos, length)
		_, pos = varint(rec, 1, width64)
		delta, pos := varint(rec, pos, width32)
		if pos < 0 || delta < c.minDelta || delta > c.lastDelta {
			c.failRecord(end, pos, delta)
			return
		}
		if c.baseOffset+delta >= offset {
			return
		}
		c.pos, c.minDelta = end, delta+1
		c.left--
	}
}

// Next overwrites all of *r with the next record, never reusing r.Headers unless the
// cursor lends. It returns false at the end of the batch or on an error, which Err tells apart.
func (c *Cursor) Next(r *Record) bool {
	if c.left <= 0 {
		if c.pos < len(c.body) {
			c.fail(fmt.Errorf("%w: %d bytes after the last record", ErrCorrupt, len(c.body)-c.pos))
		}
		return false
	}
	length, pos := varint(c.body, c.pos, width32)
	rec, end := field(c.body, pos, length)
	timeDelta, pos := varint(rec, 1, width64) // after the unused attributes
	delta, pos := varint(rec, pos, width32)
	if pos < 0 || delta < c.minDelta || delta > c.lastDelta {
		return c.failRecord(end, pos, delta)
	}
	r.Offset = c.baseOffset + delta
	length, pos = varint(rec, pos, width32)
	r.Key, pos = field(rec, pos, length)
	length, pos = varint(rec, pos, width32)
	r.Value, pos = field(rec, pos, length)
	r.Headers = nil
	if noHeaders := pos == len(rec)-1 && rec[pos] == 0; !noHeaders && !c.readHeaders(r, rec, pos) {
		return false
	}
	if millis := c.baseMillis + timeDelta&c.timeMask; millis != c.millis {
		c.millis, c.time = millis, timeOf(millis)
	}
	r.Timestamp = c.time
	c.pos, c.minDelta = end, delta+1
	c.left--
	return true
}

// readHeaders decodes rec[pos:], the rest of a record after its value.
func (c *Cursor) readHeaders(r *Record, rec []byte, pos int) bool {
	if pos < 0 {
		return c.failAt(r.Offset, "key or value does not fit the record")
	}
	const minHeaderSize = 2
	count, pos := varint(rec, pos, width32)
	if pos < 0 || count < 0 || count > int64(len(rec)-pos)/minHeaderSize {
		return c.failAt(r.Offset, "header count does not fit the record")
	}
	var headers []Header
	if count > 0 && !c.dropHeaders {
		headers = c.loan.headersFor(int(count))
	}
	for i := range count {
		var key, value []byte
		length, next := varint(rec, pos, width32)
		key, next = field(rec, next, length)
		length, next = varint(rec, next, width32)
		if value, pos = field(rec, next, length); pos < 0 {
			return c.failAt(r.Offset, "header does not fit the record")
		}
		if key == nil {
			return c.failAt(r.Offset, "header key is null")
		}
		if headers != nil {
			if headers[i].Key != string(key) { // a lent header mostly has the key already
				headers[i].Key = c.loan.headerKey(key)
			}
			headers[i].Value = value
		}
	}
	if pos != len(rec) {
		return c.failAt(r.Offset, "bytes after the last header")
	}
	r.Headers = headers
	return true
}

// Err returns what stopped the cursor, or nil if nothing has or the batch
// ended soundly. Bytes after the last record show only once Next is false.
func (c *Cursor) Err() error { return c.err }

func (c *Cursor) fail(err error) bool {
	c.body, c.pos, c.left, c.err = nil, 0, 0, err
	return false
}

func (c *Cursor) failAt(offset int64, cause string) bool {
	return c.fail(fmt.Errorf("%w: offset %d: %s", ErrCorrupt, offset, cause))
}

// failRecord reports what is wrong with the start of a record. end is where the record
// ends, and pos where its offset delta ends; either is -1 if it could not be read.
func (c *Cursor) failRecord(end, pos int, delta int64) bool {
	switch {
	case c.pos == len(c.body):
		return c.fail(fmt.Errorf("%w: count is %d more than the records present", ErrCorrupt, c.left))
	case end < 0:
		return c.fail(fmt.Errorf("%w: record length at byte %d of the records does not fit the batch", ErrCorrupt, c.pos))
	case pos < 0:
		return c.fail(fmt.Errorf("%w: record at byte %d of the records has no readable offset", ErrCorrupt, c.pos))
	case delta < c.minDelta:
		return c.failAt(c.baseOffset+delta, "offsets do not rise")
	}
	return c.failAt(c.baseOffset+delta, "past the batch's last offset")
}

// Records checks the CRC and yields each record, control records included. On an error it
// yields that with a record of offset -1, and stops.
func (b Batch) Records(limit int) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		var c Cursor
		err := b.CheckCRC()
		if err == nil {
			err = c.Reset(b, limit)
		}
		if err == nil {
			for r := (Record{}); c.Next(&r); {
				if !yield(r, nil) {
					return
				}
			}
			err = c.Err()
		}
		if err != nil {
			yield(Record{Offset: -1}, err)
		}
	}
}

// Validate checks the CRC and decodes every record. The codec must be known,
// the count and every length right, the offsets rising within the batch's
// range, and no record later than [Batch.MaxTimestamp]. Gaps between offsets
// are sound, since compaction leaves them. For an uncompressed v2 batch
// Validate allocates nothing.
func (b Batch) Validate(limit int) error {
	var late error
	err := b.Walk(limit, func(offset, millis int64, _ []byte) {
		if millis > b.MaxTimestamp() && late == nil {
			late = fmt.Errorf("%w: offset %d: time %d is above the batch's max timestamp %d", ErrCorrupt, offset, millis, b.MaxTimestamp())
		}
	})
	return cmp.Or(late, err)
}

// Walk checks the CRC, decodes every record, and shows visit its offset, time
// and key. It works in borrowed memory, so visit must not keep the key.
func (b Batch) Walk(limit int, visit func(offset, millis int64, key []byte)) error {
	if err := b.CheckCRC(); err != nil {
		return err
	}
	var c Cursor
	if b.Codec() != None {
		c.Lend()
		defer c.Release()
	}
	if err := c.Reset(b, limit); err != nil {
		return err
	}
	c.dropHeaders = true
	for r := (Record{}); c.Next(&r); {
		visit(r.Offset, c.millis, r.Key)
	}
	return c.Err()
}
