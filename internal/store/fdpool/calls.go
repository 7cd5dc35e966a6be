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

// LongestCalls returns how long the oldest calls in progress have lasted at least, without the wait at a gate.
// Call it at intervals: the results are too low by up to two of those.
//
// The small calls are the writes and syncs that acknowledgements wait for: those of a file that is being appended
// to, of the favored directory, and of the unpooled files. Any other may be a read, or the sync of a whole segment.
func (s *FS) LongestCalls(now time.Time) (small, other time.Duration) {
	return s.smallCalls.longest(now), s.otherCalls.longest(now)
}

// changeCalls returns where the file's writes and syncs are counted.
func (f *file) changeCalls() *calls {
	if f.favored || f.appends.Load() {
		return &f.fs.smallCalls
	}
	return &f.fs.otherCalls
}

func (c *calls) longest(now time.Time) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if previous := (c.generation.Load() + 1) % 2; c.inProgress[previous].Load() > 0 {
		return now.Sub(c.since)
	}
	c.generation.Add(1)
	c.since = now
	return 0
}
