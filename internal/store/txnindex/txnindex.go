// Package txnindex holds the entries of Kafka's .txnindex files, and finds records among the
// aborted transactions that they describe. segment.Transactions says what the entries are.
package txnindex

import (
	"encoding/binary"
	"iter"
	"sort"
)

// An entry is stored as a version of 2 bytes, and then its fields, all big-endian.
const (
	EntrySize = 34
	Version   = 0
)

// Entry is an aborted transaction. It converts to and from segment.Aborted.
type Entry struct{ ProducerID, FirstOffset, LastOffset, LastStableOffset int64 }

// Append adds an entry to the bytes of a file.
func Append(file []byte, e Entry) []byte {
	file = binary.BigEndian.AppendUint16(file, Version)
	for _, field := range [...]int64{e.ProducerID, e.FirstOffset, e.LastOffset, e.LastStableOffset} {
		file = binary.BigEndian.AppendUint64(file, uint64(field))
	}
	return file
}

// At returns entry i of a file, unchecked.
func At(file []byte, i int) Entry {
	field := func(n int) int64 { return int64(binary.BigEndian.Uint64(file[i*EntrySize+2+8*n:])) }
	return Entry{ProducerID: field(0), FirstOffset: field(1), LastOffset: field(2), LastStableOffset: field(3)}
}

// From yields the entries of a sound file whose markers are at offset or later, in the order
// of their markers.
func From(file []byte, offset int64) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		count := len(file) / EntrySize
		i := sort.Search(count, func(i int) bool { return At(file, i).LastOffset >= offset })
		for i < count && yield(At(file, i)) {
			i++
		}
	}
}

// A Set tells which records belong to aborted transactions, as a consumer with
// read_committed must. It takes 16 bytes for each transaction. The zero Set is empty.
type Set struct {
	byProducer map[int64][]abortedRange
}

type abortedRange struct{ first, marker int64 }

// Add adds a transaction by the offsets of its first record and its abort marker. Those of
// one producer must come in the order of their markers.
func (s *Set) Add(producerID, first, marker int64) {
	if s.byProducer == nil {
		s.byProducer = map[int64][]abortedRange{}
	}
	s.byProducer[producerID] = append(s.byProducer[producerID], abortedRange{first, marker})
}

// Contains reports whether a producer's transactional record at offset was aborted. It is
// false for the marker's own offset.
func (s *Set) Contains(producerID, offset int64) bool {
	ranges := s.byProducer[producerID]
	i := sort.Search(len(ranges), func(i int) bool { return ranges[i].marker > offset })
	return i < len(ranges) && ranges[i].first <= offset
}
