package repair

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/record"
)

// Once the tracker has decided how each transaction ended, some fragments need a new
// marker, and each marker needs an offset. It must lie after the fragment and before its
// producer's next kept batch. In order of preference it is:
//
//  1. the offset at which the lost marker stood, if the .txnindex gives it;
//  2. any other lost offset in the gaps after the fragment;
//  3. the offset of the fragment's own last batch, which the marker then replaces.
//
// If the log is truncated before the producer's next batch, the marker goes at the new end.

// A restoration is the markers that a repair writes, so that every transaction ends as it did.
type restoration struct {
	markers      []newMarker // in the order of their offsets
	transactions []Transaction
	replaced     []Range // the kept batches that gave way to a marker

	epochs epochHistory
	cutAt  int64 // where the log is truncated, or MaxInt64
}

// planRestoration turns the findings of a first pass into new markers.
func (p *planner) planRestoration() *restoration {
	fragments := p.tracker.decideEndings()
	plan := &restoration{epochs: p.epochs, cutAt: math.MaxInt64, transactions: []Transaction{}}
	if p.Cut {
		plan.cutAt = p.cutAt
		fragments = slices.DeleteFunc(fragments, func(r *fragment) bool { return r.last >= plan.cutAt })
	}
	inGaps := slices.DeleteFunc(slices.Clone(fragments), func(r *fragment) bool { return !r.needsMarker || plan.cuts(r) })
	slices.SortStableFunc(inGaps, byClaimToAnOffset)
	for _, r := range inGaps {
		plan.endInGap(r)
	}
	end := plan.cutAt
	for _, r := range fragments {
		if plan.cuts(r) && r.ending.outcome != Open {
			plan.endAfterCut(r, end)
			end++
		}
	}
	slices.SortFunc(plan.markers, func(a, b newMarker) int { return cmp.Compare(a.batch.BaseOffset(), b.batch.BaseOffset()) })
	plan.describe(fragments)
	return plan
}

// byClaimToAnOffset orders fragments for taking the offsets of their gaps. First come
// listed aborts, whose offsets are known. Then come commits, which have most to lose from
// finding no offset. Within a class, the fragment whose gaps end first has the least
// choice, and goes first.
func byClaimToAnOffset(a, b *fragment) int {
	class := func(r *fragment) int {
		return slices.Index([]Outcome{Aborted, Committed, AssumedAborted}, r.ending.outcome)
	}
	return cmp.Or(cmp.Compare(class(a), class(b)), cmp.Compare(a.gapsEnd(), b.gapsEnd()))
}

// cuts reports whether the log is truncated before the next batch of a fragment's producer.
func (plan *restoration) cuts(r *fragment) bool { return r.gapsEnd() > plan.cutAt }

// endInGap writes a fragment's marker at one of the offsets that are lost after it.
func (plan *restoration) endInGap(r *fragment) {
	for _, g := range r.gaps {
		if g.from <= r.ending.at && r.ending.at < g.until && g.take(r.ending.at) {
			plan.add(r, r.ending.at, g.leaderEpoch, newMarker{after: g.after})
			return
		}
	}
	for _, g := range r.gaps {
		if offset, ok := g.takeAny(); ok {
			plan.add(r, offset, g.leaderEpoch, newMarker{after: g.after})
			return
		}
	}
	// More transactions may have ended in the gaps than the gaps have offsets. The records
	// of one that counts as aborted are of no use to read_committed, so its last batch
	// makes room.
	r.ending.outcome = AssumedAborted
	plan.replaced = append(plan.replaced, Range{r.lastBatch, r.last})
	plan.add(r, r.last, r.leaderEpoch, newMarker{replaces: true})
}

// endAfterCut writes a fragment's marker at the end of the truncated log. It commits only a
// transaction that has lost no record, so that consumers never see a part of one.
func (plan *restoration) endAfterCut(r *fragment, offset int64) {
	recordsLost := slices.ContainsFunc(r.gaps, func(g *gap) bool { return g.mayHoldRecordsOf(r.producer.ID) })
	recordsCut := !r.needsMarker && r.next != nil
	if r.ending.outcome == Committed && (recordsLost || recordsCut) {
		r.ending.outcome = AssumedAborted
	}
	r.needsMarker = true
	cutGap := r.gaps[slices.IndexFunc(r.gaps, func(g *gap) bool { return g.until > plan.cutAt })]
	plan.add(r, offset, cutGap.leaderEpoch, newMarker{after: cutGap.after})
}

// add encodes a fragment's marker. leaderEpoch is that of the batch before, and counts only
// if Kafka's checkpoint has none for the offset.
func (plan *restoration) add(r *fragment, offset int64, leaderEpoch int32, m newMarker) {
	// The checkpoint's epochs from the cut on are removed.
	if listed := plan.epochs.at(min(offset, plan.cutAt-1)); listed != noEpoch {
		leaderEpoch = listed
	}
	// With the time of the transaction's last batch, the marker does not delay retention.
	m.batch = record.EncodeMarker(offset, r.producer, record.Marker{Commit: r.ending.outcome == Committed}, time.UnixMilli(r.millis))
	m.batch.SetLeaderEpoch(leaderEpoch)
	r.ending.at = offset
	plan.markers = append(plan.markers, m)
}

// describe lists each transaction once, though it may consist of several fragments.
func (plan *restoration) describe(fragments []*fragment) {
	continued := map[*fragment]bool{}
	for _, r := range slices.Backward(fragments) {
		if !r.needsMarker && r.next != nil && !plan.cuts(r) {
			r.ending, continued[r.next] = r.next.ending, true // copied again, now that new markers have offsets
		}
	}
	for _, r := range fragments {
		if !continued[r] {
			plan.transactions = append(plan.transactions, Transaction{r.producer.ID, r.first, r.ending.at, r.ending.outcome})
		}
	}
	slices.SortFunc(plan.transactions, func(a, b Transaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
}

// noEpoch is the leader epoch of a batch that no broker wrote.
const noEpoch = -1

// An epochHistory is the contents of Kafka's leader-epoch-checkpoint.
type epochHistory []kafkadir.Epoch

// at returns the leader epoch under which an offset was written, or noEpoch.
func (h epochHistory) at(offset int64) int32 {
	n := sort.Search(len(h), func(i int) bool { return h[i].Start > offset })
	if n == 0 {
		return noEpoch
	}
	return h[n-1].Number
}
