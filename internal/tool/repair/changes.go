package repair

import (
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// listChanges turns the outputs into what happens to each file. Every segment and index is
// removed unless an output keeps or replaces it.
func (p *planner) listChanges() error {
	if p.Sound() {
		return nil
	}
	const gone = -1
	sizes := map[string]int64{} // of each file that changes
	for _, name := range p.names {
		_, ext, _ := segment.ParseName(name)
		switch ext {
		case segment.LogExt, segment.IndexExt, segment.TimeIndexExt, segment.TxnIndexExt, manifest.CleanedExt:
			sizes[name] = gone
		}
	}
	for _, out := range p.outputs {
		log := manifest.LogName(out.entry.Base)
		sizes[log] = out.entry.Size
		if out.inPlace {
			delete(sizes, log)
		}
		for i, name := range manifest.IndexNames(out.entry.Base) {
			if !out.newIndexes {
				delete(sizes, name)
			} else if out.indexSizes[i] > 0 || !strings.HasSuffix(name, segment.TxnIndexExt) {
				sizes[name] = int64(out.indexSizes[i])
			}
		}
	}

	obsolete, err := p.planSideFiles()
	if err != nil {
		return err
	}
	for _, name := range obsolete {
		sizes[name] = gone
	}
	for name, data := range p.sideFiles {
		sizes[name] = int64(len(data))
	}
	if p.createsAside() {
		sizes[p.SetAside] = p.stranded.size()
	}
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		change := Change{File: name, Action: Create, NewBytes: max(sizes[name], 0)}
		if p.has(name) {
			info, err := p.dir.FS.Stat(p.dir.File(name))
			if err != nil {
				return err
			}
			change.Action, change.OldBytes = Replace, info.Size
			if sizes[name] == gone {
				change.Action = Remove
			}
		} else if sizes[name] == gone {
			continue
		}
		p.Changes = append(p.Changes, change)
	}
	return nil
}

// planSideFiles fills in p.sideFiles. It returns the names of the side files whose old
// contents must go, whether or not they get new ones.
func (p *planner) planSideFiles() (obsolete []string, err error) {
	intactBelow := p.End
	if len(p.Lost) > 0 {
		intactBelow = p.Lost[0].First
	}
	obsolete = kafkadir.SnapshotsAbove(p.names, intactBelow)
	if len(obsolete) > 0 && len(obsolete) == len(kafkadir.Snapshots(p.names)) {
		// After a clean shutdown Kafka takes a log without snapshots to have no producers,
		// and so would forget open transactions and store retried batches twice. An empty
		// snapshot at the start makes it read the log instead.
		p.sideFiles[segment.Name(p.outputs[0].entry.Base, kafkadir.SnapshotExt)] = kafkadir.EncodeSnapshot(nil)
	}
	obsolete = append(obsolete, manifest.CutName, manifest.ListName)

	// A leader epoch may start at the log end offset, unless it began with records that were cut.
	epochsEnd := p.End
	if p.Cut {
		epochsEnd = p.cutAt
	} else if p.mark.Intent != manifest.Cut && p.End < math.MaxInt64 {
		epochsEnd++
	}
	if p.mark.Intent == manifest.Reset {
		epochsEnd, obsolete = 0, append(obsolete, kafkadir.SnapshotsAbove(p.names, 0)...)
	}
	epochs, stale, err := kafkadir.EpochsBelow(p.dir, epochsEnd)
	if stale {
		obsolete = append(obsolete, kafkadir.EpochsName)
	}
	if stale && epochs != nil {
		p.sideFiles[kafkadir.EpochsName] = epochs
	}
	if p.needsMark { // a mark would only go stale in a directory that is Kafka's
		p.planMark()
	}
	return obsolete, err
}

// planMark encodes a mark at rest and a segment list for the outputs. The mark has no log id
// and no dependence, so nothing that a Set knew of the log applies any longer.
func (p *planner) planMark() {
	entries := make([]manifest.Segment, len(p.outputs))
	for i, out := range p.outputs {
		entries[i] = out.entry
	}
	sealed, tail := entries[:len(entries)-1], entries[len(entries)-1]
	mark := manifest.Mark{
		Start: p.Start, First: entries[0].Base, Listed: p.mark.Listed + int64(len(sealed)), Tail: tail, AtRest: true,
		Cleaned: min(p.mark.Cleaned, p.End), Cuts: p.mark.Cuts, LastCut: p.mark.LastCut,
	}
	if p.Cut {
		mark.Cuts, mark.LastCut = mark.Cuts+1, p.cutAt
		mark.Cleaned = min(mark.Cleaned, p.cutAt)
	}
	p.sideFiles[manifest.MarkName] = manifest.EncodeMark(mark)
	if mark.Listed > 0 {
		p.sideFiles[manifest.ListName] = manifest.EncodeList(mark.Listed, sealed)
	}
}
