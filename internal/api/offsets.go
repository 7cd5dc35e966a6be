package api

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/replica"
)

// offsetAPI serves the requests that look up or move a log's offsets.
type offsetAPI struct{ *Node }

// specialTimeSince gives the first version of ListOffsets that has each special timestamp.
var specialTimeSince = map[int64]int16{
	replica.Latest: 1, replica.Earliest: 1, replica.MaxTimestamp: 7, replica.EarliestLocal: 8, replica.LatestTiered: 9,
}

func authorizeListOffsets(c caller, request *kmsg.ListOffsetsRequest, handle func() *kmsg.ListOffsetsResponse) *kmsg.ListOffsetsResponse {
	refused := takeRefused(&request.Topics, func(t kmsg.ListOffsetsRequestTopic) error { return c.need(opDescribe, aTopic(t.Topic)) },
		func(t kmsg.ListOffsetsRequestTopic, err error) kmsg.ListOffsetsResponseTopic {
			return kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: mapped(t.Partitions, func(p kmsg.ListOffsetsRequestTopicPartition) kmsg.ListOffsetsResponseTopicPartition {
				return kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, ErrorCode: kerrors.Code(err), Timestamp: -1, Offset: -1, LeaderEpoch: -1}
			})}
		})
	response := handle()
	response.Topics = append(response.Topics, refused...)
	return response
}

func (a offsetAPI) listOffsets(_ *wire.Call, request *kmsg.ListOffsetsRequest) *kmsg.ListOffsetsResponse {
	mentions := map[partitionRef]int{}
	for _, topic := range request.Topics {
		for _, p := range topic.Partitions {
			mentions[partitionRef{topicRef{name: topic.Topic}, p.Partition}]++
		}
	}
	list := func(ref partitionRef, p kmsg.ListOffsetsRequestTopicPartition) (replica.Listed, error) {
		leader, err := a.replica(ref.topicRef, ref.index)
		switch since, special := specialTimeSince[p.Timestamp]; {
		case mentions[ref] > 1:
			err = kerr.InvalidRequest
		case p.Timestamp < 0 && (!special || request.Version < since):
			err = kerr.UnsupportedVersion
		}
		if err != nil {
			return replica.NotListed, err
		}
		return leader.ListOffset(p.Timestamp, request.IsolationLevel == readCommitted, p.CurrentLeaderEpoch)
	}

	response := kmsg.NewPtrListOffsetsResponse()
	for _, topic := range request.Topics {
		answer := kmsg.ListOffsetsResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			ref := partitionRef{topicRef{name: topic.Topic}, p.Partition}
			if mentions[ref] == 0 {
				continue // it has had its answer
			}
			found, err := list(ref, p)
			delete(mentions, ref)
			if request.Version < 5 && errors.Is(err, kerr.OffsetNotAvailable) {
				err = kerr.LeaderNotAvailable
			}
			answer.Partitions = append(answer.Partitions, kmsg.ListOffsetsResponseTopicPartition{
				Partition: p.Partition, ErrorCode: kerrors.Code(err), Timestamp: found.Timestamp, Offset: found.Offset, LeaderEpoch: found.Epoch,
			})
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

func authorizeOffsetForLeaderEpoch(c caller, request *kmsg.OffsetForLeaderEpochRequest, handle func() *kmsg.OffsetForLeaderEpochResponse) *kmsg.OffsetForLeaderEpochResponse {
	if c.may(kmsg.ACLOperationClusterAction, theCluster) {
		return handle()
	}
	refused := takeRefused(&request.Topics, func(t kmsg.OffsetForLeaderEpochRequestTopic) error { return c.need(opDescribe, aTopic(t.Topic)) },
		func(t kmsg.OffsetForLeaderEpochRequestTopic, err error) kmsg.OffsetForLeaderEpochResponseTopic {
			return kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic, Partitions: mapped(t.Partitions, func(p kmsg.OffsetForLeaderEpochRequestTopicPartition) kmsg.OffsetForLeaderEpochResponseTopicPartition {
				return kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: p.Partition, ErrorCode: kerrors.Code(err), LeaderEpoch: -1, EndOffset: -1}
			})}
		})
	response := handle()
	response.Topics = append(response.Topics, refused...)
	return response
}

func (a offsetAPI) offsetForLeaderEpoch(_ *wire.Call, request *kmsg.OffsetForLeaderEpochRequest) *kmsg.OffsetForLeaderEpochResponse {
	response := kmsg.NewPtrOffsetForLeaderEpochResponse()
	for _, topic := range request.Topics {
		answer := kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			end := replica.EpochEnd{Epoch: -1, End: -1}
			leader, err := a.replica(topicRef{name: topic.Topic}, p.Partition)
			if err == nil {
				end, err = leader.EndOfEpoch(p.LeaderEpoch, p.CurrentLeaderEpoch)
			}
			answer.Partitions = append(answer.Partitions, kmsg.OffsetForLeaderEpochResponseTopicPartition{
				Partition: p.Partition, ErrorCode: kerrors.Code(err), LeaderEpoch: end.Epoch, EndOffset: end.End,
			})
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

func authorizeDeleteRecords(c caller, request *kmsg.DeleteRecordsRequest, handle func() *kmsg.DeleteRecordsResponse) *kmsg.DeleteRecordsResponse {
	refused := takeRefused(&request.Topics, func(t kmsg.DeleteRecordsRequestTopic) error { return c.need(opDelete, aTopic(t.Topic)) },
		func(t kmsg.DeleteRecordsRequestTopic, err error) kmsg.DeleteRecordsResponseTopic {
			return kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: mapped(t.Partitions, func(p kmsg.DeleteRecordsRequestTopicPartition) kmsg.DeleteRecordsResponseTopicPartition {
				return kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, ErrorCode: kerrors.Code(err), LowWatermark: -1}
			})}
		})
	response := handle()
	response.Topics = append(response.Topics, refused...)
	return response
}

func (a offsetAPI) deleteRecords(call *wire.Call, request *kmsg.DeleteRecordsRequest) *kmsg.DeleteRecordsResponse {
	ctx, cancel := context.WithTimeout(call.Context, millis(request.TimeoutMillis))
	defer cancel()
	response := kmsg.NewPtrDeleteRecordsResponse()
	for _, topic := range request.Topics {
		answer := kmsg.DeleteRecordsResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			start := int64(-1)
			leader, err := a.replica(topicRef{name: topic.Topic}, p.Partition)
			if err == nil && records.IsInternal(topic.Topic) {
				err = kerr.InvalidTopicException
			}
			if err == nil {
				start, err = leader.DeleteBefore(ctx, p.Offset)
			}
			answer.Partitions = append(answer.Partitions,
				kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, ErrorCode: kerrors.Code(err), LowWatermark: start})
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}
