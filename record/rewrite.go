package record

import (
	"fmt"
	"math"
)

// Rewrite tells [Batch.Rewrite] what to change. The zero Rewrite keeps every
// record.
type Rewrite struct {
	// Keep is asked once about each record, in order, and must not change it.
	// Nil keeps them all.
	Keep func(*Record) bool
	// DeleteHorizon, if above 0, becomes the delete horizon of a batch that
	// has none yet. It is in Unix milliseconds. [NoTimestamp] removes the
	// batch's horizon.
	DeleteHorizon int64
	// End, if above 0, makes End-1 the batch's last offset, which must not be
	// below its base offset or a kept record. Otherwise the last offset stays.
	End int64
}

// Rewrite checks b's CRC and appends to dst a batch of the records that how
// keeps, for compaction or for a truncation inside a batch. It returns the
// longer buffer and the number kept, or dst and an error. The spare capacity of
// dst must not overlap b.
//
// The result is always v2: a legacy entry is converted, and starts at its first
// record. It has b's base offset, producer, leader epoch, flags and codec, and
// each record keeps its offset and time. The max timestamp is that of the kept
// records, also where b stated a wrong one.
//
// With no record kept the result is Kafka's bare header, which holds the place
// of the offsets and the producer: no codec, no delete horizon, no base
// timestamp, and b's max timestamp.
func (b Batch) Rewrite(dst []byte, limit int, how Rewrite) (out []byte, kept int, err error) {
	if err := b.CheckCRC(); err != nil {
		return dst, 0, err
	}
	var c Cursor
	if err := c.Reset(b, limit); err != nil {
		return dst, 0, err
	}

	var w Builder
	w.Reset(dst, c.baseOffset, Options{
		Codec: b.Codec(), Transactional: b.Transactional(), LogAppendTime: b.LogAppendTime(),
	})
	h := &w.head
	h.producer, h.leaderEpoch = b.Producer(), b.LeaderEpoch()
	if b.Control() {
		h.flags |= flagControl
	}
	if horizon, ok := b.DeleteHorizon(); ok && how.DeleteHorizon != NoTimestamp {
		h.flags, h.baseMillis = h.flags|flagDeleteHorizon, horizon
	} else if how.DeleteHorizon > 0 {
		h.flags, h.baseMillis = h.flags|flagDeleteHorizon, how.DeleteHorizon
	}

	var r Record
	for c.Next(&r) {
		delta := r.Offset - c.baseOffset
		if how.Keep == nil || how.Keep(&r) {
			w.add(&r, delta, c.millis)
		}
	}
	if err := c.Err(); err != nil {
		return dst, 0, err
	}

	if how.End <= 0 {
		h.lastDelta = c.lastDelta
	} else if err := h.endAt(how.End); err != nil {
		return dst, 0, err
	}
	if h.count == 0 {
		h.codec, h.flags = None, h.flags&^flagDeleteHorizon
		h.baseMillis, h.maxMillis = NoTimestamp, b.MaxTimestamp()
		h.seal(w.buf[w.start:])
		return w.buf, 0, nil
	}
	if out, err = w.Finish(); err != nil {
		return dst, 0, err
	}
	return out, h.count, nil
}

// endAt moves the batch's last offset from that of its last record to end-1.
func (h *header) endAt(end int64) error {
	if last := h.baseOffset + h.lastDelta; end <= last {
		return fmt.Errorf("cannot end a batch at offset %d: it must cover offset %d", end, last)
	}
	delta := uint64(end-1) - uint64(h.baseOffset)
	if delta > math.MaxInt32 {
		return fmt.Errorf("%w: offsets %d to %d do not fit one batch", ErrTooLarge, h.baseOffset, end-1)
	}
	h.lastDelta = int64(delta)
	return nil
}
