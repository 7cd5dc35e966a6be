package api

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/coordinator"
	"github.com/kauri/kauri/internal/coordinator/group"
	"github.com/kauri/kauri/internal/coordinator/statemachine"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
)

func authorizeOffsetCommit(c caller, request *kmsg.OffsetCommitRequest, handle func() wire.Wait) wire.Wait {
	if err := c.need(opRead, aGroup(request.Group)); err != nil {
		return wire.Now(refuseCommit(request, err))
	}
	refused := takeRefused(&request.Topics, func(t kmsg.OffsetCommitRequestTopic) error { return c.need(opRead, aTopic(t.Topic)) }, refuseTopicCommit)
	if refused != nil && len(request.Topics) == 0 {
		return wire.Now(&kmsg.OffsetCommitResponse{Topics: refused})
	}
	return amended(handle(), func(response *kmsg.OffsetCommitResponse) { response.Topics = append(response.Topics, refused...) })
}

// offsetCommit is pipelined, so that one connection's commits share syncs too.
func (a groupAPI) offsetCommit(_ *wire.Call, request *kmsg.OffsetCommitRequest) wire.Wait {
	wait := a.beginCommit(request, nil)
	return func(ctx context.Context) wire.Reply { return wire.Reply{Message: wait(ctx)} }
}

// beginCommit gives a commit to its group, and returns what waits for the response. transaction is
// nil outside one.
func (a groupAPI) beginCommit(request *kmsg.OffsetCommitRequest, transaction *statemachine.Transaction) func(context.Context) *kmsg.OffsetCommitResponse {
	wait := coordinator.Begin(a.Groups, a.Groups.PartitionFor(request.Group),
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
	return &kmsg.OffsetCommitResponse{Topics: mapped(request.Topics, func(t kmsg.OffsetCommitRequestTopic) kmsg.OffsetCommitResponseTopic { return refuseTopicCommit(t, err) })}
}

func refuseTopicCommit(t kmsg.OffsetCommitRequestTopic, err error) kmsg.OffsetCommitResponseTopic {
	return kmsg.OffsetCommitResponseTopic{Topic: t.Topic, Partitions: mapped(t.Partitions, func(p kmsg.OffsetCommitRequestTopicPartition) kmsg.OffsetCommitResponseTopicPartition {
		return kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: kerrors.Code(err)}
	})}
}

func authorizeOffsetFetch(c caller, request *kmsg.OffsetFetchRequest, handle func() *kmsg.OffsetFetchResponse) *kmsg.OffsetFetchResponse {
	if request.Version < 8 {
		request.Groups = []kmsg.OffsetFetchRequestGroup{soleGroup(request)}
	}
	whole := map[string]bool{} // by group: whether all topics are asked for, so that hidden ones are left out and not refused
	for _, g := range slices.Backward(request.Groups) {
		whole[g.Group] = g.Topics == nil
	}
	refused := takeRefused(&request.Groups, func(g kmsg.OffsetFetchRequestGroup) error { return c.need(opDescribe, aGroup(g.Group)) },
		func(g kmsg.OffsetFetchRequestGroup, err error) kmsg.OffsetFetchResponseGroup {
			return kmsg.OffsetFetchResponseGroup{Group: g.Group, ErrorCode: kerrors.Code(err)}
		})
	response := kmsg.NewPtrOffsetFetchResponse()
	if len(request.Groups) > 0 {
		response.Groups = handle().Groups
	}
	for i := range response.Groups {
		g := &response.Groups[i]
		hidden := takeRefused(&g.Topics, func(t kmsg.OffsetFetchResponseGroupTopic) error {
			if c.may(opDescribe, aTopic(t.Topic)) {
				return nil
			}
			return kerr.TopicAuthorizationFailed
		}, func(t kmsg.OffsetFetchResponseGroupTopic, err error) kmsg.OffsetFetchResponseGroupTopic {
			return kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, Partitions: mapped(t.Partitions, func(p kmsg.OffsetFetchResponseGroupTopicPartition) kmsg.OffsetFetchResponseGroupTopicPartition {
				return kmsg.OffsetFetchResponseGroupTopicPartition{Partition: p.Partition, ErrorCode: kerrors.Code(err), Offset: -1, LeaderEpoch: -1, Metadata: new("")}
			})}
		})
		if !whole[g.Group] {
			g.Topics = append(g.Topics, hidden...)
		}
	}
	response.Groups = append(response.Groups, refused...)
	if request.Version < 8 {
		flatten(response, request)
	}
	return response
}

func (a groupAPI) offsetFetch(call *wire.Call, request *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	if request.Version < 8 {
		request.Groups = []kmsg.OffsetFetchRequestGroup{soleGroup(request)}
	}
	response := kmsg.NewPtrOffsetFetchResponse()
	id := func(g *kmsg.OffsetFetchRequestGroup) string { return g.Group }
	response.Groups = distinct(request.Groups, id, func(asked *kmsg.OffsetFetchRequestGroup, _ bool) kmsg.OffsetFetchResponseGroup {
		answer, err := inGroup(call.Context, a.Node, asked.Group,
			func(m *group.Machine, _ time.Time) kmsg.OffsetFetchResponseGroup {
				return m.FetchOffsets(asked, request.RequireStable)
			})
		if err != nil {
			answer.Group, answer.ErrorCode = asked.Group, kerrors.Code(err)
		}
		return answer
	})
	if request.Version < 8 {
		flatten(response, request)
	}
	return response
}

// soleGroup gives an OffsetFetch before version 8 the shape of the later ones, which name several
// groups.
func soleGroup(request *kmsg.OffsetFetchRequest) kmsg.OffsetFetchRequestGroup {
	asked := kmsg.NewOffsetFetchRequestGroup()
	asked.Group = request.Group
	if request.Topics != nil || request.Version < 2 {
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
	for _, topic := range request.Topics { // version 1 has no error code but those of the partitions
		answer := kmsg.OffsetFetchResponseTopic{Topic: topic.Topic}
		for _, index := range topic.Partitions {
			answer.Partitions = append(answer.Partitions,
				kmsg.OffsetFetchResponseTopicPartition{Partition: index, Offset: -1, Metadata: new(""), ErrorCode: sole.ErrorCode})
		}
		response.Topics = append(response.Topics, answer)
	}
}

func authorizeOffsetDelete(c caller, request *kmsg.OffsetDeleteRequest, handle func() *kmsg.OffsetDeleteResponse) *kmsg.OffsetDeleteResponse {
	if err := c.need(opDelete, aGroup(request.Group)); err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: kerrors.Code(err)}
	}
	refused := takeRefused(&request.Topics, func(t kmsg.OffsetDeleteRequestTopic) error { return c.need(opRead, aTopic(t.Topic)) },
		func(t kmsg.OffsetDeleteRequestTopic, err error) kmsg.OffsetDeleteResponseTopic {
			return kmsg.OffsetDeleteResponseTopic{Topic: t.Topic, Partitions: mapped(t.Partitions, func(p kmsg.OffsetDeleteRequestTopicPartition) kmsg.OffsetDeleteResponseTopicPartition {
				return kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: kerrors.Code(err)}
			})}
		})
	response := handle()
	response.Topics = append(response.Topics, refused...)
	return response
}

func (a groupAPI) offsetDelete(call *wire.Call, request *kmsg.OffsetDeleteRequest) *kmsg.OffsetDeleteResponse {
	response, err := inGroup(call.Context, a.Node, request.Group, func(m *group.Machine, _ time.Time) *kmsg.OffsetDeleteResponse { return m.DeleteOffsets(request) })
	if err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: kerrors.Code(err)}
	}
	return response
}
