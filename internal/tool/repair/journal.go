package repair

import (
	"fmt"

	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// A log in a Set may have records that are only in the Set's journal, and the Set knows how far
// the log had come. A repair reads the last segment with the journal's copies laid over it, and
// never writes to the journal. The new mark names neither a dependence nor a log id, so the Set
// takes the directory for a log that it has not met, and replays nothing into it.
//
// The journal counts bytes and not offsets. So if the log's end is gone, nobody can tell how many
// records were there: [Report.MayBeLostFrom] gives only the first.

// setEvidence is what a log's Set has to say of it.
type setEvidence struct {
	layout *manifest.Layout
	owed   journal.Owed
	fault  string // why the journal cannot give all that the log needs, or ""
}

func readSetEvidence(layout *manifest.Layout) (setEvidence, error) {
	finder := journal.Finder{ForWriting: true}
	owed, err := finder.Owed(layout)
	if fault := damage(err); fault != "" {
		return setEvidence{layout, owed, fault}, nil
	}
	return setEvidence{layout: layout, owed: owed}, err
}

// replayJournal makes the last input look as it will with the journal's copies.
func (p *planner) replayJournal() {
	switch {
	case p.set.fault != "":
		p.needsMark = true
		p.find(manifest.MarkName, wholeFile, p.set.fault)
	case p.mark.DependsOnJournal():
		p.find(manifest.MarkName, wholeFile, "the log was not closed, and depends on its Set's journal; it will get its records from there, and be whole by itself")
	}
	if len(p.inputs) == 0 {
		return
	}
	last := p.inputs[len(p.inputs)-1]
	last.durable = p.set.owed.DurableSize(p.set.layout)
	if !p.set.owed.HasBytes() {
		return
	}
	if last.missing {
		p.find(last.name, wholeFile, "the segment is missing; it will be made again from what the journal has of it")
	}
	last.owed, last.size, last.missing = p.set.owed, p.set.owed.Size(last.size), false
	p.replayed = last
}

// checkEnd notes whether acknowledged records may have followed the last that are accounted for.
// It runs once every input has been examined.
func (p *planner) checkEnd() {
	if short := p.shortOfSet(); !short && p.set.fault == "" {
		return
	}
	from := max(p.reachedEnd, p.Start)
	p.MayBeLostFrom = &from
	p.tracker.loseEnd(from)
}

// shortOfSet reports a log that ends before the place at which its Set has seen it.
func (p *planner) shortOfSet() bool {
	if len(p.inputs) == 0 {
		return false
	}
	last := p.inputs[len(p.inputs)-1]
	reached := segment.Summary{Base: last.base, Size: last.soundSize}
	if last.stored != nil { // whose offsets are known, even if its batches are lost
		reached.Size = max(reached.Size, last.stored.Size)
	}
	fault := damage(p.set.owed.Check(p.set.layout, reached))
	if fault != "" {
		p.find(last.name, reached.Size, fmt.Sprintf("%s; the Set will take the log as the repair leaves it", fault))
	}
	return fault != ""
}
