package record

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
)

const (
	// PrefixSize is how many bytes give a batch's size and magic, in any format.
	PrefixSize = 17
	// HeaderSize is the size of a v2 batch without its records.
	HeaderSize = 61
)

// Positions in a v2 header. The length and the magic lie at the same place in
// every format.
const (
	posLength        = 8
	posLeaderEpoch   = 12
	posMagic         = 16
	posCRC           = 17
	posAttributes    = 21
	posLastDelta     = 23
	posBaseTimestamp = 27
	posMaxTimestamp  = 35
	posProducerID    = 43
	posProducerEpoch = 51
	posBaseSequence  = 53
	posCount         = 57

	posFlags = posAttributes + 1 // the half of the attributes that is in use

	frameSize = 12 // the offset and the length, which the length leaves out
	maxLength = math.MaxInt32 - frameSize
)

const (
	codecMask         = 0x07
	flagLogAppendTime = 0x08
	flagTransactional = 0x10
	flagControl       = 0x20
	flagDeleteHorizon = 0x40
)

const magicV2 = 2

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Batch is one encoded batch: a v2 batch, or an entry of a v0 or v1 message
// set. A legacy entry holds one record, unless it is a wrapper, whose value is
// a compressed run of entries.
//
// The accessors of the header need only the first min(size, [HeaderSize])
// bytes of a batch that [SizeOf] accepted, and may panic on fewer.
type Batch []byte

// Producer identifies the idempotent or transactional writer of a batch. Each
// field is -1 in a batch that has none.
type Producer struct {
	ID           int64
	Epoch        int16
	BaseSequence int32 // the sequence number that goes with the base offset
}

func noProducer() Producer { return Producer{ID: -1, Epoch: -1, BaseSequence: -1} }

// SizeOf returns the total size of the batch that starts with prefix. It fails
// with [ErrCorrupt] if prefix is shorter than [PrefixSize], the magic is
// unknown, or no batch of that format can have the stated length.
func SizeOf(prefix []byte) (int, error) {
	if len(prefix) < PrefixSize {
		return 0, fmt.Errorf("%w: %d bytes are too few to tell its size", ErrCorrupt, len(prefix))
	}
	b := Batch(prefix)
	var least int32
	switch b.Magic() {
	case magicV2:
		least = HeaderSize - frameSize
	case 1:
		least = minLengthV1
	case 0:
		least = minLengthV0
	default:
		return 0, fmt.Errorf("%w: unknown magic %d", ErrCorrupt, b.Magic())
	}
	if length := b.int32At(posLength); length < least || length > maxLength {
		return 0, fmt.Errorf("%w: impossible length %d for format v%d", ErrCorrupt, length, b.Magic())
	}
	return b.Size(), nil
}

func (b Batch) int32At(pos int) int32 { return int32(binary.BigEndian.Uint32(b[pos:])) }
func (b Batch) int64At(pos int) int64 { return int64(binary.BigEndian.Uint64(b[pos:])) }
func (b Batch) legacy() bool          { return b[posMagic] != magicV2 }

// Size returns the total size in bytes that the header states.
func (b Batch) Size() int { return int(b.int32At(posLength)) + frameSize }

// Magic returns the format: 0, 1 or 2.
func (b Batch) Magic() int8 { return int8(b[posMagic]) }

// BaseOffset returns the first offset that the batch covers. Compaction may
// have removed the record there.
//
// A legacy entry states only its last offset, so for one BaseOffset equals
// [Batch.LastOffset], even if it is a wrapper that holds earlier records.
func (b Batch) BaseOffset() int64 { return b.int64At(0) }

// LastOffset returns the last offset that the batch covers. The next batch
// starts after it, however few records compaction has left in this one.
func (b Batch) LastOffset() int64 {
	if b.legacy() {
		return b.int64At(0)
	}
	return b.int64At(0) + int64(b.int32At(posLastDelta))
}

// LeaderEpoch returns the epoch of the leader that appended the batch, or -1.
func (b Batch) LeaderEpoch() int32 {
	if b.legacy() {
		return -1
	}
	return b.int32At(posLeaderEpoch)
}

// CRC returns the stored checksum: CRC-32C in v2, CRC-32 in v0 and v1.
func (b Batch) CRC() uint32 {
	if b.legacy() {
		return binary.BigEndian.Uint32(b[posLegacyCRC:])
	}
	return binary.BigEndian.Uint32(b[posCRC:])
}

// Codec returns how the records are compressed. In a damaged batch it may be
// none of the known codecs.
func (b Batch) Codec() Codec {
	if b.legacy() {
		return Codec(b[posLegacyFlags] & codecMask)
	}
	return Codec(b[posFlags] & codecMask)
}

// MaxTimestamp returns the latest record time in Unix milliseconds, or
// [NoTimestamp].
func (b Batch) MaxTimestamp() int64 {
	if b.legacy() {
		return b.legacyTimestamp()
	}
	return b.int64At(posMaxTimestamp)
}

// LogAppendTime reports whether the time is the broker's, in which case every
// record reads back with [Batch.MaxTimestamp].
func (b Batch) LogAppendTime() bool {
	if b.legacy() {
		return b[posMagic] == 1 && b[posLegacyFlags]&flagLogAppendTime != 0
	}
	return b[posFlags]&flagLogAppendTime != 0
}

// Transactional reports whether the batch belongs to a transaction.
func (b Batch) Transactional() bool { return !b.legacy() && b[posFlags]&flagTransactional != 0 }

// Control reports whether the batch holds Kafka's own records, such as a
// [Marker], which are hidden from applications.
func (b Batch) Control() bool { return !b.legacy() && b[posFlags]&flagControl != 0 }

// DeleteHorizon returns the Unix milliseconds from which compaction may drop
// the batch's tombstones or its marker, if a pass has set them.
func (b Batch) DeleteHorizon() (ms int64, ok bool) {
	if b.legacy() || b[posFlags]&flagDeleteHorizon == 0 {
		return 0, false
	}
	return b.int64At(posBaseTimestamp), true
}

// Producer returns who wrote the batch.
func (b Batch) Producer() Producer {
	if b.legacy() {
		return noProducer()
	}
	return Producer{
		ID:           b.int64At(posProducerID),
		Epoch:        int16(binary.BigEndian.Uint16(b[posProducerEpoch:])),
		BaseSequence: b.int32At(posBaseSequence),
	}
}

// Count returns the number of records that the header states. It is 1 for a
// plain legacy entry, and -1 for a wrapper, which does not say.
func (b Batch) Count() int32 {
	switch {
	case !b.legacy():
		return b.int32At(posCount)
	case b[posLegacyFlags]&codecMask == 0:
		return 1
	}
	return -1
}

// SetBaseOffset moves a v2 batch and all its records to a new offset. The CRC
// skips this field, so it stays right. A legacy entry is left as it is.
func (b Batch) SetBaseOffset(offset int64) {
	if !b.legacy() {
		binary.BigEndian.PutUint64(b, uint64(offset))
	}
}

// SetLeaderEpoch stamps a v2 batch with the leader's epoch. The CRC skips this
// field, so it stays right. A legacy entry is left as it is.
func (b Batch) SetLeaderEpoch(epoch int32) {
	if !b.legacy() {
		binary.BigEndian.PutUint32(b[posLeaderEpoch:], uint32(epoch))
	}
}

// SetMaxTimestamp changes the time in a v2 batch's header, and its CRC. With
// logAppendTime, every record then reads back with that time. A legacy entry is
// left as it is.
func (b Batch) SetMaxTimestamp(millis int64, logAppendTime bool) {
	if b.legacy() {
		return
	}
	b[posFlags] &^= flagLogAppendTime
	if logAppendTime {
		b[posFlags] |= flagLogAppendTime
	}
	binary.BigEndian.PutUint64(b[posMaxTimestamp:], uint64(millis))
	binary.BigEndian.PutUint32(b[posCRC:], crc32.Checksum(b[posAttributes:], castagnoli))
}

// CheckCRC checks that b is exactly one batch and that its checksum holds. The
// checksum cannot show damage to the base offset or the leader epoch.
func (b Batch) CheckCRC() error {
	if err := b.checkSize(); err != nil {
		return err
	}
	var sum uint32
	if b.legacy() {
		sum = crc32.ChecksumIEEE(b[posMagic:])
	} else {
		sum = crc32.Checksum(b[posAttributes:], castagnoli)
	}
	if sum != b.CRC() {
		return fmt.Errorf("%w: stored CRC is %08x, computed CRC is %08x", ErrCorrupt, b.CRC(), sum)
	}
	return nil
}

func (b Batch) checkSize() error {
	size, err := SizeOf(b)
	if err == nil && size != len(b) {
		return fmt.Errorf("%w: header states %d bytes, found %d", ErrCorrupt, size, len(b))
	}
	return err
}
