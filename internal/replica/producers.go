package replica

import (
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/record"
)

const (
	// rememberedBatches is how many an idempotent producer may have in flight.
	rememberedBatches = 5
	none              = -1
)

// producers is what a log's batches say of those who wrote them. It is a pure
// function of the batches, and does no I/O.
type producers struct {
	byID map[int64]*producer
	open map[int64]int64 // where each open transaction began
	// ended are transactions whose markers the high watermark has yet to pass.
	ended []span
}

type span struct{ first, last int64 }

type producer struct {
	epoch            int16
	lastSequence     int32
	recent           []sent // oldest first
	lastMarker       int64
	coordinatorEpoch int32
	lastSeen         int64 // Unix milliseconds
}

// sent is a batch that may be sent again.
type sent struct {
	span
	firstSequence int32
}

func newProducers() *producers {
	return &producers{byID: map[int64]*producer{}, open: map[int64]int64{}}
}

// addSequence wraps from the largest int32 to 0.
func addSequence(sequence int32, n int64) int32 { return int32((int64(sequence) + n) & math.MaxInt32) }

func (s *producers) at(id int64, epoch int16) *producer {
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

// duplicate returns where a client's batch already is, if it is a retry.
func (s *producers) duplicate(batch record.Batch) (span, bool) {
	from := batch.Producer()
	if p := s.byID[from.ID]; p != nil && p.epoch == from.Epoch {
		for _, earlier := range p.recent {
			if earlier.firstSequence == from.BaseSequence && earlier.last-earlier.first == batch.LastOffset()-batch.BaseOffset() {
				return earlier.span, true
			}
		}
	}
	return span{}, false
}

// checkEpoch applies to every batch with a producer.
func (s *producers) checkEpoch(batch record.Batch) error {
	from := batch.Producer()
	p := s.byID[from.ID]
	if p == nil {
		return nil
	}
	if from.Epoch < p.epoch {
		return kerrors.Refuse(kerr.InvalidProducerEpoch, "producer %d has epoch %d, and has been seen with %d", from.ID, from.Epoch, p.epoch)
	}
	if marker, ok := batch.Marker(); ok && marker.CoordinatorEpoch < p.coordinatorEpoch {
		return kerrors.Refuse(kerr.TransactionCoordinatorFenced, "a coordinator of epoch %d has followed this one, of %d", p.coordinatorEpoch, marker.CoordinatorEpoch)
	}
	if _, open := s.open[from.ID]; open && !batch.Transactional() {
		return kerrors.Refuse(kerr.InvalidTxnState, "producer %d has a transaction open, and this batch is not part of it", from.ID)
	}
	return nil
}

// checkSequence applies to a client's batches. A producer that is not known may
// have expired, so it may go on from anywhere.
func (s *producers) checkSequence(batch record.Batch, startsAtZero bool) error {
	from := batch.Producer()
	p := s.byID[from.ID]
	if p == nil && !startsAtZero {
		return nil
	}
	var want int32
	if p != nil && from.Epoch == p.epoch {
		want = addSequence(p.lastSequence, 1)
	}
	if from.BaseSequence != want {
		return kerrors.Refuse(kerr.OutOfOrderSequenceNumber, "producer %d sent sequence %d, and %d is next", from.ID, from.BaseSequence, want)
	}
	return nil
}

// expectAgain notes that a batch could not be stored. If it was its producer's
// first, those behind it would otherwise be taken in its place.
func (s *producers) expectAgain(batch record.Batch, now int64) {
	from := batch.Producer()
	if p := s.byID[from.ID]; from.ID >= 0 && from.Epoch >= 0 && (p == nil || p.recent == nil && p.epoch == from.Epoch && from.BaseSequence <= p.lastSequence) {
		p = s.at(from.ID, from.Epoch)
		p.lastSequence, p.lastSeen = max(from.BaseSequence, 0)-1, now
	}
}

// keepExpecting takes over, from the state before a log was opened again, the producers
// whose first batch is awaited. The log has no trace of those.
func (s *producers) keepExpecting(before *producers) {
	for id, p := range before.byID {
		if s.byID[id] == nil && p.recent == nil && p.lastMarker == none {
			s.byID[id] = p
		}
	}
}

// add takes the log's next batch, which was stored at first.
func (s *producers) add(batch record.Batch, first, now int64) {
	from := batch.Producer()
	if from.ID < 0 {
		return
	}
	if known := s.byID[from.ID]; known != nil && !batch.Control() && known.isSupersededBy(from) {
		known.recent, known.coordinatorEpoch = nil, none
	}
	p := s.at(from.ID, from.Epoch)
	p.lastSeen = now
	stored := span{first, first + batch.LastOffset() - batch.BaseOffset()}
	began, open := s.open[from.ID]
	if batch.Control() {
		if marker, ok := batch.Marker(); ok {
			p.coordinatorEpoch = marker.CoordinatorEpoch
		}
		if p.lastMarker = first; open {
			delete(s.open, from.ID)
			s.ended = append(s.ended, span{began, first})
		}
		return
	}
	if batch.Transactional() && !open {
		s.open[from.ID] = first
	}
	p.remember(sent{stored, from.BaseSequence})
}

// isSupersededBy reports whether a batch of records may be the first after a namesake's.
// The namesake's batches must then match no retry, and its coordinator fence no marker.
// Nothing is lost if it is the same producer: its new epoch fences the older markers.
func (p *producer) isSupersededBy(from record.Producer) bool {
	startsOver := from.BaseSequence == 0 && addSequence(p.lastSequence, 1) != 0
	return mayHaveNamesake(from.ID) && (from.Epoch != p.epoch || startsOver)
}

func (p *producer) remember(batch sent) {
	if len(p.recent) == rememberedBatches {
		p.recent = slices.Delete(p.recent, 0, 1)
	}
	p.recent = append(p.recent, batch)
	p.lastSequence = addSequence(batch.firstSequence, batch.last-batch.first)
}

// stableEnd returns the offset below which every transaction is decided.
func (s *producers) stableEnd(highWatermark int64) int64 {
	s.forgetEnded(highWatermark)
	stable := highWatermark
	for _, transaction := range s.ended {
		stable = min(stable, transaction.first)
	}
	if len(s.open) > 0 {
		for _, first := range s.open {
			stable = min(stable, first)
		}
	}
	return stable
}

func (s *producers) forgetEnded(highWatermark int64) {
	for len(s.ended) > 0 && s.ended[0].last < highWatermark {
		s.ended = s.ended[1:]
	}
}

// needsHeader reports whether a batch is the last trace of a live producer.
func (s *producers) needsHeader(from record.Producer, lastOffset int64) bool {
	p := s.byID[from.ID]
	if p == nil || p.epoch != from.Epoch {
		return false
	}
	return len(p.recent) == 0 || p.recent[len(p.recent)-1].last == lastOffset
}

func (s *producers) expire(seenBefore int64) {
	maps.DeleteFunc(s.byID, func(id int64, p *producer) bool {
		_, open := s.open[id]
		return !open && p.lastSeen < seenBefore
	})
}

func (s *producers) entries() []kafkadir.ProducerEntry {
	var entries []kafkadir.ProducerEntry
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
			e.LastOffset, e.OffsetDelta = batch.last, int32(batch.last-batch.first)
			e.LastSequence = addSequence(batch.firstSequence, int64(e.OffsetDelta))
			entries = append(entries, e)
		}
	}
	return entries
}

func restoreProducers(entries []kafkadir.ProducerEntry) *producers {
	s := newProducers()
	for _, e := range entries {
		p := s.at(e.ID, e.Epoch)
		if delta := int64(e.OffsetDelta); e.LastOffset >= 0 {
			p.remember(sent{span{e.LastOffset - delta, e.LastOffset}, addSequence(e.LastSequence, -delta)})
		}
		p.lastSequence, p.lastSeen, p.coordinatorEpoch = e.LastSequence, e.Timestamp, e.CoordinatorEpoch
		if e.TransactionStart >= 0 {
			s.open[e.ID] = e.TransactionStart
		}
	}
	return s
}
