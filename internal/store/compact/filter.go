package compact

import (
	"fmt"

	"github.com/kauri/kauri/record"
)

// Result is what becomes of a batch.
type Result struct {
	Batch   record.Batch // nil if nothing stays; valid until the next call
	Changed bool         // otherwise Batch is the very batch that came in
	Dropped int          // records
}

// A verdict sums up the decisions on one batch's records. Pass.keep has each one.
type verdict struct {
	kept    int
	bytes   int  // of the kept records, at most
	expires bool // a kept record is a tombstone or marker that is to go at a delete horizon
}

// Filter decides on the log's next batch. A rewritten batch can be larger than the
// original, and spare is by how many bytes it may grow.
func (p *Pass) Filter(batch record.Batch, spare int64) (Result, error) {
	result, err := p.filter(batch, spare)
	if err == nil && result.Batch != nil {
		p.open.Add(result.Batch)
	}
	return result, err
}

func (p *Pass) filter(batch record.Batch, spare int64) (Result, error) {
	if p.beyond(batch) || unknownControl(batch) {
		return Result{Batch: batch}, nil
	}
	horizon, hasHorizon := batch.DeleteHorizon()
	expired := hasHorizon && horizon <= p.now && batch.LastOffset() < p.config.KeepTombstonesFrom
	v, err := p.judge(batch, expired)
	if err != nil {
		return Result{}, err
	}
	dropped := len(p.keep) - v.kept
	if v.kept == 0 && !p.keepsHeader(batch) {
		return Result{Changed: true, Dropped: dropped}, nil
	}

	// A delete horizon covers the whole batch, so it is stamped only once all the batch is clean.
	stamp := v.expires && !hasHorizon && batch.LastOffset() < p.end
	// A horizon left on a batch with nothing to expire would make the segment due for ever.
	unstamp := hasHorizon && !v.expires && (expired || dropped > 0)
	limit := min(int64(len(batch))+spare, int64(p.config.BatchBytes))
	if stamp {
		// The horizon takes the place of the batch's base timestamp, so the records' timestamp
		// deltas grow. If there is no room for that, the tombstone stays without a horizon.
		if out, fits, err := p.rebuild(batch, v, p.horizon, limit); fits || err != nil {
			return Result{Batch: out, Changed: true, Dropped: dropped}, err
		}
	}
	if dropped == 0 && !unstamp {
		return Result{Batch: batch}, nil
	}
	var newHorizon int64
	if unstamp {
		newHorizon = record.NoTimestamp
	}
	out, fits, err := p.rebuild(batch, v, newHorizon, limit)
	if err == nil && !fits {
		err = fmt.Errorf("%w: compaction would grow it beyond what a batch or a segment can hold", record.ErrTooLarge)
	}
	return Result{Batch: out, Changed: true, Dropped: dropped}, err
}

// unknownControl is true for control records other than transaction markers.
func unknownControl(batch record.Batch) bool {
	if !batch.Control() || batch.Count() == 0 {
		return false
	}
	_, ok := batch.Marker()
	return !ok || !batch.Transactional()
}

// judge decides on each record of a batch. expired says that the batch's delete horizon
// has passed and may be acted on.
func (p *Pass) judge(batch record.Batch, expired bool) (v verdict, err error) {
	if err := p.read(batch); err != nil {
		return v, err
	}
	marker, aborted := batch.Control(), p.config.Outcomes.isAborted(batch)
	_, hasBatches := p.open[batch.Producer().ID]
	p.keep = p.keep[:0]
	for r := (record.Record{}); p.next(&r); {
		var keep, expires bool
		switch {
		case r.Offset >= p.end:
			keep, expires = true, r.Value == nil
		case marker && hasBatches:
			keep = true // a marker stays for as long as a batch of its transaction does
		case r.Offset < p.start:
			// Drop it. Kafka does not know the start in kauri's mark, and would show
			// such a record again after its tombstone had gone.
		case marker:
			keep, expires = !expired, true
		case !aborted && r.Key != nil && p.keys.newest(r.Key) <= r.Offset:
			keep, expires = r.Value != nil || !expired, r.Value == nil
		}
		p.keep = append(p.keep, keep)
		if keep {
			v = verdict{kept: v.kept + 1, bytes: v.bytes + record.MaxSize(&r), expires: v.expires || expires}
		}
	}
	return v, p.records.Err()
}

// keepsHeader reports whether an emptied batch stays as a bare header. A Kafka
// consumer reaches the log end offset only through a batch that ends there, and a
// producer's last batch carries its epoch and sequence number.
func (p *Pass) keepsHeader(batch record.Batch) bool {
	last, producer := batch.LastOffset(), batch.Producer()
	return last+1 >= p.last || producer.ID >= 0 && p.config.KeepHeader != nil && p.config.KeepHeader(producer, last)
}

// rebuild encodes the kept records, and reports whether they fit in limit bytes and
// stay readable once decompressed. horizon is as in [record.Rewrite].
func (p *Pass) rebuild(batch record.Batch, v verdict, horizon, limit int64) (out record.Batch, fits bool, err error) {
	next := 0
	p.rebuilt, _, err = batch.Rewrite(p.rebuilt[:0], p.config.BatchBytes, record.Rewrite{
		Keep:          func(*record.Record) bool { next++; return p.keep[next-1] },
		DeleteHorizon: horizon,
	})
	out = p.rebuilt
	if err != nil || int64(len(out)) > limit {
		return nil, false, err
	}
	return out, v.bytes <= p.config.BatchBytes || p.records.Reset(out, p.config.BatchBytes) == nil, nil
}
