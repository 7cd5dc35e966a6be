package partition

// The ledger is the writer's record of which segments make up the log. On disk that
// is the mark and the list of sealed segments, whose formats package manifest owns.
//
// Every change to the set of files takes the same steps:
//
//  1. Prepare: write and sync the new files and list entries. Nothing refers to them
//     yet, so after a crash or an error they are only leftovers.
//  2. Commit: write and sync the mark. From here on the change has happened.
//  3. Publish: show readers the new set of segments.
//  4. Carry out: rename, cut or remove old files. Where the files could otherwise be
//     misread, the mark has an intent until this is done, and Open finishes the work.
//
// The ledger's lock spans the first three, so that a roll and a cleaning can run side
// by side and readers still see their changes in the order of the commits.

import (
	"cmp"
	"path/filepath"

	"github.com/google/btree"

	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

type ledger struct {
	dir   *directory
	views *views

	// Open sets these.
	member *journal.Member // nil unless the log is in a Set; it hears of each mark
	logID  uint64          // the Set's for the log, which the next commit stores if the mark has none

	lock   iolock.Mutex // guards the rest
	file   *manifest.MarkWriter
	list   manifest.List
	sealed *btree.BTreeG[keyedSegment] // views get clones
}

func (g *ledger) open(layout *manifest.Layout) (err error) {
	g.list = layout.List
	g.add(layout.Sealed...)
	g.file, err = g.dir.EditMark(layout.Slots)
	return err
}

// join makes a log that has been recovered a member of its Set's journal.
func (g *ledger) join(j *journal.Journal, log journal.Log) {
	mark := g.file.Mark()
	g.logID = cmp.Or(mark.LogID, journal.NewID())
	g.member = j.Join(filepath.Base(g.dir.Path), log, mark, g.logID)
}

// mark returns the mark as last written.
func (g *ledger) mark() manifest.Mark {
	g.lock.Lock()
	defer g.lock.Unlock()
	return g.file.Mark()
}

// change takes the first three steps. prepare also edits the mark that is to be
// committed, and its error abandons the change. A failed commit ends writing.
func (g *ledger) change(prepare func(*manifest.Mark) error, publish func()) error {
	g.lock.Lock()
	defer g.lock.Unlock()
	mark := g.file.Mark()
	if err := prepare(&mark); err != nil {
		return err
	}
	if err := g.dir.failed(); err != nil {
		return err
	}
	mark.LogID = cmp.Or(mark.LogID, g.logID)
	if err := g.file.Commit(mark); err != nil {
		return g.dir.fail(err)
	}
	g.tellJournal()
	publish()
	return nil
}

// commit is a change to the mark alone.
func (g *ledger) commit(edit func(*manifest.Mark)) error {
	return g.change(func(mark *manifest.Mark) error {
		edit(mark)
		return nil
	}, func() {})
}

// advance moves the mark up to the part of the tail that was just synced. It does
// not sync the mark, which is therefore only a lower bound after a power cut.
func (g *ledger) advance(durable segment.Summary) error {
	g.lock.Lock()
	defer g.lock.Unlock()
	// A failed commit may have torn one of the mark's slots. Leave the other alone.
	if err := g.dir.failed(); err != nil {
		return err
	}
	if err := g.file.Advance(durable); err != nil {
		return g.dir.fail(err)
	}
	g.tellJournal()
	return nil
}

func (g *ledger) tellJournal() {
	if g.member != nil {
		g.member.NoteMark(g.file.Mark())
	}
}

// The methods below are for use within a change. Open and a truncation, beside
// which no other change can run, also use them without the lock.

// enlist appends entries to the segment list, and counts them in mark. Sync the
// directory next. Nothing has changed until that mark is committed.
func (g *ledger) enlist(mark *manifest.Mark, entries ...manifest.Segment) error {
	if g.list.Bloated(mark.Listed, g.sealed.Len()) {
		all := view{sealed: g.sealed}
		_ = g.list.Rewrite(mark.Listed, all.sealedBefore(noOffset)) // a list that stays long does no harm
	}
	if err := g.list.Append(mark.Listed, entries...); err != nil {
		return err
	}
	mark.Listed += int64(len(entries))
	g.dir.noteList()
	return nil
}

func (g *ledger) add(entries ...manifest.Segment) {
	for _, entry := range entries {
		g.put(&logSegment{Segment: entry})
	}
}

func (g *ledger) put(seg *logSegment) { g.sealed.ReplaceOrInsert(keyedSegment{seg.Base, seg}) }

// take removes and returns the sealed segments whose bases lie in [from, until).
func (g *ledger) take(from, until int64) []*logSegment {
	var taken []*logSegment
	g.sealed.AscendRange(keyedSegment{base: from}, keyedSegment{base: until}, func(s keyedSegment) bool {
		taken = append(taken, s.logSegment)
		return true
	})
	for _, seg := range taken {
		g.sealed.Delete(keyedSegment{base: seg.Base})
		g.dir.usage.forgetIndexes(seg.Base)
	}
	return taken
}

// publish shows readers the ledger's start and sealed segments, together with any
// edits to the rest of the view. It returns the view that they saw before.
func (g *ledger) publish(edits ...func(*view)) view {
	start, sealed := g.file.Mark().Start, g.sealed.Clone()
	return g.views.change(func(v *view) {
		v.start, v.sealed = start, sealed
		for _, edit := range edits {
			edit(v)
		}
	})
}
