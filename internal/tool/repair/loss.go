package repair

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/kauri/kauri/record"
)

// lose notes that the offsets in [from, until) are gone. Those below the log start offset
// are not reported. Losses come in rising order. headers is as in a [hole].
func (p *planner) lose(from, until int64, headers []record.Batch) {
	p.reachedEnd = max(p.reachedEnd, until)
	p.tracker.lose(from, until, headers)
	if from = max(from, p.Start); from >= until {
		return
	}
	if n := len(p.Lost); n > 0 && p.Lost[n-1].Last+1 >= from {
		p.Lost[n-1].Last = max(p.Lost[n-1].Last, until-1)
	} else {
		p.Lost = append(p.Lost, Range{from, until - 1})
	}
}

// recovered takes back the loss of offsets that a later, overlapping segment turns out to have.
func (p *planner) recovered(from, until int64) {
	i := len(p.Lost)
	for i > 0 && p.Lost[i-1].Last >= from {
		i--
	}
	touched := slices.Clone(p.Lost[i:])
	p.Lost = p.Lost[:i]
	for _, lost := range touched {
		if lost.First < from {
			p.Lost = append(p.Lost, Range{lost.First, from - 1})
		}
		if lost.Last >= until {
			p.Lost = append(p.Lost, Range{max(lost.First, until), lost.Last})
		}
	}
}

func (p *planner) isLost(offset int64) bool {
	i, found := slices.BinarySearchFunc(p.Lost, offset, func(r Range, offset int64) int { return cmp.Compare(r.Last, offset) })
	return found || i < len(p.Lost) && p.Lost[i].First <= offset
}

// cutBefore sets p.Cut if the repair truncates and an offset below this one is lost.
// Nothing is kept from then on.
func (p *planner) cutBefore(offset int64) {
	p.Cut = p.Cut || p.opts.Truncate && len(p.Lost) > 0 && p.Lost[0].First < offset
}

func (p *planner) loseMarker(m Marker) {
	if i := slices.IndexFunc(p.Markers, func(known Marker) bool { return known.Offset == m.Offset }); i >= 0 {
		p.Markers[i] = m
		return
	}
	p.MarkerCount++
	if len(p.Markers) < maxMarkers {
		p.Markers = append(p.Markers, m)
	}
}

// loseMarkersIn reads a sound run that the truncation removes. Its markers are reported
// lost, and still tell the tracker how earlier transactions ended.
func (p *planner) loseMarkersIn(file content, s *stretch) error {
	return file.batches(s.piece(), func(batch record.Batch, _ int64) error {
		p.tracker.see(batch)
		if marker, ok := batch.Marker(); ok {
			p.loseMarker(Marker{Offset: batch.BaseOffset(), ProducerID: batch.Producer().ID, Kind: kindOf(marker)})
		}
		return nil
	})
}

// findLostMarkers notes the dropped batches whose headers are a marker's.
func (p *planner) findLostMarkers(file content, all []stretch) error {
	for _, s := range all {
		if s.fault == "" {
			continue
		}
		data, err := file.read(s.position, record.HeaderSize)
		if err != nil {
			return err
		}
		if h := record.Batch(data); credible(h) && h.Control() && h.Transactional() && h.Count() == 1 && p.isLost(h.BaseOffset()) {
			p.loseMarker(Marker{Offset: h.BaseOffset(), ProducerID: h.Producer().ID, Kind: "unreadable"})
		}
	}
	return nil
}

// conclude fixes where the repaired log starts and ends.
func (p *planner) conclude() error {
	p.End = max(p.reachedEnd, p.Start)
	p.cutBefore(p.End)
	if p.Cut {
		p.cutAt = p.Lost[0].First
		p.End, p.Lost = p.cutAt, []Range{{p.cutAt, p.End - 1}}
	}
	slices.SortFunc(p.Markers, func(a, b Marker) int { return cmp.Compare(a.Offset, b.Offset) })
	if err := p.concludeMarkers(); err != nil {
		return err
	}

	// If the last offsets are lost, only an empty segment's name keeps them from being given out again.
	if n := len(p.outputs); n == 0 || p.outputs[n-1].entry.Next < p.End {
		p.outputs = append(p.outputs, placeholder(p.End, p.open))
	}
	// If the first offsets are lost, an empty segment keeps the log start offset where it was.
	if p.first >= 0 && p.first < p.outputs[0].entry.Base && len(p.Lost) > 0 {
		p.outputs = slices.Insert(p.outputs, 0, placeholder(p.first, nil))
	}
	p.Start = max(p.Start, p.outputs[0].entry.Base)
	for i, out := range p.outputs {
		out.entry.Until = out.entry.Next
		if i+1 < len(p.outputs) {
			out.entry.Until = p.outputs[i+1].entry.Base
		}
	}
	return nil
}

// concludeMarkers adds the new markers that follow the last kept batch, and reports them all.
func (p *planner) concludeMarkers() error {
	if err := p.addMarkersApart(math.MaxInt64); err != nil {
		return err
	}
	if len(p.newMarkers) > 0 {
		return errors.New("the segments read differently the second time; another program is writing to them, or the disk is failing")
	}
	for _, m := range p.restored.markers {
		marker, _ := m.batch.Marker()
		p.Written = append(p.Written, Marker{Offset: m.batch.BaseOffset(), ProducerID: m.batch.Producer().ID, Kind: kindOf(marker)})
		p.End = max(p.End, m.batch.LastOffset()+1)
	}
	for _, replaced := range p.restored.replaced {
		if replaced.First = max(replaced.First, p.Start); replaced.First <= replaced.Last {
			p.Lost = append(p.Lost, replaced)
		}
	}
	slices.SortFunc(p.Lost, func(a, b Range) int { return cmp.Compare(a.First, b.First) })
	return nil
}
