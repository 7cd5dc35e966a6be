package fdpool

import (
	"sync"
	"sync/atomic"
	"time"
)

// calls finds a call that does not return, at the price of two atomic adds for each and no look at the clock.
//
// A call counts itself in the current one of two generations. Whoever looks starts the next
// generation once the previous one has no call left. So a call of the previous generation
// has lasted at least since that start.
type calls struct {
	generation atomic.Uint32
	inProgress [2]atomic.Int32

	mu    sync.Mutex
	since time.Time // when the current generation began
}

type call struct{ among *atomic.Int32 }

func (c *calls) begin() call {
	among := &c.inProgress[c.generation.Load()%2]
	among.Add(1)
	return call{among}
}

func (c call) end() { c.among.Add(-1) }

// LongestCall returns how long the oldest read, write or sync that is in progress has lasted at least. It does not
// count the wait at a gate. Call it at intervals: the result is too low by up to two of those.
func (s *FS) LongestCall(now time.Time) time.Duration {
	c := &s.calls
	c.mu.Lock()
	defer c.mu.Unlock()
	if previous := (c.generation.Load() + 1) % 2; c.inProgress[previous].Load() > 0 {
		return now.Sub(c.since)
	}
	c.generation.Add(1)
	c.since = now
	return 0
}
