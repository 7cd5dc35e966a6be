package inspect

import (
	"errors"
	"fmt"
	"io"

	"github.com/kauri/kauri/internal/store/txnindex"
	"github.com/kauri/kauri/record"
)

// ErrUndecided reports a transaction that has no marker yet.
var ErrUndecided = errors.New("a transaction is still open")

// Outcomes tells which of a log's batches were aborted, by the rule of segment.Transactions.
// It trusts no .txnindex. A second Reader, the scout, goes ahead as far as the marker that
// decides the batch in question.
//
// Damage may hide an abort marker, after which the producer's next marker would commit
// aborted records. So a batch with damage between it and that marker counts as aborted.
type Outcomes struct {
	log     *Log
	scout   *Reader
	aborted txnindex.Set

	decidedBelow map[int64]int64 // by producer: the offset after its latest marker
	scouted      int64           // the offset after the scout's latest batch
	damageAt     int64           // the latest damage lies after the batches below this offset
}

// NewOutcomes returns an Outcomes for one pass over the log.
func (l *Log) NewOutcomes() *Outcomes {
	return &Outcomes{log: l, decidedBelow: map[int64]int64{}}
}

// Aborted reports whether a batch is of an aborted transaction, or may be because damage
// lies between it and its producer's next marker. Batches must be asked about in order.
// After [ErrUndecided] the same one may be asked about again.
func (o *Outcomes) Aborted(batch Batch) (bool, error) {
	if !batch.Transactional() || batch.Control() {
		return false, nil
	}
	id, at := batch.Producer().ID, batch.BaseOffset()
	if o.scout == nil {
		o.scout = o.log.NewReader(From(at))
	}
	for refreshed := false; o.decidedBelow[id] <= at; {
		next, err := o.scout.Next()
		switch {
		case errors.Is(err, io.EOF) && refreshed:
			return false, fmt.Errorf("%w at offset %d, of producer %d", ErrUndecided, at, id)
		case errors.Is(err, io.EOF):
			refreshed, err = true, o.scout.Refresh()
		case err == nil:
			if next.BaseOffset() == at {
				o.damageAt = min(o.damageAt, at) // all damage so far lies before the batch
			}
			o.note(next)
		case errors.Is(err, record.ErrCorrupt):
			o.damageAt = max(o.scouted, at+1)
			if o.scouted <= at {
				continue // the scout is catching up, and the caller has passed this damage
			}
		}
		if err != nil {
			return false, err
		}
	}
	return o.aborted.Contains(id, at), nil
}

// note takes the scout's next batch. A marker decides all since its producer's previous one.
func (o *Outcomes) note(batch Batch) {
	o.scouted = batch.LastOffset() + 1
	marker, ok := batch.Marker()
	if !ok {
		return
	}
	id := batch.Producer().ID
	hiddenFrom, hiddenUntil := o.decidedBelow[id], batch.BaseOffset()
	if marker.Commit {
		hiddenUntil = min(hiddenUntil, o.damageAt)
	}
	if hiddenFrom < hiddenUntil {
		o.aborted.Add(id, hiddenFrom, hiddenUntil)
	}
	o.decidedBelow[id] = o.scouted
}

// Close releases the file that is being read ahead.
func (o *Outcomes) Close() {
	if o.scout != nil {
		o.scout.Close()
	}
}
