package repair

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"

	"github.com/kauri/kauri/internal/state"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// output is a segment of the repaired log.
type output struct {
	entry  state.Segment
	from   *input // nil for one that only holds a place
	pieces []piece
	open   segment.Transactions // at its start

	inPlace    bool // the file is already right
	newIndexes bool
	indexSizes [3]int64 // in the order of namedIndexes
}

// piece is whole batches of an input that lie together.
type piece struct {
	position, size int64
	mended         bool // it is one batch, to be stamped with base
	base           int64
}

// building is the output that batches are being added to.
type building struct {
	*output
	indexer  *segment.Indexer
	found    segment.Files
	check    *indexCheck
	asStored bool // at the stored size, it had the stored batches
}

// batches calls visit with each batch of a piece and its position.
func (c content) batches(r *segment.Reader, of piece, visit func(record.Batch, int64) error) error {
	if of.mended {
		batch, err := c.read(of.position, of.size)
		if err != nil {
			return err
		}
		stamp(batch, of.base)
		if record.Batch(batch).CheckCRC() != nil {
			return c.changed()
		}
		return visit(batch, of.position)
	}
	for r.MoveTo(of.position, 0); r.Position() < of.position+of.size; {
		position := r.Position()
		batch, err := r.Next()
		if damage(err) != "" || errors.Is(err, io.EOF) {
			return c.changed()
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

func (c content) changed() error {
	return fmt.Errorf("%s read differently the second time; another program is writing to it, or the disk is failing", c.in.name)
}

func (s *stretch) piece() piece {
	return piece{position: s.position, size: s.size, mended: s.mended != "", base: s.base}
}

// keep adds a sound run to the repaired log, unless that has been cut.
func (p *planner) keep(file content, s *stretch, indexes segment.Files) error {
	p.cutBefore(s.base)
	p.next, p.end = s.next, max(p.end, s.next)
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
		p.startOutput(file.in, base, indexes)
	}
	r := file.reader(largestBatch)
	defer r.Release()
	return file.batches(r, s.piece(), func(batch record.Batch, position int64) error {
		added := piece{position: position, size: int64(len(batch)), mended: s.mended != "", base: s.base}
		if sofar := p.building.indexer.Summary(); batch.LastOffset()-sofar.Base > segment.MaxSpan || sofar.Size > segment.MaxSpan-added.size {
			p.find(file.in.name, position, "the segment outgrows its 32-bit indexes here; it will be split")
			p.finishOutput(true)
			base := batch.BaseOffset()
			if position == s.position {
				base = s.base
			} else if batch.Magic() != magicV2 {
				base = sofar.Next // a legacy wrapper does not state its first offset
			}
			p.startOutput(file.in, base, segment.Files{})
		}
		p.track(batch)
		return p.building.add(batch, added)
	})
}

func (p *planner) startOutput(in *input, base int64, found segment.Files) {
	if p.cutBefore(base); p.Cut {
		return
	}
	if n := len(p.outputs); n > 0 && p.outputs[n-1].entry.Base == base {
		p.outputs = p.outputs[:n-1] // it is empty
	}
	p.next, p.end = max(p.next, base), max(p.end, base)
	p.building = &building{
		output:  &output{from: in, open: maps.Clone(p.open)},
		indexer: segment.NewIndexer(base, p.open), found: found, check: newIndexCheck(base, found),
		asStored: in.stored != nil && in.stored.Size == 0,
	}
}

func (b *building) add(batch record.Batch, added piece) error {
	before := b.indexer.Summary()
	if err := b.indexer.Add(batch); err != nil {
		return fmt.Errorf("%s: byte %d: %w", b.from.name, added.position, err)
	}
	after := b.indexer.Summary()
	b.check.see(batch, &before, &after)
	if stored := b.from.stored; stored != nil && after.Size == stored.Size {
		b.asStored = after.SameBatches(stored.Summary)
	}
	if n := len(b.pieces) - 1; n >= 0 && !added.mended && !b.pieces[n].mended && b.pieces[n].position+b.pieces[n].size == added.position {
		b.pieces[n].size += added.size
	} else {
		b.pieces = append(b.pieces, added)
	}
	return nil
}

// finishOutput ends the segment being built, if any. Wrong indexes are no news
// in one that has been reported.
func (p *planner) finishOutput(reported bool) {
	b := p.building
	if b == nil {
		return
	}
	p.building, p.outputs = nil, append(p.outputs, b.output)
	in, files := b.from, b.indexer.Files()
	b.entry = state.Describe(b.indexer, 0)
	b.inPlace = in.name == segment.Name(b.entry.Base, segment.LogExt) && in.kept == nil && b.entry.Size == in.fileSize &&
		(len(b.pieces) == 0 || len(b.pieces) == 1 && !b.pieces[0].mended)
	for i, f := range namedIndexes(b.entry.Base, &files) {
		b.indexSizes[i] = int64(len(*f.data))
	}

	wrong := b.check.wrongFiles(b.entry.Summary, files, in.later != nil)
	if in.tail && !p.mark.AtRest {
		wrong, b.newIndexes = nil, true // a writer brings these up to date only when it stops
	}
	if !reported && b.inPlace {
		for _, ext := range wrong {
			p.find(segment.Name(in.base, ext), wholeFile, "the index is missing or wrong; it will be rebuilt")
		}
	}
	// A mark vouches only for the very bytes that an Indexer makes.
	same := b.found.Index != nil && b.found.TimeIndex != nil && bytes.Equal(b.found.Index, files.Index) && bytes.Equal(b.found.TimeIndex, files.TimeIndex)
	b.newIndexes = b.newIndexes || !b.inPlace || len(wrong) > 0 || p.ours && !same
}

func placeholder(base int64, open segment.Transactions) *output {
	return &output{entry: state.Describe(segment.NewIndexer(base, open), 0), open: open, newIndexes: true}
}
