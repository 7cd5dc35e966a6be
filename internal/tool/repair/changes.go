package repair

import (
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// listChanges turns the outputs into what happens to each file.
func (p *planner) listChanges() error {
	if p.Sound() {
		return nil
	}
	const gone = -1
	sizes := map[string]int64{} // of each file that changes
	for _, name := range p.names {
		switch _, ext, _ := segment.ParseName(name); ext {
		case segment.LogExt, segment.IndexExt, segment.TimeIndexExt, segment.TxnIndexExt, manifest.CleanedExt:
			sizes[name] = gone
		}
	}
	for _, out := range p.outputs {
		log := segment.Name(out.entry.Base, segment.LogExt)
		if sizes[log] = out.entry.Size; out.inPlace {
			delete(sizes, log)
		}
		for i, f := range namedIndexes(out.entry.Base, &segment.Files{}) {
			if !out.newIndexes {
				delete(sizes, f.name)
			} else if out.indexSizes[i] > 0 || !strings.HasSuffix(f.name, segment.TxnIndexExt) {
				sizes[f.name] = out.indexSizes[i]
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
	for name, data := range p.small {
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
			if change.Action, change.OldBytes = Replace, info.Size; sizes[name] == gone {
				change.Action = Remove
			}
		} else if sizes[name] == gone {
			continue
		}
		p.Changes = append(p.Changes, change)
	}
	return nil
}

// planSideFiles fills in p.small, and returns the files that go unless it has them.
func (p *planner) planSideFiles() (obsolete []string, err error) {
	intactBelow := p.End
	if len(p.Lost) > 0 {
		intactBelow = p.Lost[0].First
	}
	obsolete = kafkadir.SnapshotsAbove(p.names, intactBelow)
	if len(obsolete) > 0 && len(obsolete) == len(kafkadir.Snapshots(p.names)) {
		if err := p.planEmptySnapshot(); err != nil {
			return nil, err
		}
	}
	obsolete = append(obsolete, manifest.CutName, manifest.ListName)

	// An epoch may start at the end, unless it began with records that were cut.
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
		p.small[kafkadir.EpochsName] = epochs
	}
	if err != nil || !p.ours {
		return obsolete, err // a mark would only go stale in a directory that is Kafka's
	}
	return obsolete, p.planMark()
}

// planEmptySnapshot is for a log that loses all its producer snapshots. After a clean
// shutdown Kafka takes a log without any to have no producers, and so would forget open
// transactions and store retried batches twice. Any snapshot makes it read the log instead.
func (p *planner) planEmptySnapshot() (err error) {
	first := p.outputs[0].entry.Base
	name := segment.Name(first, kafkadir.SnapshotExt)
	scratch := manifest.Dir{FS: vfs.NewMemory(), Path: "/"}
	if err := kafkadir.WriteSnapshot(scratch, first, nil); err != nil {
		return err
	}
	p.small[name], err = scratch.Read(name, math.MaxInt64)
	return err
}

// planMark has package state write the mark and the list, into memory.
func (p *planner) planMark() error {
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

	scratch := manifest.Dir{FS: vfs.NewMemory(), Path: "/"}
	list, _, err := scratch.ReadList(manifest.Mark{})
	if err == nil && mark.Listed > 0 {
		err = list.Rewrite(mark.Listed, sealed)
	}
	if err == nil && mark.Listed > 0 {
		p.small[manifest.ListName], err = scratch.Read(manifest.ListName, math.MaxInt64)
	}
	if err == nil {
		_, err = scratch.CreateMark(mark)
	}
	if err == nil {
		p.small[manifest.MarkName], err = scratch.Read(manifest.MarkName, math.MaxInt64)
	}
	return err
}
