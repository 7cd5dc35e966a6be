package partition

import (
	"errors"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// A swap puts compaction's output, a synced .cleaned file, in place of the sealed
// segments whose offsets it covers. It takes the [ledger]'s four steps. To carry it out
// is to rename the output over the first of those segments, and to remove the others.
type swap struct {
	log     *Log
	added   *logSegment      // the output, under its .cleaned name until the rename
	indexer *segment.Indexer // of the output
	cleaned int64            // compaction has seen every key below this offset
	dropped int64            // records

	replaced []*logSegment // nil until the commit
}

// run owns the output whatever the outcome. The caller holds the upkeep lock.
func (s *swap) run() error {
	l := s.log
	err := s.commitAndRename()
	switch {
	case err == nil:
		return l.upkeep.carryOut(s.finish)
	case s.replaced != nil:
		return l.upkeep.leaveUnfinished(s.finish, err)
	case l.dir.failed() != nil:
		return err // the mark may name the output, so it stays
	}
	return errors.Join(err, l.dir.Remove(s.added.name))
}

// commitAndRename keeps readers out of the new segment until it has its name and its
// index files. Before that they would have to build its indexes for themselves.
func (s *swap) commitAndRename() error {
	s.added.load.Lock() // before the ledger's lock, which is safe while no view has the segment
	defer s.added.load.Unlock()
	l, entry := s.log, s.added.Segment
	err := l.ledger.change(func(mark *manifest.Mark) error {
		if err := l.ledger.enlist(mark, entry); err != nil {
			return err
		}
		mark.Intent, mark.Target, mark.Cleaned = manifest.Swap, entry.Base, max(mark.Cleaned, s.cleaned)
		return l.dir.syncDir()
	}, func() {
		s.replaced = l.ledger.take(entry.Base, entry.Until)
		l.ledger.put(s.added)
		l.ledger.publish()
	})
	if err != nil {
		return err
	}
	l.cleaner.holds.dropped.Add(s.dropped)
	for _, seg := range s.replaced {
		l.views.cache.retire(seg)
	}
	return s.rename()
}

// rename does nothing the second time. The caller holds the new segment's load lock.
func (s *swap) rename() error {
	if s.added.name == "" {
		return nil
	}
	if err := s.log.dir.placeCleaned(s.added.Base, s.added.name); err != nil {
		return err
	}
	s.added.name = ""
	s.log.dir.saveIndexes(s.indexer)
	return nil
}

// finish carries out whatever is left of a committed swap.
func (s *swap) finish() error {
	s.added.load.Lock()
	err := s.rename()
	s.added.load.Unlock()
	if err != nil {
		return err
	}
	if v := s.log.views.load(); s.added.Base <= v.start {
		s.log.dir.noteStart(&v)
	}
	for _, seg := range s.replaced[1:] {
		if err := s.log.dir.RemoveSegment(seg.Base); err != nil {
			return err
		}
	}
	if err := s.log.dir.syncDir(); err != nil {
		return err
	}
	return s.log.ledger.commit(func(mark *manifest.Mark) { mark.Intent, mark.Target = manifest.None, 0 })
}

// placeCleaned gives the file that holds a swapped segment its final name.
func (d *directory) placeCleaned(base int64, name string) error {
	final := manifest.LogName(base)
	if name == final {
		return nil
	}
	// Kafka would trust the old indexes beside the new file.
	if err := d.RemoveIndexes(base); err != nil {
		return err
	}
	return d.FS.Rename(d.File(name), d.File(final))
}
