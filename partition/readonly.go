package partition

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// pollInterval is how often Follow looks for more records.
const pollInterval = 20 * time.Millisecond

// A watcher makes the views of a ReadOnly log, from files that another process may be
// writing. It takes no file lock and changes nothing, and keeps to the rules of
// [manifest.Dir.Look].
//
// Each look is the first half of recovery, and finds the log that Open would find
// after a crash at that moment. If the mark shows that at most the tail has grown, the
// look goes on from the last one and reads only the new batches. The mark also counts
// the writer's cuts, so that readers here get the same chain of cuts as readers there.
//
// Reads reach the watcher through three methods: refresh before a read, recheck after
// bytes were read, and poll while waiting. A log that does its own writing has a nil
// watcher, on which all three do nothing.
type watcher struct {
	dir      *directory
	views    *views
	journals *journal.Finder // nil unless other logs share it

	lock iolock.Mutex
	seen *finding // by the last look

	// The journal is read only for the dependence that the first look finds. A later one
	// began while this log was open, with no power cut since, so the segment shows all its bytes.
	firstDependence *manifest.Dependence
	owed            journal.Owed
}

// refresh brings the view up to date.
func (w *watcher) refresh() error {
	if w == nil {
		return nil
	}
	return w.look((*manifest.Layout).CatchUp)
}

// recheck follows a read, whose bytes a cut may have changed. After a failed read it
// looks at every file anew, since the writer may have replaced one.
func (w *watcher) recheck(readErr error) {
	if w == nil {
		return
	}
	holds := holdsAfterRead
	if readErr != nil && !errors.Is(readErr, ErrOutOfRange) && !errors.Is(readErr, ErrNotFound) {
		holds = neverHolds
	}
	_ = w.look(holds) // the read's own outcome stands unless the view moves
}

func neverHolds(*manifest.Layout) bool { return false }

// holdsAfterRead is [manifest.Layout.CatchUp], but does not list the directory of a log that is still at
// rest. That would find only segments that Kafka has added, which change no byte that was read, and
// a scan would take time in proportion to the square of its segments.
func holdsAfterRead(layout *manifest.Layout) bool {
	if mark := layout.Slots.Mark; layout.Marked && mark.AtRest {
		if now, err := layout.Dir.ReadMark(); err == nil && now.Mark == mark {
			return true
		}
	}
	return layout.CatchUp()
}

// recheckFile is recheck for a scan's read of one segment.
func (w *watcher) recheckFile(f *watchedFile) {
	if !f.rechecked && !w.kafkaHasKept(f) {
		w.recheck(nil)
	}
	f.rechecked = true
}

// kafkaHasKept reports whether the directory is still Kafka's, with no mark, and the segment has the same size.
// A full recheck of such a directory stats every segment, which for each segment read would make a scan quadratic.
func (w *watcher) kafkaHasKept(f *watchedFile) bool {
	w.lock.Lock()
	marked := w.seen.layout.Marked
	w.lock.Unlock()
	if marked {
		return false
	}
	info, err := w.dir.FS.Stat(f.path)
	_, markErr := w.dir.FS.Stat(w.dir.File(manifest.MarkName))
	return err == nil && info.Size == f.size && errors.Is(markErr, fs.ErrNotExist)
}

// A watchedFile spares a scan the recheck for each batch that came from its read-ahead buffer.
type watchedFile struct {
	file      io.ReaderAt
	path      string
	size      int64 // of its batches, in the scan's view
	rechecked bool  // since the last read
}

func (f *watchedFile) ReadAt(p []byte, position int64) (int, error) {
	f.rechecked = false
	return f.file.ReadAt(p, position)
}

// poll returns a channel that tells a waiting reader when to refresh.
func (w *watcher) poll() <-chan time.Time {
	if w == nil {
		return nil
	}
	return time.After(pollInterval)
}

// open takes the first look, and reports stranded bytes as a writer's Open would.
func (w *watcher) open(aside *asideFiles) error {
	if err := w.refresh(); err != nil {
		return err
	}
	f, before := w.seen, w.views.load()
	s, searchErr := f.findStranded()
	if s != nil || searchErr != nil {
		// A live writer may have completed the bad batch between the look and the search.
		if err := w.refresh(); err != nil {
			return err
		}
		if after := w.views.load(); after.version != before.version || after.summary != before.summary {
			s, searchErr = nil, nil
		}
	}
	if searchErr != nil {
		return searchErr
	}
	return aside.survey(f.layout, s)
}

// close waits for a look in progress, which would otherwise publish after Close.
func (w *watcher) close() {
	w.lock.Lock()
	defer w.lock.Unlock()
	w.views.close()
}

// look goes on from the last look if holds says that its layout is still good, and otherwise starts anew.
func (w *watcher) look(holds func(*manifest.Layout) bool) error {
	w.lock.Lock()
	defer w.lock.Unlock()
	if w.dir.closed.Load() {
		return ErrClosed
	}
	if w.seen != nil && holds(w.seen.layout) {
		if f, err := findLog(w.dir, w.seen.layout, w.seen.owed, w.seen.reusable()); err == nil {
			w.show(f)
			return nil
		}
	}
	earlier := w.seen
	return w.dir.Look(func(layout *manifest.Layout) error {
		var reused *finding
		if earlier != nil && earlier.mark().Cuts == layout.Slots.Mark.Cuts {
			reused = earlier.reusable()
		}
		earlier = nil // after a failure, read everything anew
		if err := acceptLayout(layout); err != nil {
			return err
		}
		if len(layout.Tails) == 0 {
			return fmt.Errorf("%s holds no log: %w", w.dir.Path, fs.ErrNotExist)
		}
		owed, err := w.owedByJournal(layout)
		if err != nil {
			return err
		}
		f, err := findLog(w.dir, layout, owed, reused)
		if err == nil {
			w.show(f)
		}
		return err
	})
}

func (w *watcher) owedByJournal(layout *manifest.Layout) (journal.Owed, error) {
	on := layout.Slots.Mark.Journal
	if w.firstDependence == nil {
		owed, err := readOwed(cmp.Or(w.journals, new(journal.Finder)), layout)
		if err != nil {
			return owed, err
		}
		w.firstDependence, w.owed = &on, owed
	}
	if on != *w.firstDependence {
		w.owed = journal.Owed{}
	}
	return w.owed, nil
}

// reusable returns f if a later look can go on from it, and otherwise nil. During a
// cut its tail ends in a batch that the file may not have yet.
func (f *finding) reusable() *finding {
	if f.mark().Intent == manifest.Cut {
		return nil
	}
	return f
}

// show publishes a finding. Segments that have not changed keep their open files.
func (w *watcher) show(f *finding) {
	seen, old := w.seen, w.views.load()
	w.seen = f
	tail, summary, indexes := f.tailSegment()
	cutAt := int64(noOffset)
	if seen != nil {
		cutAt = f.cutSince(seen, old.summary.Next, summary.Next)
	}
	keep := func(seg *logSegment) *logSegment {
		if seen != nil && cutAt == noOffset {
			if known := old.segmentAt(seg.Base); known.standsFor(seg) {
				return known
			}
		}
		return seg
	}

	next := view{start: f.mark().Start, sealed: old.sealed, tail: keep(tail)}
	same := next.start == old.start && next.tail == old.tail
	if !same || seen.layout != f.layout {
		next.sealed = newSealedSet()
		for _, entry := range f.sealed() {
			fresh := &logSegment{Segment: entry, name: f.layout.LogName(entry.Base)}
			seg := keep(fresh)
			same = same && seg != fresh
			next.sealed.ReplaceOrInsert(keyedSegment{seg.Base, seg})
		}
	}
	if same && next.sealed.Len() == old.sealed.Len() {
		if summary != old.summary {
			w.views.grow(&summary, indexes)
		}
		return
	}
	w.views.change(func(v *view) {
		if cutAt != noOffset {
			v.addCut(cutAt)
		}
		v.start, v.sealed, v.tail, v.summary, v.indexes = next.start, next.sealed, next.tail, summary, indexes
	})
	for seg := range old.segmentsFrom(0) {
		if next.segmentAt(seg.Base) != seg {
			old.cache.retire(seg)
		}
	}
}

// standsFor reports whether two logSegments mean the same content of the same file.
func (seg *logSegment) standsFor(other *logSegment) bool {
	return seg.live == other.live && seg.Segment == other.Segment && seg.name == other.name &&
		bytes.Equal(seg.kept, other.kept) && (seg.owed == nil) == (other.owed == nil)
}

// tailSegment returns the tail, summary and indexes for a view of f.
func (f *finding) tailSegment() (*logSegment, segment.Summary, segment.Indexes) {
	mark := f.mark()
	if f.tail == nil {
		return &logSegment{Segment: mark.Tail, name: f.layout.LogName(mark.Tail.Base)}, mark.Tail.Summary, segment.Indexes{}
	}
	summary := f.tail.Summary()
	if mark.Intent != manifest.Cut {
		live := &logSegment{Segment: manifest.Empty(summary.Base), live: true}
		if f.owed.HasBytes() {
			live.owed = &f.owed
		}
		return live, summary, f.tail.Indexes()
	}
	summary.Next = mark.Target
	return &logSegment{Segment: manifest.Describe(f.tail, mark.Target), kept: f.layout.Kept}, summary, segment.Indexes{}
}

// cutSince returns the lowest offset that may have been taken from the end
// since seen, or noOffset.
func (f *finding) cutSince(seen *finding, oldEnd, end int64) int64 {
	if lowest, cut := f.mark().CutSince(seen.mark()); cut {
		return lowest
	}
	if end < oldEnd { // Kafka counts no cuts
		return end
	}
	return noOffset
}
