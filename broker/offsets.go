package broker

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/replica"
)

// specialTimeSince gives the version of ListOffsets that knows each negative time.
var specialTimeSince = map[int64]int16{
	replica.Latest: 1, replica.Earliest: 1, replica.MaxTimestamp: 7, replica.EarliestLocal: 8, replica.LatestTiered: 9,
}

func (b *Broker) listOffsets(_ *wire.Call, request *kmsg.ListOffsetsRequest) *kmsg.ListOffsetsResponse {
	mentions := map[partitionRef]int{}
	for _, topic := range request.Topics {
		for _, p := range topic.Partitions {
			mentions[partitionRef{topicRef{name: topic.Topic}, p.Partition}]++
		}
	}
	list := func(ref partitionRef, p kmsg.ListOffsetsRequestTopicPartition) (replica.Listed, error) {
		leader, err := b.replica(ref.topicRef, ref.index)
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
			if delete(mentions, ref); request.Version < 5 && errors.Is(err, kerr.OffsetNotAvailable) {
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

func (b *Broker) offsetForLeaderEpoch(_ *wire.Call, request *kmsg.OffsetForLeaderEpochRequest) *kmsg.OffsetForLeaderEpochResponse {
	response := kmsg.NewPtrOffsetForLeaderEpochResponse()
	for _, topic := range request.Topics {
		answer := kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			end := replica.EpochEnd{Epoch: -1, End: -1}
			replica, err := b.replica(topicRef{name: topic.Topic}, p.Partition)
			if err == nil {
				end, err = replica.EndOfEpoch(p.LeaderEpoch, p.CurrentLeaderEpoch)
			}
			answer.Partitions = append(answer.Partitions, kmsg.OffsetForLeaderEpochResponseTopicPartition{
				Partition: p.Partition, ErrorCode: kerrors.Code(err), LeaderEpoch: end.Epoch, EndOffset: end.End,
			})
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

func (b *Broker) deleteRecords(call *wire.Call, request *kmsg.DeleteRecordsRequest) *kmsg.DeleteRecordsResponse {
	ctx, cancel := context.WithTimeout(call.Context, millis(request.TimeoutMillis))
	defer cancel()
	response := kmsg.NewPtrDeleteRecordsResponse()
	for _, topic := range request.Topics {
		answer := kmsg.DeleteRecordsResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			start := int64(-1)
			replica, err := b.replica(topicRef{name: topic.Topic}, p.Partition)
			if err == nil && isInternal(topic.Topic) {
				err = kerr.InvalidTopicException
			}
			if err == nil {
				start, err = replica.DeleteBefore(ctx, p.Offset)
			}
			answer.Partitions = append(answer.Partitions,
				kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, ErrorCode: kerrors.Code(err), LowWatermark: start})
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}
