package segment

import (
	"encoding/binary"
	"fmt"

	"github.com/kauri/kauri/internal/store/txnindex"
	"github.com/kauri/kauri/record"
)

// Was this batch aborted? A transactional batch is decided by the next control marker of
// its producer: it is aborted if that marker is an abort, and undecided while there is
// none. The producer epoch plays no part, since a producer has one transaction open at a
// time. A marker that compaction has emptied decides nothing, as in Kafka; the
// transaction's batches are gone by then.
//
// Transactions applies that rule to a log's batches, and yields an Aborted range for each
// abort. The .txnindex files store those ranges.

// Transactions maps each producer with an open transaction to its first offset.
type Transactions map[int64]int64

// Aborted is an aborted transaction, as one entry of a .txnindex file holds it.
type Aborted struct {
	ProducerID       int64
	FirstOffset      int64
	LastOffset       int64 // the offset of the abort marker
	LastStableOffset int64 // every transaction that began below it had ended by that marker
}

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

// ParseTxnIndex decodes a .txnindex file. With an error, which matches
// [record.ErrCorrupt], it returns the entries before the damage.
func ParseTxnIndex(data []byte) ([]Aborted, error) {
	var entries []Aborted
	for position := 0; position < len(data); position += txnindex.EntrySize {
		raw := data[position:]
		if len(raw) < txnindex.EntrySize {
			return entries, fmt.Errorf("byte %d: %w: the file ends inside an entry", position, record.ErrCorrupt)
		}
		if version := binary.BigEndian.Uint16(raw); version != txnindex.Version {
			return entries, fmt.Errorf("byte %d: %w: unknown entry version %d", position, record.ErrCorrupt, version)
		}
		entry := Aborted(txnindex.At(raw, 0))
		if entry.FirstOffset > entry.LastOffset || len(entries) > 0 && entry.LastOffset <= entries[len(entries)-1].LastOffset {
			return entries, fmt.Errorf("byte %d: %w: offsets go backwards", position, record.ErrCorrupt)
		}
		entries = append(entries, entry)
	}
	return entries, nil
}
