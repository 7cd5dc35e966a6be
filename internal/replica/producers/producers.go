// Package producers has a partition's producer state: what the log's batches say of the
// idempotent and transactional producers that wrote them. It is pure: the caller gives it
// each batch and the time, and does the locking and the files.
//
// A leader asks [State.Check] whether a batch may be appended. Leader and followers alike then
// [State.Add] each batch in the order of the log, so a new leader recognises the retries of
// batches that the old one stored. The state also knows the open transactions, and so the
// last stable offset. Times are Unix milliseconds.
package producers

import (
	"maps"
	"math"
	"slices"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/record"
)

const (
	// rememberedBatches is how many batches an idempotent producer may have in flight.
	rememberedBatches = 5
	none              = -1
)

// State is the producer state of one log.
type State struct {
	byID map[int64]*producer
	open map[int64]int64 // the first offset of each open transaction, by producer id
	// ended has the transactions whose control markers the high watermark has yet to pass.
	ended []Span
}

// A Span is the first and last offset of a batch or a transaction.
type Span struct{ First, Last int64 }

type producer struct {
	epoch            int16
	lastSequence     int32
	recent           []sent // oldest first
	lastMarker       int64  // the offset of the last control marker
	coordinatorEpoch int32
	lastSeen         int64
}

// sent is a stored batch that its producer may send again.
type sent struct {
	Span
	firstSequence int32
}

// New returns the state of an empty log.
func New() *State { return &State{byID: map[int64]*producer{}, open: map[int64]int64{}} }

// AddSequence adds to a sequence number, which wraps from the largest int32 to 0.
func AddSequence(sequence int32, n int64) int32 { return int32((int64(sequence) + n) & math.MaxInt32) }

// Knows reports whether a producer has state here.
func (s *State) Knows(id int64) bool { return s.byID[id] != nil }

// Empty reports whether no producer has state here.
func (s *State) Empty() bool { return len(s.byID) == 0 }

// at returns a producer's entry under a producer epoch. Sequences start again with each epoch.
func (s *State) at(id int64, epoch int16) *producer {
	p := s.byID[id]
	if p == nil {
		p = &producer{epoch: epoch, lastSequence: none, lastMarker: none, coordinatorEpoch: none}
		s.byID[id] = p
	}
	if epoch != p.epoch {
		p.epoch, p.lastSequence, p.recent = epoch, none, nil
	}
	return p
}

// ExpectAgain notes that a batch could not be stored, and will be retried. An unknown producer
// may start at any sequence, so if that batch was its first, the batches in flight behind
// it would otherwise be accepted in its place.
func (s *State) ExpectAgain(batch record.Batch, now int64) {
	from := batch.Producer()
	p := s.byID[from.ID]
	isFirst := p == nil || p.recent == nil && p.epoch == from.Epoch && from.BaseSequence <= p.lastSequence
	if from.ID >= 0 && from.Epoch >= 0 && isFirst {
		p = s.at(from.ID, from.Epoch)
		p.lastSequence, p.lastSeen = max(from.BaseSequence, 0)-1, now
	}
}

// KeepExpecting carries what [State.ExpectAgain] has noted over to a state that was
// rebuilt from the log, which has no trace of it.
func (s *State) KeepExpecting(before *State) {
	for id, p := range before.byID {
		if s.byID[id] == nil && p.recent == nil && p.lastMarker == none {
			s.byID[id] = p
		}
	}
}

// Add takes the log's next batch, which was stored at the offset first.
func (s *State) Add(batch record.Batch, first, now int64) {
	from := batch.Producer()
	if from.ID < 0 {
		return
	}
	if known := s.byID[from.ID]; known != nil && !batch.Control() && known.isSupersededBy(from) {
		known.recent, known.coordinatorEpoch = nil, none
	}
	p := s.at(from.ID, from.Epoch)
	p.lastSeen = now
	began, open := s.open[from.ID]
	if batch.Control() {
		if marker, ok := batch.Marker(); ok {
			p.coordinatorEpoch = marker.CoordinatorEpoch
		}
		p.lastMarker = first
		if open {
			delete(s.open, from.ID)
			s.ended = append(s.ended, Span{began, first})
		}
		return
	}
	if batch.Transactional() && !open {
		s.open[from.ID] = first
	}
	p.remember(sent{Span{first, first + batch.LastOffset() - batch.BaseOffset()}, from.BaseSequence})
}

func (p *producer) remember(batch sent) {
	if len(p.recent) == rememberedBatches {
		p.recent = slices.Delete(p.recent, 0, 1)
	}
	p.recent = append(p.recent, batch)
	p.lastSequence = AddSequence(batch.firstSequence, batch.Last-batch.First)
}

// LastStableOffset returns the offset below which every transaction is decided. A transaction
// counts as decided only once its control marker is committed, since a failover may drop the marker.
func (s *State) LastStableOffset(highWatermark int64) int64 {
	s.Committed(highWatermark)
	stable := highWatermark
	for _, transaction := range s.ended {
		stable = min(stable, transaction.First)
	}
	if len(s.open) > 0 { // even an empty map costs a fetch something to range over
		for _, first := range s.open {
			stable = min(stable, first)
		}
	}
	return stable
}

// Committed forgets the transactions whose control markers are below the high watermark.
func (s *State) Committed(highWatermark int64) {
	for len(s.ended) > 0 && s.ended[0].Last < highWatermark {
		s.ended = s.ended[1:]
	}
}

// NeedsHeader reports whether a batch is the log's last trace of a live producer. Compaction
// keeps the header of such a batch, so that a new follower learns the producer's sequence.
func (s *State) NeedsHeader(from record.Producer, lastOffset int64) bool {
	p := s.byID[from.ID]
	if p == nil || p.epoch != from.Epoch {
		return false
	}
	return len(p.recent) == 0 || p.recent[len(p.recent)-1].Last == lastOffset
}

// Expire forgets the producers that have no open transaction, and have been silent since before a time.
func (s *State) Expire(seenBefore int64) {
	maps.DeleteFunc(s.byID, func(id int64, p *producer) bool {
		_, open := s.open[id]
		return !open && p.lastSeen < seenBefore
	})
}

// Snapshot returns the entries of a producer state snapshot, ordered by producer id. A
// producer has one for each remembered batch, oldest first.
func (s *State) Snapshot() (entries []kafkadir.ProducerEntry) {
	for _, id := range slices.Sorted(maps.Keys(s.byID)) {
		p := s.byID[id]
		e := kafkadir.ProducerEntry{
			ID: id, Epoch: p.epoch, LastSequence: p.lastSequence, LastOffset: none,
			Timestamp: p.lastSeen, CoordinatorEpoch: p.coordinatorEpoch, TransactionStart: none,
		}
		if first, open := s.open[id]; open {
			e.TransactionStart = first
		}
		if len(p.recent) == 0 {
			entries = append(entries, e)
		}
		for _, batch := range p.recent {
			e.LastOffset, e.OffsetDelta = batch.Last, int32(batch.Last-batch.First)
			e.LastSequence = AddSequence(batch.firstSequence, int64(e.OffsetDelta))
			entries = append(entries, e)
		}
	}
	return entries
}

// Restore returns the state that a snapshot holds.
func Restore(entries []kafkadir.ProducerEntry) *State {
	s := New()
	for _, e := range entries {
		p := s.at(e.ID, e.Epoch)
		if e.LastOffset >= 0 {
			delta := int64(e.OffsetDelta)
			p.remember(sent{Span{e.LastOffset - delta, e.LastOffset}, AddSequence(e.LastSequence, -delta)})
		}
		p.lastSequence, p.lastSeen, p.coordinatorEpoch = e.LastSequence, e.Timestamp, e.CoordinatorEpoch
		if e.TransactionStart >= 0 {
			s.open[e.ID] = e.TransactionStart
		}
	}
	return s
}
