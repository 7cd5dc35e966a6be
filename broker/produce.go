package broker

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
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/record"
)

// A produced batch is on its way through a Produce request.
type produced struct {
	entrant
	batch   record.Batch // only during the first step
	pending replica.Pending
	answer  *kmsg.ProduceResponseTopicPartition
}

// produce gives every batch its offsets before it waits for any, so that the
// partitions sync side by side, and with those of the requests behind.
func (b *Broker) produce(call *wire.Call, request *kmsg.ProduceRequest) wire.Wait {
	version, acks := request.Version, request.Acks
	response, batches := b.findProduced(request)
	b.confirmProduced(call.Context, request, batches)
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
		if p.batch != nil && kerr.IsRetriable(p.err) && !errors.Is(p.err, replica.ErrOvertakes) && p.batch.CheckCRC() == nil {
			p.replica.ExpectAgain(p.batch)
		}
		p.batch = nil
	})

	return func(ctx context.Context) wire.Reply {
		// Also acks=0 waits, so that the connection's next request sees its records.
		var failure error
		for i := range batches {
			p := &batches[i]
			if p.err == nil {
				p.err = p.pending.Wait(ctx)
			}
			if failure = cmp.Or(failure, p.err); p.err != nil {
				describeProduceError(p.answer, version, p.err)
			} else {
				p.answer.BaseOffset, p.answer.LogAppendTime, p.answer.LogStartOffset = p.pending.Offset, p.pending.LogAppendTime, p.pending.LogStart
			}
		}
		switch {
		case acks != 0:
			return wire.Reply{Message: response}
		case failure != nil: // the only way to make the client look at the metadata again
			return wire.Reply{Hangup: fmt.Errorf("a produce with acks=0 failed: %w", failure)}
		}
		return wire.Reply{}
	}
}

// tellsLogStart picks the refusals of an append that Kafka sends with the log's
// start, from which a producer can tell whether its records were deleted.
func tellsLogStart(err error) bool {
	return slices.ContainsFunc([]error{
		kerr.OutOfOrderSequenceNumber, kerr.InvalidProducerEpoch, kerr.InvalidTxnState, kerr.InvalidRecord, kerr.InvalidTimestamp,
	}, func(code error) bool { return errors.Is(err, code) })
}

// findProduced gives each batch its replica, and its place in the response.
func (b *Broker) findProduced(request *kmsg.ProduceRequest) (response *kmsg.ProduceResponse, batches []produced) {
	image, response := b.image.Load(), kmsg.NewPtrProduceResponse()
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
			if p.err = err; err == nil {
				p.Topic, p.Index = topic.Name, sent.Partition
				p.replica, p.err = b.replicaOf(topic, sent.Partition)
			}
			if p.err == nil {
				p.batch, p.err = checkProduced(request, topic.Name, sent.Records)
			} else {
				b.turnAway(&named, &sent)
			}
			batches = append(batches, p)
		}
	}
	return response, batches
}

// turnAway is for a batch whose partition this broker does not have, or not yet.
func (b *Broker) turnAway(topic *kmsg.ProduceRequestTopic, sent *kmsg.ProduceRequestTopicPartition) {
	if batch, err := replica.OneBatch(sent.Records); err == nil {
		b.replicas.TurnAway(topic.Topic, topic.TopicID, sent.Partition, batch)
	}
}

func checkProduced(request *kmsg.ProduceRequest, topic string, records []byte) (record.Batch, error) {
	switch batch, err := replica.OneBatch(records); {
	case request.Version < 3:
		return nil, kerrors.Refuse(kerr.UnsupportedVersion, "Produce v%d carries formats that are not stored any more", request.Version)
	case err != nil:
		return nil, err
	case batch.Codec() == record.Zstd && request.Version < 7:
		return nil, kerrors.Refuse(kerr.UnsupportedCompressionType, "zstd needs Produce v7 or later")
	case request.Acks < -1 || request.Acks > 1:
		return nil, kerrors.Refuse(kerr.InvalidRequiredAcks, "acks must be -1, 0 or 1")
	case isInternal(topic):
		return nil, kerrors.Refuse(kerr.InvalidTopicException, "only the broker writes to %s", topic)
	case batch.Transactional() && request.TransactionID == nil:
		return nil, kerrors.Refuse(kerr.TransactionalIDAuthorizationFailed, "a transactional batch needs a transactional id")
	default:
		return batch, nil
	}
}

func (b *Broker) confirmProduced(ctx context.Context, request *kmsg.ProduceRequest, batches []produced) {
	if request.TransactionID == nil {
		return
	}
	var producer txn.Producer
	var entrants []*entrant
	for i := range batches {
		p := &batches[i]
		if p.err != nil || !p.batch.Transactional() {
			continue
		}
		from := txn.Producer{ID: p.batch.Producer().ID, Epoch: p.batch.Producer().Epoch}
		if entrants != nil && from != producer {
			p.err = kerrors.Refuse(kerr.InvalidProducerIDMapping, "a request's transactional batches must be of one producer")
		} else {
			producer, entrants = from, append(entrants, &p.entrant)
		}
	}
	b.confirm(ctx, *request.TransactionID, producer, request.Version >= 12, entrants)
	for _, e := range entrants {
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

// beforeStorageErrors gives an old client a code that it knows to retry.
func beforeStorageErrors(code int16) int16 {
	if code == kerr.KafkaStorageError.Code {
		return kerr.NotLeaderForPartition.Code
	}
	return code
}
