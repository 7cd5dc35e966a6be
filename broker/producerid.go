package broker

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/coordinator/txn"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/replica"
)

// A producer id must be new to every log that it will be written to, or its first batches
// would pass for another producer's retries, and be lost. Logs move between clusters, and
// a restored backup forgets the ids given out since. So the cluster's counter, from which
// brokers take blocks, skips a random distance:
//
//   - far, to leave the low ids that Kafka gives out, or to pass an id that a log has shown;
//   - a little, before each start's first block, and when a log with producers is adopted.
//
// A skip is only a large block that nobody uses, so nodes that skip at once add theirs up.
// The distances leave room for many of them below 2^53, up to which programs that keep
// numbers as doubles, such as those in JavaScript, are exact.
const (
	producerIDBlock = 1000
	leastSkip       = 1 << 24
	nearSkip        = 1 << 32
	farSkip         = 1 << 46
)

// producerIDs is the rest of the block that this broker last took.
type producerIDs struct {
	mu        sync.Mutex
	next, end int64
}

func (b *Broker) newProducerID(ctx context.Context) (int64, error) {
	ids := &b.producerIDs
	ids.mu.Lock()
	defer ids.mu.Unlock()
	highest := b.replicas.HighestProducerID()
	counter := b.node.Image().NextProducerID
	mustSkip := ids.end == 0 || highest >= counter
	// Another node that skipped may have adopted a log that has the ids of this block.
	outdated := counter-ids.end >= leastSkip || ids.next <= highest && highest < ids.end
	if mustSkip || outdated || ids.next == ids.end {
		if err := b.takeProducerIDs(ctx, mustSkip); err != nil { // clients try again on this code
			return -1, kerrors.Refuse(kerr.CoordinatorLoadInProgress, "%v", err)
		}
	}
	ids.next++
	return ids.next - 1, nil
}

// takeProducerIDs replaces this broker's block. It needs the block's lock.
func (b *Broker) takeProducerIDs(ctx context.Context, skip bool) error {
	count := int64(producerIDBlock)
	if skip {
		count += skipDistance(b.node.Image().NextProducerID, b.replicas.HighestProducerID())
	}
	taken, err := b.propose(ctx, 0, metadata.TakeProducerIDs{Count: count})
	if err == nil {
		b.producerIDs.next, b.producerIDs.end = taken.NextProducerID-producerIDBlock, taken.NextProducerID
	}
	return err
}

// skipDistance may be given a counter that is out of date, and then skips more than it must.
func skipDistance(counter, highestInLogs int64) int64 {
	if least := max(replica.LowestProducerID, highestInLogs+1); counter < least {
		return least - counter + leastSkip + rand.Int64N(farSkip)
	}
	return leastSkip + rand.Int64N(nearSkip)
}

// skipProducerIDs takes every broker past the ids that this one's logs have shown.
func (b *Broker) skipProducerIDs(ctx context.Context) error {
	b.producerIDs.mu.Lock()
	defer b.producerIDs.mu.Unlock()
	return b.takeProducerIDs(ctx, true)
}

func (b *Broker) initProducerID(call *wire.Call, request *kmsg.InitProducerIDRequest) *kmsg.InitProducerIDResponse {
	had := txn.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch}
	var given txn.Producer
	var err error
	switch id := request.TransactionalID; {
	case (had.ID == -1) != (had.Epoch == -1):
		err = kerr.InvalidRequest
	case id == nil:
		given.ID, err = b.newProducerID(call.Context)
	default:
		err = b.inTransaction(call.Context, *id, func(m *txn.Machine, now time.Time, spareID int64) (err error) {
			given, err = m.Init(now, *id, request.TransactionTimeoutMillis, had, spareID)
			return err
		})
	}
	if err != nil {
		given = txn.NoProducer
	}
	return &kmsg.InitProducerIDResponse{ErrorCode: codeFor(err, request.Version >= 4), ProducerID: given.ID, ProducerEpoch: given.Epoch}
}
