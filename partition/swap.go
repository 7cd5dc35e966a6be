package partition

import (
	"errors"

	"github.com/kauri/kauri/internal/state"
	"github.com/kauri/kauri/segment"
)

// swap puts a synced .cleaned file, whose batches are in x, in place of the
// sealed segments from its base up to until. It also records that compaction
// has seen every key below cleaned. The caller holds the upkeep lock, and leaves
// the file to swap whatever the outcome.
func (l *Log) swap(x *segment.Indexer, until, cleaned int64) error {
	entry := state.Describe(x, until)
	name := segment.Name(entry.Base, state.CleanedExt)
	added, replaced, err := l.commitSwap(entry, cleaned)
	if err != nil {
		if l.failed() == nil { // otherwise the mark may name the file
			err = errors.Join(err, l.dir.Remove(name))
		}
		return err
	}

	// Until the rename the name holds the old batches, so added stays locked.
	for _, p := range replaced {
		l.retire(p)
	}
	if err = l.placeCleaned(entry.Base, name); err == nil {
		l.writeIndexes(x)
	} else {
		added.name, err = name, l.fail(err)
	}
	added.load.Unlock()
	if err != nil {
		return err
	}

	for _, p := range replaced[1:] {
		if err := l.dir.RemoveSegment(p.Base); err != nil {
			return l.fail(err)
		}
	}
	if err := l.syncDir(); err != nil {
		return err
	}
	l.ledger.mu.Lock()
	defer l.ledger.mu.Unlock()
	mark := l.ledger.mark.Mark()
	mark.Intent, mark.Target = state.None, 0
	return l.commit(mark)
}

// commitSwap publishes the new part with its load lock held.
func (l *Log) commitSwap(entry state.Segment, cleaned int64) (added *part, replaced []*part, err error) {
	l.ledger.mu.Lock()
	defer l.ledger.mu.Unlock()
	mark := l.ledger.mark.Mark()
	if err := l.enlist(&mark, entry); err != nil {
		return nil, nil, err
	}
	if err := l.syncDir(); err != nil {
		return nil, nil, err
	}
	mark.Intent, mark.Target, mark.Cleaned = state.Swap, entry.Base, max(mark.Cleaned, cleaned)
	if err := l.commit(mark); err != nil {
		return nil, nil, err
	}
	replaced = l.ledger.take(entry.Base, entry.Until)
	added = l.ledger.add(entry)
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
