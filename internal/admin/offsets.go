package admin

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// An Isolation is Kafka's isolation.level. Under ReadCommitted a partition ends at its last
// stable offset, and otherwise at its high watermark.
type Isolation int8

// The levels, by their numbers in the protocol.
const (
	ReadUncommitted Isolation = 0
	ReadCommitted   Isolation = 1
)

// ListOffsets takes these in place of a timestamp.
const (
	ListEnd   = -1
	ListStart = -2
)

// Offsets has an offset for each of some partitions.
type Offsets map[TopicPartition]int64

// Of returns a partition's offset, or nil if it has none.
func (o Offsets) Of(p TopicPartition) *int64 {
	if offset, ok := o[p]; ok {
		return &offset
	}
	return nil
}

// ListOffsets returns the offsets that it could learn even with an error. Unlike kadm's, it asks
// only about the given partitions, so that an offline partition does not fail its whole topic.
// The partitions of one topic must be adjacent.
func (c *Client) ListOffsets(ctx context.Context, partitions []TopicPartition, millis int64, level Isolation) (Offsets, error) {
	offsets := Offsets{}
	if len(partitions) == 0 {
		return offsets, nil
	}
	failed, err := retrying(ctx, func() (TopicPartition, error) {
		var unreachable error
		refused := map[TopicPartition]error{}
		for _, shard := range c.Kgo.RequestSharded(ctx, listOffsetsRequest(partitions, millis, level)) {
			if shard.Err != nil {
				unreachable = shard.Err
				continue
			}
			for _, topic := range shard.Resp.(*kmsg.ListOffsetsResponse).Topics {
				for _, answer := range topic.Partitions {
					p := TopicPartition{topic.Topic, answer.Partition}
					if refused[p] = kerr.ErrorForCode(answer.ErrorCode); refused[p] == nil {
						offsets[p] = answer.Offset
					}
				}
			}
		}
		for _, p := range partitions {
			if offsets.Of(p) == nil {
				return p, cmp.Or(refused[p], unreachable, ErrUnanswered)
			}
		}
		return TopicPartition{}, nil
	})
	return offsets, Cannot(err, "find the offsets of %s", failed)
}

func listOffsetsRequest(partitions []TopicPartition, millis int64, level Isolation) *kmsg.ListOffsetsRequest {
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = int8(level)
	for i, p := range partitions {
		if i == 0 || partitions[i-1].Topic != p.Topic {
			request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: p.Topic})
		}
		asked := kmsg.NewListOffsetsRequestTopicPartition()
		asked.Partition, asked.Timestamp = p.Partition, millis
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, asked)
	}
	return request
}
