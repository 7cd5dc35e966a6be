package segment

import (
	"encoding/binary"
	"fmt"
	"iter"
	"sort"

	"github.com/kauri/kauri/record"
)

// Was this batch aborted? A transactional batch is decided by the next control marker of
// its producer: it is aborted if that marker is an abort, and undecided while there is
// none. The producer epoch plays no part, since a producer has one transaction open at a
// time. A marker that compaction has emptied decides nothing, as in Kafka; the
// transaction's batches are gone by then.
//
// Transactions applies that rule to a log's batches, and yields an Aborted range for each
// abort. The .txnindex files store those ranges, and an AbortSet finds a batch among them.

// Transactions maps each producer with an open transaction to its first offset.
type Transactions map[int64]int64

// Aborted is an aborted transaction, as one entry of a .txnindex file holds it.
type Aborted struct {
	ProducerID       int64
	FirstOffset      int64
	LastOffset       int64 // the offset of the abort marker
	LastStableOffset int64 // every transaction that began below it had ended by that marker
}

const (
	abortedSize    = 34
	abortedVersion = 0
)

// Add takes a log's next batch, and reports the transaction that it aborts, if any. Only a
// control batch must be whole; of any other it reads just the header.
func (t Transactions) Add(batch record.Batch) (Aborted, bool) {
	if !batch.Transactional() {
		return Aborted{}, false
	}
	producer := batch.Producer().ID
	first, open := t[producer]
	if !batch.Control() {
		if !open {
			t[producer] = batch.BaseOffset()
		}
		return Aborted{}, false
	}
	marker, ok := batch.Marker()
	if !ok || !open {
		return Aborted{}, false
	}
	delete(t, producer)
	if marker.Commit {
		return Aborted{}, false
	}
	stable := t.oldest()
	if stable < 0 {
		stable = batch.LastOffset() + 1
	}
	return Aborted{ProducerID: producer, FirstOffset: first, LastOffset: batch.LastOffset(), LastStableOffset: stable}, true
}

// oldest returns the first offset of the oldest open transaction, or -1.
func (t Transactions) oldest() int64 {
	oldest := int64(-1)
	if len(t) == 0 {
		return oldest // spares each append the start of a map walk
	}
	for _, first := range t {
		if oldest < 0 || first < oldest {
			oldest = first
		}
	}
	return oldest
}

// An AbortSet tells which records belong to aborted transactions, as a consumer with
// read_committed must. It takes 16 bytes for each transaction. The zero AbortSet is empty.
type AbortSet struct {
	byProducer map[int64][]abortedRange
}

type abortedRange struct{ first, marker int64 }

// Add adds a transaction. Those of one producer must come in the order of their markers.
func (s *AbortSet) Add(a Aborted) {
	if s.byProducer == nil {
		s.byProducer = map[int64][]abortedRange{}
	}
	s.byProducer[a.ProducerID] = append(s.byProducer[a.ProducerID], abortedRange{a.FirstOffset, a.LastOffset})
}

// Contains reports whether a producer's transactional record at offset was aborted. It is
// false for the marker's own offset.
func (s *AbortSet) Contains(producerID, offset int64) bool {
	ranges := s.byProducer[producerID]
	i := sort.Search(len(ranges), func(i int) bool { return ranges[i].marker > offset })
	return i < len(ranges) && ranges[i].first <= offset
}

func (a Aborted) appendTo(dst []byte) []byte {
	dst = binary.BigEndian.AppendUint16(dst, abortedVersion)
	for _, field := range [...]int64{a.ProducerID, a.FirstOffset, a.LastOffset, a.LastStableOffset} {
		dst = binary.BigEndian.AppendUint64(dst, uint64(field))
	}
	return dst
}

// An AbortIndex is the bytes of a sound .txnindex file.
type AbortIndex []byte

func (x AbortIndex) at(i int) Aborted {
	field := func(n int) int64 { return int64(binary.BigEndian.Uint64(x[i*abortedSize+2+8*n:])) }
	return Aborted{ProducerID: field(0), FirstOffset: field(1), LastOffset: field(2), LastStableOffset: field(3)}
}

// From yields the transactions whose markers are at offset or later, in the
// order of their markers.
func (x AbortIndex) From(offset int64) iter.Seq[Aborted] {
	return func(yield func(Aborted) bool) {
		count := len(x) / abortedSize
		i := sort.Search(count, func(i int) bool { return x.at(i).LastOffset >= offset })
		for i < count && yield(x.at(i)) {
			i++
		}
	}
}

// ParseTxnIndex decodes a .txnindex file. With an error, which matches
// [record.ErrCorrupt], it returns the entries before the damage.
func ParseTxnIndex(data []byte) ([]Aborted, error) {
	var entries []Aborted
	for position := 0; position < len(data); position += abortedSize {
		raw := data[position:]
		if len(raw) < abortedSize {
			return entries, fmt.Errorf("byte %d: %w: the file ends inside an entry", position, record.ErrCorrupt)
		}
		if version := binary.BigEndian.Uint16(raw); version != abortedVersion {
			return entries, fmt.Errorf("byte %d: %w: unknown entry version %d", position, record.ErrCorrupt, version)
		}
		entry := AbortIndex(raw).at(0)
		if entry.FirstOffset > entry.LastOffset || len(entries) > 0 && entry.LastOffset <= entries[len(entries)-1].LastOffset {
			return entries, fmt.Errorf("byte %d: %w: offsets go backwards", position, record.ErrCorrupt)
		}
		entries = append(entries, entry)
	}
	return entries, nil
}
