package partition

import (
	"errors"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// tail is the last segment. At rest it is like a sealed one: trimmed, synced,
// with its indexes on disk. The first append wakes it. Then it has an open
// file, and its indexes are in memory only, so none on disk is ever stale.
type tail struct {
	resting  manifest.Segment // meaningful while writer is nil
	stranded *stranded        // bytes behind the resting tail that a full disk has kept there

	file    vfs.File
	indexer *segment.Indexer
	writer  *segment.Writer
}

func (t *tail) summary() segment.Summary {
	if t.writer == nil {
		return t.resting.Summary
	}
	return t.indexer.Summary()
}

func (t *tail) open(file vfs.File, x *segment.Indexer) {
	t.file, t.indexer, t.writer = file, x, segment.NewWriter(file, x)
}

func (t *tail) close() error {
	file := t.file
	if t.file, t.indexer, t.writer = nil, nil, nil; file == nil {
		return nil
	}
	return file.Close()
}

// show makes v end in the tail as it is now, and returns the part to retire.
func (t *tail) show(v *view) *part {
	replaced := v.tail
	v.tail, v.summary, v.indexes = &part{Segment: t.resting}, t.summary(), segment.Indexes{}
	if t.writer != nil {
		v.tail, v.indexes = &part{Segment: manifest.Segment{Summary: v.summary}, live: true}, t.indexer.Indexes()
	}
	return replaced
}

func (l *Log) publishTail() {
	var replaced *part
	l.views.change(func(v *view) { replaced = l.tail.show(v) })
	l.retire(replaced)
}

// wake readies the tail for appends. The queue is paused.
func (l *Log) wake() error {
	if l.tail.writer != nil {
		return nil
	}
	if err := l.setAside(); err != nil {
		return err
	}
	x, err := l.tailIndexer()
	if err != nil {
		return err
	}
	base := l.tail.resting.Base
	file, err := l.dir.FS.Edit(l.dir.Segment(base, segment.LogExt))
	if err != nil {
		return err
	}
	l.tail.open(file, x)
	l.publishTail()
	if err := l.leaveRest(base); err != nil {
		err = errors.Join(err, l.tail.close())
		l.publishTail()
		return err
	}
	return nil
}

// leaveRest says durably, before any byte is appended, that the tail may tear.
func (l *Log) leaveRest(base int64) error {
	if err := l.dir.RemoveIndexes(base); err != nil {
		return l.failIfUnsure(err)
	}
	l.ledger.mu.Lock()
	defer l.ledger.mu.Unlock()
	mark := l.ledger.mark.Mark()
	mark.AtRest = false
	return l.commit(mark)
}

// tailIndexer takes up the resting tail's indexes, from their files if it can.
func (l *Log) tailIndexer() (*segment.Indexer, error) {
	want := l.tail.resting
	if want.Size == 0 && want.OpenSince < 0 {
		return segment.NewIndexer(want.Base, nil), nil
	}
	v := l.views.load()
	h, err := l.pin(v.tail)
	if err != nil {
		return nil, err
	}
	defer l.handles.release(h)
	if x, ok := segment.Resume(want.Summary, h.indexes); ok {
		return x, nil
	}
	for {
		x, err := l.scanListed(h.file, h.path, want, v.sealedBefore(want.Base))
		// The scan also reads older segments, which retention may have deleted meanwhile.
		if err == nil || l.views.version.Load() == v.version {
			return x, err
		}
		v = l.views.load()
	}
}

// rest undoes wake, but for the mark. The queue is paused.
func (l *Log) rest() error {
	t := &l.tail
	if t.writer == nil {
		return nil
	}
	if err := t.writer.Trim(); err != nil {
		return l.fail(err)
	}
	summary := t.indexer.Summary()
	if err := l.advance(&summary, false); err != nil {
		return err
	}
	l.writeIndexes(t.indexer)
	t.resting = manifest.Describe(t.indexer, summary.Next)
	if err := t.close(); err != nil {
		return l.fail(err)
	}
	l.publishTail()
	return nil
}

// roll seals the tail and starts a segment at base. The queue is paused. If
// there is no room or no descriptor for one, the old tail stays the tail.
func (l *Log) roll(base int64) error {
	if err := l.setAside(); err != nil {
		return err
	}
	if l.tail.writer == nil && l.tail.resting.OpenSince >= 0 {
		if err := l.wake(); err != nil {
			return err
		}
	}
	var open segment.Transactions
	if l.tail.writer != nil {
		open = l.tail.indexer.Open()
	}
	if err := l.rest(); err != nil {
		return err
	}
	sealed := l.tail.resting
	sealed.Until = base

	l.ledger.mu.Lock()
	defer l.ledger.mu.Unlock()
	mark := l.ledger.mark.Mark()
	if err := l.enlist(&mark, sealed); err != nil {
		return err
	}
	file, err := l.dir.Create(manifest.LogName(base), manifest.LogName(sealed.Base))
	if err != nil {
		return err
	}
	x := segment.NewIndexer(base, open)
	mark.Tail, mark.AtRest = manifest.Segment{Summary: x.Summary()}, false
	if err = l.syncDir(); err == nil {
		err = l.commit(mark)
	}
	if err != nil {
		return errors.Join(err, file.Close(), l.undoRoll(base))
	}

	l.tail.open(file, x)
	l.ledger.add(sealed)
	var replaced *part
	l.views.change(func(v *view) { v.sealed, replaced = l.ledger.sealed.Clone(), l.tail.show(v) })
	l.retire(replaced)
	l.counters.rolls.Add(1)
	l.cleanSoon()
	return nil
}

// undoRoll removes a new segment that the mark never came to name. The old tail
// may grow past its base, and waking that tail first makes the removal durable.
func (l *Log) undoRoll(base int64) error {
	if l.failed() != nil {
		return nil // the mark may name it after all
	}
	if err := l.dir.Remove(manifest.LogName(base)); err != nil {
		return l.fail(err)
	}
	return nil
}

// paused runs a change to the tail once all enqueued records are written, and
// holds back new ones meanwhile.
func (l *Log) paused(change func() error) error {
	l.queue.pause()
	defer l.queue.resume(&l.tail)
	if err := l.writable(); err != nil {
		return err
	}
	return change()
}
