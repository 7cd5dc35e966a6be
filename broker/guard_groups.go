package broker

import (
	"cmp"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
)

func guardFindCoordinator(c caller, request *kmsg.FindCoordinatorRequest, handle func() *kmsg.FindCoordinatorResponse) *kmsg.FindCoordinatorResponse {
	const ofTransaction = 1
	check := func(key string) error {
		if request.CoordinatorType == ofTransaction {
			return c.need(opDescribe, aTransaction(key))
		}
		return c.need(opDescribe, aGroup(key))
	}
	if request.Version < 4 {
		if err := check(request.CoordinatorKey); err != nil {
			return &kmsg.FindCoordinatorResponse{ErrorCode: kerrors.Code(err), NodeID: -1, Port: -1}
		}
		return handle()
	}
	refused := sift(&request.CoordinatorKeys, check, func(key string, err error) kmsg.FindCoordinatorResponseCoordinator {
		return kmsg.FindCoordinatorResponseCoordinator{Key: key, ErrorCode: kerrors.Code(err), NodeID: -1, Port: -1}
	})
	response := kmsg.NewPtrFindCoordinatorResponse()
	if len(request.CoordinatorKeys) > 0 { // or a stranger could have the internal topic made
		response = handle()
	}
	response.Coordinators = append(response.Coordinators, refused...)
	return response
}

func guardJoinGroup(c caller, request *kmsg.JoinGroupRequest, handle func() wire.Wait) wire.Wait {
	if err := c.need(opRead, aGroup(request.Group)); err != nil {
		return wire.Now(&kmsg.JoinGroupResponse{ErrorCode: kerrors.Code(err), Generation: -1, Protocol: new("")})
	}
	return handle()
}

func guardSyncGroup(c caller, request *kmsg.SyncGroupRequest, handle func() wire.Wait) wire.Wait {
	if err := c.need(opRead, aGroup(request.Group)); err != nil {
		return wire.Now(&kmsg.SyncGroupResponse{ErrorCode: kerrors.Code(err)})
	}
	return handle()
}

func guardHeartbeat(c caller, request *kmsg.HeartbeatRequest, handle func() *kmsg.HeartbeatResponse) *kmsg.HeartbeatResponse {
	if err := c.need(opRead, aGroup(request.Group)); err != nil {
		return &kmsg.HeartbeatResponse{ErrorCode: kerrors.Code(err)}
	}
	return handle()
}

func guardLeaveGroup(c caller, request *kmsg.LeaveGroupRequest, handle func() *kmsg.LeaveGroupResponse) *kmsg.LeaveGroupResponse {
	if err := c.need(opRead, aGroup(request.Group)); err != nil {
		return &kmsg.LeaveGroupResponse{ErrorCode: kerrors.Code(err)}
	}
	return handle()
}

// guardConsumerGroupHeartbeat leaves a pattern to the group, which asks [caller.Sees].
func guardConsumerGroupHeartbeat(c caller, request *kmsg.ConsumerGroupHeartbeatRequest, handle func() *kmsg.ConsumerGroupHeartbeatResponse) *kmsg.ConsumerGroupHeartbeatResponse {
	err := c.need(opRead, aGroup(request.Group))
	for _, topic := range request.SubscribedTopicNames {
		err = cmp.Or(err, c.need(opDescribe, aTopic(topic)))
	}
	if err != nil {
		return &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: kerrors.Code(err)}
	}
	return handle()
}

func guardOffsetCommit(c caller, request *kmsg.OffsetCommitRequest, handle func() wire.Wait) wire.Wait {
	if err := c.need(opRead, aGroup(request.Group)); err != nil {
		return wire.Now(refuseCommit(request, err))
	}
	refused := sift(&request.Topics, func(t kmsg.OffsetCommitRequestTopic) error { return c.need(opRead, aTopic(t.Topic)) },
		func(t kmsg.OffsetCommitRequestTopic, err error) kmsg.OffsetCommitResponseTopic {
			return refuseCommit(&kmsg.OffsetCommitRequest{Topics: []kmsg.OffsetCommitRequestTopic{t}}, err).Topics[0]
		})
	if refused != nil && len(request.Topics) == 0 {
		return wire.Now(&kmsg.OffsetCommitResponse{Topics: refused})
	}
	return amended(handle(), func(response *kmsg.OffsetCommitResponse) { response.Topics = append(response.Topics, refused...) })
}

func guardOffsetFetch(c caller, request *kmsg.OffsetFetchRequest, handle func() *kmsg.OffsetFetchResponse) *kmsg.OffsetFetchResponse {
	if request.Version < 8 {
		request.Groups = []kmsg.OffsetFetchRequestGroup{soleGroup(request)}
	}
	whole := map[string]bool{} // the groups of which every topic is asked for
	for _, g := range slices.Backward(request.Groups) {
		whole[g.Group] = g.Topics == nil
	}
	refused := sift(&request.Groups, func(g kmsg.OffsetFetchRequestGroup) error { return c.need(opDescribe, aGroup(g.Group)) },
		func(g kmsg.OffsetFetchRequestGroup, err error) kmsg.OffsetFetchResponseGroup {
			return kmsg.OffsetFetchResponseGroup{Group: g.Group, ErrorCode: kerrors.Code(err)}
		})
	response := kmsg.NewPtrOffsetFetchResponse()
	if len(request.Groups) > 0 {
		response.Groups = handle().Groups
	}
	for i := range response.Groups {
		g := &response.Groups[i]
		hidden := sift(&g.Topics, func(t kmsg.OffsetFetchResponseGroupTopic) error {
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
	if response.Groups = append(response.Groups, refused...); request.Version < 8 {
		flatten(response, request)
	}
	return response
}

func guardOffsetDelete(c caller, request *kmsg.OffsetDeleteRequest, handle func() *kmsg.OffsetDeleteResponse) *kmsg.OffsetDeleteResponse {
	if err := c.need(opDelete, aGroup(request.Group)); err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: kerrors.Code(err)}
	}
	refused := sift(&request.Topics, func(t kmsg.OffsetDeleteRequestTopic) error { return c.need(opRead, aTopic(t.Topic)) },
		func(t kmsg.OffsetDeleteRequestTopic, err error) kmsg.OffsetDeleteResponseTopic {
			return kmsg.OffsetDeleteResponseTopic{Topic: t.Topic, Partitions: mapped(t.Partitions, func(p kmsg.OffsetDeleteRequestTopicPartition) kmsg.OffsetDeleteResponseTopicPartition {
				return kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: kerrors.Code(err)}
			})}
		})
	response := handle()
	response.Topics = append(response.Topics, refused...)
	return response
}

func guardListGroups(c caller, _ *kmsg.ListGroupsRequest, handle func() *kmsg.ListGroupsResponse) *kmsg.ListGroupsResponse {
	response := handle()
	if !c.may(opDescribe, theCluster) {
		response.Groups = slices.DeleteFunc(response.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return !c.may(opDescribe, aGroup(g.Group)) })
	}
	return response
}

func guardDescribeGroups(c caller, request *kmsg.DescribeGroupsRequest, handle func() *kmsg.DescribeGroupsResponse) *kmsg.DescribeGroupsResponse {
	refused := sift(&request.Groups, func(t string) error { return c.need(opDescribe, aGroup(t)) },
		func(t string, err error) kmsg.DescribeGroupsResponseGroup {
			return kmsg.DescribeGroupsResponseGroup{Group: t, ErrorCode: kerrors.Code(err), AuthorizedOperations: math.MinInt32}
		})
	response := handle()
	response.Groups = append(response.Groups, refused...)
	for i := range response.Groups {
		g := &response.Groups[i]
		c.narrow(&g.AuthorizedOperations, aGroup(g.Group))
	}
	return response
}

func guardConsumerGroupDescribe(c caller, request *kmsg.ConsumerGroupDescribeRequest, handle func() *kmsg.ConsumerGroupDescribeResponse) *kmsg.ConsumerGroupDescribeResponse {
	refused := sift(&request.Groups, func(t string) error { return c.need(opDescribe, aGroup(t)) },
		func(t string, err error) kmsg.ConsumerGroupDescribeResponseGroup {
			return kmsg.ConsumerGroupDescribeResponseGroup{Group: t, ErrorCode: kerrors.Code(err), AuthorizedOperations: math.MinInt32}
		})
	response := handle()
	response.Groups = append(response.Groups, refused...)
	for i := range response.Groups {
		g := &response.Groups[i]
		c.narrow(&g.AuthorizedOperations, aGroup(g.Group))
		if slices.ContainsFunc(g.Members, c.missesTopicOf) {
			*g = kmsg.ConsumerGroupDescribeResponseGroup{Group: g.Group, ErrorCode: kerr.TopicAuthorizationFailed.Code, AuthorizedOperations: math.MinInt32}
		}
	}
	return response
}

func (c caller) missesTopicOf(m kmsg.ConsumerGroupDescribeResponseGroupMember) bool {
	for _, t := range slices.Concat(m.Assignment.TopicPartitions, m.TargetAssignment.TopicPartitions) {
		if !c.may(opDescribe, aTopic(t.Topic)) {
			return true
		}
	}
	return false
}

func guardDeleteGroups(c caller, request *kmsg.DeleteGroupsRequest, handle func() *kmsg.DeleteGroupsResponse) *kmsg.DeleteGroupsResponse {
	refused := sift(&request.Groups, func(t string) error { return c.need(opDelete, aGroup(t)) },
		func(t string, err error) kmsg.DeleteGroupsResponseGroup {
			return kmsg.DeleteGroupsResponseGroup{Group: t, ErrorCode: kerrors.Code(err)}
		})
	response := handle()
	response.Groups = append(response.Groups, refused...)
	return response
}
