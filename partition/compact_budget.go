package partition

import (
	"container/list"
	"sync"
)

// maxCompactions bounds the compactions that run at once, however small their key maps.
const maxCompactions = 8

// A compactionBudget shares out memory for key maps, first come, first served.
//
// Nobody waits in here. A cleaning that is refused its share keeps its place in the
// queue, ends, and is woken to run again. So a log that waits holds no lock, and its
// expiry, truncations and Close go on as usual.
type compactionBudget struct {
	limit int64 // bytes

	mu      sync.Mutex
	granted int64     // bytes
	queue   list.List // of *share, oldest first
}

// A share is one cleaning's claim on a compactionBudget.
type share struct {
	budget  *compactionBudget
	wake    func() // is called once a refused share is granted; it must not block
	refused bool   // the latest cleaning ended for want of the share; only that cleaning's goroutine uses it

	// Guarded by the budget's mutex.
	bytes int64         // 0 while nothing is claimed
	place *list.Element // in the queue; nil once granted
}

// claim reports whether the share is granted, and queues for it otherwise. A key map
// that is larger than the budget takes all of it. Release the share in either case.
func (s *share) claim(keyMapBytes int64) bool {
	b := s.budget
	bytes := min(max(keyMapBytes, b.limit/maxCompactions), b.limit)
	b.mu.Lock()
	defer b.mu.Unlock()
	if s.bytes != bytes { // it is new, or KeyMapBytes has changed
		b.withdraw(s)
		s.bytes, s.place = bytes, b.queue.PushBack(s)
		b.grant(s)
	}
	s.refused = s.place != nil
	return !s.refused
}

// release gives up the share or its place in the queue, if it has either.
func (s *share) release() {
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.withdraw(s)
	b.grant(s)
}

func (b *compactionBudget) withdraw(s *share) {
	if s.place != nil {
		b.queue.Remove(s.place)
	} else {
		b.granted -= s.bytes
	}
	s.bytes, s.place = 0, nil
}

// grant serves the queue for as long as its oldest share fits, and wakes all but the caller's.
func (b *compactionBudget) grant(caller *share) {
	for b.queue.Len() > 0 {
		oldest, _ := b.queue.Front().Value.(*share)
		if oldest.bytes > b.limit-b.granted {
			return
		}
		b.queue.Remove(oldest.place)
		oldest.place = nil
		b.granted += oldest.bytes
		if oldest != caller {
			oldest.wake()
		}
	}
}
