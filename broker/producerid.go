package broker

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/controller"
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
		image, err := b.propose(ctx, 0, controller.TakeProducerIDs{Count: producerIDBlock})
		if err != nil { // clients try again on this code
			return -1, wire.Refuse(kerr.CoordinatorLoadInProgress, "%v", err)
		}
		ids.next, ids.end = image.NextProducerID-producerIDBlock, image.NextProducerID
	}
	ids.next++
	return ids.next - 1, nil
}

func (b *Broker) initProducerID(call *wire.Call, request *kmsg.InitProducerIDRequest) *kmsg.InitProducerIDResponse {
	response := kmsg.NewPtrInitProducerIDResponse()
	var err error
	switch {
	case (request.ProducerID == -1) != (request.ProducerEpoch == -1):
		err = kerr.InvalidRequest
	case request.TransactionalID != nil:
		err = kerr.CoordinatorNotAvailable
	default:
		response.ProducerID, err = b.newProducerID(call.Context)
	}
	if response.ErrorCode = wire.Code(err); err != nil {
		response.ProducerID, response.ProducerEpoch = -1, -1
	}
	return response
}
