package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/coordinator/txn"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/record"
)

// produceAPI serves Produce, in two steps. The first checks each batch and gives it its offsets,
// and the second waits until the batches are committed. The connection begins the next request
// between them, so the partitions of one request, and those of the requests behind it, share their syncs.
type produceAPI struct{ *Node }

func authorizeProduce(c caller, request *kmsg.ProduceRequest, handle func() wire.Wait) wire.Wait {
	var ofRequest error
	if request.TransactionID != nil {
		ofRequest = c.need(opWrite, aTransaction(*request.TransactionID))
	}
	refused := takeRefused(&request.Topics, func(t kmsg.ProduceRequestTopic) error {
		return cmp.Or(ofRequest, c.needTopic(opWrite, topicRef{t.Topic, t.TopicID, request.Version >= 13}))
	}, func(t kmsg.ProduceRequestTopic, err error) kmsg.ProduceResponseTopic {
		return kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: mapped(t.Partitions, func(p kmsg.ProduceRequestTopicPartition) kmsg.ProduceResponseTopicPartition {
			if errors.Is(err, errUnknownTopicID) {
				produceAPI{c.node}.turnAway(&t, &p)
			}
			refusal := kmsg.NewProduceResponseTopicPartition()
			refusal.Partition, refusal.BaseOffset, refusal.ErrorCode = p.Partition, -1, kerrors.Code(err)
			return refusal
		})}
	})
	switch wait := handle(); {
	case refused == nil:
		return wait
	case request.Acks == 0:
		return func(ctx context.Context) wire.Reply {
			wait(ctx)
			return wire.Reply{Hangup: kerrors.Refuse(kerr.TopicAuthorizationFailed, "a produce with acks=0 was denied to %s", c.Principal)}
		}
	default:
		return amended(wait, func(response *kmsg.ProduceResponse) { response.Topics = append(response.Topics, refused...) })
	}
}

// A produced batch is one partition's part of a Produce request.
type produced struct {
	txnWrite
	batch   record.Batch // in the request's buffer, which is reused after the first step
	pending replica.Pending
	answer  *kmsg.ProduceResponseTopicPartition
}

func (a produceAPI) produce(call *wire.Call, request *kmsg.ProduceRequest) wire.Wait {
	version, acks := request.Version, request.Acks
	response, batches := a.findProduced(request)
	a.verifyProduced(call.Context, request, batches)
	replica.Overlap(len(batches), func(i int) *replica.Replica { return batches[i].replica }, func(i int) {
		p := &batches[i]
		if p.err == nil {
			p.pending, p.err = p.replica.Append(replica.Append{
				Batch: p.batch, AllReplicas: acks == -1, LeaderEpoch: replica.AnyEpoch, Verified: p.verified,
				Timeout:      max(millis(request.TimeoutMillis), time.Millisecond),
				StartsAtZero: version >= 12 && p.batch.Transactional(),
			})
			if p.err != nil && tellsLogStart(p.err) {
				p.answer.LogStartOffset = p.replica.Start()
			}
		}
		// The client will send a batch again that is refused with a retriable error. Its later
		// batches must not be appended before that, or they would leave a gap in its sequence.
		if p.batch != nil && kerr.IsRetriable(p.err) && !errors.Is(p.err, replica.ErrOvertakes) && p.batch.CheckCRC() == nil {
			p.replica.ExpectAgain(p.batch)
		}
		p.batch = nil
	})

	return func(ctx context.Context) wire.Reply {
		// A request with acks=0 waits too, so that the connection's next request sees its records.
		var failure error
		for i := range batches {
			p := &batches[i]
			if p.err == nil {
				p.err = p.pending.Wait(ctx)
			}
			failure = cmp.Or(failure, p.err)
			if p.err != nil {
				describeProduceError(p.answer, version, p.err)
			} else {
				p.answer.BaseOffset, p.answer.LogAppendTime, p.answer.LogStartOffset = p.pending.Offset, p.pending.LogAppendTime, p.pending.LogStart
			}
		}
		switch {
		case acks != 0:
			return wire.Reply{Message: response}
		case failure != nil: // with no response, only a closed connection makes the client refresh its metadata
			return wire.Reply{Hangup: fmt.Errorf("a produce with acks=0 failed: %w", failure)}
		}
		return wire.Reply{}
	}
}

// tellsLogStart picks the errors that Kafka sends together with the log start offset, from which a
// producer can tell whether retention has deleted its records.
func tellsLogStart(err error) bool {
	return slices.ContainsFunc([]error{
		kerr.OutOfOrderSequenceNumber, kerr.InvalidProducerEpoch, kerr.InvalidTxnState, kerr.InvalidRecord, kerr.InvalidTimestamp,
	}, func(code error) bool { return errors.Is(err, code) })
}

// findProduced gives each batch its replica, and its place in the response.
func (a produceAPI) findProduced(request *kmsg.ProduceRequest) (response *kmsg.ProduceResponse, batches []produced) {
	image, response := a.Image(), kmsg.NewPtrProduceResponse()
	response.Topics = make([]kmsg.ProduceResponseTopic, len(request.Topics))
	for i, named := range request.Topics {
		answers := make([]kmsg.ProduceResponseTopicPartition, len(named.Partitions))
		response.Topics[i] = kmsg.ProduceResponseTopic{Topic: named.Topic, TopicID: named.TopicID, Partitions: answers}
		batches = slices.Grow(batches, len(answers))
		topic, err := topicRef{named.Topic, named.TopicID, request.Version >= 13}.in(image)
		for j, sent := range named.Partitions {
			answers[j].Default()
			answers[j].Partition, answers[j].BaseOffset = sent.Partition, -1
			p := produced{answer: &answers[j]}
			p.err = err
			if err == nil {
				p.Topic, p.Index = topic.Name, sent.Partition
				p.replica, p.err = a.Replicas.Lookup(topic, sent.Partition)
			}
			if p.err == nil {
				p.batch, p.err = checkProduced(request, topic.Name, sent.Records)
			} else {
				a.turnAway(&named, &sent)
			}
			batches = append(batches, p)
		}
	}
	return response, batches
}

// turnAway notes a batch for a partition that this broker does not have yet. If the partition then
// appears, the producer's later batches cannot overtake this one.
func (a produceAPI) turnAway(topic *kmsg.ProduceRequestTopic, sent *kmsg.ProduceRequestTopicPartition) {
	if batch, err := replica.OneBatch(sent.Records); err == nil {
		a.Replicas.TurnAway(topic.Topic, topic.TopicID, sent.Partition, batch)
	}
}

func checkProduced(request *kmsg.ProduceRequest, topic string, sent []byte) (record.Batch, error) {
	switch batch, err := replica.OneBatch(sent); {
	case request.Version < 3:
		return nil, kerrors.Refuse(kerr.UnsupportedVersion, "Produce v%d carries formats that are not stored any more", request.Version)
	case err != nil:
		return nil, err
	case batch.Codec() == record.Zstd && request.Version < 7:
		return nil, kerrors.Refuse(kerr.UnsupportedCompressionType, "zstd needs Produce v7 or later")
	case request.Acks < -1 || request.Acks > 1:
		return nil, kerrors.Refuse(kerr.InvalidRequiredAcks, "acks must be -1, 0 or 1")
	case records.IsInternal(topic):
		return nil, kerrors.Refuse(kerr.InvalidTopicException, "only the broker writes to %s", topic)
	case batch.Transactional() && request.TransactionID == nil:
		return nil, kerrors.Refuse(kerr.TransactionalIDAuthorizationFailed, "a transactional batch needs a transactional id")
	default:
		return batch, nil
	}
}

// verifyProduced checks a request's transactional batches with their coordinator. From version 12
// on, that also adds their partitions to the transaction.
func (a produceAPI) verifyProduced(ctx context.Context, request *kmsg.ProduceRequest, batches []produced) {
	if request.TransactionID == nil {
		return
	}
	var producer txn.Producer
	var writes []*txnWrite
	for i := range batches {
		p := &batches[i]
		if p.err != nil || !p.batch.Transactional() {
			continue
		}
		from := txn.Producer{ID: p.batch.Producer().ID, Epoch: p.batch.Producer().Epoch}
		if writes != nil && from != producer {
			p.err = kerrors.Refuse(kerr.InvalidProducerIDMapping, "a request's transactional batches must be of one producer")
		} else {
			producer, writes = from, append(writes, &p.txnWrite)
		}
	}
	txnAPI(a).verify(ctx, *request.TransactionID, producer, request.Version >= 12, writes)
	for _, e := range writes {
		e.err = asWriteError(e.err, kerr.NotEnoughReplicas, request.Version >= 11)
	}
}

func describeProduceError(answer *kmsg.ProduceResponseTopicPartition, version int16, err error) {
	answer.ErrorCode, answer.ErrorMessage = kerrors.Describe(err)
	if version < 4 {
		answer.ErrorCode = beforeStorageErrors(answer.ErrorCode)
	}
	if bad, ok := errors.AsType[*replica.BadRecords](err); ok {
		for _, r := range bad.Records {
			answer.ErrorRecords = append(answer.ErrorRecords,
				kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: r.Index, ErrorMessage: new("the record " + r.Reason)})
		}
	}
}
