package repair

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// An output is a segment of the repaired log. It holds no bytes, only where to find them.
type output struct {
	entry  manifest.Segment
	from   *input // it has no name if the output is empty or holds only new markers
	pieces []piece
	open   segment.Transactions // the transactions open at its start

	inPlace    bool   // the .log file is already right
	newIndexes bool   // the index files must be written
	indexSizes [3]int // in the order of manifest.IndexNames
}

// A piece is adjacent whole batches of an input, or one batch that the repair changes or makes.
type piece struct {
	position, size int64
	mended         bool // it is one batch, whose header gets base, its true length and magic
	base           int64
	epoch          *int32       // if set, the mended batch gets this leader epoch
	made           record.Batch // if set, the one batch, which is not read from the input
}

// joins reports whether two pieces can be copied as one.
func (a piece) joins(b piece) bool {
	return !a.changed() && !b.changed() && a.position+a.size == b.position
}

func (a piece) changed() bool { return a.mended || a.made != nil }

// building is the output that batches are being added to.
type building struct {
	*output
	indexer  *segment.Indexer
	found    segment.Files
	check    *indexCheck
	asStored bool // when it reached the stored size, it had the stored summary
}

// batches calls visit with each batch of a piece and its position.
func (c content) batches(of piece, visit func(record.Batch, int64) error) error {
	if of.made != nil {
		of.made.SetBaseOffset(of.base)
		return visit(of.made, of.position)
	}
	if of.mended {
		batch, err := c.read(of.position, of.size)
		if err != nil {
			return err
		}
		stamp(batch, of.base)
		if of.epoch != nil {
			record.Batch(batch).SetLeaderEpoch(*of.epoch)
		}
		if record.Batch(batch).CheckCRC() != nil {
			return c.errChanged()
		}
		return visit(batch, of.position)
	}
	r := segment.NewReader(c.source(largestBatch))
	defer r.Release()
	r.MoveTo(of.position, 0)
	for r.Position() < of.position+of.size {
		position := r.Position()
		batch, err := r.Next()
		if damage(err) != "" || errors.Is(err, io.EOF) {
			return c.errChanged()
		}
		if err == nil {
			err = visit(batch, position)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c content) errChanged() error {
	return fmt.Errorf("%s read differently the second time; another program is writing to it, or the disk is failing", c.in.name)
}

func (s *stretch) piece() piece {
	return piece{position: s.position, size: s.size, mended: s.mended != "", base: s.base, epoch: s.epoch, made: s.corrected}
}

// keep adds a sound run to the repaired log, unless the log has been truncated before it.
// New markers that belong before or among its batches are added on the way.
func (p *planner) keep(file content, s *stretch, indexes segment.Files) error {
	p.cutBefore(s.base)
	p.next, p.reachedEnd = s.next, max(p.reachedEnd, s.next)
	if p.Cut {
		return p.loseMarkersIn(file, s)
	}
	p.recovered(s.base, s.next)
	if p.building == nil {
		base := file.in.base
		if base > s.base || len(p.outputs) > 0 && base < p.outputs[len(p.outputs)-1].entry.Next {
			base = s.base
			p.find(file.in.name, wholeFile, fmt.Sprintf("the name does not fit the offsets, which will start at %d", base))
		}
		if err := p.startOutput(file.in, base, indexes); err != nil {
			return err
		}
	}
	return file.batches(s.piece(), func(batch record.Batch, position int64) error {
		if err := p.addMarkers(batch.BaseOffset()); err != nil {
			return err
		}
		if !p.building.spans(batch) {
			sofar := p.building.indexer.Summary()
			p.find(file.in.name, position, "the segment outgrows its 32-bit indexes here; it will be split")
			p.finishOutput(true)
			base := batch.BaseOffset()
			if position == s.position {
				base = s.base
			} else if batch.Magic() != magicV2 {
				base = sofar.Next // a legacy wrapper does not state its first offset
			}
			if err := p.startOutput(file.in, base, segment.Files{}); err != nil {
				return err
			}
		}
		p.tracker.see(batch)
		p.keptUntil = batch.LastOffset() + 1
		if p.replacedByMarker(batch) {
			return p.addMarker()
		}
		p.open.Add(batch)
		added := s.piece()
		added.position, added.size = position, int64(len(batch))
		return p.building.add(batch, added)
	})
}

// startOutput begins a segment for an input's batches, unless the log has been cut.
func (p *planner) startOutput(in *input, base int64, found segment.Files) error {
	p.cutBefore(base)
	if p.Cut {
		return nil
	}
	if err := p.addMarkersApart(base); err != nil {
		return err
	}
	p.next, p.reachedEnd = max(p.next, base), max(p.reachedEnd, base)
	p.beginOutput(in, base, found)
	return nil
}

func (p *planner) beginOutput(in *input, base int64, found segment.Files) {
	if n := len(p.outputs); n > 0 && p.outputs[n-1].entry.Base == base {
		p.outputs = p.outputs[:n-1] // the previous output is empty, and would have the same name
	}
	p.building = &building{
		output:  &output{from: in, open: maps.Clone(p.open)},
		indexer: segment.NewIndexer(base, p.open), found: found, check: newIndexCheck(base, found),
		asStored: in.stored != nil && in.stored.Size == 0,
	}
}

// spans reports whether the segment's 32-bit indexes can take one more batch.
func (b *building) spans(batch record.Batch) bool {
	sofar := b.indexer.Summary()
	return batch.LastOffset()-sofar.Base <= segment.MaxSpan && sofar.Size <= segment.MaxSpan-int64(len(batch))
}

func (b *building) add(batch record.Batch, added piece) error {
	before := b.indexer.Summary()
	if err := b.indexer.Add(batch); err != nil {
		return fmt.Errorf("%s: byte %d: %w", b.from.name, added.position, err)
	}
	after := b.indexer.Summary()
	b.check.see(batch, &before, &after)
	if stored := b.from.stored; stored != nil && after.Size == stored.Size {
		b.asStored = stored.Holds(after)
	}
	if n := len(b.pieces) - 1; n >= 0 && b.pieces[n].joins(added) {
		b.pieces[n].size += added.size
	} else {
		b.pieces = append(b.pieces, added)
	}
	return nil
}

// finishOutput ends the segment being built, if any, and decides which of its files must be
// written. If the segment has been reported as damaged, its wrong indexes get no findings
// of their own.
func (p *planner) finishOutput(reported bool) {
	b := p.building
	if b == nil {
		return
	}
	p.building, p.outputs = nil, append(p.outputs, b.output)
	in, files := b.from, b.indexer.Files()
	b.entry = manifest.Describe(b.indexer, 0)
	b.inPlace = in.name == manifest.LogName(b.entry.Base) && in.kept == nil && b.entry.Size == in.fileSize &&
		(len(b.pieces) == 0 || len(b.pieces) == 1 && !b.pieces[0].changed()) && !in.mayBeUnsynced(b.entry.Size, p.mark)
	b.indexSizes = [...]int{len(files.Index), len(files.TimeIndex), len(files.TxnIndex)}

	wrong := b.check.wrongFiles(b.entry.Summary, files, in.later != nil)
	if in.tail && !p.mark.AtRest {
		wrong, b.newIndexes = nil, true // the segment being written has no valid index files
	}
	if !reported && b.inPlace {
		for _, ext := range wrong {
			p.find(segment.Name(in.base, ext), wholeFile, "the index is missing or wrong; it will be rebuilt")
		}
	}
	// The mark and the list hold checksums of an Indexer's bytes, so Kafka's true but different indexes will not do.
	same := b.found.Index != nil && b.found.TimeIndex != nil && bytes.Equal(b.found.Index, files.Index) && bytes.Equal(b.found.TimeIndex, files.TimeIndex)
	b.newIndexes = b.newIndexes || !b.inPlace || len(wrong) > 0 || p.needsMark && !same
}

// placeholder returns an empty segment, whose name alone marks an offset.
func placeholder(base int64, open segment.Transactions) *output {
	return &output{entry: manifest.Describe(segment.NewIndexer(base, open), 0), from: &input{}, open: open, newIndexes: true}
}
