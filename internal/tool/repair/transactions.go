package repair

import (
	"cmp"
	"math"
	"slices"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// A transaction's records are decided by the next marker of their producer. If their own
// marker is lost, that of a later transaction would decide them, or none would and
// read_committed consumers would wait for ever. So a repair works out how each transaction
// that was open at a loss ended, and writes a marker wherever the log no longer says so.
//
// It counts a transaction as committed only if something shows that it was not aborted.

// A run is a producer's kept transactional batches up to its next marker or the next gap.
// A transaction that is open across gaps consists of several runs.
type run struct {
	producer    record.Producer // of its last batch
	first, last int64           // offsets
	lastBatch   int64           // the base offset of its last batch
	millis      int64           // the time of its last batch
	leaderEpoch int32           // of its last batch
	openSince   int64           // the first offset of the runs that no kept marker parts from it

	firstGap int    // the index of the first gap after it
	gaps     []*gap // those between it and the producer's next kept batch
	next     *run   // the run that begins with that batch, unless that is a marker
	end      *fate  // what that marker says

	fate fate
	// own is set if the fate is not simply that of the next run or the kept marker.
	own bool
}

// A fate is how a run's transaction ended.
type fate struct {
	outcome Outcome
	at      int64 // the offset of the marker, or -1 while it has none
	// abortedFrom is the first offset that a listed abort covers, or -1 if it is not listed.
	abortedFrom int64
}

var stillOpen = fate{Open, -1, -1}

// A tracker follows the transactions through a log's sound batches and its losses.
type tracker struct {
	open     map[int64]*run
	affected []*run // those that gaps follow, each before its next
	holes    []hole // not yet part of a gap
	gaps     []*gap

	next        int64 // the offset after the last sound batch
	leaderEpoch int32 // of that batch

	aborts *abortRecord // of the segment being examined
	// From the mark and the segment list: how far each transaction was the oldest
	// one open at a segment's end, and the last segment's summary.
	openUntil map[int64]int64
	latest    segment.Summary
}

func newTracker() *tracker {
	return &tracker{open: map[int64]*run{}, openUntil: map[int64]int64{}, leaderEpoch: noEpoch}
}

func (t *tracker) beginSegment(in *input, aborts *abortRecord) {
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
			g.weigh(h, t.open)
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
		r = &run{first: first, openSince: first}
	case t.endRun(r):
		r.next = &run{first: first, openSince: r.openSince}
		r = r.next
	}
	r.producer, r.lastBatch, r.last = from, first, batch.LastOffset()
	r.millis, r.leaderEpoch = batch.MaxTimestamp(), batch.LeaderEpoch()
	r.firstGap, r.fate = len(t.gaps), stillOpen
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
	end := fate{Committed, offset, -1}
	if !marker.Commit {
		end.outcome = Aborted
	}
	if !marker.Commit && offset < t.aborts.listedBelow {
		end.abortedFrom = offset // an abort without an entry had no records
		if listed := t.aborts.from(offset); len(listed) > 0 && listed[0].LastOffset == offset {
			end.abortedFrom = listed[0].FirstOffset
		}
	}
	r.end, r.fate = &end, end
	t.endRun(r)
}

// endRun gives a run the gaps that have followed it, and reports whether there are any.
func (t *tracker) endRun(r *run) bool {
	if r.gaps = t.gaps[r.firstGap:]; len(r.gaps) > 0 {
		t.affected = append(t.affected, r)
	}
	return len(r.gaps) > 0
}

// decideAll finds the fate of each run that a gap follows, and returns those in the order of their offsets.
func (t *tracker) decideAll() []*run {
	t.passHoles(math.MaxInt64)
	for _, r := range t.open {
		t.endRun(r)
	}
	slices.SortFunc(t.affected, func(a, b *run) int { return cmp.Compare(a.last, b.last) })
	for _, r := range slices.Backward(t.affected) {
		following := r.following()
		r.fate = t.decide(r, following)
		r.own = r.fate != following
	}
	return t.affected
}

func (r *run) gapsEnd() int64 { return r.gaps[len(r.gaps)-1].until }

// following is the fate that a run shares if its transaction did not end in a gap.
func (r *run) following() fate {
	switch {
	case r.next != nil:
		return r.next.fate
	case r.end != nil:
		return *r.end
	}
	return stillOpen
}

// decide returns following unless the run's transaction ended in one of its gaps, or may have.
func (t *tracker) decide(r *run, following fate) fate {
	id := r.producer.ID
	var mayHaveEnded, ended, mayBeAborted bool
	for _, g := range r.gaps {
		entry, listed := g.firstAbortOf(id)
		if listed && entry.FirstOffset <= r.last {
			return fate{Aborted, entry.LastOffset, entry.FirstOffset}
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
		listedLater && following.abortedFrom <= r.last,
		max(t.openUntil[r.first], t.openUntil[r.openSince]) >= r.gapsEnd():
		return following
	case mayBeAborted:
		return fate{AssumedAborted, -1, -1}
	}

	// It was not aborted in a gap. So it was committed there, or it went on.
	closedLater := t.latest.Next > r.last && (t.latest.OpenSince < 0 || t.latest.OpenSince > r.last)
	newEpoch := r.next != nil && r.next.producer.Epoch != r.producer.Epoch
	switch {
	case ended, listedLater, newEpoch, following.outcome == Open && closedLater:
		return fate{Committed, -1, -1}
	case following.outcome == Committed, following.outcome == Open && r.next != nil:
		return following
	}
	return fate{AssumedAborted, -1, -1}
}
