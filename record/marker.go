package record

import (
	"encoding/binary"
	"time"
)

// Marker ends a transaction. It is the one record of a control batch.
type Marker struct {
	Commit           bool // false for an abort
	CoordinatorEpoch int32
}

// A marker's key is a version and a type; its value is a version and the
// coordinator's epoch. Later versions may only add to them.
const (
	markerKeySize   = 4
	markerValueSize = 6
	posMarkerField  = 2 // after the version, in both

	controlAbort  = 0
	controlCommit = 1

	markerLimit = 1 << 16 // Kafka never compresses a marker, and none is near this size
)

// EncodeMarker returns the control batch that ends the producer's transaction.
// A marker has no sequence number, so producer.BaseSequence is ignored. A zero
// time means now.
func EncodeMarker(offset int64, producer Producer, m Marker, at time.Time) Batch {
	var key [markerKeySize]byte
	if m.Commit {
		binary.BigEndian.PutUint16(key[posMarkerField:], controlCommit)
	}
	var value [markerValueSize]byte
	binary.BigEndian.PutUint32(value[posMarkerField:], uint32(m.CoordinatorEpoch))
	if at.IsZero() {
		at = time.Now()
	}
	producer.BaseSequence = -1
	h := header{
		baseOffset: offset, baseMillis: at.UnixMilli(), maxMillis: at.UnixMilli(),
		producer: producer, count: 1, leaderEpoch: -1, flags: flagTransactional | flagControl,
	}
	r := Record{Key: key[:], Value: value[:]}
	b := appendRecord(make([]byte, HeaderSize, HeaderSize+MaxSize(&r)), &r, 0, 0)
	h.seal(b)
	return b
}

// Marker returns the commit or abort that b holds. It is false for a data
// batch, for other control records, for a marker that compaction has emptied,
// and for bytes that do not decode. It needs the whole batch, and does not
// check the CRC.
func (b Batch) Marker() (m Marker, ok bool) {
	if len(b) < HeaderSize || !b.Control() {
		return Marker{}, false
	}
	var c Cursor
	var r Record
	if c.Reset(b, markerLimit) != nil || !c.Next(&r) || len(r.Key) < markerKeySize || len(r.Value) < markerValueSize {
		return Marker{}, false
	}
	kind := binary.BigEndian.Uint16(r.Key[posMarkerField:])
	if kind != controlAbort && kind != controlCommit {
		return Marker{}, false
	}
	epoch := int32(binary.BigEndian.Uint32(r.Value[posMarkerField:]))
	return Marker{Commit: kind == controlCommit, CoordinatorEpoch: epoch}, true
}
