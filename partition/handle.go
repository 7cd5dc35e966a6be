package partition

// Segments stay open between reads, within one bound for all the logs that share
// [budgets]. A read of an open segment takes no lock: it counts itself among the
// handle's users and marks the handle as read. Only opening and evicting take the mutex
// of [openSegments]. Eviction may come from any log's goroutine, so it uses nothing of
// the segment's log but the handle.

import (
	"container/list"
	"sync"
	"sync/atomic"

	"github.com/kauri/kauri/internal/store/mapped"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// maxIndexHeapBytes bounds the indexes of open segments that are not mapped. Only large
// ones reach it, which have been rebuilt or belong to a ReadOnly log.
const maxIndexHeapBytes = 256 << 20

// A handle is a segment's open files. It lives until its last user lets go.
type handle struct {
	file      vfs.File // nil for an empty segment
	path      string
	indexes   segment.Indexes
	mappings  []vfs.Mapping // of the indexes
	heapBytes int           // of the indexes that are not mapped
	batches   mapped.File   // of file, for Get

	users atomic.Int32 // the segment counts as a user while it points here
	read  atomic.Bool  // since eviction last passed it over

	segment *logSegment
	place   *list.Element // in openSegments, under its mutex
}

// share returns the segment's handle with one more user, or nil if it is not open.
func (s *logSegment) share() *handle {
	for {
		h := s.handle.Load()
		if h == nil {
			return nil
		}
		if users := h.users.Load(); users > 0 && h.users.CompareAndSwap(users, users+1) {
			if !h.read.Load() {
				h.read.Store(true)
			}
			return h
		}
	}
}

func (h *handle) release() {
	if h.users.Add(-1) == 0 {
		h.close()
	}
}

func (h *handle) close() {
	// These were only read, so closing them has nothing to report.
	h.batches.Close()
	for _, mapping := range h.mappings {
		_ = mapping.Close()
	}
	if h.file != nil {
		_ = h.file.Close()
	}
}

// openSegments bounds the segments that stay open without a reader. It evicts the one
// that was opened first, but sends it to the back once more if it has been read again.
type openSegments struct {
	limit int

	mu        sync.Mutex
	handles   list.List // of *handle, the next to be evicted first
	heapBytes int
}

// add makes h the handle of seg, with the caller as a user, and evicts others to make room.
func (o *openSegments) add(seg *logSegment, h *handle) {
	h.segment = seg
	h.users.Store(2)
	o.mu.Lock()
	o.heapBytes += h.heapBytes
	var evicted []*handle
	for o.handles.Len() > 0 && (o.handles.Len() >= o.limit || o.heapBytes > maxIndexHeapBytes) {
		victim := o.victim()
		o.remove(victim)
		evicted = append(evicted, victim)
	}
	h.place = o.handles.PushBack(h)
	seg.handle.Store(h)
	o.mu.Unlock()
	for _, victim := range evicted {
		victim.release()
	}
}

// victim goes round at most once, since readers may mark handles as fast as it clears them.
func (o *openSegments) victim() *handle {
	for left := o.handles.Len(); ; left-- {
		h, _ := o.handles.Front().Value.(*handle)
		if !h.read.Swap(false) || left == 0 {
			return h
		}
		o.handles.MoveToBack(h.place)
	}
}

func (o *openSegments) remove(h *handle) {
	h.segment.handle.Store(nil)
	o.handles.Remove(h.place)
	o.heapBytes -= h.heapBytes
}

// evict has a segment's files closed once no reader is using them.
func (o *openSegments) evict(seg *logSegment) {
	if seg.handle.Load() == nil {
		return
	}
	o.mu.Lock()
	h := seg.handle.Load()
	if h != nil {
		o.remove(h)
	}
	o.mu.Unlock()
	if h != nil {
		h.release()
	}
}
