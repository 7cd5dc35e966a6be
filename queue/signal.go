package queue

import "sync"

// A signal wakes all who wait for something to change. The zero signal is ready for use.
type signal struct {
	mu     sync.Mutex
	raised chan struct{} // made only for a waiter
}

// next returns a channel that closes at the next raise. Take it before looking at the state.
func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.raised == nil {
		s.raised = make(chan struct{})
	}
	return s.raised
}

func (s *signal) raise() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.raised != nil {
		close(s.raised)
		s.raised = nil
	}
}
