package repair

import (
	"fmt"
	"math"
	"math/bits"
	"slices"
	"sort"

	"github.com/kauri/kauri/index"
	"github.com/kauri/kauri/segment"
)

// A placer decides which runs of one file stand at their true offsets.
//
// No CRC covers a base offset, so a batch with a damaged one is sound in itself. But it no
// longer continues the batch before it, nor leads to the one after, so it forms a run of
// its own: a lone batch. Compaction leaves lone batches too. place goes in five steps:
//
//  1. corroborate confirms each run that has several batches, or that meets a neighbour or
//     an end of the file without a gap.
//  2. placeByIndex moves each batch to where the stored index puts it, if that index is
//     intact.
//  3. fillGap moves a lone batch into a gap that it fills exactly.
//  4. orderConfirmed drops confirmed runs that overlap longer ones.
//  5. orderLone keeps each remaining lone batch if it is in nobody's way, and drops it
//     otherwise.
//
// Afterwards the stretches without a fault have rising offsets.
type placer struct {
	in       *input
	low      int64 // earlier segments have the offsets below this
	high     int64 // a later, listed segment has the offsets from this on
	snapshot int64 // the offset of the newest producer snapshot, where the log once ended

	exact   bool // offsets matches the checksum that was stored with this file
	offsets index.Index
}

// divides reports whether a batch must not join the run before it, because the two may be
// judged differently.
func (p *placer) divides(run, batch *stretch) bool {
	return p.separates(run, batch) || p.entryAfter(batch.position-1).Position == batch.position
}

// separates reports whether low, high or the end of the stored bytes lies between two
// adjacent runs.
func (p *placer) separates(a, b *stretch) bool {
	return (a.base < p.low) != (b.base < p.low) || (a.next > p.high) != (b.next > p.high) ||
		p.in.asStored() && b.position == p.in.stored.Size
}

// judgesAlike reports whether two runs that are in order would both be kept as
// they are, or both dropped.
func (p *placer) judgesAlike(a, b *stretch) bool {
	indexed := func(s *stretch) bool {
		return p.entryAfter(s.position-1) == index.Entry{Offset: s.base + s.firstSpan - 1, Position: s.position}
	}
	return !p.separates(a, b) && (!p.exact || indexed(a) && indexed(b))
}

// entryAfter returns the first index entry beyond position. If there is none, its position
// is MaxInt64.
func (p *placer) entryAfter(position int64) index.Entry {
	n := sort.Search(p.offsets.Len(), func(i int) bool { return p.offsets.At(i).Position > position })
	if n == p.offsets.Len() {
		return index.Entry{Position: math.MaxInt64}
	}
	return p.offsets.At(n)
}

// knownStartAfter returns the next position at which a batch is known to start.
func (p *placer) knownStartAfter(position int64) int64 {
	known := p.entryAfter(position).Position
	if p.in.asStored() && p.in.stored.Size > position {
		known = min(known, p.in.stored.Size)
	}
	return known
}

func (p *placer) place(all []stretch) {
	for i := range all {
		p.corroborate(all, i)
	}
	if placed := slices.Clone(all); p.exact && p.placeByIndex(placed) {
		copy(all, placed)
	}
	for i := range all {
		p.fillGap(all, i)
	}
	p.orderConfirmed(all)
	p.orderLone(all)
}

func (p *placer) corroborate(all []stretch, i int) {
	if s := &all[i]; s.fault == "" {
		before, known := p.offsetBefore(all, i)
		s.confirmed = s.confirmed || s.batches > 1 || known && before == s.base || p.offsetAfter(all, i) == s.next
	}
}

// offsetBefore returns the offset that follows whatever precedes stretch i. It is unknown
// after damage.
func (p *placer) offsetBefore(all []stretch, i int) (offset int64, known bool) {
	if i == 0 {
		return p.in.base, true
	}
	return all[i-1].next, all[i-1].fault == ""
}

// offsetAfter returns the first offset of whatever follows stretch i, or math.MinInt64 if
// that is damage.
func (p *placer) offsetAfter(all []stretch, i int) int64 {
	switch {
	case p.in.asStored() && all[i].end() == p.in.stored.Size:
		return p.in.stored.Next
	case i+1 < len(all) && all[i+1].fault == "":
		return all[i+1].base
	case i+1 < len(all):
		return math.MinInt64
	case p.in.later != nil:
		return p.in.later.base
	}
	return p.snapshot
}

// placeByIndex relies on the way a segment.Indexer works: a batch either continues the one
// before or has an entry. It reports false if the index contradicts a run of several
// batches, and so cannot be this file's after all.
func (p *placer) placeByIndex(all []stretch) bool {
	next, known := p.in.base, true
	for i := range all {
		s := &all[i]
		if entry := p.entryAfter(s.position - 1); entry.Position == s.position {
			next, known = entry.Offset+1-s.firstSpan, true
		}
		known = known && s.fault == "" && s.position < p.in.stored.Size
		if !known {
			continue
		}
		if s.base != next && s.batches > 1 {
			return false
		}
		s.moveTo(next)
		next, known = s.next, s.fault == ""
	}
	// Between damage and the next entry, offsets can only be counted backwards: from the
	// stored end, or from a confirmed run that has no entry and so follows without a gap.
	for i := len(all) - 1; i >= 0; i-- {
		s := &all[i]
		continued := i+1 < len(all) && all[i+1].confirmed && all[i+1].fault == "" && p.entryAfter(s.position).Position != s.end()
		if s.fault == "" && !s.confirmed && (s.end() == p.in.stored.Size || continued && s.end() < p.in.stored.Size) {
			s.moveTo(p.offsetAfter(all, i) - s.span())
		}
	}
	return true
}

// moveTo confirms that a run belongs at base, and mends or drops it if it claims otherwise.
func (s *stretch) moveTo(base int64) {
	switch {
	case s.base == base:
	case s.legacy:
		s.fault = "the entry's offset is damaged, and the old formats cannot be given another"
	default:
		s.mended = fmt.Sprintf("the batch's header is damaged; it belongs at offset %d and will be put back there", base)
		s.base, s.next = base, base+s.span()
	}
	s.confirmed = true
}

// fillGap moves a lone batch into the gap between its neighbours, if it fills that exactly.
func (p *placer) fillGap(all []stretch, i int) {
	s := &all[i]
	before, known := p.offsetBefore(all, i)
	if s.fault != "" || s.confirmed || !known || i > 0 && !all[i-1].confirmed || i+2 < len(all) && !all[i+1].confirmed {
		return
	}
	if before+s.span() == p.offsetAfter(all, i) {
		s.moveTo(before)
		if i+1 < len(all) {
			p.corroborate(all, i+1)
		}
	}
}

// orderConfirmed resolves overlaps between confirmed runs in favour of the side with more
// batches, or else the earlier. It also drops runs that reach outside [low, high).
func (p *placer) orderConfirmed(all []stretch) {
	var kept []*stretch
	for i := range all {
		s := &all[i]
		if s.fault != "" || !s.confirmed {
			continue
		}
		n, rivals := len(kept), int64(0)
		for ; n > 0 && kept[n-1].next > s.base && rivals < s.batches; n-- {
			rivals += kept[n-1].batches
		}
		if s.base < p.low || s.next > p.high || rivals >= s.batches {
			s.loseOverlap()
			continue
		}
		for _, rival := range kept[n:] {
			rival.loseOverlap()
		}
		kept = append(kept[:n], s)
	}
}

func (s *stretch) loseOverlap() {
	s.fault = fmt.Sprintf("these batches claim %v, which others have a better claim to", Range{s.base, s.next - 1})
	s.next = s.base // so that they count as no loss
}

// orderLone keeps each lone batch whose offsets are free.
func (p *placer) orderLone(all []stretch) {
	var runs []*stretch
	next := p.in.base
	for i := range all {
		s := &all[i]
		if s.fault == "" && !s.confirmed && i > 0 && all[i-1].header != nil && s.base <= next {
			s.distrust() // it leaves no offset for the damaged batch before it, so the damage reached it too
		}
		if s.fault == "" {
			runs = append(runs, s)
		}
		if s.fault == "" && s.confirmed {
			next = s.next
		}
	}

	// Backwards: a lone batch must end before the next confirmed run, and within its segment.
	ceiling := p.high
	if p.in.later != nil {
		ceiling = min(ceiling, p.in.later.base)
	}
	for _, s := range slices.Backward(runs) {
		if p.in.asStored() && s.end() <= p.in.stored.Size {
			ceiling = min(ceiling, p.in.stored.Next)
		}
		if s.confirmed {
			ceiling = s.base
		} else if s.next > ceiling {
			s.distrust()
		}
	}
	runs = slices.DeleteFunc(runs, func(s *stretch) bool { return s.fault != "" })

	// Forwards: a lone batch must start after the runs kept so far, and not overlap later ones.
	floor := max(p.low, p.in.base)
	for i, s := range runs {
		overlaps := func(j int) bool { return j < len(runs) && runs[j].base >= floor && runs[j].base < s.next }
		switch {
		case s.fault != "":
		case s.confirmed:
			floor = s.next
		case s.base < floor, overlaps(i+1) && overlaps(i+2), i+1 == len(runs) && p.in.later == nil && isDamagedLeap(floor, s.base):
			s.distrust()
		case overlaps(i + 1): // either may be the wrong one
			s.distrust()
			runs[i+1].distrust()
		default:
			floor = s.next
		}
	}
}

// isDamagedLeap reports whether a gap is too wide for one segment's index, and its two ends
// differ in a single byte. Damage to that byte is then the likelier story.
func isDamagedLeap(from, to int64) bool {
	changed := uint64(from ^ to)
	return to-from > segment.MaxSpan && changed>>(bits.TrailingZeros64(changed)&^7) <= math.MaxUint8
}

func (s *stretch) distrust() {
	s.fault = "the batch is whole, but its offset cannot be trusted and nothing shows the right one"
}
