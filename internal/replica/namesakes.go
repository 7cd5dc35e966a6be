package replica

import (
	"bytes"
	"slices"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// A log knows a producer only by its id. If it came from another cluster, it may hold
// batches of a namesake: another producer that had the same id. Our producer's first
// batches would pass for the namesake's retries, and be acknowledged but never stored.
//
// The broker gives out ids that have no namesakes. But Kafka and kauri's first release
// counted from 0 in every cluster, and running producers and transactional ids keep what
// they got there. For those ids a replica does not take its own state on trust.
const (
	// LowestProducerID is above every id of a cluster that counts from 0.
	LowestProducerID = 1 << 40
	// highestNotedProducerID bounds the ids that the broker goes past. Clients can write any
	// id, and one near the end of the range would otherwise leave none to give out.
	highestNotedProducerID = 1 << 49
)

func mayHaveNamesake(id int64) bool { return id >= 0 && id < LowestProducerID }

// HighestProducerID returns the highest that a log here has shown, or 0.
func (m *Manager) HighestProducerID() int64 { return m.highestProducerID.Load() }

func (m *Manager) noteProducerID(id int64) {
	for id <= highestNotedProducerID {
		highest := m.highestProducerID.Load()
		if id <= highest || m.highestProducerID.CompareAndSwap(highest, id) {
			return
		}
	}
}

// meetsNamesake reports whether the state of a batch's producer id is evidently that of
// another producer. It needs appending.
func (r *Replica) meetsNamesake(log *partition.Log, a *Append) (bool, error) {
	from := a.Batch.Producer()
	if !mayHaveNamesake(from.ID) || a.Batch.Control() {
		return false, nil
	}
	r.mu.Lock()
	known := r.producers.byID[from.ID]
	_, open := r.producers.open[from.ID]
	// Our own producer cannot have had a later epoch than the coordinator has just confirmed.
	outranked := known != nil && known.epoch > from.Epoch && !open && a.Verified != nil && *a.Verified == r.guard(from.ID)
	earlier, seemsRetried := r.producers.duplicate(a.Batch)
	r.mu.Unlock()
	if outranked || !seemsRetried || a.Own {
		return outranked, nil
	}
	original, err := batchAt(log, earlier.last)
	return original != nil && !mayBeRetryOf(a.Batch, original), err
}

// mayBeRetryOf reports whether a batch has every record that compaction has left of the
// original. It ignores their times, since some clients stamp a retry anew.
func mayBeRetryOf(batch, original record.Batch) bool {
	var sent []record.Record
	for r, err := range batch.Records(record.DefaultLimit) {
		if err != nil {
			return false
		}
		sent = append(sent, r)
	}
	sameHeader := func(a, b record.Header) bool { return a.Key == b.Key && bytes.Equal(a.Value, b.Value) }
	for stored, err := range original.Records(record.DefaultLimit) {
		i := stored.Offset - original.BaseOffset()
		if err != nil || i >= int64(len(sent)) {
			return false
		}
		if !bytes.Equal(stored.Key, sent[i].Key) || !bytes.Equal(stored.Value, sent[i].Value) || !slices.EqualFunc(stored.Headers, sent[i].Headers, sameHeader) {
			return false
		}
	}
	return true
}
