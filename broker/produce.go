package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/replication"
	"github.com/kauri/kauri/internal/wire"
	"github.com/kauri/kauri/record"
)

// awaited is a batch that has its offsets, and its place in the response.
type awaited struct {
	replication.Pending
	answer *kmsg.ProduceResponseTopicPartition
}

// produce gives every batch its offsets before it waits for any, so that the
// partitions sync side by side, and with those of the requests behind.
func (b *Broker) produce(call *wire.Call, request *kmsg.ProduceRequest) wire.Wait {
	version, acks := request.Version, request.Acks
	response := kmsg.NewPtrProduceResponse()
	response.Topics = make([]kmsg.ProduceResponseTopic, len(request.Topics))
	var waiting []awaited
	var failure error
	fail := func(answer *kmsg.ProduceResponseTopicPartition, err error) {
		failure = err
		describeProduceError(answer, version, err)
	}
	for i, topic := range request.Topics {
		answers := make([]kmsg.ProduceResponseTopicPartition, len(topic.Partitions))
		response.Topics[i] = kmsg.ProduceResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID, Partitions: answers}
		for j, p := range topic.Partitions {
			answers[j].Default()
			answers[j].Partition, answers[j].BaseOffset = p.Partition, -1
			if pending, err := b.appendProduced(call, request, topicRef{topic.Topic, topic.TopicID, version >= 13}, p); err != nil {
				fail(&answers[j], err)
			} else {
				waiting = append(waiting, awaited{pending, &answers[j]})
			}
		}
	}

	return func(ctx context.Context) wire.Reply {
		if acks == 0 {
			if failure != nil { // the only way to make the client look at the metadata again
				return wire.Reply{Hangup: fmt.Errorf("a produce with acks=0 failed: %w", failure)}
			}
			return wire.Reply{}
		}
		for _, w := range waiting {
			if err := w.Wait(ctx); err != nil {
				fail(w.answer, err)
			} else {
				w.answer.BaseOffset, w.answer.LogAppendTime, w.answer.LogStartOffset = w.Offset, w.LogAppendTime, w.LogStart
			}
		}
		return wire.Reply{Message: response}
	}
}

func (b *Broker) appendProduced(_ *wire.Call, request *kmsg.ProduceRequest, ref topicRef, p kmsg.ProduceRequestTopicPartition) (none replication.Pending, _ error) {
	if request.Version < 3 {
		return none, wire.Refuse(kerr.UnsupportedVersion, "Produce v%d carries formats that are not stored any more", request.Version)
	}
	topic, err := ref.in(b.image.Load())
	if err != nil {
		return none, err
	}
	replica, err := b.replicaOf(topic, p.Partition)
	if err != nil {
		return none, err
	}
	batch, err := replication.OneBatch(p.Records)
	switch {
	case err != nil:
		return none, err
	case batch.Codec() == record.Zstd && request.Version < 7:
		return none, wire.Refuse(kerr.UnsupportedCompressionType, "zstd needs Produce v7 or later")
	case request.Acks < -1 || request.Acks > 1:
		return none, wire.Refuse(kerr.InvalidRequiredAcks, "acks must be -1, 0 or 1")
	case isInternal(topic.Name):
		return none, wire.Refuse(kerr.InvalidTopicException, "only the broker writes to %s", topic.Name)
	}
	return replica.Append(replication.Append{Batch: batch, AllReplicas: request.Acks == -1, LeaderEpoch: replication.AnyEpoch})
}

func describeProduceError(answer *kmsg.ProduceResponseTopicPartition, version int16, err error) {
	answer.ErrorCode, answer.ErrorMessage = wire.Describe(err)
	if version < 4 {
		answer.ErrorCode = beforeStorageErrors(answer.ErrorCode)
	}
	if bad, ok := errors.AsType[*replication.BadRecords](err); ok {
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
