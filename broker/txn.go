package broker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/coordinator"
	"github.com/kauri/kauri/internal/coordinator/txn"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/record"
)

// settlePatience is how long a request waits for the markers of the transaction
// before. That is far quicker than a client's own retry.
const settlePatience = time.Second

// inTransaction gives an event to a transactional id's machine, again once the
// previous transaction has completed, and with a new producer id if it asks.
func (b *Broker) inTransaction(ctx context.Context, id string, event func(m *txn.Machine, now time.Time, spareID int64) error) error {
	partition, spareID := b.transactions.PartitionFor(id), int64(-1)
	for giveUp := time.Now().Add(settlePatience); ; {
		err := coordinator.Try(ctx, b.transactions, partition, func(m *txn.Machine, now time.Time) error { return event(m, now, spareID) })
		switch {
		case errors.Is(err, txn.ErrNeedsID):
			if spareID, err = b.newProducerID(ctx); err != nil {
				return err
			}
		case !errors.Is(err, kerr.ConcurrentTransactions) || !b.awaitSettled(ctx, partition, id, giveUp):
			return err
		}
	}
}

func (b *Broker) awaitSettled(ctx context.Context, partition int32, id string, giveUp time.Time) bool {
	ctx, cancel := context.WithDeadline(ctx, giveUp)
	defer cancel()
	settled, _ := coordinator.Ask(ctx, b.transactions, partition, func(m *txn.Machine, _ time.Time, reply func(bool)) {
		if !m.WhenSettled(id, func() { reply(true) }) {
			reply(false)
		}
	})
	return settled && ctx.Err() == nil
}

// codeFor gives a client that is too old to know PRODUCER_FENCED the code before it.
func codeFor(err error, knowsFenced bool) int16 {
	if !knowsFenced && errors.Is(err, kerr.ProducerFenced) {
		return kerr.InvalidProducerEpoch.Code
	}
	return kerrors.Code(err)
}

func (b *Broker) addToTransaction(ctx context.Context, id string, p txn.Producer, partitions ...txn.Partition) error {
	return b.inTransaction(ctx, id, func(m *txn.Machine, now time.Time, _ int64) error { return m.Add(now, id, p, partitions) })
}

func (b *Broker) addPartitionsToTxn(call *wire.Call, request *kmsg.AddPartitionsToTxnRequest) *kmsg.AddPartitionsToTxnResponse {
	image := b.image.Load()
	exists := func(topic string, index int32) bool {
		t := image.Topic(topic)
		return t != nil && index >= 0 && int(index) < len(t.Partitions)
	}
	var partitions []txn.Partition
	var err error
	for _, topic := range request.Topics {
		for _, index := range topic.Partitions {
			if partitions = append(partitions, txn.Partition{Topic: topic.Topic, Index: index}); !exists(topic.Topic, index) {
				err = kerr.OperationNotAttempted
			}
		}
	}
	if err == nil {
		err = b.addToTransaction(call.Context, request.TransactionalID, txn.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch}, partitions...)
	}
	response := kmsg.NewPtrAddPartitionsToTxnResponse()
	for _, topic := range request.Topics {
		answer := kmsg.AddPartitionsToTxnResponseTopic{Topic: topic.Topic}
		for _, index := range topic.Partitions {
			code := codeFor(err, request.Version >= 2)
			if !exists(topic.Topic, index) {
				code = kerr.UnknownTopicOrPartition.Code
			}
			answer.Partitions = append(answer.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: index, ErrorCode: code})
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

func (b *Broker) addOffsetsToTxn(call *wire.Call, request *kmsg.AddOffsetsToTxnRequest) *kmsg.AddOffsetsToTxnResponse {
	topic, err := b.internalTopic(call.Context, records.OffsetsTopic)
	if err == nil {
		err = b.addToTransaction(call.Context, request.TransactionalID, txn.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch},
			txn.Partition{Topic: topic.Name, Index: records.PartitionFor(request.Group, len(topic.Partitions))})
	}
	return &kmsg.AddOffsetsToTxnResponse{ErrorCode: codeFor(err, request.Version >= 2)}
}

func (b *Broker) endTxn(call *wire.Call, request *kmsg.EndTxnRequest) *kmsg.EndTxnResponse {
	id, p, next := request.TransactionalID, txn.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch}, txn.NoProducer
	err := b.inTransaction(call.Context, id, func(m *txn.Machine, now time.Time, spareID int64) (err error) {
		if request.Version < 5 {
			return m.End(now, id, p, request.Commit)
		}
		next, err = m.EndAndRaise(now, id, p, request.Commit, spareID)
		return err
	})
	if err != nil {
		next = txn.NoProducer
	}
	return &kmsg.EndTxnResponse{ErrorCode: codeFor(err, request.Version >= 2), ProducerID: next.ID, ProducerEpoch: next.Epoch}
}

// An entrant is a partition that a producer is about to write to in a transaction.
type entrant struct {
	txn.Partition
	replica *replica.Replica

	verified *replica.Guard // nil if the transaction is already open there
	err      error
}

// confirm asks the coordinator about the partitions where a transaction would
// begin, so that a late write can neither hang one nor slip into the next. Under
// the second protocol that adds them.
func (b *Broker) confirm(ctx context.Context, id string, p txn.Producer, add bool, entrants []*entrant) {
	// A guard must be older than the coordinator's word. It goes out of date if
	// the markers of the transaction before arrive meanwhile, which happens once.
	for range 3 {
		var asking []*entrant
		var partitions []txn.Partition
		for _, e := range entrants {
			if guard, needed := e.replica.NeedsVerifying(p.ID, p.Epoch); needed && e.err == nil && (e.verified == nil || *e.verified != guard) {
				e.verified, asking, partitions = &guard, append(asking, e), append(partitions, e.Partition)
			}
		}
		if asking == nil {
			return
		}
		for i, err := range b.askCoordinator(ctx, id, p, add, partitions) {
			asking[i].err = err
		}
	}
}

// enter adds or verifies partitions at this broker's own coordinator.
func (b *Broker) enter(ctx context.Context, id string, p txn.Producer, add bool, partitions []txn.Partition) []error {
	errs := make([]error, len(partitions))
	err := b.inTransaction(ctx, id, func(m *txn.Machine, now time.Time, _ int64) error {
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

// isCoordinatorTrouble tells the errors that are no fault of the producer.
func isCoordinatorTrouble(err error) bool {
	return errors.Is(err, kerr.ConcurrentTransactions) || errors.Is(err, kerr.NotCoordinator) ||
		errors.Is(err, kerr.CoordinatorLoadInProgress) || errors.Is(err, kerr.CoordinatorNotAvailable)
}

// asWriteError words a coordinator's refusal for a request that writes. retry is
// a code on which that request is sent again to the same broker.
func asWriteError(err error, retry *kerr.Error, knowsAbortable bool) error {
	switch {
	case isCoordinatorTrouble(err):
		return kerrors.Refuse(retry, "the transaction's coordinator could not confirm the write: %v", err)
	case errors.Is(err, kerr.ProducerFenced):
		return kerr.InvalidProducerEpoch
	case errors.Is(err, kerr.TransactionAbortable) && !knowsAbortable:
		return kerrors.Refuse(kerr.InvalidTxnState, "the partition was not added to the transaction")
	}
	return err
}

func (b *Broker) txnOffsetCommit(call *wire.Call, request *kmsg.TxnOffsetCommitRequest) *kmsg.TxnOffsetCommitResponse {
	plain := &kmsg.OffsetCommitRequest{
		Group: request.Group, Generation: request.Generation, MemberID: request.MemberID, InstanceID: request.InstanceID, RetentionTimeMillis: -1,
	}
	for _, topic := range request.Topics {
		asked := kmsg.OffsetCommitRequestTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			asked.Partitions = append(asked.Partitions,
				kmsg.OffsetCommitRequestTopicPartition{Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: p.Metadata})
		}
		plain.Topics = append(plain.Topics, asked)
	}
	var committed *kmsg.OffsetCommitResponse
	if transaction, err := b.confirmOffsets(call.Context, request); err != nil {
		committed = refuseCommit(plain, err)
	} else {
		committed = b.beginCommit(plain, transaction)(call.Context)
	}
	response := kmsg.NewPtrTxnOffsetCommitResponse()
	for _, topic := range committed.Topics {
		answer := kmsg.TxnOffsetCommitResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition(p))
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

func (b *Broker) confirmOffsets(ctx context.Context, request *kmsg.TxnOffsetCommitRequest) (*coordinator.Transaction, error) {
	e := entrant{Partition: txn.Partition{Topic: records.OffsetsTopic, Index: b.groups.PartitionFor(request.Group)}}
	var err error
	if e.replica, err = b.replica(topicRef{name: e.Topic}, e.Index); err != nil {
		return nil, kerr.NotCoordinator
	}
	if request.ProducerID < 0 {
		return nil, kerr.InvalidProducerIDMapping
	}
	b.confirm(ctx, request.TransactionalID, txn.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch}, request.Version >= 5, []*entrant{&e})
	return &coordinator.Transaction{Producer: record.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch}, Verified: e.verified},
		asWriteError(e.err, kerr.CoordinatorLoadInProgress, request.Version >= 4)
}
