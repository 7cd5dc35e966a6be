package repair

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/kauri/kauri/record"
)

// A restoration is the markers that a repair writes, so that every transaction ends as it did.
type restoration struct {
	markers      []newMarker // in the order of their offsets
	transactions []Transaction
	replaced     []Range // the kept batches that gave way to a marker

	epochs epochHistory
	cutAt  int64 // where the log is truncated, or MaxInt64
}

// planRestoration follows a first pass over the log.
func (p *planner) planRestoration() *restoration {
	runs := p.tracker.decideAll()
	plan := &restoration{epochs: p.epochs, cutAt: math.MaxInt64, transactions: []Transaction{}}
	if p.Cut {
		plan.cutAt = p.cutAt
		runs = slices.DeleteFunc(runs, func(r *run) bool { return r.last >= plan.cutAt })
	}
	inGaps := slices.DeleteFunc(slices.Clone(runs), func(r *run) bool { return !r.own || plan.cuts(r) })
	slices.SortStableFunc(inGaps, byClaimToAnOffset)
	for _, r := range inGaps {
		plan.endInGap(r)
	}
	end := plan.cutAt
	for _, r := range runs {
		if plan.cuts(r) && r.fate.outcome != Open {
			plan.endAfterCut(r, end)
			end++
		}
	}
	slices.SortFunc(plan.markers, func(a, b newMarker) int { return cmp.Compare(a.batch.BaseOffset(), b.batch.BaseOffset()) })
	plan.describe(runs)
	return plan
}

// byClaimToAnOffset orders runs for taking the offsets of their gaps: first those whose
// markers' offsets are known, then known commits, and in each class those with least choice.
func byClaimToAnOffset(a, b *run) int {
	class := func(r *run) int { return slices.Index([]Outcome{Aborted, Committed, AssumedAborted}, r.fate.outcome) }
	return cmp.Or(cmp.Compare(class(a), class(b)), cmp.Compare(a.gapsEnd(), b.gapsEnd()))
}

// cuts reports whether the log is truncated before the next batch of a run's producer.
func (plan *restoration) cuts(r *run) bool { return r.gapsEnd() > plan.cutAt }

// endInGap writes a run's marker at one of the offsets that are lost after it.
func (plan *restoration) endInGap(r *run) {
	for _, g := range r.gaps {
		if g.from <= r.fate.at && r.fate.at < g.until && g.take(r.fate.at) {
			plan.add(r, r.fate.at, g.leaderEpoch, newMarker{after: g.after})
			return
		}
	}
	for _, g := range r.gaps {
		if offset, ok := g.takeAny(); ok {
			plan.add(r, offset, g.leaderEpoch, newMarker{after: g.after})
			return
		}
	}
	// More transactions may have ended in the gaps than those have offsets. Records that
	// count as aborted are of no use to read_committed, so the last of them make room.
	r.fate.outcome = AssumedAborted
	plan.replaced = append(plan.replaced, Range{r.lastBatch, r.last})
	plan.add(r, r.last, r.leaderEpoch, newMarker{replaces: true})
}

// endAfterCut writes a run's marker at the end of the truncated log. It commits only a
// transaction that is whole, since a truncated log is meant to hold no part of a change.
func (plan *restoration) endAfterCut(r *run, offset int64) {
	recordsLost := slices.ContainsFunc(r.gaps, func(g *gap) bool { return g.mayHoldRecordsOf(r.producer.ID) })
	recordsCut := !r.own && r.next != nil
	if r.fate.outcome == Committed && (recordsLost || recordsCut) {
		r.fate.outcome = AssumedAborted
	}
	r.own = true
	cutGap := r.gaps[slices.IndexFunc(r.gaps, func(g *gap) bool { return g.until > plan.cutAt })]
	plan.add(r, offset, cutGap.leaderEpoch, newMarker{after: cutGap.after})
}

// add encodes a run's marker. leaderEpoch is that of the batch before, and counts only if
// Kafka's checkpoint has none for the offset.
func (plan *restoration) add(r *run, offset int64, leaderEpoch int32, m newMarker) {
	// The checkpoint's epochs from the cut on are removed.
	if listed := plan.epochs.at(min(offset, plan.cutAt-1)); listed != noEpoch {
		leaderEpoch = listed
	}
	// With the time of the transaction's last batch, the marker does not delay retention.
	m.batch = record.EncodeMarker(offset, r.producer, record.Marker{Commit: r.fate.outcome == Committed}, time.UnixMilli(r.millis))
	m.batch.SetLeaderEpoch(leaderEpoch)
	r.fate.at = offset
	plan.markers = append(plan.markers, m)
}

// describe lists each transaction once, though it may consist of several runs.
func (plan *restoration) describe(runs []*run) {
	continued := map[*run]bool{}
	for _, r := range slices.Backward(runs) {
		if !r.own && r.next != nil && !plan.cuts(r) {
			r.fate, continued[r.next] = r.next.fate, true // which now has its marker's offset
		}
	}
	for _, r := range runs {
		if !continued[r] {
			plan.transactions = append(plan.transactions, Transaction{r.producer.ID, r.first, r.fate.at, r.fate.outcome})
		}
	}
	slices.SortFunc(plan.transactions, func(a, b Transaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
}
