package broker

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/controller"
	"github.com/kauri/kauri/internal/txn"
	"github.com/kauri/kauri/internal/wire"
)

const producerIDBlock = 1000

// producerIDs is the rest of the block that this broker last took.
type producerIDs struct {
	mu        sync.Mutex
	next, end int64
}

func (b *Broker) newProducerID(ctx context.Context) (int64, error) {
	ids := &b.producerIDs
	ids.mu.Lock()
	defer ids.mu.Unlock()
	if ids.next == ids.end {
		taken, err := b.propose(ctx, 0, controller.TakeProducerIDs{Count: producerIDBlock})
		if err != nil { // clients try again on this code
			return -1, wire.Refuse(kerr.CoordinatorLoadInProgress, "%v", err)
		}
		ids.next, ids.end = taken.NextProducerID-producerIDBlock, taken.NextProducerID
	}
	ids.next++
	return ids.next - 1, nil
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
