package producers

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/record"
)

// A Guard is Kafka's verification guard (KIP-890). A batch that begins a transaction on a
// partition is appended only after the coordinator has confirmed the transaction. The guard is
// taken before asking, and no longer matches if a control marker has ended the transaction since.
// Without it a late batch would open a transaction that nobody ever ends.
type Guard struct {
	term       uint64
	lastMarker int64
}

// Guard returns a producer's verification guard. The term is a number that the caller raises
// whenever the state may have missed or lost a marker, as when the leader changes.
func (s *State) Guard(id int64, term uint64) Guard {
	if p := s.byID[id]; p != nil {
		return Guard{term, p.lastMarker}
	}
	return Guard{term, none}
}

// InTransaction reports whether a producer has a transaction open under a producer epoch.
func (s *State) InTransaction(id int64, epoch int16) bool {
	_, open := s.open[id]
	return open && s.byID[id].epoch == epoch
}

// A Write is a batch that a leader is asked to append.
type Write struct {
	Batch record.Batch
	// Own marks a batch that the broker built, which has no sequence to check.
	Own bool
	// Verified is the guard under which the coordinator confirmed the transaction, if it was asked.
	Verified *Guard
	// StartsAtZero says that the producer's sequences begin anew with each transaction. If
	// such a producer is unknown, a later sequence means that a batch has overtaken its first.
	StartsAtZero bool
}

// Check returns where a retried batch already is, or why a batch must not be appended. The term
// is as for [State.Guard]. With namesake, the state of the producer id is another producer's.
func (s *State) Check(w Write, term uint64, namesake bool) (original Span, retried bool, err error) {
	if w.Batch.Producer().ID < 0 {
		return Span{}, false, nil
	}
	known := s
	if namesake {
		known = New()
	}
	if original, retried := known.Duplicate(w); retried {
		return original, true, nil
	}
	if err := known.checkEpoch(w.Batch); err != nil {
		return Span{}, false, err
	}
	if err := s.checkVerified(w, term); err != nil || w.Own {
		return Span{}, false, err
	}
	return Span{}, false, known.checkSequence(w)
}

// Duplicate returns the offsets of a stored batch that has the sequences of a client's write.
func (s *State) Duplicate(w Write) (Span, bool) {
	from := w.Batch.Producer()
	if p := s.byID[from.ID]; p != nil && p.epoch == from.Epoch && !w.Own {
		for _, earlier := range p.recent {
			if earlier.firstSequence == from.BaseSequence && earlier.Last-earlier.First == w.Batch.LastOffset()-w.Batch.BaseOffset() {
				return earlier.Span, true
			}
		}
	}
	return Span{}, false
}

// checkEpoch fences old producer epochs and old coordinators.
func (s *State) checkEpoch(batch record.Batch) error {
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

// checkVerified lets a batch begin a transaction only with a guard that still matches.
func (s *State) checkVerified(w Write, term uint64) error {
	from := w.Batch.Producer()
	switch {
	case !w.Batch.Transactional() || w.Batch.Control() || s.InTransaction(from.ID, from.Epoch):
		return nil
	case w.Verified != nil && w.Verified.term != term:
		// The producer is not at fault, so it gets a retriable error, and its retry is verified anew.
		return kerrors.Refuse(kerr.NotLeaderForPartition, "the partition had another leader, or was offline, while the transaction was verified")
	case w.Verified == nil || *w.Verified != s.Guard(from.ID, term):
		return kerrors.Refuse(kerr.InvalidTxnState, "the partition is not part of an open transaction of producer %d", from.ID)
	}
	return nil
}

// checkSequence lets an unknown producer go on from any sequence, since its state may have expired.
func (s *State) checkSequence(w Write) error {
	from := w.Batch.Producer()
	p := s.byID[from.ID]
	if p == nil && !w.StartsAtZero {
		return nil
	}
	var want int32
	if p != nil && from.Epoch == p.epoch {
		want = AddSequence(p.lastSequence, 1)
	}
	if from.BaseSequence != want {
		return kerrors.Refuse(kerr.OutOfOrderSequenceNumber, "producer %d sent sequence %d, and %d is next", from.ID, from.BaseSequence, want)
	}
	return nil
}
