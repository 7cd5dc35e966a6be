package partition

import (
	"iter"
	"sync"
	"sync/atomic"

	"github.com/google/btree"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// A view is the log as readers see it at one moment. A read copies the current view
// out of [views] and works from the copy, which never changes, so it needs no lock
// that a writer holds across a wait for the disk.
//
// The files can change under a view, in two ways, and a reader notices both:
//
//   - A segment is replaced or deleted. A reader that has it open goes on with the old
//     file. One that comes later gets errRetired, and starts over from a newer view.
//   - A cut overwrites the end of a file in place. It joins the chain of cuts before
//     it touches the file, so a reader that checks the chain after reading never
//     returns bytes that a cut has changed.
type view struct {
	cache   *segmentCache
	start   int64
	sealed  *btree.BTreeG[keyedSegment]
	tail    *logSegment
	summary segment.Summary // of the readable part of tail; its Next is the log end offset
	indexes segment.Indexes // of tail, while it is live

	cut     *cut          // the latest
	cutting chan struct{} // open while a cut changes files in place
	version uint64        // of [views], when this view was made
	err     error         // why nothing can be read, or nil
}

// A keyedSegment is a sealed segment with its base offset as a key, so that a search
// needs no logSegment to compare with.
type keyedSegment struct {
	base int64
	*logSegment
}

// noFreeNodes spares each set a free list of its own, which thousands of logs would pay for.
var noFreeNodes = btree.NewFreeListG[keyedSegment](0)

func newSealedSet() *btree.BTreeG[keyedSegment] {
	const degree = 16
	return btree.NewWithFreeListG(degree, func(a, b keyedSegment) bool { return a.base < b.base }, noFreeNodes)
}

// A cut is one removal of records from the log's end. Cuts form a chain, so a
// reader that remembers a cut can find all the later ones.
type cut struct {
	from int64 // the lowest offset taken
	next atomic.Pointer[cut]
}

// since returns the lowest offset that the cuts after c took, or noOffset if there
// are none, and the latest cut.
func (c *cut) since() (from int64, latest *cut) {
	from, latest = noOffset, c
	for next := c.next.Load(); next != nil; next = next.next.Load() {
		from, latest = min(from, next.from), next
	}
	return from, latest
}

func (v *view) addCut(from int64) {
	latest := &cut{from: from}
	v.cut.next.Store(latest)
	v.cut = latest
}

// segmentAt returns the segment whose range holds offset.
func (v *view) segmentAt(offset int64) *logSegment {
	found := v.tail
	if offset < found.Base {
		v.sealed.DescendLessOrEqual(keyedSegment{base: offset}, func(s keyedSegment) bool {
			found = s.logSegment
			return false
		})
	}
	return found
}

// segmentsFrom yields the segments that may hold offset or a later one, oldest first.
func (v *view) segmentsFrom(offset int64) iter.Seq[*logSegment] {
	return func(yield func(*logSegment) bool) {
		if v.tail == nil {
			return
		}
		more := true
		v.sealed.AscendGreaterOrEqual(keyedSegment{base: v.segmentAt(max(offset, v.start)).Base}, func(s keyedSegment) bool {
			more = yield(s.logSegment)
			return more
		})
		if more {
			yield(v.tail)
		}
	}
}

// sealedBefore returns the segments below base, oldest first.
func (v *view) sealedBefore(base int64) []manifest.Segment {
	var earlier []manifest.Segment
	v.sealed.AscendLessThan(keyedSegment{base: base}, func(s keyedSegment) bool {
		earlier = append(earlier, s.Segment)
		return true
	})
	return earlier
}

// retireFrom retires the segments that may hold offset or a later one.
func (v *view) retireFrom(offset int64) {
	for seg := range v.segmentsFrom(offset) {
		v.cache.retire(seg)
	}
}

// extent returns what is readable of a segment, and the offset after it.
func (v *view) extent(seg *logSegment) (summary *segment.Summary, until int64) {
	if seg == v.tail {
		return &v.summary, v.summary.Next
	}
	return &seg.Summary, seg.Until
}

// views publishes the current view. Its mutex is held only to copy or edit the view.
type views struct {
	cache   segmentCache
	watcher *watcher // nil unless ReadOnly

	mu      sync.Mutex
	current view
	moved   chan struct{} // closed at the next change; made only for a waiter

	// version counts the changes other than growth. An iterator compares it
	// before each record, and so needs no lock to know that its view is still good.
	version atomic.Uint64
}

func (s *views) load() view {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

// grow makes more of the live tail readable.
func (s *views) grow(summary *segment.Summary, indexes segment.Indexes) {
	s.mu.Lock()
	s.current.summary, s.current.indexes = *summary, indexes
	s.wake()
	s.mu.Unlock()
}

// change publishes an edited view, and returns the view that it replaces.
func (s *views) change(edit func(*view)) (old view) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old = s.current
	edit(&s.current)
	s.current.version = s.version.Add(1)
	s.wake()
	return old
}

func (s *views) wake() {
	if s.moved != nil {
		close(s.moved)
		s.moved = nil
	}
}

// after returns a channel that closes when seen goes out of date, or nil if it
// already has.
func (s *views) after(seen *view) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current.version != seen.version || s.current.summary.Size != seen.summary.Size {
		return nil
	}
	if s.moved == nil {
		s.moved = make(chan struct{})
	}
	return s.moved
}

// close makes every read fail with ErrClosed, and closes the files that none is using.
func (s *views) close() {
	last := s.change(func(v *view) { v.err = ErrClosed })
	last.retireFrom(0)
}
