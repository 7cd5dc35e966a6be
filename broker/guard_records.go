package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/replica"
)

func guardProduce(c caller, request *kmsg.ProduceRequest, handle func() wire.Wait) wire.Wait {
	var ofAll error
	if request.TransactionID != nil {
		ofAll = c.need(opWrite, aTransaction(*request.TransactionID))
	}
	refused := sift(&request.Topics, func(t kmsg.ProduceRequestTopic) error {
		return cmp.Or(ofAll, c.needTopic(opWrite, topicRef{t.Topic, t.TopicID, request.Version >= 13}))
	}, func(t kmsg.ProduceRequestTopic, err error) kmsg.ProduceResponseTopic {
		return kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: mapped(t.Partitions, func(p kmsg.ProduceRequestTopicPartition) kmsg.ProduceResponseTopicPartition {
			if errors.Is(err, errUnknownTopicID) {
				c.b.turnAway(&t, &p)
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
			return wire.Reply{Hangup: fmt.Errorf("a produce with acks=0 was denied to %s", c.Principal)}
		}
	default:
		return amended(wait, func(response *kmsg.ProduceResponse) { response.Topics = append(response.Topics, refused...) })
	}
}

// guardFetch leaves it to [Broker.readable], since a session holds partitions that the request does not name.
func guardFetch(_ caller, _ *kmsg.FetchRequest, handle func() wire.Wait) wire.Wait { return handle() }

// readable is [Broker.replica] for a fetch. A follower's has no call.
func (b *Broker) readable(call *wire.Call, ref partitionRef) (*replica.Replica, error) {
	if call != nil && b.settings.Security.ACLs {
		if err := b.caller(call).needTopic(opRead, ref.topicRef); err != nil {
			return nil, err
		}
	}
	return b.replica(ref.topicRef, ref.index)
}

func guardListOffsets(c caller, request *kmsg.ListOffsetsRequest, handle func() *kmsg.ListOffsetsResponse) *kmsg.ListOffsetsResponse {
	refused := sift(&request.Topics, func(t kmsg.ListOffsetsRequestTopic) error { return c.need(opDescribe, aTopic(t.Topic)) },
		func(t kmsg.ListOffsetsRequestTopic, err error) kmsg.ListOffsetsResponseTopic {
			return kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: mapped(t.Partitions, func(p kmsg.ListOffsetsRequestTopicPartition) kmsg.ListOffsetsResponseTopicPartition {
				return kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, ErrorCode: kerrors.Code(err), Timestamp: -1, Offset: -1, LeaderEpoch: -1}
			})}
		})
	response := handle()
	response.Topics = append(response.Topics, refused...)
	return response
}

func guardOffsetForLeaderEpoch(c caller, request *kmsg.OffsetForLeaderEpochRequest, handle func() *kmsg.OffsetForLeaderEpochResponse) *kmsg.OffsetForLeaderEpochResponse {
	if c.may(kmsg.ACLOperationClusterAction, theCluster) {
		return handle()
	}
	refused := sift(&request.Topics, func(t kmsg.OffsetForLeaderEpochRequestTopic) error { return c.need(opDescribe, aTopic(t.Topic)) },
		func(t kmsg.OffsetForLeaderEpochRequestTopic, err error) kmsg.OffsetForLeaderEpochResponseTopic {
			return kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic, Partitions: mapped(t.Partitions, func(p kmsg.OffsetForLeaderEpochRequestTopicPartition) kmsg.OffsetForLeaderEpochResponseTopicPartition {
				return kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: p.Partition, ErrorCode: kerrors.Code(err), LeaderEpoch: -1, EndOffset: -1}
			})}
		})
	response := handle()
	response.Topics = append(response.Topics, refused...)
	return response
}

func guardDeleteRecords(c caller, request *kmsg.DeleteRecordsRequest, handle func() *kmsg.DeleteRecordsResponse) *kmsg.DeleteRecordsResponse {
	refused := sift(&request.Topics, func(t kmsg.DeleteRecordsRequestTopic) error { return c.need(opDelete, aTopic(t.Topic)) },
		func(t kmsg.DeleteRecordsRequestTopic, err error) kmsg.DeleteRecordsResponseTopic {
			return kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: mapped(t.Partitions, func(p kmsg.DeleteRecordsRequestTopicPartition) kmsg.DeleteRecordsResponseTopicPartition {
				return kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, ErrorCode: kerrors.Code(err), LowWatermark: -1}
			})}
		})
	response := handle()
	response.Topics = append(response.Topics, refused...)
	return response
}

func guardDescribeProducers(c caller, request *kmsg.DescribeProducersRequest, handle func() *kmsg.DescribeProducersResponse) *kmsg.DescribeProducersResponse {
	refused := sift(&request.Topics, func(t kmsg.DescribeProducersRequestTopic) error { return c.need(opRead, aTopic(t.Topic)) },
		func(t kmsg.DescribeProducersRequestTopic, err error) kmsg.DescribeProducersResponseTopic {
			return kmsg.DescribeProducersResponseTopic{Topic: t.Topic, Partitions: mapped(t.Partitions, func(p int32) kmsg.DescribeProducersResponseTopicPartition {
				return kmsg.DescribeProducersResponseTopicPartition{Partition: p, ErrorCode: kerrors.Code(err)}
			})}
		})
	response := handle()
	response.Topics = append(response.Topics, refused...)
	return response
}
