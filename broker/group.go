package broker

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/coordinator"
	"github.com/kauri/kauri/internal/coordinator/group"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
)

const groupOperations = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationDescribe | configOperations

// inGroup gives an event to a group's machine.
func inGroup[R any](ctx context.Context, b *Broker, id string, event func(*group.Machine, time.Time) R) (R, error) {
	return coordinator.Do(ctx, b.groups, b.groups.PartitionFor(id), event)
}

// Kafka writes a host as Java prints an address.
func clientOf(call *wire.Call) group.Client {
	return group.Client{ID: call.ClientID, Host: "/" + call.Host}
}

func (b *Broker) joinGroup(call *wire.Call, request *kmsg.JoinGroupRequest) wire.Wait {
	return func(ctx context.Context) wire.Reply {
		var joined *group.Machine
		var abandon func(time.Time)
		response, err := coordinator.Ask(ctx, b.groups, b.groups.PartitionFor(request.Group),
			func(m *group.Machine, now time.Time, reply func(*kmsg.JoinGroupResponse)) {
				joined, abandon = m, m.JoinGroup(now, clientOf(call), request, reply)
			})
		if err != nil {
			response = &kmsg.JoinGroupResponse{ErrorCode: kerrors.Code(err), Generation: -1, MemberID: request.MemberID}
		}
		if err != nil && ctx.Err() != nil {
			_, _ = inGroup(ctx, b, request.Group, func(m *group.Machine, now time.Time) bool { // nobody is left to tell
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

func (b *Broker) syncGroup(_ *wire.Call, request *kmsg.SyncGroupRequest) wire.Wait {
	return func(ctx context.Context) wire.Reply {
		response, err := coordinator.Ask(ctx, b.groups, b.groups.PartitionFor(request.Group),
			func(m *group.Machine, now time.Time, reply func(*kmsg.SyncGroupResponse)) {
				m.SyncGroup(now, request, reply)
			})
		if err != nil {
			response = &kmsg.SyncGroupResponse{ErrorCode: kerrors.Code(err)}
		}
		return wire.Reply{Message: response}
	}
}

func (b *Broker) heartbeat(call *wire.Call, request *kmsg.HeartbeatRequest) *kmsg.HeartbeatResponse {
	err := coordinator.Try(call.Context, b.groups, b.groups.PartitionFor(request.Group),
		func(m *group.Machine, now time.Time) error { return m.Heartbeat(now, request) })
	return &kmsg.HeartbeatResponse{ErrorCode: kerrors.Code(err)}
}

func (b *Broker) leaveGroup(call *wire.Call, request *kmsg.LeaveGroupRequest) *kmsg.LeaveGroupResponse {
	response, err := inGroup(call.Context, b, request.Group,
		func(m *group.Machine, now time.Time) *kmsg.LeaveGroupResponse { return m.LeaveGroup(now, request) })
	if err != nil {
		return &kmsg.LeaveGroupResponse{ErrorCode: kerrors.Code(err)}
	}
	return response
}

func (b *Broker) consumerGroupHeartbeat(call *wire.Call, request *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	client := clientOf(call)
	if c := b.caller(call); !c.free {
		client.Viewer = c
	}
	response, err := inGroup(call.Context, b, request.Group, func(m *group.Machine, now time.Time) *kmsg.ConsumerGroupHeartbeatResponse {
		return m.ConsumerHeartbeat(now, client, request)
	})
	if err != nil {
		response = new(kmsg.ConsumerGroupHeartbeatResponse)
		response.ErrorCode, response.ErrorMessage = kerrors.Describe(err)
	}
	return response
}

func (b *Broker) listGroups(call *wire.Call, request *kmsg.ListGroupsRequest) *kmsg.ListGroupsResponse {
	passes := func(filter []string) func(string) bool {
		allowed := map[string]bool{}
		for _, word := range filter {
			allowed[strings.ToLower(strings.TrimSpace(word))] = true
		}
		return func(word string) bool { return len(allowed) == 0 || allowed[strings.ToLower(word)] }
	}
	inState, ofType := passes(request.StatesFilter), passes(request.TypesFilter)
	response := kmsg.NewPtrListGroupsResponse()
	for _, partition := range b.groups.Led() {
		listed, err := coordinator.Do(call.Context, b.groups, partition, func(m *group.Machine, _ time.Time) []kmsg.ListGroupsResponseGroup { return m.List() })
		if err != nil {
			return &kmsg.ListGroupsResponse{ErrorCode: kerrors.Code(err)}
		}
		response.Groups = append(response.Groups,
			slices.DeleteFunc(listed, func(g kmsg.ListGroupsResponseGroup) bool { return !inState(g.GroupState) || !ofType(g.GroupType) })...)
	}
	return response
}

// eachOnce keeps a request that repeats a name from multiplying its response.
func eachOnce(names []string, visit func(name string)) {
	distinct(names, func(name *string) string { return *name }, func(name *string, _ bool) { visit(*name) })
}

func (b *Broker) describeGroups(call *wire.Call, request *kmsg.DescribeGroupsRequest) *kmsg.DescribeGroupsResponse {
	response := kmsg.NewPtrDescribeGroupsResponse()
	eachOnce(request.Groups, func(id string) {
		d, err := inGroup(call.Context, b, id,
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
		response.Groups = append(response.Groups, d)
	})
	return response
}

func (b *Broker) consumerGroupDescribe(call *wire.Call, request *kmsg.ConsumerGroupDescribeRequest) *kmsg.ConsumerGroupDescribeResponse {
	response := kmsg.NewPtrConsumerGroupDescribeResponse()
	eachOnce(request.Groups, func(id string) {
		d, err := inGroup(call.Context, b, id, func(m *group.Machine, _ time.Time) kmsg.ConsumerGroupDescribeResponseGroup {
			return m.DescribeModern(id)
		})
		if err != nil {
			d.Default()
			d.Group, d.ErrorCode = id, kerrors.Code(err)
		}
		if d.ErrorCode == 0 && request.IncludeAuthorizedOperations {
			d.AuthorizedOperations = groupOperations
		}
		response.Groups = append(response.Groups, d)
	})
	return response
}

func (b *Broker) deleteGroups(call *wire.Call, request *kmsg.DeleteGroupsRequest) *kmsg.DeleteGroupsResponse {
	response := kmsg.NewPtrDeleteGroupsResponse()
	eachOnce(request.Groups, func(id string) {
		err := coordinator.Try(call.Context, b.groups, b.groups.PartitionFor(id), func(m *group.Machine, _ time.Time) error { return m.DeleteGroup(id) })
		response.Groups = append(response.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: kerrors.Code(err)})
	})
	return response
}
