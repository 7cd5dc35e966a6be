package repair

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// gather lists the segments to examine: those that the mark and the segment list name, and
// any other .log file whose removal is not committed. It reads the side files again, since
// the layout ignores all of them if one is damaged.
func (p *planner) gather(layout *manifest.Layout) error {
	sealed, err := p.readSideFiles()
	if err != nil {
		return err
	}
	if p.epochs, _, err = kafkadir.ReadEpochs(p.dir); err != nil {
		return err
	}
	if len(p.logs) == 0 && !p.needsMark {
		return fmt.Errorf("%s holds no segments; give one partition's directory", p.dir.Path)
	}
	byBase := map[int64]*input{}
	for i := range sealed {
		byBase[sealed[i].Base] = &input{stored: &sealed[i]}
	}
	if p.marked {
		byBase[p.mark.Tail.Base] = &input{stored: &p.mark.Tail, tail: true}
	}
	for _, name := range p.names {
		base, ext, _ := segment.ParseName(name)
		switch {
		case ext == kafkadir.SnapshotExt:
			p.snapshot = base
		case ext == segment.LogExt && byBase[base] == nil && !p.dropped(layout, base):
			byBase[base] = &input{}
		}
	}
	for _, base := range slices.Sorted(maps.Keys(byBase)) {
		in := byBase[base]
		in.base, in.name = base, manifest.LogName(base)
		if cleaned := segment.Name(base, manifest.CleanedExt); p.mark.Stages(base) && p.has(cleaned) {
			in.name = cleaned
		}
		in.fileSize, in.missing = p.logs[in.name], !p.has(in.name)
		in.size = in.fileSize
		p.inputs = append(p.inputs, in)
	}
	for i := len(p.inputs) - 2; i >= 0; i-- {
		in, next := p.inputs[i], p.inputs[i+1]
		in.later = next
		if next.missing {
			in.later, in.merged = next.later, p.goneWhole(next)
		}
	}
	p.replayJournal()
	return p.takeIntent()
}

func (p *planner) readSideFiles() ([]manifest.Segment, error) {
	const consequence = "; without it, a start offset inside the first segment and segments missing whole go unnoticed"
	slots, err := p.dir.ReadMark()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		p.needsMark = p.has(manifest.ListName)
		if p.needsMark {
			p.find(manifest.MarkName, wholeFile, "the mark is missing"+consequence)
		}
		return nil, nil
	case damage(err) != "":
		p.needsMark = true
		p.find(manifest.MarkName, wholeFile, damage(err)+consequence)
		return nil, nil
	case err != nil:
		return nil, err
	}
	p.needsMark, p.marked, p.mark = true, true, slots.Mark
	p.Start, p.next = p.mark.Start, p.mark.First

	_, sealed, err := p.dir.ReadList(p.mark)
	if damage(err) == "" {
		return sealed, err
	}
	p.listLost = true
	p.find(manifest.ListName, wholeFile, damage(err)+"; without it, a segment missing whole looks like a gap left by compaction")
	return sealed, nil
}

// dropped reports whether the mark has committed a segment's removal.
func (p *planner) dropped(layout *manifest.Layout, base int64) bool {
	if layout.Marked {
		return slices.Contains(layout.Leftovers, manifest.LogName(base))
	}
	return p.marked && p.mark.Drops(base)
}

// goneWhole reports whether a segment is missing along with its indexes, as after Kafka deletes it.
func (p *planner) goneWhole(in *input) bool {
	return in.missing && !p.has(segment.Name(in.base, segment.IndexExt)) && !p.has(segment.Name(in.base, segment.TimeIndexExt))
}

// takeIntent makes the last input look as it will once the mark's committed
// change is carried out.
func (p *planner) takeIntent() error {
	switch p.mark.Intent {
	case manifest.None:
		return nil
	case manifest.Swap:
		p.find(manifest.MarkName, wholeFile, "a compaction was interrupted; it will be finished")
		return nil
	case manifest.Install:
		p.find(manifest.MarkName, wholeFile, "a backup was interrupted; it will be finished")
		return nil
	case manifest.Cut, manifest.Reset:
	}
	p.find(manifest.MarkName, wholeFile, fmt.Sprintf("a change that ends the log at offset %d was interrupted; it will be finished", p.mark.Target))
	tail := p.inputs[len(p.inputs)-1]
	p.reachedEnd = p.mark.Target
	kept, err := p.dir.ReadCut(p.mark)
	if damage(err) != "" {
		p.find(manifest.CutName, wholeFile, damage(err))
		kept, err = p.cutAgain(tail)
		p.keptBatchLost = kept == nil
	}
	tail.kept, tail.size = kept, min(tail.fileSize, p.mark.Tail.Size)+int64(len(kept))
	if tail.missing || tail.fileSize < p.mark.Tail.Size {
		// The file may end inside a batch, and the kept batch must not be read as the rest of that.
		tail.kept, tail.size, p.keptBatchLost = nil, tail.fileSize, p.mark.KeptSum != 0
	}
	return err
}

// cutAgain rebuilds a lost cut file's batch from the segment, or returns nil. The segment
// still holds the original batch or already the shortened one, unless the crash tore the
// overwrite.
func (p *planner) cutAgain(tail *input) (record.Batch, error) {
	if tail.fileSize <= p.mark.Tail.Size {
		return nil, nil
	}
	file, err := tail.open(p.dir)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	r := segment.NewReader(file.source(largestBatch))
	defer r.Release()
	r.MoveTo(p.mark.Tail.Size, p.mark.Tail.Next)
	batch, err := r.Next()
	if err == nil && batch.BaseOffset() < p.mark.Target {
		below := func(r *record.Record) bool { return r.Offset < p.mark.Target }
		batch, _, err = batch.Rewrite(nil, largestBatch, record.Rewrite{Keep: below, End: p.mark.Target})
		if err == nil {
			return batch, nil
		}
	}
	if errors.Is(err, record.ErrCorrupt) {
		err = nil
	}
	return nil, err
}
