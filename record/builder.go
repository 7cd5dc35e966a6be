package record

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"slices"
	"time"
)

// Options describe a batch to build. The zero Options give a plain one:
// uncompressed, without a producer, each record with its own time. The leader
// epoch is always -1 until [Batch.SetLeaderEpoch].
type Options struct {
	Codec         Codec
	Producer      *Producer // nil for none
	Transactional bool
	LogAppendTime bool // every record reads back with the batch's max timestamp
}

var errEmpty = errors.New("a batch needs at least one record")

// header is a v2 header before it is written.
type header struct {
	baseOffset  int64
	baseMillis  int64
	maxMillis   int64
	producer    Producer
	lastDelta   int64
	count       int
	leaderEpoch int32
	codec       Codec
	flags       byte // the attributes besides the codec
}

// seal fills in the header of b, whose records are in place, and the CRC.
func (h *header) seal(b []byte) {
	be := binary.BigEndian
	_ = b[HeaderSize-1]
	be.PutUint64(b, uint64(h.baseOffset))
	be.PutUint32(b[posLength:], uint32(len(b)-frameSize))
	be.PutUint32(b[posLeaderEpoch:], uint32(h.leaderEpoch))
	b[posMagic] = magicV2
	be.PutUint16(b[posAttributes:], uint16(h.flags|byte(h.codec)))
	be.PutUint32(b[posLastDelta:], uint32(h.lastDelta))
	be.PutUint64(b[posBaseTimestamp:], uint64(h.baseMillis))
	be.PutUint64(b[posMaxTimestamp:], uint64(h.maxMillis))
	be.PutUint64(b[posProducerID:], uint64(h.producer.ID))
	be.PutUint16(b[posProducerEpoch:], uint16(h.producer.Epoch))
	be.PutUint32(b[posBaseSequence:], uint32(h.producer.BaseSequence))
	be.PutUint32(b[posCount:], uint32(h.count))
	be.PutUint32(b[posCRC:], crc32.Checksum(b[posAttributes:], castagnoli))
}

// Builder appends one v2 batch to a buffer: Reset, Add for each record, Finish.
// It allocates nothing if the buffer has room and the codec is [None].
type Builder struct {
	buf   []byte
	start int // of the batch in buf
	size  int
	head  header
}

// Reset starts a batch at len(dst), whose first record gets baseOffset. The
// bytes already in dst are never changed, so a batch may be abandoned.
func (w *Builder) Reset(dst []byte, baseOffset int64, opts Options) {
	w.start, w.size = len(dst), HeaderSize
	w.buf = slices.Grow(dst, HeaderSize)[:len(dst)+HeaderSize]
	w.head = header{baseOffset: baseOffset, producer: noProducer(), leaderEpoch: -1, codec: opts.Codec}
	if opts.Producer != nil {
		w.head.producer = *opts.Producer
	}
	if opts.Transactional {
		w.head.flags |= flagTransactional
	}
	if opts.LogAppendTime {
		w.head.flags |= flagLogAppendTime
	}
}

// Add copies r into the batch at the next offset, whatever r.Offset is. A zero
// r.Timestamp is stored as defaultMillis, which may be [NoTimestamp].
func (w *Builder) Add(r *Record, defaultMillis int64) {
	millis := defaultMillis
	if !r.Timestamp.IsZero() {
		millis = r.Timestamp.UnixMilli()
	}
	w.add(r, int64(w.head.count), millis)
}

func (w *Builder) add(r *Record, offsetDelta, millis int64) {
	h := &w.head
	if h.count == 0 {
		h.maxMillis = millis
		if h.flags&flagDeleteHorizon == 0 {
			h.baseMillis = millis
		}
	}
	h.maxMillis = max(h.maxMillis, millis)
	h.lastDelta = offsetDelta
	h.count++
	before := len(w.buf)
	w.buf = appendRecord(w.buf, r, offsetDelta, millis-h.baseMillis)
	w.size += len(w.buf) - before
}

// Size returns the bytes of the batch so far, with its header and before
// compression.
func (w *Builder) Size() int { return w.size }

// Count returns the number of records added since Reset.
func (w *Builder) Count() int { return w.head.count }

// Finish compresses the records, fills in the header, and returns dst with the
// batch appended. The builder lets go of the buffer and needs a Reset before
// the next Add.
//
// It fails if the batch is empty, the codec is unknown, or, with
// [ErrTooLarge], the batch does not fit the format's 2 GiB. Then it returns
// dst without the batch.
func (w *Builder) Finish() ([]byte, error) {
	buf := w.buf
	w.buf = nil
	switch {
	case buf == nil:
		return nil, errEmpty
	case w.head.count == 0:
		return buf[:w.start], errEmpty
	}
	if w.head.codec != None && w.size <= math.MaxInt32 {
		packed, err := deflateTail(w.head.codec, buf, w.start+HeaderSize)
		if err != nil {
			return buf[:w.start], err
		}
		buf = packed
	}
	if size := len(buf) - w.start; size > math.MaxInt32 {
		return buf[:w.start], &TooLargeError{Bytes: int64(size), Limit: math.MaxInt32}
	}
	w.head.seal(buf[w.start:])
	return buf, nil
}

// appendRecord appends r in v2's layout.
func appendRecord(dst []byte, r *Record, offsetDelta, timeDelta int64) []byte {
	when, offset := zigzag(timeDelta), zigzag(offsetDelta)
	key, value, count := zigzagLength(r.Key), zigzagLength(r.Value), uint64(len(r.Headers))<<1
	length := 1 + uvarintSize(when) + uvarintSize(offset) +
		uvarintSize(key) + len(r.Key) + uvarintSize(value) + len(r.Value) + uvarintSize(count)
	for i := range r.Headers {
		h := &r.Headers[i]
		length += uvarintSize(uint64(len(h.Key))<<1) + len(h.Key) + uvarintSize(zigzagLength(h.Value)) + len(h.Value)
	}

	pos, size := len(dst), uvarintSize(uint64(length)<<1)+length
	dst = slices.Grow(dst, size)[:pos+size]
	pos = putUvarint(dst, pos, uint64(length)<<1)
	dst[pos] = 0 // attributes
	pos = putUvarint(dst, pos+1, when)
	pos = putUvarint(dst, pos, offset)
	pos = putUvarint(dst, pos, key)
	if len(r.Key) > 0 {
		pos += copy(dst[pos:], r.Key)
	}
	pos = putUvarint(dst, pos, value)
	pos += copy(dst[pos:], r.Value)
	pos = putUvarint(dst, pos, count)
	for i := range r.Headers {
		h := &r.Headers[i]
		pos = putUvarint(dst, pos, uint64(len(h.Key))<<1)
		pos += copy(dst[pos:], h.Key)
		pos = putUvarint(dst, pos, zigzagLength(h.Value))
		pos += copy(dst[pos:], h.Value)
	}
	return dst
}

// MaxSize returns an upper bound of what [Builder.Add] appends for r. It is at
// most 25 bytes over, and 9 more for each header.
func MaxSize(r *Record) int {
	const (
		// The attributes, the time, a header count of one byte, the offset
		// and three lengths.
		perRecord = 1 + binary.MaxVarintLen64 + 1 + 4*binary.MaxVarintLen32
		// Two lengths, and a share in a longer header count.
		perHeader = 2*binary.MaxVarintLen32 + 1
	)
	size := perRecord + len(r.Key) + len(r.Value)
	for i := range r.Headers {
		size += perHeader + len(r.Headers[i].Key) + len(r.Headers[i].Value)
	}
	return size
}

// Encode returns a new batch of records at baseOffset and on. A zero timestamp
// means now. It fails like [Builder.Finish].
func Encode(baseOffset int64, opts Options, records ...Record) (Batch, error) {
	size := HeaderSize
	for i := range records {
		size += MaxSize(&records[i])
	}
	var w Builder
	w.Reset(make([]byte, 0, size), baseOffset, opts)
	now := time.Now().UnixMilli()
	for i := range records {
		w.Add(&records[i], now)
	}
	b, err := w.Finish()
	if err != nil {
		return nil, err
	}
	return b, nil
}
