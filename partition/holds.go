package partition

import (
	"sync"
	"sync/atomic"
)

// holds keeps compaction from hiding anything from the scans that are running.
//
// A scan stops where the log ended when it began. If a later record could
// replace an earlier one meanwhile, the scan would see neither. So compaction
// stays below that end, as it does below [Options.CleanBelow]. Likewise, a scan
// that has seen a value must find its tombstone, however long it takes.
type holds struct {
	needed  atomic.Bool  // Compact is set, or has been since Open
	dropped atomic.Int64 // records that compaction has dropped, counted once no view has them

	mu     sync.Mutex
	active map[*hold]struct{}
}

// A hold is what one scan needs.
type hold struct {
	stop    int64        // where the scan ends, or noOffset if it follows the log
	cut     *cut         // the latest when stop was set
	dropped int64        // how many records compaction had dropped by then
	place   atomic.Int64 // at most the lowest offset that the scan has yet to pass
}

// add protects a scan that is about to begin at place. stopIn tells where it would end in
// a view. Release the hold afterwards.
func (s *holds) add(views *views, place int64, stopIn func(*view) int64) *hold {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The view is loaded under the lock. A compaction that misses this hold has
	// therefore planned its work from a view that ends no later.
	v := views.load()
	h := &hold{stop: stopIn(&v), cut: v.cut, dropped: s.dropped.Load()}
	h.place.Store(place)
	if s.active == nil {
		s.active = map[*hold]struct{}{}
	}
	s.active[h] = struct{}{}
	return h
}

func (s *holds) release(h *hold) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.active, h)
}

// cleanBelow returns the offset from which no record may replace an earlier one.
// Ask after loading the view that is to be compacted.
func (s *holds) cleanBelow() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	below := int64(noOffset)
	for h := range s.active {
		if h.stop != noOffset {
			cutFrom, _ := h.cut.since()
			below = min(below, h.stop, cutFrom)
		}
	}
	return below
}

// keepTombstonesFrom returns the offset from which a pass must keep expired
// tombstones and markers.
//
// A tombstone expires only in a later pass than the one that drops its values. So
// only a scan during which records were dropped can have seen such a value.
func (s *holds) keepTombstonesFrom() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	from := int64(noOffset)
	for h := range s.active {
		if h.dropped != s.dropped.Load() {
			from = min(from, h.place.Load())
		}
	}
	return from
}
