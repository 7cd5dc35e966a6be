package fdpool

// Counts returns the descriptors in use, the names of open files, and the descriptors that may be evicted.
func (s *FS) Counts() (open, names, queued int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open, len(s.byPath), s.queue.Len()
}

// Settle waits for the leaving files, and evicts what exceeds the limit.
func (s *FS) Settle() {
	for evicted := true; evicted; {
		s.mu.Lock()
		for s.leaving > 0 {
			s.changed.Wait()
		}
		evicted = s.open > s.limit && s.queue.Len() > 0
		s.mu.Unlock()
		s.evict(s.limit + 1)
	}
}
