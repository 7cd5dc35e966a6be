package api

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/coordinator/txn"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/internal/replica/producers"
)

// A delayed write must not open a transaction on a partition after the coordinator has ended that
// transaction. No marker would follow, so it would hang and hold the last stable offset back, or
// it would slip into the producer's next transaction. So, as in KIP-890, a write that would open a
// transaction on a partition is verified first:
//
//  1. The replica gives a verification guard, which the producer's next marker voids.
//  2. The coordinator says that the transaction is ongoing and has the partition. Under
//     transaction version 2 it adds the partition in the same step.
//  3. The append brings the guard, and is refused if a marker has come since step 1.

// A txnWrite is a partition that a producer is about to write to in a transaction.
type txnWrite struct {
	records.TopicPartition
	replica *replica.Replica

	verified *producers.Guard // nil if the transaction is already open there
	err      error
}

// verify takes steps 1 and 2 for each write, and leaves its guard or its error in it.
func (a txnAPI) verify(ctx context.Context, id string, p txn.Producer, add bool, writes []*txnWrite) {
	// The previous transaction's marker may arrive between the two steps, and void the guard.
	// Both steps are then taken again. That happens once at most, and the last round finds nothing to ask.
	for range 3 {
		var asking []*txnWrite
		var partitions []records.TopicPartition
		for _, e := range writes {
			if guard, needed := e.replica.NeedsVerifying(p.ID, p.Epoch); needed && e.err == nil && (e.verified == nil || *e.verified != guard) {
				e.verified, asking, partitions = &guard, append(asking, e), append(partitions, e.TopicPartition)
			}
		}
		if asking == nil {
			return
		}
		for i, err := range a.askCoordinator(ctx, id, p, add, partitions) {
			asking[i].err = err
		}
	}
}

// betweenBrokersVersion is the first version of AddPartitionsToTxn that brokers send each other.
const betweenBrokersVersion = 4

// askCoordinator adds or verifies partitions, wherever the transaction's coordinator is.
func (a txnAPI) askCoordinator(ctx context.Context, id string, p txn.Producer, add bool, partitions []records.TopicPartition) []error {
	leader := a.Self.ID
	if topic := a.Image().Topic(records.TransactionsTopic); topic != nil {
		leader = topic.Partitions.At(records.PartitionFor(id, topic.Partitions.Len())).Leader
	}
	if leader == a.Self.ID {
		return a.addOrVerify(ctx, id, p, add, partitions)
	}
	asked := kmsg.AddPartitionsToTxnRequestTransaction{TransactionalID: id, ProducerID: p.ID, ProducerEpoch: p.Epoch, VerifyOnly: !add}
	for _, partition := range partitions {
		asked.Topics = append(asked.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic{Topic: partition.Topic, Partitions: []int32{partition.Index}})
	}
	errs := slices.Repeat([]error{kerr.CoordinatorNotAvailable}, len(partitions))
	response, err := a.Peers.Ask(ctx, leader, &kmsg.AddPartitionsToTxnRequest{Version: betweenBrokersVersion, Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{asked}})
	if err == nil {
		for i, topic := range response.(*kmsg.AddPartitionsToTxnResponse).Transactions[0].Topics {
			errs[i] = kerr.ErrorForCode(topic.Partitions[0].ErrorCode)
		}
	}
	return errs
}

// addOrVerifyForPeer answers another broker's [txnAPI.askCoordinator], with one topic for each
// partition.
func (a txnAPI) addOrVerifyForPeer(call *wire.Call, request *kmsg.AddPartitionsToTxnRequest) *kmsg.AddPartitionsToTxnResponse {
	image, response := a.Image(), kmsg.NewPtrAddPartitionsToTxnResponse()
	for _, asked := range request.Transactions {
		var partitions []records.TopicPartition
		known := true
		for _, topic := range asked.Topics {
			for _, index := range topic.Partitions {
				exists := image.Partition(image.Ref(topic.Topic, index)) != nil
				partitions, known = append(partitions, records.TopicPartition{Topic: topic.Topic, Index: index}), known && exists
			}
		}
		// A partition that is not known here would be taken for deleted, and get no marker.
		errs := slices.Repeat([]error{kerr.CoordinatorNotAvailable}, len(partitions))
		if known {
			errs = a.addOrVerify(call.Context, asked.TransactionalID, txn.Producer{ID: asked.ProducerID, Epoch: asked.ProducerEpoch}, !asked.VerifyOnly, partitions)
		}
		answer := kmsg.AddPartitionsToTxnResponseTransaction{TransactionalID: asked.TransactionalID}
		for i, p := range partitions {
			answer.Topics = append(answer.Topics, kmsg.AddPartitionsToTxnResponseTransactionTopic{
				Topic: p.Topic, Partitions: []kmsg.AddPartitionsToTxnResponseTransactionTopicPartition{{Partition: p.Index, ErrorCode: kerrors.Code(errs[i])}},
			})
		}
		response.Transactions = append(response.Transactions, answer)
	}
	return response
}

// addOrVerify adds or verifies partitions at this broker's own coordinator.
func (a txnAPI) addOrVerify(ctx context.Context, id string, p txn.Producer, add bool, partitions []records.TopicPartition) []error {
	errs := make([]error, len(partitions))
	err := a.inTransaction(ctx, id, func(m *txn.Machine, now time.Time, _ int64) error {
		if add {
			return m.Add(now, id, p, partitions)
		}
		for i, partition := range partitions {
			if errs[i] = m.Verify(id, p, partition); errs[i] != nil && !errors.Is(errs[i], kerr.TransactionAbortable) {
				return errs[i]
			}
		}
		return nil
	})
	if err != nil {
		return slices.Repeat([]error{err}, len(partitions))
	}
	return errs
}

// asWriteError turns a coordinator's refusal into one that Produce or TxnOffsetCommit may return.
// retriable is a code on which clients send that request again to the same broker.
func asWriteError(err error, retriable *kerr.Error, knowsAbortable bool) error {
	switch {
	case errors.Is(err, kerr.ConcurrentTransactions), errors.Is(err, kerr.NotCoordinator),
		errors.Is(err, kerr.CoordinatorLoadInProgress), errors.Is(err, kerr.CoordinatorNotAvailable): // no fault of the producer
		return kerrors.Refuse(retriable, "the transaction's coordinator could not confirm the write: %v", err)
	case errors.Is(err, kerr.ProducerFenced):
		return kerr.InvalidProducerEpoch
	case errors.Is(err, kerr.TransactionAbortable) && !knowsAbortable:
		return kerrors.Refuse(kerr.InvalidTxnState, "the partition was not added to the transaction")
	}
	return err
}
