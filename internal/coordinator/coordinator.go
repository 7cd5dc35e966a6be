// Package coordinator runs state machines on the partitions of a compacted topic:
// the group coordinator on __consumer_offsets, and the transaction coordinator on
// __transaction_state. Each partition that this broker leads has one state machine, which
// is built by replaying the partition's log.
//
// A machine does no I/O and reads no clock. It is given one event at a time, such as a
// request or a deadline, and leaves the records to store in its Effects. This package
// appends them, waits for the ISR, and only then lets the replies go.
//
// These things always hold:
//
//   - No client hears of a state until every record that led to it is committed. So a
//     read, too, waits for the writes before it.
//   - If a record may have been lost, the machine is thrown away and built again from
//     the log. Clients that were waiting get an error that makes them look for the
//     coordinator again.
package coordinator

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/coordinator/statemachine"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/record"
)

// loadPatience is how long a request waits for a replay before it gets COORDINATOR_LOAD_IN_PROGRESS.
const loadPatience = 500 * time.Millisecond

var (
	errElsewhere   = kerrors.Refuse(kerr.NotCoordinator, "this broker is not the coordinator")
	errLoading     = kerrors.Refuse(kerr.CoordinatorLoadInProgress, "the coordinator is reading its log")
	errUnavailable = kerrors.Refuse(kerr.CoordinatorNotAvailable, "the coordinator cannot use its log")
)

// A Lease is one machine's time in charge of a partition. It ends when the leader epoch
// does, or when a record may have been lost.
type Lease struct {
	// Context ends with the lease.
	Context   context.Context
	Partition int32
	Epoch     int32 // the partition's leader epoch, which Kafka calls the coordinator epoch
	Effects   *statemachine.Effects
}

// A Coordinator has a machine for each partition of a topic that this broker leads.
type Coordinator[M statemachine.Machine] struct {
	newMachine func(Lease) M
	logger     *slog.Logger
	running    sync.WaitGroup

	mu         sync.RWMutex // never held while waiting for a shard
	partitions int          // of the topic, led here or not
	shards     map[int32]*shard[M]
}

// New returns a coordinator that leads nothing.
func New[M statemachine.Machine](logger *slog.Logger, newMachine func(Lease) M) *Coordinator[M] {
	return &Coordinator[M]{newMachine: newMachine, logger: logger, shards: map[int32]*shard[M]{}}
}

// A Led partition is one that this broker leads, under a leader epoch.
type Led struct {
	Replica *replica.Replica
	Epoch   int32
}

// Lead gives the topic's number of partitions, and those that this broker leads. It
// starts to load the ones that are new or have a new epoch, ends the leases of the ones
// that are missing, and waits for neither. The replica refuses a late append of the old epoch.
func (c *Coordinator[M]) Lead(partitions int, led map[int32]Led) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.partitions = partitions
	for index, s := range c.shards {
		if led[index] != s.led {
			s.cancel()
			delete(c.shards, index)
		}
	}
	for index, l := range led {
		if c.shards[index] == nil {
			c.startShard(index, l, retry.Doubling(retryPause, longestRetryPause), 0)
		}
	}
}

// startShard loads a partition after a pause. It needs mu.
func (c *Coordinator[M]) startShard(index int32, led Led, backoff *retry.Backoff, pause time.Duration) {
	s := &shard[M]{owner: c, index: index, led: led, loaded: make(chan struct{}), timer: time.NewTimer(time.Hour)}
	s.timer.Stop() // until the machine has a deadline
	s.lease, s.cancel = context.WithCancel(context.Background())
	c.shards[index] = s
	c.running.Go(func() {
		if retry.Sleep(s.lease, pause) && s.load() {
			backoff.Reset()
			s.tickUntilEnded()
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.shards[index] == s { // still led here, so the lease ended by a failure
			c.startShard(index, led, backoff, backoff.NextBackOff())
		}
	})
}

// Close ends every lease, and waits for the coordinator's goroutines.
func (c *Coordinator[M]) Close() {
	c.Lead(0, nil)
	c.running.Wait()
}

// PartitionFor returns the partition of a group id or transactional id, or -1 while
// there is no topic.
func (c *Coordinator[M]) PartitionFor(key string) int32 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.partitions == 0 {
		return -1
	}
	return records.PartitionFor(key, c.partitions)
}

// Led returns the partitions that are led here, in order. It leaves out offline
// replicas, so that one bad partition does not fail ListGroups or ListTransactions.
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
	default: // only now is a timer worth making
	}
	select {
	case <-s.loaded:
		return s, nil
	case <-s.lease.Done():
		return nil, errUnavailable
	case <-time.After(loadPatience):
		return nil, errLoading
	}
}

// Begin gives an event to a partition's machine, which answers by calling reply once,
// then or during a later event. Begin returns a function that waits until the answer is
// committed. If that function's context ends first, the event may still take effect.
func Begin[M statemachine.Machine, R any](c *Coordinator[M], partition int32, event func(m M, now time.Time, reply func(R))) func(context.Context) (R, error) {
	s, err := c.loadedShard(partition)
	return begin(s, err, event)
}

func begin[M statemachine.Machine, R any](s *shard[M], err error, event func(m M, now time.Time, reply func(R))) func(context.Context) (R, error) {
	answer := make(chan R, 1)
	if err == nil {
		reply := func(result R) { s.effects.Then(func() { answer <- result }) }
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

// Ask is [Begin] followed by the wait for the answer.
func Ask[M statemachine.Machine, R any](ctx context.Context, c *Coordinator[M], partition int32, event func(m M, now time.Time, reply func(R))) (R, error) {
	return Begin(c, partition, event)(ctx)
}

// Do is Ask for an event that is answered at once.
func Do[M statemachine.Machine, R any](ctx context.Context, c *Coordinator[M], partition int32, event func(m M, now time.Time) R) (R, error) {
	return Ask(ctx, c, partition, func(m M, now time.Time, reply func(R)) { reply(event(m, now)) })
}

// Try is Do for an event that only succeeds or fails.
func Try[M statemachine.Machine](ctx context.Context, c *Coordinator[M], partition int32, event func(m M, now time.Time) error) error {
	refusal, err := Do(ctx, c, partition, event)
	return cmp.Or(err, refusal)
}

// Tell gives an event to every machine that is loaded, and waits for no commit.
func (c *Coordinator[M]) Tell(event func(m M, now time.Time)) {
	c.mu.RLock()
	shards := slices.Collect(maps.Values(c.shards))
	c.mu.RUnlock()
	for _, s := range shards {
		select {
		case <-s.loaded:
			_ = s.run(func(now time.Time) { event(s.machine, now) }) // if the lease has ended, the next machine starts from the current metadata
		default:
		}
	}
}

// WriteMarker appends a control marker to a machine's partition, and returns a function
// that waits until the marker is committed.
func (c *Coordinator[M]) WriteMarker(partition int32, marker record.Batch) func(context.Context) error {
	s, err := c.loadedShard(partition)
	wait := begin(s, err, func(_ M, _ time.Time, reply func(struct{})) {
		s.effects.Marker = marker
		reply(struct{}{})
	})
	return func(ctx context.Context) error {
		_, err := wait(ctx)
		return err
	}
}
