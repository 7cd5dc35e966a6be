package wire

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// budget is queued.max.request.bytes: the memory that requests in flight share, first come first served.
type budget struct {
	total   int64
	free    *semaphore.Weighted
	waiting atomic.Int32
}

func newBudget(total int64) *budget { return &budget{total: total, free: semaphore.NewWeighted(total)} }

// take waits for bytes, or for the whole budget if that is less, and returns
// what it took.
func (b *budget) take(ctx context.Context, bytes int64) (int64, error) {
	bytes = min(bytes, b.total)
	if b.free.TryAcquire(bytes) {
		return bytes, nil
	}
	b.waiting.Add(1)
	defer b.waiting.Add(-1)
	if err := b.free.Acquire(ctx, bytes); err != nil {
		return 0, err
	}
	return bytes, nil
}

func (b *budget) give(bytes int64) {
	if bytes > 0 {
		b.free.Release(bytes)
	}
}

// wanted reports whether any request waits for the budget.
func (b *budget) wanted() bool { return b.waiting.Load() > 0 }
