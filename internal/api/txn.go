package api

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/coordinator"
	"github.com/kauri/kauri/internal/coordinator/statemachine"
	"github.com/kauri/kauri/internal/coordinator/txn"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/record"
)

// txnAPI passes the requests of transactional producers to their state machines, in package txn.
type txnAPI struct{ *Node }

// completionPatience is how long a request waits for the previous transaction's markers before it
// gets CONCURRENT_TRANSACTIONS. Waiting here is far quicker than a client's own retry.
const completionPatience = time.Second

// inTransaction gives an event to a transactional id's machine. It repeats the event once the
// previous transaction has completed, or with a spare producer id if the machine asks for one.
func (a txnAPI) inTransaction(ctx context.Context, id string, event func(m *txn.Machine, now time.Time, spareID int64) error) error {
	partition, spareID := a.Transactions.PartitionFor(id), int64(-1)
	for giveUp := time.Now().Add(completionPatience); ; {
		err := coordinator.Try(ctx, a.Transactions, partition, func(m *txn.Machine, now time.Time) error { return event(m, now, spareID) })
		switch {
		case errors.Is(err, txn.ErrNeedsID):
			if spareID, err = a.ProducerIDs.Next(ctx); err != nil {
				return err
			}
		case !errors.Is(err, kerr.ConcurrentTransactions) || !a.awaitCompletion(ctx, partition, id, giveUp):
			return err
		}
	}
}

// awaitCompletion reports whether the transaction that is being ended has completed in time.
func (a txnAPI) awaitCompletion(ctx context.Context, partition int32, id string, giveUp time.Time) bool {
	ctx, cancel := context.WithDeadline(ctx, giveUp)
	defer cancel()
	completed, _ := coordinator.Ask(ctx, a.Transactions, partition, func(m *txn.Machine, _ time.Time, reply func(bool)) {
		if !m.WhenCompleted(id, func() { reply(true) }) {
			reply(false)
		}
	})
	return completed && ctx.Err() == nil
}

// codeFor gives INVALID_PRODUCER_EPOCH to a client that is too old to know PRODUCER_FENCED.
func codeFor(err error, knowsFenced bool) int16 {
	if !knowsFenced && errors.Is(err, kerr.ProducerFenced) {
		return kerr.InvalidProducerEpoch.Code
	}
	return kerrors.Code(err)
}

func authorizeInitProducerID(c caller, request *kmsg.InitProducerIDRequest, handle func() *kmsg.InitProducerIDResponse) *kmsg.InitProducerIDResponse {
	var err error
	if request.TransactionalID != nil {
		err = c.need(opWrite, aTransaction(*request.TransactionalID))
	} else if !c.node.Latest().ACLs.AllowsSome(c.Caller, opWrite, kmsg.ACLResourceTypeTopic, c.node.Settings.Security.AllowIfNone) {
		err = c.need(kmsg.ACLOperationIdempotentWrite, theCluster)
	}
	if err != nil {
		return &kmsg.InitProducerIDResponse{ErrorCode: kerrors.Code(err), ProducerID: -1, ProducerEpoch: -1}
	}
	return handle()
}

func (a txnAPI) initProducerID(call *wire.Call, request *kmsg.InitProducerIDRequest) *kmsg.InitProducerIDResponse {
	had := txn.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch}
	var given txn.Producer
	var err error
	switch id := request.TransactionalID; {
	case (had.ID == -1) != (had.Epoch == -1):
		err = kerr.InvalidRequest
	case id == nil:
		given.ID, err = a.ProducerIDs.Next(call.Context)
	default:
		err = a.inTransaction(call.Context, *id, func(m *txn.Machine, now time.Time, spareID int64) (err error) {
			given, err = m.Init(now, *id, request.TransactionTimeoutMillis, had, spareID)
			return err
		})
	}
	if err != nil {
		given = txn.NoProducer
	}
	return &kmsg.InitProducerIDResponse{ErrorCode: codeFor(err, request.Version >= 4), ProducerID: given.ID, ProducerEpoch: given.Epoch}
}

func (a txnAPI) addToTransaction(ctx context.Context, id string, p txn.Producer, partitions ...records.TopicPartition) error {
	return a.inTransaction(ctx, id, func(m *txn.Machine, now time.Time, _ int64) error { return m.Add(now, id, p, partitions) })
}

func authorizeAddPartitionsToTxn(c caller, request *kmsg.AddPartitionsToTxnRequest, handle func() *kmsg.AddPartitionsToTxnResponse) *kmsg.AddPartitionsToTxnResponse {
	ofRequest := c.need(opWrite, aTransaction(request.TransactionalID))
	refuse := func(t kmsg.AddPartitionsToTxnRequestTopic, err error) kmsg.AddPartitionsToTxnResponseTopic {
		return kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic, Partitions: mapped(t.Partitions, func(p int32) kmsg.AddPartitionsToTxnResponseTopicPartition {
			return kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: p, ErrorCode: kerrors.Code(err)}
		})}
	}
	refused := takeRefused(&request.Topics, func(t kmsg.AddPartitionsToTxnRequestTopic) error {
		return cmp.Or(ofRequest, c.need(opWrite, aTopic(t.Topic)))
	}, refuse)
	if ofRequest == nil && refused == nil {
		return handle()
	}
	for _, t := range request.Topics {
		refused = append(refused, refuse(t, kerr.OperationNotAttempted))
	}
	return &kmsg.AddPartitionsToTxnResponse{Topics: refused}
}

func (a txnAPI) addPartitionsToTxn(call *wire.Call, request *kmsg.AddPartitionsToTxnRequest) *kmsg.AddPartitionsToTxnResponse {
	image := a.Image()
	exists := func(topic string, index int32) bool { return image.Partition(image.Ref(topic, index)) != nil }
	var partitions []records.TopicPartition
	var err error
	for _, topic := range request.Topics {
		for _, index := range topic.Partitions {
			partitions = append(partitions, records.TopicPartition{Topic: topic.Topic, Index: index})
			if !exists(topic.Topic, index) {
				err = kerr.OperationNotAttempted
			}
		}
	}
	if err == nil {
		err = a.addToTransaction(call.Context, request.TransactionalID, txn.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch}, partitions...)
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

func authorizeAddOffsetsToTxn(c caller, request *kmsg.AddOffsetsToTxnRequest, handle func() *kmsg.AddOffsetsToTxnResponse) *kmsg.AddOffsetsToTxnResponse {
	if err := cmp.Or(c.need(opWrite, aTransaction(request.TransactionalID)), c.need(opRead, aGroup(request.Group))); err != nil {
		return &kmsg.AddOffsetsToTxnResponse{ErrorCode: kerrors.Code(err)}
	}
	return handle()
}

func (a txnAPI) addOffsetsToTxn(call *wire.Call, request *kmsg.AddOffsetsToTxnRequest) *kmsg.AddOffsetsToTxnResponse {
	topic, err := topicAPI(a).internalTopic(call.Context, records.OffsetsTopic)
	if err == nil {
		err = a.addToTransaction(call.Context, request.TransactionalID, txn.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch},
			records.TopicPartition{Topic: topic.Name, Index: records.PartitionFor(request.Group, topic.Partitions.Len())})
	}
	return &kmsg.AddOffsetsToTxnResponse{ErrorCode: codeFor(err, request.Version >= 2)}
}

func authorizeTxnOffsetCommit(c caller, request *kmsg.TxnOffsetCommitRequest, handle func() *kmsg.TxnOffsetCommitResponse) *kmsg.TxnOffsetCommitResponse {
	ofRequest := cmp.Or(c.need(opWrite, aTransaction(request.TransactionalID)), c.need(opRead, aGroup(request.Group)))
	refused := takeRefused(&request.Topics, func(t kmsg.TxnOffsetCommitRequestTopic) error {
		return cmp.Or(ofRequest, c.need(opRead, aTopic(t.Topic)))
	},
		func(t kmsg.TxnOffsetCommitRequestTopic, err error) kmsg.TxnOffsetCommitResponseTopic {
			return kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, Partitions: mapped(t.Partitions, func(p kmsg.TxnOffsetCommitRequestTopicPartition) kmsg.TxnOffsetCommitResponseTopicPartition {
				return kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: kerrors.Code(err)}
			})}
		})
	if len(request.Topics) == 0 {
		return &kmsg.TxnOffsetCommitResponse{Topics: refused}
	}
	response := handle()
	response.Topics = append(response.Topics, refused...)
	return response
}

func (a txnAPI) txnOffsetCommit(call *wire.Call, request *kmsg.TxnOffsetCommitRequest) *kmsg.TxnOffsetCommitResponse {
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
	if transaction, err := a.verifyOffsets(call.Context, request); err != nil {
		committed = refuseCommit(plain, err)
	} else {
		committed = groupAPI(a).beginCommit(plain, transaction)(call.Context)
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

// verifyOffsets checks the write to __consumer_offsets with the transaction's coordinator.
func (a txnAPI) verifyOffsets(ctx context.Context, request *kmsg.TxnOffsetCommitRequest) (*statemachine.Transaction, error) {
	e := txnWrite{TopicPartition: records.TopicPartition{Topic: records.OffsetsTopic, Index: a.Groups.PartitionFor(request.Group)}}
	var err error
	if e.replica, err = a.replica(topicRef{name: e.Topic}, e.Index); err != nil {
		return nil, kerr.NotCoordinator
	}
	if request.ProducerID < 0 {
		return nil, kerr.InvalidProducerIDMapping
	}
	a.verify(ctx, request.TransactionalID, txn.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch}, request.Version >= 5, []*txnWrite{&e})
	return &statemachine.Transaction{Producer: record.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch}, Verified: e.verified},
		asWriteError(e.err, kerr.CoordinatorLoadInProgress, request.Version >= 4)
}

func authorizeEndTxn(c caller, request *kmsg.EndTxnRequest, handle func() *kmsg.EndTxnResponse) *kmsg.EndTxnResponse {
	if err := c.need(opWrite, aTransaction(request.TransactionalID)); err != nil {
		return &kmsg.EndTxnResponse{ErrorCode: kerrors.Code(err), ProducerID: -1, ProducerEpoch: -1}
	}
	return handle()
}

func (a txnAPI) endTxn(call *wire.Call, request *kmsg.EndTxnRequest) *kmsg.EndTxnResponse {
	id, p, next := request.TransactionalID, txn.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch}, txn.NoProducer
	err := a.inTransaction(call.Context, id, func(m *txn.Machine, now time.Time, spareID int64) (err error) {
		if request.Version < 5 {
			return m.End(now, id, p, request.Commit)
		}
		next, err = m.EndAndBump(now, id, p, request.Commit, spareID)
		return err
	})
	if err != nil {
		next = txn.NoProducer
	}
	return &kmsg.EndTxnResponse{ErrorCode: codeFor(err, request.Version >= 2), ProducerID: next.ID, ProducerEpoch: next.Epoch}
}
