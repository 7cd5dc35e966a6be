package api

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/coordinator"
	"github.com/kauri/kauri/internal/coordinator/group"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
)

// groupAPI passes the requests of consumer groups to their state machines, in package group.
type groupAPI struct{ *Node }

// inGroup gives an event to a group's machine, and returns its result once the records that led to
// it are committed.
func inGroup[R any](ctx context.Context, n *Node, id string, event func(*group.Machine, time.Time) R) (R, error) {
	return coordinator.Do(ctx, n.Groups, n.Groups.PartitionFor(id), event)
}

// clientOf writes the host with a slash before it, as Kafka does.
func clientOf(call *wire.Call) group.Client {
	return group.Client{ID: call.ClientID, Host: "/" + call.Host}
}

func authorizeJoinGroup(c caller, request *kmsg.JoinGroupRequest, handle func() wire.Wait) wire.Wait {
	if err := c.need(opRead, aGroup(request.Group)); err != nil {
		return wire.Now(&kmsg.JoinGroupResponse{ErrorCode: kerrors.Code(err), Generation: -1, Protocol: new("")})
	}
	return handle()
}

func (a groupAPI) joinGroup(call *wire.Call, request *kmsg.JoinGroupRequest) wire.Wait {
	return func(ctx context.Context) wire.Reply {
		var joined *group.Machine
		var abandon func(time.Time)
		response, err := coordinator.Ask(ctx, a.Groups, a.Groups.PartitionFor(request.Group),
			func(m *group.Machine, now time.Time, reply func(*kmsg.JoinGroupResponse)) {
				joined, abandon = m, m.JoinGroup(now, clientOf(call), request, reply)
			})
		if err != nil {
			response = &kmsg.JoinGroupResponse{ErrorCode: kerrors.Code(err), Generation: -1, MemberID: request.MemberID}
		}
		// The client has gone while it waited. The group must not wait for it in turn.
		if err != nil && ctx.Err() != nil {
			_, _ = inGroup(ctx, a.Node, request.Group, func(m *group.Machine, now time.Time) bool { // nobody is left to hear of a failure
				if m == joined {
					abandon(now)
				}
				return true
			})
		}
		if response.Protocol == nil && request.Version < 7 {
			response.Protocol = new("")
		}
		return wire.Reply{Message: response}
	}
}

func authorizeSyncGroup(c caller, request *kmsg.SyncGroupRequest, handle func() wire.Wait) wire.Wait {
	if err := c.need(opRead, aGroup(request.Group)); err != nil {
		return wire.Now(&kmsg.SyncGroupResponse{ErrorCode: kerrors.Code(err)})
	}
	return handle()
}

func (a groupAPI) syncGroup(_ *wire.Call, request *kmsg.SyncGroupRequest) wire.Wait {
	return func(ctx context.Context) wire.Reply {
		response, err := coordinator.Ask(ctx, a.Groups, a.Groups.PartitionFor(request.Group),
			func(m *group.Machine, now time.Time, reply func(*kmsg.SyncGroupResponse)) {
				m.SyncGroup(now, request, reply)
			})
		if err != nil {
			response = &kmsg.SyncGroupResponse{ErrorCode: kerrors.Code(err)}
		}
		return wire.Reply{Message: response}
	}
}

func authorizeHeartbeat(c caller, request *kmsg.HeartbeatRequest, handle func() *kmsg.HeartbeatResponse) *kmsg.HeartbeatResponse {
	if err := c.need(opRead, aGroup(request.Group)); err != nil {
		return &kmsg.HeartbeatResponse{ErrorCode: kerrors.Code(err)}
	}
	return handle()
}

func (a groupAPI) heartbeat(call *wire.Call, request *kmsg.HeartbeatRequest) *kmsg.HeartbeatResponse {
	err := coordinator.Try(call.Context, a.Groups, a.Groups.PartitionFor(request.Group),
		func(m *group.Machine, now time.Time) error { return m.Heartbeat(now, request) })
	return &kmsg.HeartbeatResponse{ErrorCode: kerrors.Code(err)}
}

func authorizeLeaveGroup(c caller, request *kmsg.LeaveGroupRequest, handle func() *kmsg.LeaveGroupResponse) *kmsg.LeaveGroupResponse {
	if err := c.need(opRead, aGroup(request.Group)); err != nil {
		return &kmsg.LeaveGroupResponse{ErrorCode: kerrors.Code(err)}
	}
	return handle()
}

func (a groupAPI) leaveGroup(call *wire.Call, request *kmsg.LeaveGroupRequest) *kmsg.LeaveGroupResponse {
	response, err := inGroup(call.Context, a.Node, request.Group,
		func(m *group.Machine, now time.Time) *kmsg.LeaveGroupResponse { return m.LeaveGroup(now, request) })
	if err != nil {
		return &kmsg.LeaveGroupResponse{ErrorCode: kerrors.Code(err)}
	}
	return response
}

// authorizeConsumerGroupHeartbeat checks the topics that are named. Those that a pattern matches
// are left to the group, which asks [caller.Sees].
func authorizeConsumerGroupHeartbeat(c caller, request *kmsg.ConsumerGroupHeartbeatRequest, handle func() *kmsg.ConsumerGroupHeartbeatResponse) *kmsg.ConsumerGroupHeartbeatResponse {
	err := c.need(opRead, aGroup(request.Group))
	for _, topic := range request.SubscribedTopicNames {
		err = cmp.Or(err, c.need(opDescribe, aTopic(topic)))
	}
	if err != nil {
		return &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: kerrors.Code(err)}
	}
	return handle()
}

func (a groupAPI) consumerGroupHeartbeat(call *wire.Call, request *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	client := clientOf(call)
	if c := a.caller(call); !c.unchecked {
		client.Viewer = c
	}
	response, err := inGroup(call.Context, a.Node, request.Group, func(m *group.Machine, now time.Time) *kmsg.ConsumerGroupHeartbeatResponse {
		return m.ConsumerHeartbeat(now, client, request)
	})
	if err != nil {
		response = new(kmsg.ConsumerGroupHeartbeatResponse)
		response.ErrorCode, response.ErrorMessage = kerrors.Describe(err)
	}
	return response
}

func authorizeListGroups(c caller, _ *kmsg.ListGroupsRequest, handle func() *kmsg.ListGroupsResponse) *kmsg.ListGroupsResponse {
	response := handle()
	if !c.may(opDescribe, theCluster) {
		response.Groups = slices.DeleteFunc(response.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return !c.may(opDescribe, aGroup(g.Group)) })
	}
	return response
}

func (a groupAPI) listGroups(call *wire.Call, request *kmsg.ListGroupsRequest) *kmsg.ListGroupsResponse {
	passes := func(filter []string) func(string) bool {
		allowed := map[string]bool{}
		for _, word := range filter {
			allowed[strings.ToLower(strings.TrimSpace(word))] = true
		}
		return func(word string) bool { return len(allowed) == 0 || allowed[strings.ToLower(word)] }
	}
	inState, ofType := passes(request.StatesFilter), passes(request.TypesFilter)
	response := kmsg.NewPtrListGroupsResponse()
	for _, partition := range a.Groups.Led() {
		listed, err := coordinator.Do(call.Context, a.Groups, partition, func(m *group.Machine, _ time.Time) []kmsg.ListGroupsResponseGroup { return m.List() })
		if err != nil {
			return &kmsg.ListGroupsResponse{ErrorCode: kerrors.Code(err)}
		}
		response.Groups = append(response.Groups,
			slices.DeleteFunc(listed, func(g kmsg.ListGroupsResponseGroup) bool { return !inState(g.GroupState) || !ofType(g.GroupType) })...)
	}
	return response
}

func authorizeDescribeGroups(c caller, request *kmsg.DescribeGroupsRequest, handle func() *kmsg.DescribeGroupsResponse) *kmsg.DescribeGroupsResponse {
	refused := takeRefused(&request.Groups, func(t string) error { return c.need(opDescribe, aGroup(t)) },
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

func (a groupAPI) describeGroups(call *wire.Call, request *kmsg.DescribeGroupsRequest) *kmsg.DescribeGroupsResponse {
	return &kmsg.DescribeGroupsResponse{Groups: eachOnce(request.Groups, func(id string) kmsg.DescribeGroupsResponseGroup {
		d, err := inGroup(call.Context, a.Node, id,
			func(m *group.Machine, _ time.Time) kmsg.DescribeGroupsResponseGroup {
				return m.DescribeClassic(id, request.Version)
			})
		if err != nil {
			d.Default()
			d.Group, d.ErrorCode = id, kerrors.Code(err)
		}
		if d.ErrorCode == 0 && request.IncludeAuthorizedOperations {
			d.AuthorizedOperations = groupOperations
		}
		return d
	})}
}

func authorizeConsumerGroupDescribe(c caller, request *kmsg.ConsumerGroupDescribeRequest, handle func() *kmsg.ConsumerGroupDescribeResponse) *kmsg.ConsumerGroupDescribeResponse {
	refused := takeRefused(&request.Groups, func(t string) error { return c.need(opDescribe, aGroup(t)) },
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

// missesTopicOf reports whether a member's assignment names a topic that the caller may not
// describe.
func (c caller) missesTopicOf(m kmsg.ConsumerGroupDescribeResponseGroupMember) bool {
	topics := slices.Concat(m.Assignment.TopicPartitions, m.TargetAssignment.TopicPartitions)
	return slices.ContainsFunc(topics, func(t kmsg.AssignmentTopicPartition) bool { return !c.may(opDescribe, aTopic(t.Topic)) })
}

func (a groupAPI) consumerGroupDescribe(call *wire.Call, request *kmsg.ConsumerGroupDescribeRequest) *kmsg.ConsumerGroupDescribeResponse {
	return &kmsg.ConsumerGroupDescribeResponse{Groups: eachOnce(request.Groups, func(id string) kmsg.ConsumerGroupDescribeResponseGroup {
		d, err := inGroup(call.Context, a.Node, id, func(m *group.Machine, _ time.Time) kmsg.ConsumerGroupDescribeResponseGroup {
			return m.DescribeConsumer(id)
		})
		if err != nil {
			d.Default()
			d.Group, d.ErrorCode = id, kerrors.Code(err)
		}
		if d.ErrorCode == 0 && request.IncludeAuthorizedOperations {
			d.AuthorizedOperations = groupOperations
		}
		return d
	})}
}

func authorizeDeleteGroups(c caller, request *kmsg.DeleteGroupsRequest, handle func() *kmsg.DeleteGroupsResponse) *kmsg.DeleteGroupsResponse {
	refused := takeRefused(&request.Groups, func(t string) error { return c.need(opDelete, aGroup(t)) },
		func(t string, err error) kmsg.DeleteGroupsResponseGroup {
			return kmsg.DeleteGroupsResponseGroup{Group: t, ErrorCode: kerrors.Code(err)}
		})
	response := handle()
	response.Groups = append(response.Groups, refused...)
	return response
}

func (a groupAPI) deleteGroups(call *wire.Call, request *kmsg.DeleteGroupsRequest) *kmsg.DeleteGroupsResponse {
	return &kmsg.DeleteGroupsResponse{Groups: eachOnce(request.Groups, func(id string) kmsg.DeleteGroupsResponseGroup {
		err := coordinator.Try(call.Context, a.Groups, a.Groups.PartitionFor(id), func(m *group.Machine, _ time.Time) error { return m.DeleteGroup(id) })
		return kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: kerrors.Code(err)}
	})}
}
