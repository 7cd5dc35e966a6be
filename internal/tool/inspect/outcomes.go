package inspect

import (
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/kauri/kauri/record"
)

// ErrUndecided reports a transaction that has no marker yet.
var ErrUndecided = errors.New("a transaction is still open")

// Outcomes tells how the transactions of a log ended. It reads ahead to each
// one's marker, so it needs no index and holds only the markers in between.
type Outcomes struct {
	log   *Log
	scout *Reader
	ahead map[int64][]verdict // by producer

	scouted   int64 // the offset of the last batch that the scout read
	damagedAt int64 // what scouted was when the scout last met damage, or -1
}

type verdict struct {
	offset int64
	commit bool
	// damagedAt is as in Outcomes. A batch up to there may have had a marker of its own in the damage.
	damagedAt int64
}

// NewOutcomes returns an Outcomes for one pass over the log.
func (l *Log) NewOutcomes() *Outcomes {
	return &Outcomes{log: l, ahead: map[int64][]verdict{}, damagedAt: -1}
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
		o.scout = o.log.NewReader(Bounds{From: at, To: math.MaxInt64, Since: Everything().Since})
	}
	for refreshed := false; ; {
		if markers := o.ahead[id]; len(markers) > 0 && markers[0].offset > at {
			return !markers[0].commit || at <= markers[0].damagedAt, nil
		} else if len(markers) > 0 {
			o.ahead[id] = markers[1:]
			continue
		}
		next, err := o.scout.Next()
		switch {
		case errors.Is(err, io.EOF) && refreshed:
			return false, fmt.Errorf("%w at offset %d, of producer %d", ErrUndecided, at, id)
		case errors.Is(err, io.EOF):
			refreshed, err = true, o.scout.Refresh()
		case err == nil && next.BaseOffset() > at:
			o.note(next)
		case errors.Is(err, record.ErrCorrupt):
			o.damagedAt = max(o.scouted, at)
		}
		if err != nil {
			return false, err
		}
	}
}

func (o *Outcomes) note(batch Batch) {
	o.scouted = batch.BaseOffset()
	if marker, ok := batch.Marker(); ok {
		id := batch.Producer().ID
		o.ahead[id] = append(o.ahead[id], verdict{batch.BaseOffset(), marker.Commit, o.damagedAt})
	}
}

// Close releases the file that is being read ahead.
func (o *Outcomes) Close() {
	if o.scout != nil {
		o.scout.Close()
	}
}
