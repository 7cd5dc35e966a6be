package partition

import (
	"sync"
	"sync/atomic"
	"time"
)

// A schedule runs the background cleaning: at each interval, at each roll, and when
// the tail reaches a size. Runs never overlap, and between them there is only a timer,
// so an idle log costs no goroutine.
type schedule struct {
	dueAtSize atomic.Int64 // the size of the tail that calls for a run, or 0 for none

	mu       sync.Mutex
	timer    *time.Timer // nil while stopped
	fire     func()      // makes a run, unless one is in progress or the schedule has stopped
	interval time.Duration
	running  bool
	wanted   bool // a run was called for since the last one began
}

// start has run called at once, and then on schedule. run may return a time by which
// it must be called again. The schedule must be stopped.
func (s *schedule) start(interval time.Duration, run func() time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.interval, s.wanted = interval, true
	s.fire = func() {
		if s.begin() {
			s.end(run())
		}
	}
	s.timer = time.AfterFunc(interval, s.fire)
	s.fireNow()
}

// fireNow does what resetting the timer to 0 would. Under synctest, a timer that is already due can crash the race detector.
func (s *schedule) fireNow() {
	s.timer.Stop()
	go s.fire()
}

// stop lets no further run begin. It does not wait for a run that has begun.
func (s *schedule) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dueAtSize.Store(0)
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

// soon calls for a run now, or right after the run in progress.
func (s *schedule) soon() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wanted = true
	if s.timer != nil && !s.running {
		s.fireNow()
	}
}

func (s *schedule) noteTailSize(size int64) {
	if due := s.dueAtSize.Load(); due > 0 && size >= due {
		s.dueAtSize.Store(0)
		s.soon()
	}
}

func (s *schedule) begin() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running || s.timer == nil {
		return false
	}
	s.running, s.wanted = true, false
	return true
}

func (s *schedule) end(again time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = false
	switch {
	case s.timer == nil:
	case s.wanted:
		s.fireNow()
	case again.IsZero():
		s.timer.Reset(s.interval)
	default:
		s.timer.Reset(min(s.interval, max(time.Until(again), minCleanInterval)))
	}
}
