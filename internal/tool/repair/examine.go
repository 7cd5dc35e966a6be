package repair

import (
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/kauri/kauri/index"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/timeindex"
)

// A planner makes one pass over the segments, oldest first, and fills in a Plan.
type planner struct {
	*Plan
	opts   Options
	inputs []*input

	needsMark     bool // kauri has written here, so the repaired log gets a mark
	marked        bool // the old mark is sound, and is in mark
	mark          manifest.Mark
	listLost      bool // the segment list is missing or damaged
	keptBatchLost bool // the batch that an unfinished cut kept is gone
	epochs        epochHistory
	snapshot      int64 // the offset of the newest producer snapshot, or -1

	first      int64 // the base offset of the oldest segment that belongs in the log, or -1
	next       int64 // the batches examined so far account for the offsets below this
	reachedEnd int64 // the log end offset is known to have been at least this
	cutAt      int64 // where the log is truncated; conclude sets it if Cut is set
	rewritten  bool  // the last file examined looks like the output of Kafka's compaction

	open      segment.Transactions // in the repaired log, so far
	keptUntil int64                // the offset after the last kept batch
	building  *building            // the output that is taking batches, or nil

	tracker    *tracker
	restored   *restoration // what the first pass decided; empty during that pass
	newMarkers []newMarker  // those of restored that have yet to be added
}

// examine plans the repair of one segment.
func (p *planner) examine(in *input) error {
	if p.mayTrust(in) {
		p.keepAsListed(in)
		return nil
	}
	indexes, err := indexFiles(p.dir, in.base)
	if err != nil {
		return err
	}
	aborts := p.readAborts(in, indexes)
	p.tracker.beginSegment(in, aborts)
	if in.missing {
		p.examineMissing(in)
	} else if err := p.examineFile(in, indexes); err != nil {
		return err
	}
	if in.tail && p.keptBatchLost {
		p.lose(max(p.next, in.stored.Next), p.mark.Target, nil)
	}
	// Only the old .txnindex can tell of an abort whose marker is unreadable.
	for _, abort := range aborts.entries {
		if p.isLost(abort.LastOffset) {
			p.loseMarker(Marker{Offset: abort.LastOffset, ProducerID: abort.ProducerID, Kind: "abort"})
		}
	}
	return nil
}

// examineMissing tells a lost segment from one that Kafka has deleted or compacted since
// kauri listed it. Kafka removes a segment's indexes with it, and never its last segment.
func (p *planner) examineMissing(in *input) {
	stored := in.stored
	byKafka := p.goneWhole(in) && in.later != nil
	p.reachedEnd = max(p.reachedEnd, stored.Next)
	switch {
	case byKafka && p.first < 0:
		p.find(in.name, wholeFile, fmt.Sprintf("the segment is gone with its indexes, as after Kafka's retention; the log will start at offset %d", in.later.base))
		return
	case byKafka && p.rewritten:
		p.find(in.name, wholeFile, "the segment was merged into the one before, as by Kafka's compaction; it will be unlisted")
	case in.tail && p.mark.Intent != manifest.None && stored.Size == 0: // the unfinished change had yet to create it
	default:
		p.find(in.name, wholeFile, "the segment is missing")
		p.lose(max(p.next, in.base), stored.Next, nil)
	}
	if p.first < 0 {
		p.first = in.base
	}
}

// examineFile keeps a file's sound runs, and notes the offsets that are lost between them.
func (p *planner) examineFile(in *input, indexes segment.Files) error {
	if p.first < 0 {
		p.first = in.base
	}
	file, err := in.open(p.dir)
	if err != nil {
		return err
	}
	defer file.Close()
	stretches, err := p.divide(file, indexes)
	if err != nil {
		return err
	}
	findings := len(p.Findings)
	if in.stored == nil && p.marked && !p.listLost && in.base < p.mark.Tail.Base {
		p.find(in.name, wholeFile, "the segment list does not know this segment")
	}
	if in.size == 0 && in.base >= p.next {
		if err := p.startOutput(in, in.base, indexes); err != nil {
			return err
		}
	} else if in.size == 0 {
		p.find(in.name, wholeFile, "the segment is empty, and an earlier one has its offsets")
	}

	var dropped []stretch // since the last kept batch
	for i := range stretches {
		s := &stretches[i]
		if s.fault != "" {
			p.find(in.name, s.position, fmt.Sprintf("%s; bytes %d to %d will be dropped", s.fault, s.position, s.end()-1))
			dropped = append(dropped, *s)
			continue
		}
		if dropped != nil {
			p.lose(max(p.next, in.base), s.base, headersOf(dropped))
		}
		dropped, in.soundSize = nil, s.end()
		if s.mended != "" {
			p.find(in.name, s.position, s.mended)
		}
		if err := p.keep(file, s, indexes); err != nil {
			return err
		}
	}
	if dropped != nil {
		p.loseEnd(in, dropped)
	}
	if p.building != nil && in.later != nil {
		if err := p.addMarkers(in.later.base); err != nil {
			return err
		}
	}
	p.compare(in, indexes, stretches, len(p.Findings) > findings)
	p.finishOutput(len(p.Findings) > findings)
	return p.findLostMarkers(file, stretches)
}

// loseEnd notes the offsets of the stretches that are dropped from a file's end.
func (p *planner) loseEnd(in *input, dropped []stretch) {
	from := max(p.next, in.base)
	guess := from
	for _, s := range dropped {
		guess += s.likelySpan()
	}
	if listed := p.tracker.aborts.entries; len(listed) > 0 {
		guess = max(guess, listed[len(listed)-1].LastOffset+1)
	}
	headers := headersOf(dropped)
	if in.stored != nil && in.size < in.stored.Size {
		headers = nil // more batches followed them
	}
	p.lose(from, p.reached(in, guess), headers)
}

// divide splits a file into stretches, and decides for each whether it is kept and at which
// offsets. It leaves out a torn or stranded tail.
func (p *planner) divide(file content, indexes segment.Files) ([]stretch, error) {
	in := file.in
	place := &placer{in: in, low: p.next, high: math.MaxInt64, snapshot: p.snapshot}
	if in.stored == nil && in.later != nil && in.later.stored != nil {
		place.high = in.later.base
	}
	if in.asStored() && p.hasSums(in) && in.stored.VouchesForOffsets(indexes) {
		place.exact, place.offsets = true, index.View(in.base, indexes.Index)
	}
	w, err := walk(file, place, nil)
	if err != nil {
		return nil, err
	}
	all, next := p.withoutTornTail(in, w.stretches)
	if len(all) < len(w.stretches) {
		if err := p.cutTail(file, w.stretches[len(all)].position, next); err != nil {
			return nil, err
		}
	}
	place.place(all)

	if !in.asStored() || w.headerSum == in.stored.HeaderSum || anyChanged(all) {
		return all, nil
	}
	// Every batch looks sound, yet the checksum of their headers differs from the stored one.
	// So an offset or a leader epoch is damaged. Try the epochs of Kafka's checkpoint first.
	if w, err = walk(file, place, p.epochs.at); err != nil {
		return nil, err
	}
	if w.headerSum == in.stored.HeaderSum {
		all, _ = p.withoutTornTail(in, w.stretches)
		place.place(all)
		return all, nil
	}
	// Nothing says which header changed. If the offsets still give the stored index, it was
	// only a leader epoch. Otherwise no batch whose offset is unconfirmed can be kept.
	x := segment.NewIndexer(in.base, nil)
	if err := x.Scan(segment.Source{File: file, Size: in.stored.Size, Limit: largestBatch}); err != nil && damage(err) == "" {
		return nil, err
	}
	if found := manifest.Describe(x, 0); found.IndexSum != in.stored.IndexSum || found.Next != in.stored.Next {
		for i := range all {
			if (!all[i].confirmed || all[i].gaps) && all[i].position < in.stored.Size {
				all[i].distrust()
			}
		}
	}
	return all, nil
}

// cutTail plans for the bytes from position on to leave the log, which then ends at next.
func (p *planner) cutTail(file content, position, next int64) error {
	in, tail := file.in, stranded{file.in, position}
	verdict, err := manifest.Unsynced.Judge(file.source(0), position, next)
	if err != nil {
		return err
	}
	if verdict != manifest.Stranded {
		p.Notes = append(p.Notes, fmt.Sprintf("%s ends in %d bytes that a crash tore before the mark covered them. They are cut when the log is opened or repaired.",
			in.name, tail.size()))
		return nil
	}
	if p.SetAside, err = manifest.AsideName(next, io.NewSectionReader(file, position, tail.size())); err != nil {
		return err
	}
	p.stranded = tail
	p.find(in.name, position, fmt.Sprintf("after a crash the log ends at a bad batch, at offset %d, and sound batches that may have been acknowledged follow it; "+
		"%d bytes will be set aside", next, tail.size()))
	return nil
}

func anyChanged(all []stretch) bool {
	return slices.ContainsFunc(all, func(s stretch) bool { return s.changed() })
}

// hasSums reports whether the checksums of a segment's indexes were stored. The mark has
// them only at rest.
func (p *planner) hasSums(in *input) bool { return in.stored != nil && (!in.tail || p.mark.AtRest) }

// withoutTornTail leaves out the stretches from the first bad batch above the mark, if
// [manifest.Unsynced] applies. next is then the offset at which the log ends. A bad batch in bytes
// that the log's Set has seen durable is damage instead, which reaches to the next sound batch.
//
// The torn tail of a [manifest.Foreign] segment is treated as damage instead. Open would
// cut it, but it may be a rotted batch that can be mended, or whose offsets should be
// reported lost.
func (p *planner) withoutTornTail(in *input, all []stretch) (kept []stretch, next int64) {
	if !in.tail || in.kept != nil || p.mark.RuleFor(in.base, in.later == nil) != manifest.Unsynced {
		return all, 0
	}
	i := slices.IndexFunc(all, func(s stretch) bool { return s.position == in.stored.Size })
	if i < 0 {
		return all, 0
	}
	next = in.stored.Next
	for inDamage := false; i < len(all); i++ {
		s := &all[i]
		continues := !s.changed() && !s.gaps && manifest.Unsynced.Admits(s.base, next)
		if !continues && !inDamage && s.position >= in.durable {
			break
		}
		next, inDamage = s.next, s.fault != ""
	}
	return all[:i], next
}

// likelySpan guesses how many offsets a dropped stretch held.
func (s *stretch) likelySpan() int64 {
	h := s.header
	if h == nil {
		return s.span()
	}
	// Either field may be damaged. Damage mostly makes a field too large, so take the smaller.
	span, count := h.LastOffset()-h.BaseOffset()+1, int64(h.Count())
	if span <= 0 || count > 0 && count < span {
		span = count
	}
	return max(span, 1)
}

// reached returns the offset at which a file with a damaged end once ended. The guess
// counts only if neither the stored summary nor a later segment tells.
func (p *planner) reached(in *input, guess int64) int64 {
	switch {
	case in.stored != nil && !in.merged && (!in.tail || in.size <= in.stored.Size):
		return in.stored.Next
	case in.later != nil:
		return in.later.base
	case in.stored != nil:
		guess = max(guess, in.stored.Next)
	}
	return max(guess, p.snapshot)
}

// compare holds what was kept of a file against its stored summary, to find the faults that
// leave every batch sound. reported says whether the file has a finding already.
func (p *planner) compare(in *input, indexes segment.Files, all []stretch, reported bool) {
	stored := in.stored
	p.rewritten = false
	if stored == nil {
		return
	}
	from := max(p.next, in.base)
	p.reachedEnd = max(p.reachedEnd, stored.Next)
	switch {
	case p.building != nil && p.building.asStored && (in.tail || in.size == stored.Size):
	case from < stored.Next && p.cutShort(in, indexes, all):
		if !reported {
			p.find(in.name, in.size, fmt.Sprintf("the file ends here, but %d bytes were stored", stored.Size))
		}
		p.lose(from, stored.Next, nil)
	case reported || p.Cut:
	case in.size == stored.Size && !in.merged:
		p.find(in.name, wholeFile, "a leader epoch or another header differs from what was stored; every record is sound, and the segment will be listed as it is")
	default:
		p.rewritten = true
		p.find(in.name, wholeFile, "the segment is sound but was rewritten, as by Kafka's compaction; it will be listed as it is")
	}
}

// cutShort tells a file that has lost its end from one that Kafka has compacted. Kafka's
// output has gaps in its offsets, or a new time index that ends within the batches left.
func (p *planner) cutShort(in *input, indexes segment.Files, all []stretch) bool {
	if in.later == nil || in.stored.Vouches(indexes) || anyChanged(all) {
		return true
	}
	next := in.base
	for _, s := range all {
		if s.base != next || s.gaps {
			return false
		}
		next = s.next
	}
	times, _ := timeindex.Parse(in.base, indexes.TimeIndex)
	return times.Len() == 0 || times.At(times.Len()-1).Offset >= next || in.stored.VouchesForTimesAndAborts(indexes)
}
