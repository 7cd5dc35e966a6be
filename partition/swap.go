package partition

import (
	"errors"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// swap puts a synced .cleaned file, whose batches are in x, in place of the
// sealed segments from its base up to until. It also records that compaction
// has seen every key below cleaned, and dropped so many records. The caller holds
// the upkeep lock, and leaves the file to swap whatever the outcome.
func (l *Log) swap(x *segment.Indexer, until, cleaned, dropped int64) error {
	entry := manifest.Describe(x, until)
	name := segment.Name(entry.Base, manifest.CleanedExt)
	added, replaced, err := l.commitSwap(entry, cleaned)
	if err != nil {
		if l.failed() == nil { // otherwise the mark may name the file
			err = errors.Join(err, l.dir.Remove(name))
		}
		return err
	}

	l.counters.compactedRecords.Add(dropped)

	// Until the rename the usual name holds the old batches. Readers would have to
	// index the output for themselves, so added stays locked.
	for _, p := range replaced {
		l.retire(p)
	}
	err = l.placeSwapped(added, x)
	added.load.Unlock()
	finish := func() error { return l.finishSwap(added, x, replaced[1:]) }
	if err != nil {
		return l.leaveUnfinished(finish, err)
	}
	return l.carryOut(finish)
}

// placeSwapped renames a swapped part's file, unless that is done, and writes its
// indexes. The caller holds its load lock.
func (l *Log) placeSwapped(p *part, x *segment.Indexer) error {
	if p.name == "" {
		return nil
	}
	if err := l.placeCleaned(p.Base, p.name); err != nil {
		return err
	}
	p.name = ""
	l.writeIndexes(x)
	return nil
}

// finishSwap carries out a committed Swap. merged are the segments after the
// first that added replaces.
func (l *Log) finishSwap(added *part, x *segment.Indexer, merged []*part) error {
	added.load.Lock()
	err := l.placeSwapped(added, x)
	added.load.Unlock()
	if err != nil {
		return err
	}
	for _, p := range merged {
		if err := l.dir.RemoveSegment(p.Base); err != nil {
			return err
		}
	}
	if err := l.syncDir(); err != nil {
		return err
	}
	l.ledger.mu.Lock()
	defer l.ledger.mu.Unlock()
	mark := l.ledger.mark.Mark()
	mark.Intent, mark.Target = manifest.None, 0
	return l.commit(mark)
}

// commitSwap publishes the new part with its load lock held.
func (l *Log) commitSwap(entry manifest.Segment, cleaned int64) (added *part, replaced []*part, err error) {
	l.ledger.mu.Lock()
	defer l.ledger.mu.Unlock()
	mark := l.ledger.mark.Mark()
	if err := l.enlist(&mark, entry); err != nil {
		return nil, nil, err
	}
	if err := l.syncDir(); err != nil {
		return nil, nil, err
	}
	mark.Intent, mark.Target, mark.Cleaned = manifest.Swap, entry.Base, max(mark.Cleaned, cleaned)
	if err := l.commit(mark); err != nil {
		return nil, nil, err
	}
	replaced = l.ledger.take(entry.Base, entry.Until)
	added = l.ledger.add(entry)
	added.name = segment.Name(entry.Base, manifest.CleanedExt)
	added.load.Lock()
	l.views.change(func(v *view) { v.sealed = l.ledger.sealed.Clone() })
	return added, replaced, nil
}

// placeCleaned gives the file that holds a swapped segment its final name.
func (l *Log) placeCleaned(base int64, name string) error {
	final := segment.Name(base, segment.LogExt)
	if name == final {
		return nil
	}
	// Kafka would trust the old indexes beside the new file.
	if err := l.dir.RemoveIndexes(base); err != nil {
		return err
	}
	return l.dir.FS.Rename(l.dir.File(name), l.dir.File(final))
}
