package partition

// The tail is the last segment, which Kafka calls the active one. It has two states.
//
// At rest it is like a sealed segment: trimmed to its last batch, synced, closed, and
// with its indexes on disk. Open and Close leave it so, and a log that is only read
// holds no file open for writing. The exception is [Log.resumesAwake].
//
// The first append wakes it. It then has an open file, which may end in zeros or a
// torn write, and its indexes are in memory only, so that none on disk is ever stale.
// Before the first byte is appended, the mark says durably that the tail is not at
// rest. That is how recovery tells a torn write of ours from another program's bytes.
//
// The tail has no lock. The flusher may append to it, and only a caller that has
// paused the queue may change its state.

import (
	"errors"
	"sync/atomic"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/store/mapped"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

type tail struct {
	dir      *directory
	ledger   *ledger
	views    *views
	syncer   *syncer
	cleaning *schedule
	onAppend func(end int64) // may be nil

	// While at rest.
	resting  manifest.Segment
	stranded *stranded // bytes behind the last batch that a full disk has kept there

	// While awake.
	file    vfs.File
	indexer *segment.Indexer
	writer  *segment.Writer
	durable int64 // the position up to which the file or the journal has been synced

	rolls     atomic.Int64
	tornBytes int64 // [Stats.TornBytes]
}

func (t *tail) awake() bool { return t.writer != nil }

func (t *tail) summary() segment.Summary {
	if t.awake() {
		return t.indexer.Summary()
	}
	return t.resting.Summary
}

func (t *tail) open(file vfs.File, x *segment.Indexer) {
	t.file, t.indexer, t.writer = file, x, segment.NewWriter(file, x)
	t.durable = x.Summary().Size
}

func (t *tail) close() error {
	if !t.awake() {
		return nil
	}
	file := t.file
	t.file, t.indexer, t.writer = nil, nil, nil
	t.dir.usage.tailClaim.Store(0)
	return t.syncer.takeOver(file.Close)
}

// makeDurable is the step after which w, which is all that has been written, survives a power cut
// and may be acknowledged. bytes are the last of w, or nil if the journal is not to have them.
// syncing is called if the segment is about to be synced, after which the tail may be appended
// to again. Any error ends writing.
func (t *tail) makeDurable(w written, bytes []byte, syncMark bool, syncing func()) error {
	from := t.durable
	if w.Size == from {
		return nil
	}
	t.durable = w.Size
	inPlace := func(crowded bool) error {
		// Zeros ahead speed up the next syncs in place, which a log in a crowd leaves to the journal.
		if err := t.writer.PrepareSync(!crowded); err != nil {
			return t.dir.fail(err)
		}
		t.dir.usage.claimTail(t.writer.Length())
		syncing()
		return t.syncer.sync(w, syncMark)
	}
	member := t.ledger.member
	if member == nil {
		return inPlace(false)
	}
	if syncMark || from+int64(len(bytes)) != w.Size {
		bytes = nil
	} else {
		t.syncer.noteJournaled(w)
	}
	return member.MakeDurable(from, bytes, inPlace)
}

func (t *tail) written() written { return written{t.file, t.indexer.Summary()} }

// publishGrowth makes batches that have been written readable.
func (t *tail) publishGrowth(summary *segment.Summary, indexes segment.Indexes) {
	t.views.grow(summary, indexes)
	if t.onAppend != nil {
		t.onAppend(summary.Next)
	}
	t.cleaning.noteTailSize(summary.Size)
}

// trim cuts the file after its last batch, syncs it, and then has the mark written.
func (t *tail) trim(writeMark func() error) error {
	return t.syncer.takeOver(func() error {
		if err := t.dir.failed(); err != nil {
			return err
		}
		if err := t.writer.Trim(); err != nil {
			return t.dir.fail(err)
		}
		t.durable = t.summary().Size
		t.dir.usage.tailClaim.Store(0)
		return writeMark()
	})
}

// discardFailedWrite removes what a failed write left behind the last batch. That
// counts as a cut, because a ReadOnly log may have seen whole batches in there.
func (t *tail) discardFailedWrite() error {
	return t.trim(func() error {
		return t.ledger.commit(func(mark *manifest.Mark) {
			mark.Tail.Summary = t.summary()
			mark.Cuts, mark.LastCut = mark.Cuts+1, mark.Tail.Next
		})
	})
}

// show makes v end in the tail as it is now.
func (t *tail) show(v *view) {
	v.summary = t.summary()
	if t.awake() {
		v.tail, v.indexes = &logSegment{Segment: manifest.Segment{Summary: v.summary}, live: true}, t.indexer.Indexes()
	} else {
		v.tail, v.indexes = &logSegment{Segment: t.resting}, segment.Indexes{}
	}
}

// publish shows readers that the tail has woken or come to rest.
func (t *tail) publish() { t.views.cache.retire(t.views.change(t.show).tail) }

// wake readies the tail for appends.
func (t *tail) wake() error {
	if t.awake() {
		return nil
	}
	if err := t.setAside(); err != nil {
		return err
	}
	x, err := t.resumeIndexer()
	if err != nil {
		return err
	}
	file, err := t.dir.FS.Edit(t.dir.logPath(t.resting.Base))
	if err != nil {
		return err
	}
	// Readers must stop using the index files before those are removed.
	t.open(file, x)
	t.publish()
	err = t.dir.failIfUnsure(t.dir.RemoveIndexes(t.resting.Base))
	if err == nil {
		err = t.ledger.commit(func(mark *manifest.Mark) { mark.AtRest = false })
	}
	if err != nil {
		err = errors.Join(err, t.close())
		t.publish()
	}
	return err
}

// resumeIndexer loads the resting tail's indexes into memory. If the tail leaves
// transactions open, the index files do not say enough, and it reads the batches.
func (t *tail) resumeIndexer() (*segment.Indexer, error) {
	want := t.resting
	if want.Size == 0 && want.OpenSince < 0 {
		return segment.NewIndexer(want.Base, nil), nil
	}
	v := t.views.load()
	h, err := v.cache.pin(v.tail)
	if err != nil {
		return nil, err
	}
	defer h.release()
	var resumed *segment.Indexer
	_ = mapped.Guard(func() { resumed, _ = segment.Resume(want.Summary, h.indexes) }) // the batches say the same
	if resumed != nil {
		return resumed, nil
	}
	for {
		x, err := v.reindex(h, want)
		// That also reads older segments, which retention may have deleted meanwhile.
		if err == nil || t.views.version.Load() == v.version {
			return x, err
		}
		v = t.views.load()
	}
}

// rest undoes wake, except that the mark does not yet say that the tail is at rest.
func (t *tail) rest() error {
	if !t.awake() {
		return nil
	}
	summary := t.indexer.Summary()
	if err := t.trim(func() error { return t.ledger.advance(summary) }); err != nil {
		return err
	}
	t.dir.saveIndexes(t.indexer)
	t.resting = manifest.Describe(t.indexer, summary.Next)
	if err := t.close(); err != nil {
		return t.dir.fail(err)
	}
	t.publish()
	return nil
}

// commitRest commits a log that ends in the resting tail, needs no journal, and has no change
// left to carry out. sealed are the segments before the tail that the ledger does not yet have.
func (t *tail) commitRest(sealed []manifest.Segment) error {
	return t.ledger.change(func(mark *manifest.Mark) error {
		if len(sealed) > 0 {
			if err := t.ledger.enlist(mark, sealed...); err != nil {
				return err
			}
		}
		mark.Tail, mark.AtRest = t.resting, t.stranded == nil
		mark.Intent, mark.Target, mark.KeptSum = manifest.None, 0, 0
		t.endDependence(mark)
		return t.dir.syncDir()
	}, func() { t.ledger.add(sealed...) })
}

// endDependence edits a mark whose Tail is all of the log's end, and is synced in place.
func (t *tail) endDependence(mark *manifest.Mark) {
	if mark.DependsOnJournal() && t.ledger.member == nil {
		// This is recovery. It counts as a cut, since the journal may yet show an entry beyond this end whose sync had failed.
		mark.Cuts, mark.LastCut = mark.Cuts+1, mark.Tail.Next
	}
	mark.Journal = manifest.Dependence{}
}

// roll seals the tail and starts a segment at base. If there is no room or no
// descriptor for a new segment, the old tail stays the tail.
func (t *tail) roll(base int64) error {
	if err := t.setAside(); err != nil {
		return err
	}
	// The new segment inherits the open transactions, which only an awake tail knows.
	var open segment.Transactions
	if t.summary().OpenSince >= 0 {
		if err := t.wake(); err != nil {
			return err
		}
		open = t.indexer.Open()
	}
	if err := t.rest(); err != nil {
		return err
	}
	sealed := t.resting
	sealed.Until = base

	var file vfs.File
	x := segment.NewIndexer(base, open)
	err := t.ledger.change(func(mark *manifest.Mark) (err error) {
		if err := t.ledger.enlist(mark, sealed); err != nil {
			return err
		}
		if file, err = t.dir.Create(manifest.LogName(base), manifest.LogName(sealed.Base)); err != nil {
			return err
		}
		mark.Tail, mark.AtRest = manifest.Segment{Summary: x.Summary()}, false
		return t.dir.syncDir()
	}, func() {
		t.open(file, x)
		t.ledger.add(sealed)
		t.views.cache.retire(t.ledger.publish(t.show).tail)
		t.rolls.Add(1)
		t.cleaning.soon()
	})
	if err != nil && file != nil {
		return errors.Join(err, file.Close(), t.undoRoll(base))
	}
	return err
}

// undoRoll removes a new segment that the mark never came to name, since the old tail
// may grow past that base. Waking the old tail first makes the removal durable.
func (t *tail) undoRoll(base int64) error {
	if t.dir.failed() != nil {
		return nil // the commit failed, so the mark may name the segment after all
	}
	if err := t.dir.Remove(manifest.LogName(base)); err != nil {
		return t.dir.fail(err)
	}
	return nil
}
