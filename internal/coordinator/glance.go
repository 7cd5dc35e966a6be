package coordinator

import (
	"context"
	"maps"
	"slices"
)

// Glance shows look each machine that is loaded, for the metrics. It waits for no commit, so what
// look sees may yet be lost, and look must change nothing. Once ctx has ended, it passes over the
// machines that are busy, as one is while its append waits for the disk.
func (c *Coordinator[M]) Glance(ctx context.Context, look func(M)) {
	c.mu.RLock()
	shards := slices.Collect(maps.Values(c.shards))
	c.mu.RUnlock()
	for _, s := range shards {
		select {
		case <-s.loaded:
			if s.mu.LockUnless(ctx.Done()) {
				look(s.machine)
				s.mu.Unlock()
			}
		default:
		}
	}
}
