package producers

import (
	"bytes"
	"slices"

	"github.com/kauri/kauri/record"
)

// A log knows a producer only by its id. A log that came from another cluster may hold the
// batches of a namesake: another producer that had the same id. The first batches of this
// cluster's producer would pass for the namesake's retries, and be acknowledged but never stored.
//
// The broker gives out ids that have no namesakes. But Kafka and kauri's first release
// counted from 0 in every cluster, and running producers and transactional ids keep the ids that
// they got there. For such an id the state is another producer's if it is [State.Outranked], or
// if a seeming retry fails [MayBeRetryOf].

// LowestID is above every producer id of a cluster that counts from 0.
const LowestID = 1 << 40

// MayHaveNamesake reports whether a producer id is from a cluster that counted from 0.
func MayHaveNamesake(id int64) bool { return id >= 0 && id < LowestID }

// Outranked reports whether the state has a later producer epoch than the one that the
// coordinator has just confirmed, which the writing producer cannot have had.
func (s *State) Outranked(w Write, term uint64) bool {
	from := w.Batch.Producer()
	known := s.byID[from.ID]
	_, open := s.open[from.ID]
	return known != nil && known.epoch > from.Epoch && !open && w.Verified != nil && *w.Verified == s.Guard(from.ID, term)
}

// isSupersededBy reports whether a batch of records may be the first after a namesake's. The
// namesake's batches must then match no retry, and its coordinator epoch fence no marker. Nothing
// is lost if it is the same producer after all, since its new epoch fences the older markers.
func (p *producer) isSupersededBy(from record.Producer) bool {
	startsOver := from.BaseSequence == 0 && AddSequence(p.lastSequence, 1) != 0
	return MayHaveNamesake(from.ID) && (from.Epoch != p.epoch || startsOver)
}

// MayBeRetryOf reports whether a batch has every record that compaction has left of the
// original. It ignores their times, since some clients stamp a retry anew.
func MayBeRetryOf(batch, original record.Batch) bool {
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
