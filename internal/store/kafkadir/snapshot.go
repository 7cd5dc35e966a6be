package kafkadir

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// A ProducerEntry is one row of a producer snapshot. Its fields are in the file's order.
//
// Kafka writes one row for each producer, describing its last batch. If it reads several
// rows for a producer it keeps the last, so kauri can put earlier batches in rows of their
// own.
type ProducerEntry struct {
	ID               int64
	Epoch            int16
	LastSequence     int32
	LastOffset       int64 // -1 without a batch
	OffsetDelta      int32
	Timestamp        int64
	CoordinatorEpoch int32
	TransactionStart int64 // -1 without an open transaction
}

// A snapshot is a version of 2 bytes, a CRC-32C of all that follows it, a count, and the rows.
const (
	snapshotVersion  = 1
	crcEnd, countEnd = 6, 10
	entryBytes       = 46
	maxSnapshotBytes = 1 << 30
)

// ErrBadSnapshot reports a producer snapshot that cannot be believed.
var ErrBadSnapshot = errors.New("damaged producer snapshot")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// WriteSnapshot durably stores the producer state for the offsets below end.
func WriteSnapshot(dir manifest.Dir, end int64, entries []ProducerEntry) error {
	return replaceDurably(dir, segment.Name(end, SnapshotExt), EncodeSnapshot(entries))
}

// EncodeSnapshot returns the bytes of a producer snapshot.
func EncodeSnapshot(entries []ProducerEntry) []byte {
	data := binary.BigEndian.AppendUint32([]byte{0, snapshotVersion, 0, 0, 0, 0}, uint32(len(entries)))
	data, _ = binary.Append(data, binary.BigEndian, entries) // it fails only for a type of variable size
	binary.BigEndian.PutUint32(data[2:], crc32.Checksum(data[crcEnd:], castagnoli))
	return data
}

// ReadSnapshot reads what WriteSnapshot or Kafka stored.
func ReadSnapshot(dir manifest.Dir, end int64) ([]ProducerEntry, error) {
	name := segment.Name(end, SnapshotExt)
	data, err := dir.Read(name, maxSnapshotBytes)
	if err != nil {
		return nil, err
	}
	entries, err := parseSnapshot(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir.File(name), err)
	}
	return entries, nil
}

func parseSnapshot(data []byte) ([]ProducerEntry, error) {
	if len(data) < countEnd || !bytes.HasPrefix(data, []byte{0, snapshotVersion}) ||
		binary.BigEndian.Uint32(data[2:]) != crc32.Checksum(data[crcEnd:], castagnoli) ||
		int64(binary.BigEndian.Uint32(data[crcEnd:]))*entryBytes != int64(len(data)-countEnd) {
		return nil, ErrBadSnapshot
	}
	entries := make([]ProducerEntry, (len(data)-countEnd)/entryBytes)
	_, err := binary.Decode(data[countEnd:], binary.BigEndian, entries)
	return entries, err
}

// Snapshots returns the offsets of the producer snapshots among sorted file names.
func Snapshots(names []string) []int64 {
	var ends []int64
	for _, name := range names {
		if end, ext, _ := segment.ParseName(name); ext == SnapshotExt {
			ends = append(ends, end)
		}
	}
	return ends
}
