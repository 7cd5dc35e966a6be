package broker

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/coordinator"
	"github.com/kauri/kauri/internal/coordinator/group"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
)

// offsetCommit is pipelined, so that one connection's commits share syncs too.
func (b *Broker) offsetCommit(_ *wire.Call, request *kmsg.OffsetCommitRequest) wire.Wait {
	wait := b.beginCommit(request, nil)
	return func(ctx context.Context) wire.Reply { return wire.Reply{Message: wait(ctx)} }
}

func (b *Broker) beginCommit(request *kmsg.OffsetCommitRequest, transaction *coordinator.Transaction) func(context.Context) *kmsg.OffsetCommitResponse {
	wait := coordinator.Begin(b.groups, b.groups.PartitionFor(request.Group),
		func(m *group.Machine, now time.Time, reply func(*kmsg.OffsetCommitResponse)) {
			reply(m.Commit(now, request, transaction))
		})
	return func(ctx context.Context) *kmsg.OffsetCommitResponse {
		response, err := wait(ctx)
		if err != nil {
			return refuseCommit(request, err)
		}
		return response
	}
}

func refuseCommit(request *kmsg.OffsetCommitRequest, err error) *kmsg.OffsetCommitResponse {
	response := kmsg.NewPtrOffsetCommitResponse()
	for _, topic := range request.Topics {
		answer := kmsg.OffsetCommitResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: kerrors.Code(err)})
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

func (b *Broker) offsetFetch(call *wire.Call, request *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	if request.Version < 8 {
		request.Groups = []kmsg.OffsetFetchRequestGroup{soleGroup(request)}
	}
	response := kmsg.NewPtrOffsetFetchResponse()
	distinct(request.Groups, func(g *kmsg.OffsetFetchRequestGroup) string { return g.Group }, func(asked *kmsg.OffsetFetchRequestGroup, _ bool) {
		answer, err := inGroup(call.Context, b, asked.Group,
			func(m *group.Machine, _ time.Time) kmsg.OffsetFetchResponseGroup {
				return m.FetchOffsets(asked, request.RequireStable)
			})
		if err != nil {
			answer.Group, answer.ErrorCode = asked.Group, kerrors.Code(err)
		}
		response.Groups = append(response.Groups, answer)
	})
	if request.Version < 8 {
		flatten(response, request)
	}
	return response
}

func soleGroup(request *kmsg.OffsetFetchRequest) kmsg.OffsetFetchRequestGroup {
	asked := kmsg.NewOffsetFetchRequestGroup()
	if asked.Group = request.Group; request.Topics != nil || request.Version < 2 {
		asked.Topics = []kmsg.OffsetFetchRequestGroupTopic{}
	}
	for _, topic := range request.Topics {
		asked.Topics = append(asked.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: topic.Topic, Partitions: topic.Partitions})
	}
	return asked
}

// flatten moves the one group's answer to where older versions have it.
func flatten(response *kmsg.OffsetFetchResponse, request *kmsg.OffsetFetchRequest) {
	sole := response.Groups[0]
	response.ErrorCode = sole.ErrorCode
	for _, topic := range sole.Topics {
		answer := kmsg.OffsetFetchResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		response.Topics = append(response.Topics, answer)
	}
	if sole.ErrorCode == 0 || request.Version >= 2 {
		return
	}
	for _, topic := range request.Topics { // version 1 has no error but theirs
		answer := kmsg.OffsetFetchResponseTopic{Topic: topic.Topic}
		for _, index := range topic.Partitions {
			answer.Partitions = append(answer.Partitions,
				kmsg.OffsetFetchResponseTopicPartition{Partition: index, Offset: -1, Metadata: new(""), ErrorCode: sole.ErrorCode})
		}
		response.Topics = append(response.Topics, answer)
	}
}

func (b *Broker) offsetDelete(call *wire.Call, request *kmsg.OffsetDeleteRequest) *kmsg.OffsetDeleteResponse {
	response, err := inGroup(call.Context, b, request.Group, func(m *group.Machine, _ time.Time) *kmsg.OffsetDeleteResponse { return m.DeleteOffsets(request) })
	if err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: kerrors.Code(err)}
	}
	return response
}
