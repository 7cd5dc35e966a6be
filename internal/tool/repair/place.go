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
// No CRC covers a base offset, but damage to one parts that batch from both
// its neighbours. So a run of two is believed, and a lone batch is moved if
// only one place is left for it, or dropped if it is in another's way.
type placer struct {
	in       *input
	low      int64 // earlier segments have the offsets below this
	high     int64 // a later segment with a better claim has them from this on
	snapshot int64 // Kafka's newest, which is an offset at which the log once ended

	exact   bool // offsets is the index that was stored with this very file
	offsets index.Index
}

// divides reports whether a batch must not join the run before it, because the
// two may be judged apart.
func (p *placer) divides(run, batch *stretch) bool {
	return p.parts(run, batch) || p.entryAfter(batch.position-1).Position == batch.position
}

func (p *placer) parts(a, b *stretch) bool {
	return (a.base < p.low) != (b.base < p.low) || (a.next > p.high) != (b.next > p.high) ||
		p.in.asStored() && b.position == p.in.stored.Size
}

// judgesAlike reports whether two runs that are in order would both be kept as
// they are, or both dropped.
func (p *placer) judgesAlike(a, b *stretch) bool {
	indexed := func(s *stretch) bool {
		return p.entryAfter(s.position-1) == index.Entry{Offset: s.base + s.firstSpan - 1, Position: s.position}
	}
	return !p.parts(a, b) && (!p.exact || indexed(a) && indexed(b))
}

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
		p.pin(all, i)
	}
	p.orderFirm(all)
	p.orderLone(all)
}

func (p *placer) corroborate(all []stretch, i int) {
	if s := &all[i]; s.fault == "" {
		before, known := p.offsetBefore(all, i)
		s.firm = s.firm || s.batches > 1 || known && before == s.base || p.offsetAfter(all, i) == s.next
	}
}

// offsetBefore returns where the offsets stand in front of a stretch.
func (p *placer) offsetBefore(all []stretch, i int) (offset int64, known bool) {
	if i == 0 {
		return p.in.base, true
	}
	return all[i-1].next, all[i-1].fault == ""
}

// offsetAfter returns where they go on behind it, or math.MinInt64.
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

// placeByIndex relies on a batch either continuing the last or having an entry.
// It reports false if the index cannot be this file's after all.
func (p *placer) placeByIndex(all []stretch) bool {
	next, known := p.in.base, true
	for i := range all {
		s := &all[i]
		if entry := p.entryAfter(s.position - 1); entry.Position == s.position {
			next, known = entry.Offset+1-s.firstSpan, true
		}
		if known = known && s.fault == "" && s.position < p.in.stored.Size; !known {
			continue
		}
		if s.base != next && s.batches > 1 {
			return false
		}
		s.moveTo(next)
		next, known = s.next, s.fault == ""
	}
	// Behind damage the count is lost, but it can be made backwards.
	for i := len(all) - 1; i >= 0; i-- {
		s := &all[i]
		continued := i+1 < len(all) && all[i+1].firm && all[i+1].fault == "" && p.entryAfter(s.position).Position != s.end()
		if s.fault == "" && !s.firm && (s.end() == p.in.stored.Size || continued && s.end() < p.in.stored.Size) {
			s.moveTo(p.offsetAfter(all, i) - s.span())
		}
	}
	return true
}

func (s *stretch) moveTo(base int64) {
	switch {
	case s.base == base:
	case s.legacy:
		s.fault = "the entry's offset is damaged, and the old formats cannot be given another"
	default:
		s.mended = fmt.Sprintf("the batch's header is damaged; it belongs at offset %d and will be put back there", base)
		s.base, s.next = base, base+s.span()
	}
	s.firm = true
}

// pin moves a lone batch into a gap that it fills exactly.
func (p *placer) pin(all []stretch, i int) {
	s := &all[i]
	before, known := p.offsetBefore(all, i)
	if s.fault != "" || s.firm || !known || i > 0 && !all[i-1].firm || i+2 < len(all) && !all[i+1].firm {
		return
	}
	if before+s.span() == p.offsetAfter(all, i) {
		s.moveTo(before)
		if i+1 < len(all) {
			p.corroborate(all, i+1)
		}
	}
}

// orderFirm settles overlaps between runs in favour of the longer.
func (p *placer) orderFirm(all []stretch) {
	var kept []*stretch
	for i := range all {
		s := &all[i]
		if s.fault != "" || !s.firm {
			continue
		}
		n, rivals := len(kept), int64(0)
		for ; n > 0 && kept[n-1].next > s.base && rivals < s.batches; n-- {
			rivals += kept[n-1].batches
		}
		if s.base < p.low || s.next > p.high || rivals >= s.batches {
			s.yield()
			continue
		}
		for _, rival := range kept[n:] {
			rival.yield()
		}
		kept = append(kept[:n], s)
	}
}

func (s *stretch) yield() {
	s.fault = fmt.Sprintf("these batches claim %v, which others have a better claim to", Range{s.base, s.next - 1})
	s.next = s.base // so that they count as no loss
}

// orderLone keeps each lone batch whose offsets are free.
func (p *placer) orderLone(all []stretch) {
	var runs []*stretch
	next := p.in.base
	for i := range all {
		s := &all[i]
		if s.fault == "" && !s.firm && i > 0 && all[i-1].header != nil && s.base <= next {
			s.doubt() // it leaves no offset for the damaged batch, so the damage reached it
		}
		if s.fault == "" {
			runs = append(runs, s)
		}
		if s.fault == "" && s.firm {
			next = s.next
		}
	}
	ceiling := p.high
	if p.in.later != nil {
		ceiling = min(ceiling, p.in.later.base)
	}
	for _, s := range slices.Backward(runs) {
		if p.in.asStored() && s.end() <= p.in.stored.Size {
			ceiling = min(ceiling, p.in.stored.Next)
		}
		if s.firm {
			ceiling = s.base
		} else if s.next > ceiling {
			s.doubt()
		}
	}
	runs = slices.DeleteFunc(runs, func(s *stretch) bool { return s.fault != "" })

	floor := max(p.low, p.in.base)
	for i, s := range runs {
		overlaps := func(j int) bool { return j < len(runs) && runs[j].base >= floor && runs[j].base < s.next }
		switch {
		case s.fault != "":
		case s.firm:
			floor = s.next
		case s.base < floor, overlaps(i+1) && overlaps(i+2), i+1 == len(runs) && p.in.later == nil && leaps(floor, s.base):
			s.doubt()
		case overlaps(i + 1): // either may be the wrong one
			s.doubt()
			runs[i+1].doubt()
		default:
			floor = s.next
		}
	}
}

// leaps reports whether one damaged byte explains a gap that no index can span.
func leaps(from, to int64) bool {
	changed := uint64(from ^ to)
	return to-from > segment.MaxSpan && changed>>(bits.TrailingZeros64(changed)&^7) <= math.MaxUint8
}

func (s *stretch) doubt() {
	s.fault = "the batch is whole, but its offset cannot be trusted and nothing shows the right one"
}
