package partition

import (
	"errors"
	"sync"

	"github.com/google/btree"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// ledger is the writer's record of which segments make up the log. A change
// holds mu from its commit until its view is published.
type ledger struct {
	mu     sync.Mutex
	mark   *manifest.MarkWriter
	list   manifest.List
	sealed *btree.BTreeG[placed] // readers get clones
}

// commit is the commit point of every change to the set of files.
func (l *Log) commit(mark manifest.Mark) error {
	if err := l.failed(); err != nil {
		return err
	}
	if err := l.ledger.mark.Commit(mark); err != nil {
		return l.fail(err)
	}
	return nil
}

// advance moves the mark up to what was just synced.
func (l *Log) advance(durable *segment.Summary, now bool) error {
	l.ledger.mu.Lock()
	defer l.ledger.mu.Unlock()
	// A failed commit may have left the other slot torn.
	if err := l.failed(); err != nil {
		return err
	}
	if now {
		mark := l.ledger.mark.Mark()
		mark.Tail = manifest.Segment{Summary: *durable}
		return l.commit(mark)
	}
	if err := l.ledger.mark.Advance(*durable); err != nil {
		return l.fail(err)
	}
	return nil
}

// enlist adds entries to the segment list, and counts them in mark. Sync the
// directory next. Nothing has changed until that mark is committed.
func (l *Log) enlist(mark *manifest.Mark, entries ...manifest.Segment) error {
	ledger := &l.ledger
	if ledger.list.Bloated(mark.Listed, ledger.sealed.Len()) {
		all := view{sealed: ledger.sealed}
		_ = ledger.list.Rewrite(mark.Listed, all.sealedBefore(noOffset)) // a list that stays long does no harm
	}
	if err := ledger.list.Append(mark.Listed, entries...); err != nil {
		return err
	}
	mark.Listed += int64(len(entries))
	return nil
}

// failIfUnsure makes err final if it comes from a sync of the directory.
func (l *Log) failIfUnsure(err error) error {
	if errors.Is(err, manifest.ErrUnsure) {
		return l.fail(err)
	}
	return err
}

func (g *ledger) add(entry manifest.Segment) *part {
	p := &part{Segment: entry}
	g.sealed.ReplaceOrInsert(placed{entry.Base, p})
	return p
}

// take removes the sealed segments whose bases lie in [from, until).
func (g *ledger) take(from, until int64) []*part {
	var taken []*part
	g.sealed.AscendRange(placed{base: from}, placed{base: until}, func(p placed) bool {
		taken = append(taken, p.part)
		return true
	})
	for _, p := range taken {
		g.sealed.Delete(placed{base: p.Base})
	}
	return taken
}
