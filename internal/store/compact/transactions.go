package compact

import (
	"github.com/kauri/kauri/internal/store/txnindex"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// Outcomes learns how the transactions below a run's limit ended. A control marker
// at or above [Log.Below] may yet be truncated, so its transaction counts as open.
type Outcomes struct {
	start, limit, below int64

	open    segment.Transactions
	aborted txnindex.Set
}

// NewOutcomes starts on a log that is to be cleaned up to limit. Offer it each
// segment in order, the last included.
func NewOutcomes(l *Log, limit int64) *Outcomes {
	return &Outcomes{start: l.Start, limit: limit, below: l.Below, open: segment.Transactions{}}
}

// Needs reports whether the next segment's batches must be added. A segment whose
// transactions all begin and commit within it has nothing to tell.
func (o *Outcomes) Needs(s *Segment) bool {
	if s.Base >= o.limit {
		return o.Limit() < o.limit
	}
	return len(o.open) > 0 || s.Aborts > 0 || s.OpenSince >= 0 || s.Next > o.below
}

// Add takes the next batch, and reports whether later ones can still matter.
func (o *Outcomes) Add(batch record.Batch) bool {
	last := batch.LastOffset()
	if last >= o.below && batch.Control() {
		return false
	}
	if last >= o.start {
		if a, ok := o.open.Add(batch); ok && a.FirstOffset < o.limit {
			o.aborted.Add(a.ProducerID, a.FirstOffset, a.LastOffset)
		}
	}
	return last+1 < o.below && (last < o.limit || o.Limit() < o.limit)
}

// Limit returns the run's limit, lowered to the start of the oldest transaction whose
// marker has not been seen.
func (o *Outcomes) Limit() int64 {
	limit := o.limit
	for _, first := range o.open {
		limit = min(limit, first)
	}
	return limit
}

func (o *Outcomes) isAborted(batch record.Batch) bool {
	return batch.Transactional() && o.aborted.Contains(batch.Producer().ID, batch.BaseOffset())
}
