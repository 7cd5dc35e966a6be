package partition

import (
	"iter"
	"sync"
	"sync/atomic"

	"github.com/google/btree"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// view is the log as readers see it at one moment. Nothing in it changes once
// it has been copied out.
type view struct {
	start   int64
	sealed  *btree.BTreeG[placed]
	tail    *part
	summary segment.Summary // the readable part of tail
	indexes segment.Indexes // of tail, while it is live

	cut     *cut          // the latest
	cutting chan struct{} // open while a truncation changes files in place
	version uint64
	err     error // nothing can be read
}

// placed is a sealed segment under its base offset.
type placed struct {
	base int64
	*part
}

func newSealedSet() *btree.BTreeG[placed] {
	const degree = 16
	return btree.NewG(degree, func(a, b placed) bool { return a.base < b.base })
}

// A cut is one removal of records from the log's end. Cuts form a chain, so a
// reader that remembers one can find all that came after it.
type cut struct {
	from int64 // the lowest offset taken
	next atomic.Pointer[cut]
}

// since returns the lowest offset taken after c, and the latest cut.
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

// partAt returns the segment whose range holds offset.
func (v *view) partAt(offset int64) *part {
	found := v.tail
	if offset < found.Base {
		v.sealed.DescendLessOrEqual(placed{base: offset}, func(p placed) bool {
			found = p.part
			return false
		})
	}
	return found
}

// parts yields the segments that may hold offset or a later one, oldest first.
func (v *view) parts(offset int64) iter.Seq[*part] {
	return func(yield func(*part) bool) {
		if v.tail == nil {
			return
		}
		more := true
		v.sealed.AscendGreaterOrEqual(placed{base: v.partAt(max(offset, v.start)).Base}, func(p placed) bool {
			more = yield(p.part)
			return more
		})
		if more {
			yield(v.tail)
		}
	}
}

// extent returns what is readable of a segment, and the offset after it.
func (v *view) extent(p *part) (summary *segment.Summary, until int64) {
	if p == v.tail {
		return &v.summary, v.summary.Next
	}
	return &p.Summary, p.Until
}

// views publishes the current view. Its lock is held only to copy or edit it.
type views struct {
	mu      sync.Mutex
	current view
	moved   chan struct{} // closed at the next change; made only for a waiter

	// version counts the changes other than growth. An iterator compares it
	// before each record, and so needs no lock to know that its place stands.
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

func (s *views) change(edit func(*view)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit(&s.current)
	s.current.version = s.version.Add(1)
	s.wake()
}

func (s *views) wake() {
	if s.moved != nil {
		close(s.moved)
		s.moved = nil
	}
}

// after returns a channel that closes when seen is out of date, or nil if it is.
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

// latest returns the view for a caller that can report no error.
func (l *Log) latest() view {
	if l.opts.ReadOnly {
		_ = l.refresh() // the next read reports it
	}
	return l.views.load()
}

// readable returns a view whose files can be read now.
func (l *Log) readable() (view, error) {
	for {
		v := l.views.load()
		switch {
		case v.cutting != nil:
			<-v.cutting
		case manifest.OutOfDescriptors(v.err): // a truncation is unfinished
			if err := l.finishChange(); err != nil {
				return v, err
			}
		default:
			return v, v.err
		}
	}
}
