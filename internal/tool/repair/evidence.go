package repair

import (
	"cmp"
	"math"
	"slices"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// This file holds the evidence on what lost offsets held. There are two sources: a
// segment's side files may show that no abort is among them, and the headers of damaged
// batches may show whose batches they were.

// abortEvidence is what a segment's side files tell of the abort markers in it.
type abortEvidence struct {
	// entries are those of the old .txnindex. Each is believed, since believing a wrong one
	// cannot make an aborted record visible.
	entries []segment.Aborted
	// listedBelow is the offset below which entries is known to be complete.
	listedBelow int64
	// The mark or the segment list says that counted abort markers lie below the offset
	// countedBelow. If as many are found sound, none was lost.
	counted, countedBelow int64
	found                 int64
}

func (p *planner) readAborts(in *input, indexes segment.Files) *abortEvidence {
	entries, err := segment.ParseTxnIndex(indexes.TxnIndex)
	aborts := &abortEvidence{entries: entries}
	if in.stored != nil && !in.merged {
		aborts.counted, aborts.countedBelow = in.stored.Aborts, in.stored.Next
	}
	switch {
	case p.hasSums(in):
		if !in.merged && in.stored.VouchesForTimesAndAborts(indexes) {
			aborts.listedBelow = in.stored.Next
		}
	case in.stored != nil || err != nil || len(entries) == 0 || indexes.Index == nil:
		// With no checksum, only a sound .txnindex that Kafka itself would trust counts. An
		// absent one may have been removed, and so shows nothing.
	case in.later != nil: // Kafka completed the file when it rolled the segment
		aborts.listedBelow = math.MaxInt64
	default: // a crash may have taken the last entries of Kafka's last segment
		aborts.listedBelow = entries[len(entries)-1].LastOffset + 1
	}
	return aborts
}

// knownBelow reports whether every abort below an offset is either listed or still in the log.
func (a *abortEvidence) knownBelow(offset int64) bool {
	return offset <= a.listedBelow || offset <= a.countedBelow && a.found == a.counted
}

// from returns the entries whose markers are at an offset or later.
func (a *abortEvidence) from(offset int64) []segment.Aborted {
	i, _ := slices.BinarySearchFunc(a.entries, offset, func(e segment.Aborted, offset int64) int { return cmp.Compare(e.LastOffset, offset) })
	return a.entries[i:]
}

// A hole is a range of offsets that one segment has lost, with what is left of their batches.
type hole struct {
	from, until int64
	aborts      *abortEvidence
	// headers has the header of each lost batch. It is empty if some bytes are missing, or
	// cannot be divided into batches.
	headers []record.Batch
}

// headersOf returns the headers of dropped stretches, if each is framed as one batch.
func headersOf(dropped []stretch) []record.Batch {
	var headers []record.Batch
	for _, s := range dropped {
		if len(s.header) < record.HeaderSize || s.header.Magic() != magicV2 || int64(s.header.Size()) != s.size {
			return nil
		}
		headers = append(headers, s.header)
	}
	return headers
}

// A gap is all the offsets that are lost between two sound batches. It is made of several
// holes if it crosses segments.
type gap struct {
	from, until int64
	holes       []hole
	after       int64 // the offset that follows the sound batch before the gap
	leaderEpoch int32 // of that batch

	// No CRC covers a lost batch's header, so a header is believed only if it names a
	// producer that has a transaction open. markersOf and recordsOf list those producers.
	// Any other lost batch may be any producer's, which anyMarker and anyRecords record.
	markersOf, recordsOf  []int64
	anyMarker, anyRecords bool

	taken map[int64]bool // the offsets given to new markers
	free  int64          // every offset below this is taken
}

// noteHeaders records whose markers and records a hole can have held.
func (g *gap) noteHeaders(h hole, open map[int64]*fragment) {
	if len(h.headers) == 0 {
		g.anyMarker, g.anyRecords = true, true
	}
	for _, header := range h.headers {
		from := header.Producer()
		owner := open[from.ID]
		// A marker has its transaction's producer epoch, or the next if the coordinator bumped it.
		owned := owner != nil && header.Transactional() && (from.Epoch == owner.producer.Epoch || from.Epoch == owner.producer.Epoch+1)
		sized := int64(header.Size()) == markerSize
		switch {
		case !header.Transactional() && !header.Control() && from.ID == -1: // a plain batch, of no transaction
		case owned && sized && header.Control() && header.Count() == 1 && from.BaseSequence == -1:
			g.markersOf = append(g.markersOf, from.ID)
		case owned && (!sized || !header.Control() && header.Count() > 0 && from.BaseSequence >= 0):
			g.recordsOf = append(g.recordsOf, from.ID)
		default:
			g.anyMarker, g.anyRecords = g.anyMarker || sized, true
		}
	}
}

func (g *gap) mayHoldMarkerOf(producer int64) bool {
	return g.anyMarker || slices.Contains(g.markersOf, producer)
}

func (g *gap) mayHoldRecordsOf(producer int64) bool {
	return g.anyRecords || slices.Contains(g.recordsOf, producer)
}

// abortsKnown reports whether the gap holds no abort marker but those that are listed.
func (g *gap) abortsKnown() bool {
	return !slices.ContainsFunc(g.holes, func(h hole) bool { return !h.aborts.knownBelow(h.until) })
}

// firstAbortOf returns the producer's first listed abort whose marker is in the gap.
func (g *gap) firstAbortOf(producer int64) (segment.Aborted, bool) {
	for _, h := range g.holes {
		for _, entry := range h.aborts.from(h.from) {
			if entry.LastOffset >= h.until {
				break
			}
			if entry.ProducerID == producer {
				return entry, true
			}
		}
	}
	return segment.Aborted{}, false
}

// take gives an offset of the gap to a new marker. It reports false if another marker has it.
func (g *gap) take(offset int64) bool {
	if g.taken[offset] {
		return false
	}
	g.taken[offset] = true
	return true
}

// takeAny gives a new marker the gap's first free offset, if there is one.
func (g *gap) takeAny() (offset int64, ok bool) {
	for ; g.free < g.until; g.free++ {
		if g.take(g.free) {
			return g.free, true
		}
	}
	return 0, false
}
