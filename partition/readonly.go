package partition

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

const (
	// maxLooks bounds how often the watcher looks again at a directory that changed
	// while it looked.
	maxLooks = 100
	// pollInterval is how often Follow looks for more records.
	pollInterval = 20 * time.Millisecond
)

// A watcher makes the views of a ReadOnly log, from files that another process may be
// writing. It takes no file lock and changes nothing, so it has to look for itself.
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
	dir   *directory
	views *views

	lock diskLock
	seen *finding // by the last look
}

// refresh brings the view up to date.
func (w *watcher) refresh() error {
	if w == nil {
		return nil
	}
	return w.look(false)
}

// recheck follows a read, whose bytes a cut may have changed. After a failed read it
// looks at every file anew, since the writer may have replaced one.
func (w *watcher) recheck(readErr error) {
	if w != nil {
		expected := readErr == nil || errors.Is(readErr, ErrOutOfRange) || errors.Is(readErr, ErrNotFound)
		_ = w.look(!expected) // the read's own outcome stands unless the view moves
	}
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

func (w *watcher) look(anew bool) error {
	w.lock.Lock()
	defer w.lock.Unlock()
	if w.dir.closed.Load() {
		return ErrClosed
	}
	if w.seen != nil && !anew && w.unchanged(w.seen.layout) {
		if f, err := findLog(w.dir, w.seen.layout, w.seen.reusable()); err == nil {
			w.show(f)
			return nil
		}
	}
	for looks := 1; ; looks++ {
		layout, err := w.dir.readLayout()
		if err != nil {
			return err
		}
		var f *finding
		switch {
		case len(layout.Damage) > 0:
			err = layout.Damage[0]
		case len(layout.Tails) == 0:
			return fmt.Errorf("%s holds no log: %w", w.dir.Path, fs.ErrNotExist)
		case looks == 1 && w.seen != nil && w.seen.mark().Cuts == layout.Slots.Mark.Cuts:
			f, err = findLog(w.dir, layout, w.seen.reusable())
		default:
			f, err = findLog(w.dir, layout, nil)
		}
		if err == nil {
			w.show(f)
			return nil
		}
		// A live writer's files can disagree for a moment. Damage stays put.
		if looks == maxLooks || looks > 1 && w.stillStands(layout) {
			return err
		}
	}
}

// reusable returns f if a later look can go on from it, and otherwise nil. During a
// cut its tail ends in a batch that the file may not have yet.
func (f *finding) reusable() *finding {
	if f.mark().Intent == manifest.Cut {
		return nil
	}
	return f
}

// unchanged reports whether at most the last segment has grown, and if so moves
// the layout's mark along.
func (w *watcher) unchanged(layout *manifest.Layout) bool {
	slots, err := w.dir.ReadMark()
	if !layout.Marked {
		return errors.Is(err, fs.ErrNotExist) && w.sameNames(layout)
	}
	if err != nil || shape(slots.Mark) != shape(layout.Slots.Mark) {
		return false
	}
	layout.Slots = slots
	// kauri announces a new segment in the mark. Kafka does not, so list its directory.
	return !slots.Mark.AtRest && len(layout.Tails) == 1 || w.sameNames(layout)
}

// stillStands reports whether a layout in which an error was found is still the
// same. Unlike unchanged, it allows for damage to the mark itself.
func (w *watcher) stillStands(layout *manifest.Layout) bool {
	again, err := w.dir.readLayout()
	return err == nil && shape(again.Slots.Mark) == shape(layout.Slots.Mark) && slices.Equal(again.Names, layout.Names) &&
		len(again.Damage) == len(layout.Damage)
}

// shape returns a mark without the fields that appends change.
func shape(mark manifest.Mark) manifest.Mark {
	if !mark.AtRest {
		mark.Tail = manifest.Segment{Summary: segment.Empty(mark.Tail.Base)}
	}
	return mark
}

func (w *watcher) sameNames(layout *manifest.Layout) bool {
	names, err := w.dir.FS.List(w.dir.Path)
	return err == nil && slices.Equal(names, layout.Names)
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
	return seg.live == other.live && seg.Segment == other.Segment && seg.name == other.name && bytes.Equal(seg.kept, other.kept)
}

// tailSegment returns the tail, summary and indexes for a view of f.
func (f *finding) tailSegment() (*logSegment, segment.Summary, segment.Indexes) {
	mark := f.mark()
	if f.tail == nil {
		return &logSegment{Segment: mark.Tail}, mark.Tail.Summary, segment.Indexes{}
	}
	summary := f.tail.Summary()
	if mark.Intent != manifest.Cut {
		return &logSegment{Segment: manifest.Segment{Summary: segment.Empty(summary.Base)}, live: true}, summary, f.tail.Indexes()
	}
	summary.Next = mark.Target
	return &logSegment{Segment: manifest.Describe(f.tail, mark.Target), kept: f.layout.Kept}, summary, segment.Indexes{}
}

// cutSince returns the lowest offset that may have been taken from the end
// since seen, or noOffset.
func (f *finding) cutSince(seen *finding, oldEnd, end int64) int64 {
	mark := f.mark()
	switch cuts := mark.Cuts - seen.mark().Cuts; {
	case cuts == 1:
		return mark.LastCut
	case cuts != 0:
		return mark.Start // the mark has only the latest cut, so assume the worst
	case end < oldEnd:
		return end
	}
	return noOffset
}

// overlaid reads a file as an unfinished cut will leave it: with kept at position.
type overlaid struct {
	vfs.File
	position int64
	kept     []byte
}

func (overlaid) OSFile() *os.File { return nil }

func (o overlaid) ReadAt(p []byte, position int64) (n int, err error) {
	if below := int(min(int64(len(p)), o.position-position)); below > 0 {
		if n, err = o.File.ReadAt(p[:below], position); err != nil || n == len(p) {
			return n, err
		}
	}
	more, err := bytes.NewReader(o.kept).ReadAt(p[n:], position+int64(n)-o.position)
	return n + more, err
}
