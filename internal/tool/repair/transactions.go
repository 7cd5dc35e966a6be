package repair

import (
	"cmp"
	"math"
	"slices"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// A transaction's records are decided by the next marker of their producer, as
// segment.Transactions has it. If their own marker is lost, that of a later transaction
// would decide them, or none would and read_committed consumers would wait for ever. So a
// repair works out how each transaction that was open at a loss ended, and writes a marker
// wherever the log no longer says so.
//
// The tracker cuts each producer's transactional batches into fragments at the gaps:
//
//	batch batch [gap] batch [gap] [gap] marker
//	`---------'       `---'
//	 fragment        fragment
//
// Each fragment's transaction either ended in the gaps that follow it, or went on and
// shares the ending of what comes next. So endings are decided from the last fragment
// backwards. A transaction counts as committed only if something shows that it was not
// aborted.

// A fragment is a producer's sound transactional batches up to its next marker or the next gap.
type fragment struct {
	producer    record.Producer // of its last batch
	first, last int64           // offsets
	lastBatch   int64           // the base offset of its last batch
	millis      int64           // the time of its last batch
	leaderEpoch int32           // of its last batch
	openSince   int64           // the producer's first offset since its last sound marker

	firstGap int       // the index in tracker.gaps of the first gap after it
	gaps     []*gap    // those between it and the producer's next sound batch
	next     *fragment // the fragment that begins with that batch, unless the batch is a marker
	end      *ending   // what that marker says

	ending      ending
	needsMarker bool // the next fragment or the sound marker would give it another ending
}

// An ending is how a fragment's transaction ended.
type ending struct {
	outcome Outcome
	at      int64 // the offset of the marker, or -1 while it has none
	// abortedFrom is the first offset that the .txnindex gives for the abort, or -1 if that
	// is unknown.
	abortedFrom int64
}

var stillOpen = ending{Open, -1, -1}

// A tracker follows the transactions through a log's sound batches and its losses.
type tracker struct {
	open     map[int64]*fragment // by producer
	affected []*fragment         // the fragments that a gap follows
	holes    []hole              // not yet part of a gap
	gaps     []*gap

	next        int64 // the offset after the last sound batch
	leaderEpoch int32 // of that batch

	aborts *abortEvidence // of the segment being examined
	// The mark and the segment list record the oldest transaction open at each segment's
	// end. openUntil maps the first offset of such a transaction to the last segment end at
	// which it was open, and latest is the last of those summaries.
	openUntil map[int64]int64
	latest    segment.Summary
}

func newTracker() *tracker {
	return &tracker{open: map[int64]*fragment{}, openUntil: map[int64]int64{}, leaderEpoch: noEpoch}
}

func (t *tracker) beginSegment(in *input, aborts *abortEvidence) {
	t.aborts = aborts
	if in.stored != nil {
		t.latest = in.stored.Summary
		t.openUntil[t.latest.OpenSince] = t.latest.Next
	}
}

// lose notes lost offsets of the segment being examined. headers is as in a [hole].
func (t *tracker) lose(from, until int64, headers []record.Batch) {
	if n := len(t.holes); n > 0 && t.holes[n-1].aborts == t.aborts {
		from = max(from, t.holes[n-1].until) // the end of a file may be reported twice
	}
	if from < until {
		t.holes = append(t.holes, hole{from, until, t.aborts, headers})
	}
}

// loseEnd notes that anything may have followed an offset, where the log now ends. Each open
// transaction may have ended there, so the hole has room for a marker of each.
func (t *tracker) loseEnd(from int64) {
	t.holes = append(t.holes, hole{from: from, until: from + int64(len(t.open)), aborts: &abortEvidence{}})
}

// passHoles makes a gap of what is lost between the last sound batch and an offset.
// A hole may reach further, if a segment that overlaps has some of its offsets.
func (t *tracker) passHoles(until int64) {
	if len(t.holes) == 0 {
		return
	}
	g := &gap{from: math.MaxInt64, after: t.next, leaderEpoch: t.leaderEpoch, taken: map[int64]bool{}}
	for _, h := range t.holes {
		h.from, h.until = max(h.from, t.next), min(h.until, until)
		if h.from < h.until {
			g.from, g.until, g.holes = min(g.from, h.from), max(g.until, h.until), append(g.holes, h)
			g.noteHeaders(h, t.open)
		}
	}
	t.holes = slices.DeleteFunc(t.holes, func(h hole) bool { return h.until <= until })
	if g.holes != nil {
		g.free = g.from
		t.gaps = append(t.gaps, g)
	}
}

// see takes the next sound batch.
func (t *tracker) see(batch record.Batch) {
	t.passHoles(batch.BaseOffset())
	t.next, t.leaderEpoch = batch.LastOffset()+1, batch.LeaderEpoch()
	if marker, ok := batch.Marker(); ok && batch.Transactional() {
		t.seeMarker(batch, marker)
	} else if batch.Transactional() && !batch.Control() {
		t.seeRecords(batch)
	}
}

func (t *tracker) seeRecords(batch record.Batch) {
	from, first := batch.Producer(), batch.BaseOffset()
	r := t.open[from.ID]
	switch {
	case r == nil:
		r = &fragment{first: first, openSince: first}
	case t.endFragment(r):
		r.next = &fragment{first: first, openSince: r.openSince}
		r = r.next
	}
	r.producer, r.lastBatch, r.last = from, first, batch.LastOffset()
	r.millis, r.leaderEpoch = batch.MaxTimestamp(), batch.LeaderEpoch()
	r.firstGap, r.ending = len(t.gaps), stillOpen
	t.open[from.ID] = r
}

func (t *tracker) seeMarker(batch record.Batch, marker record.Marker) {
	producer, offset := batch.Producer().ID, batch.BaseOffset()
	if !marker.Commit && offset < t.aborts.countedBelow {
		t.aborts.found++
	}
	r := t.open[producer]
	if r == nil {
		return
	}
	delete(t.open, producer)
	end := ending{Committed, offset, -1}
	if !marker.Commit {
		end.outcome = Aborted
	}
	if !marker.Commit && offset < t.aborts.listedBelow {
		end.abortedFrom = offset // an abort without an entry had no records
		if listed := t.aborts.from(offset); len(listed) > 0 && listed[0].LastOffset == offset {
			end.abortedFrom = listed[0].FirstOffset
		}
	}
	r.end, r.ending = &end, end
	t.endFragment(r)
}

// endFragment gives a fragment the gaps that have followed it, and reports whether there are any.
func (t *tracker) endFragment(r *fragment) bool {
	r.gaps = t.gaps[r.firstGap:]
	if len(r.gaps) > 0 {
		t.affected = append(t.affected, r)
	}
	return len(r.gaps) > 0
}

// decideEndings finds the ending of each fragment that a gap follows, and returns those
// fragments in the order of their offsets.
func (t *tracker) decideEndings() []*fragment {
	t.passHoles(math.MaxInt64)
	for _, r := range t.open {
		t.endFragment(r)
	}
	slices.SortFunc(t.affected, func(a, b *fragment) int { return cmp.Compare(a.last, b.last) })
	for _, r := range slices.Backward(t.affected) {
		following := r.following()
		r.ending = t.decide(r, following)
		r.needsMarker = r.ending != following
	}
	return t.affected
}

func (r *fragment) gapsEnd() int64 { return r.gaps[len(r.gaps)-1].until }

// following returns the ending that a fragment shares if its transaction did not end in a gap.
func (r *fragment) following() ending {
	switch {
	case r.next != nil:
		return r.next.ending
	case r.end != nil:
		return *r.end
	}
	return stillOpen
}

// decide returns a fragment's ending. That is following, unless its transaction ended in
// one of its gaps, or may have.
func (t *tracker) decide(r *fragment, following ending) ending {
	id := r.producer.ID
	var mayHaveEnded, ended, mayBeAborted bool
	for _, g := range r.gaps {
		entry, listed := g.firstAbortOf(id)
		if listed && entry.FirstOffset <= r.last {
			return ending{Aborted, entry.LastOffset, entry.FirstOffset}
		}
		if listed || g.mayHoldMarkerOf(id) {
			mayHaveEnded, mayBeAborted = true, mayBeAborted || !g.abortsKnown()
		}
		if listed { // the abort of a later transaction, so this one had ended
			ended = true
			break
		}
		ended = ended || slices.Contains(g.markersOf, id)
	}

	listedLater := following.abortedFrom >= 0
	switch {
	case !mayHaveEnded,
		listedLater && following.abortedFrom <= r.last,                     // the later abort covers this fragment
		max(t.openUntil[r.first], t.openUntil[r.openSince]) >= r.gapsEnd(): // still open after the gaps
		return following
	case mayBeAborted:
		return ending{AssumedAborted, -1, -1}
	}

	// It was not aborted in a gap, so it was committed there or went on. It cannot have
	// gone on if the following abort starts after it, if the producer epoch changed, or if
	// a later summary shows it closed although no sound marker follows.
	closedLater := t.latest.Next > r.last && (t.latest.OpenSince < 0 || t.latest.OpenSince > r.last)
	newEpoch := r.next != nil && r.next.producer.Epoch != r.producer.Epoch
	switch {
	case ended, listedLater, newEpoch, following.outcome == Open && closedLater:
		return ending{Committed, -1, -1}
	case following.outcome == Committed, following.outcome == Open && r.next != nil:
		return following
	}
	return ending{AssumedAborted, -1, -1}
}
