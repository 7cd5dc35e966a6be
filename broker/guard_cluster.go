package broker

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/kerrors"
)

func (c caller) narrowCluster(operations *int32) {
	if c.narrow(operations, theCluster); !c.may(opDescribe, theCluster) {
		*operations = min(*operations, 0)
	}
}

// guardDescribeCluster shows the brokers to anyone, as Metadata does.
func guardDescribeCluster(c caller, _ *kmsg.DescribeClusterRequest, handle func() *kmsg.DescribeClusterResponse) *kmsg.DescribeClusterResponse {
	response := handle()
	c.narrowCluster(&response.ClusterAuthorizedOperations)
	return response
}

func guardDescribeLogDirs(c caller, _ *kmsg.DescribeLogDirsRequest, handle func() *kmsg.DescribeLogDirsResponse) *kmsg.DescribeLogDirsResponse {
	if err := c.need(opDescribe, theCluster); err != nil {
		return &kmsg.DescribeLogDirsResponse{ErrorCode: kerrors.Code(err)}
	}
	return handle()
}

func guardElectLeaders(c caller, request *kmsg.ElectLeadersRequest, handle func() *kmsg.ElectLeadersResponse) *kmsg.ElectLeadersResponse {
	if err := c.need(opAlter, theCluster); err != nil {
		return &kmsg.ElectLeadersResponse{ErrorCode: kerrors.Code(err), Topics: mapped(request.Topics, func(t kmsg.ElectLeadersRequestTopic) kmsg.ElectLeadersResponseTopic {
			return kmsg.ElectLeadersResponseTopic{Topic: t.Topic, Partitions: mapped(t.Partitions, func(p int32) kmsg.ElectLeadersResponseTopicPartition {
				return kmsg.ElectLeadersResponseTopicPartition{Partition: p, ErrorCode: kerrors.Code(err)}
			})}
		})}
	}
	return handle()
}

func guardAlterPartitionAssignments(c caller, request *kmsg.AlterPartitionAssignmentsRequest, handle func() *kmsg.AlterPartitionAssignmentsResponse) *kmsg.AlterPartitionAssignmentsResponse {
	if err := c.need(opAlter, theCluster); err != nil {
		return &kmsg.AlterPartitionAssignmentsResponse{ErrorCode: kerrors.Code(err), Topics: mapped(request.Topics, func(t kmsg.AlterPartitionAssignmentsRequestTopic) kmsg.AlterPartitionAssignmentsResponseTopic {
			return kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic, Partitions: mapped(t.Partitions, func(p kmsg.AlterPartitionAssignmentsRequestTopicPartition) kmsg.AlterPartitionAssignmentsResponseTopicPartition {
				return kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition, ErrorCode: kerrors.Code(err)}
			})}
		})}
	}
	return handle()
}

func guardListPartitionReassignments(c caller, _ *kmsg.ListPartitionReassignmentsRequest, handle func() *kmsg.ListPartitionReassignmentsResponse) *kmsg.ListPartitionReassignmentsResponse {
	if err := c.need(opDescribe, theCluster); err != nil {
		return &kmsg.ListPartitionReassignmentsResponse{ErrorCode: kerrors.Code(err)}
	}
	return handle()
}

func guardDescribeQuorum(c caller, _ *kmsg.DescribeQuorumRequest, handle func() *kmsg.DescribeQuorumResponse) *kmsg.DescribeQuorumResponse {
	if err := c.need(opDescribe, theCluster); err != nil {
		return &kmsg.DescribeQuorumResponse{ErrorCode: kerrors.Code(err)}
	}
	return handle()
}

func guardAddRaftVoter(c caller, _ *kmsg.AddRaftVoterRequest, handle func() *kmsg.AddRaftVoterResponse) *kmsg.AddRaftVoterResponse {
	if err := c.need(opAlter, theCluster); err != nil {
		return &kmsg.AddRaftVoterResponse{ErrorCode: kerrors.Code(err)}
	}
	return handle()
}

func guardRemoveRaftVoter(c caller, _ *kmsg.RemoveRaftVoterRequest, handle func() *kmsg.RemoveRaftVoterResponse) *kmsg.RemoveRaftVoterResponse {
	if err := c.need(opAlter, theCluster); err != nil {
		return &kmsg.RemoveRaftVoterResponse{ErrorCode: kerrors.Code(err)}
	}
	return handle()
}

func guardUnregisterBroker(c caller, _ *kmsg.UnregisterBrokerRequest, handle func() *kmsg.UnregisterBrokerResponse) *kmsg.UnregisterBrokerResponse {
	if err := c.need(opAlter, theCluster); err != nil {
		return &kmsg.UnregisterBrokerResponse{ErrorCode: kerrors.Code(err)}
	}
	return handle()
}

func guardDescribeACLs(c caller, _ *kmsg.DescribeACLsRequest, handle func() *kmsg.DescribeACLsResponse) *kmsg.DescribeACLsResponse {
	if err := c.need(opDescribe, theCluster); err != nil {
		return &kmsg.DescribeACLsResponse{ErrorCode: kerrors.Code(err)}
	}
	return handle()
}

func guardCreateACLs(c caller, request *kmsg.CreateACLsRequest, handle func() *kmsg.CreateACLsResponse) *kmsg.CreateACLsResponse {
	if err := c.need(opAlter, theCluster); err != nil {
		return &kmsg.CreateACLsResponse{Results: slices.Repeat([]kmsg.CreateACLsResponseResult{{ErrorCode: kerrors.Code(err)}}, len(request.Creations))}
	}
	return handle()
}

func guardDeleteACLs(c caller, request *kmsg.DeleteACLsRequest, handle func() *kmsg.DeleteACLsResponse) *kmsg.DeleteACLsResponse {
	if err := c.need(opAlter, theCluster); err != nil {
		return &kmsg.DeleteACLsResponse{Results: slices.Repeat([]kmsg.DeleteACLsResponseResult{{ErrorCode: kerrors.Code(err)}}, len(request.Filters))}
	}
	return handle()
}

func guardDescribeUserSCRAMCredentials(c caller, request *kmsg.DescribeUserSCRAMCredentialsRequest, handle func() *kmsg.DescribeUserSCRAMCredentialsResponse) *kmsg.DescribeUserSCRAMCredentialsResponse {
	if err := c.need(opDescribe, theCluster); err != nil {
		return &kmsg.DescribeUserSCRAMCredentialsResponse{ErrorCode: kerrors.Code(err), Results: mapped(request.Users, func(u kmsg.DescribeUserSCRAMCredentialsRequestUser) kmsg.DescribeUserSCRAMCredentialsResponseResult {
			return kmsg.DescribeUserSCRAMCredentialsResponseResult{User: u.Name, ErrorCode: kerrors.Code(err)}
		})}
	}
	return handle()
}

func guardAlterUserSCRAMCredentials(c caller, request *kmsg.AlterUserSCRAMCredentialsRequest, handle func() *kmsg.AlterUserSCRAMCredentialsResponse) *kmsg.AlterUserSCRAMCredentialsResponse {
	if err := c.need(opAlter, theCluster); err != nil {
		names := slices.Compact(slices.Sorted(slices.Values(alteredUsers(request))))
		return &kmsg.AlterUserSCRAMCredentialsResponse{Results: mapped(names, func(name string) kmsg.AlterUserSCRAMCredentialsResponseResult {
			return kmsg.AlterUserSCRAMCredentialsResponseResult{User: name, ErrorCode: kerrors.Code(err)}
		})}
	}
	return handle()
}
