package coordinator

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/record"
)

// loadPatience is how long a request waits for a replay before it is told of it.
const loadPatience = 500 * time.Millisecond

var (
	errElsewhere   = kerrors.Refuse(kerr.NotCoordinator, "this broker is not the coordinator")
	errLoading     = kerrors.Refuse(kerr.CoordinatorLoadInProgress, "the coordinator is reading its log")
	errUnavailable = kerrors.Refuse(kerr.CoordinatorNotAvailable, "the coordinator cannot use its log")
)

// A Lease is one machine's time in charge of a partition.
type Lease struct {
	// Context ends with the lease.
	Context   context.Context
	Partition int32
	Epoch     int32
	Journal   *Journal
}

// A Coordinator has a machine for each partition of a topic that this broker leads.
type Coordinator[M Machine] struct {
	newMachine func(Lease) M
	logger     *slog.Logger
	running    sync.WaitGroup

	mu         sync.RWMutex
	partitions int
	shards     map[int32]*shard[M]
}

// New returns a coordinator that leads nothing.
func New[M Machine](logger *slog.Logger, newMachine func(Lease) M) *Coordinator[M] {
	return &Coordinator[M]{newMachine: newMachine, logger: logger, shards: map[int32]*shard[M]{}}
}

// A Led partition is one that this broker leads, under an epoch.
type Led struct {
	Replica *replica.Replica
	Epoch   int32
}

// Lead loads the partitions that are new in led, and lets go of all others.
func (c *Coordinator[M]) Lead(partitions int, led map[int32]Led) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.partitions = partitions
	for index, s := range c.shards {
		if led[index] != s.led {
			s.end()
			delete(c.shards, index)
		}
	}
	for index, l := range led {
		if c.shards[index] == nil {
			c.shards[index] = c.startShard(index, l, 0)
		}
	}
}

// replace loads a partition again, unless it has been given up.
func (c *Coordinator[M]) replace(old *shard[M], pause time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.shards[old.index] == old {
		c.shards[old.index] = c.startShard(old.index, old.led, pause)
	}
}

// Close ends every lease, and waits for the coordinator's goroutines.
func (c *Coordinator[M]) Close() {
	c.Lead(0, nil)
	c.running.Wait()
}

// PartitionFor returns the partition that has a key, or -1 while there is no topic.
func (c *Coordinator[M]) PartitionFor(key string) int32 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.partitions == 0 {
		return -1
	}
	return records.PartitionFor(key, c.partitions)
}

// Led returns the partitions that are led here, in order. One that is offline is
// not, so that it fails no listing of the others.
func (c *Coordinator[M]) Led() []int32 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.shards)), func(index int32) bool { return c.shards[index].led.Replica.Offline() })
}

func (c *Coordinator[M]) loadedShard(partition int32) (*shard[M], error) {
	c.mu.RLock()
	s := c.shards[partition]
	c.mu.RUnlock()
	if s == nil {
		return nil, errElsewhere
	}
	select {
	case <-s.loaded:
		return s, nil
	default:
	}
	patience := time.NewTimer(loadPatience)
	defer patience.Stop()
	select {
	case <-s.loaded:
		return s, nil
	case <-s.lease.Done():
		return nil, errUnavailable
	case <-patience.C:
		return nil, errLoading
	}
}

// Begin gives a machine an event that it answers by calling reply once, then or
// during a later event. It returns what waits for that answer. If the context
// ends first, the event may still take effect.
func Begin[M Machine, R any](c *Coordinator[M], partition int32, event func(m M, now time.Time, reply func(R))) func(context.Context) (R, error) {
	s, err := c.loadedShard(partition)
	return begin(s, err, event)
}

func begin[M Machine, R any](s *shard[M], err error, event func(m M, now time.Time, reply func(R))) func(context.Context) (R, error) {
	answer := make(chan R, 1)
	if err == nil {
		reply := func(result R) { s.journal.Then(func() { answer <- result }) }
		err = s.run(func(now time.Time) { event(s.machine, now, reply) })
	}
	return func(ctx context.Context) (none R, _ error) {
		if err != nil {
			return none, err
		}
		select {
		case result := <-answer:
			return result, nil
		case <-s.lease.Done():
		case <-ctx.Done():
		}
		if len(answer) > 0 {
			return <-answer, nil
		}
		return none, errElsewhere
	}
}

// Ask is [Begin] and the wait.
func Ask[M Machine, R any](ctx context.Context, c *Coordinator[M], partition int32, event func(m M, now time.Time, reply func(R))) (R, error) {
	return Begin(c, partition, event)(ctx)
}

// Do is Ask for an event that is answered at once.
func Do[M Machine, R any](ctx context.Context, c *Coordinator[M], partition int32, event func(m M, now time.Time) R) (R, error) {
	return Ask(ctx, c, partition, func(m M, now time.Time, reply func(R)) { reply(event(m, now)) })
}

// Try is Do for an event that only succeeds or fails.
func Try[M Machine](ctx context.Context, c *Coordinator[M], partition int32, event func(m M, now time.Time) error) error {
	refusal, err := Do(ctx, c, partition, event)
	if err != nil {
		return err
	}
	return refusal
}

// Tell gives an event to every machine that is loaded, and waits for no commit.
func (c *Coordinator[M]) Tell(event func(m M, now time.Time)) {
	c.mu.RLock()
	shards := slices.Collect(maps.Values(c.shards))
	c.mu.RUnlock()
	for _, s := range shards {
		select {
		case <-s.loaded:
			_ = s.run(func(now time.Time) { event(s.machine, now) }) // its successor starts from the facts
		default:
		}
	}
}

// WriteMarker ends a transaction on a machine's partition, and returns what waits for that.
func (c *Coordinator[M]) WriteMarker(partition int32, marker record.Batch) func(context.Context) error {
	s, err := c.loadedShard(partition)
	wait := begin(s, err, func(_ M, _ time.Time, reply func(struct{})) {
		s.journal.Marker = marker
		reply(struct{}{})
	})
	return func(ctx context.Context) error {
		_, err := wait(ctx)
		return err
	}
}
