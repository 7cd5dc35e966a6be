package replica

import (
	"context"
	"sync"
	"sync/atomic"
)

// A fetch session may hold thousands of partitions, of which few change between two requests. So both of
// its ends keep a [Watch] for each partition, and look only at those whose watches have fired.
//
// A watch is set under the same hold of the replica's mu in which its owner reads the replica, so no change
// falls between the two. It fires once, and so an abandoned session costs a busy replica nothing.

// A Watch fires at the next change of a replica's offsets, role or health. One goroutine at a time may use it.
type Watch struct {
	// OnChange is called under the replica's lock, and must not block.
	OnChange func()

	on atomic.Pointer[Replica] // nil unless the watch is set
	// That replica's mu guards the rest.
	place int // among the replica's watches
	// idle, if set, is a follower that has the whole log. Each request of its session repeats that
	// without naming the partition, and the ISR hears of those requests only when it needs to.
	idle *Follower
}

// set needs the replica's mu. The watch must not be set on another replica.
func (w *Watch) set(r *Replica, idle *Follower) {
	if w.on.Load() == nil {
		w.place, r.waiters.watches = len(r.waiters.watches), append(r.waiters.watches, w)
		w.on.Store(r)
	}
	w.idle = idle
}

// Stop keeps the watch from firing, until it is set again.
func (w *Watch) Stop() {
	r := w.on.Load()
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if w.on.Load() == nil {
		return
	}
	watches := r.waiters.watches
	last := len(watches) - 1
	watches[w.place], watches[last].place = watches[last], w.place
	watches[last] = nil
	r.waiters.watches = watches[:last]
	w.unset()
}

// unset needs the replica's mu.
func (w *Watch) unset() {
	w.countIdleFetches()
	w.on.Store(nil)
}

// countIdleFetches needs the replica's mu.
func (w *Watch) countIdleFetches() {
	if w.idle == nil {
		return
	}
	if at := w.idle.requestedAt.Load(); at != nil {
		w.on.Load().isr.FetchedAgain(w.idle.Incarnation, *at)
	}
}

// waiters are the requests that wait for a replica's offsets or role to change. The replica's mu guards them.
type waiters struct {
	changed chan struct{} // closed at the next change; nil while nobody waits for it
	watches []*Watch
}

func (w *waiters) nextChange() <-chan struct{} {
	if w.changed == nil {
		w.changed = make(chan struct{})
	}
	return w.changed
}

func (w *waiters) wake() {
	if w.changed != nil {
		close(w.changed)
		w.changed = nil
	}
	for _, watch := range w.watches {
		watch.unset()
		watch.OnChange()
	}
	clear(w.watches)
	w.watches = w.watches[:0]
}

// countIdleFetches brings the ISR's knowledge of idle followers up to date.
func (w *waiters) countIdleFetches() {
	for _, watch := range w.watches {
		watch.countIdleFetches()
	}
}

// Changes gathers the partitions whose watches have fired, for one goroutine to deal with.
type Changes[T any] struct {
	mu        sync.Mutex // taken under a replica's mu
	added     []T
	taken     []T
	interrupt context.CancelFunc
}

// Add notes a change. It does not block.
func (c *Changes[T]) Add(partition T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.added = append(c.added, partition)
	if c.interrupt != nil {
		c.interrupt()
		c.interrupt = nil
	}
}

// Take returns what has been added since the last call, perhaps with repeats. The slice is valid until the next call.
func (c *Changes[T]) Take() []T {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.taken)
	c.added, c.taken = c.taken[:0], c.added
	return c.taken
}

// UntilNext returns a context that ends as soon as there is something to take.
func (c *Changes[T]) UntilNext(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.added) > 0 {
		cancel()
	} else {
		c.interrupt = cancel
	}
	return ctx, cancel
}

// Await waits until there is something to take, and reports false if ctx has ended.
func (c *Changes[T]) Await(ctx context.Context) bool {
	next, cancel := c.UntilNext(ctx)
	defer cancel()
	<-next.Done()
	return ctx.Err() == nil
}
