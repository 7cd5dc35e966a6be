package api

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/replica"
)

var authorizeElectLeaders = onCluster(opAlter, func(request *kmsg.ElectLeadersRequest, code int16) *kmsg.ElectLeadersResponse {
	return &kmsg.ElectLeadersResponse{ErrorCode: code, Topics: mapped(request.Topics, func(t kmsg.ElectLeadersRequestTopic) kmsg.ElectLeadersResponseTopic {
		return kmsg.ElectLeadersResponseTopic{Topic: t.Topic, Partitions: mapped(t.Partitions, func(p int32) kmsg.ElectLeadersResponseTopicPartition {
			return kmsg.ElectLeadersResponseTopicPartition{Partition: p, ErrorCode: code}
		})}
	})}
})

func (a clusterAPI) electLeaders(call *wire.Call, request *kmsg.ElectLeadersRequest) *kmsg.ElectLeadersResponse {
	defer a.ApplyLatest()
	const preferred, unclean = 0, 1
	response := kmsg.NewPtrElectLeadersResponse()
	var refusal error
	if request.ElectionType != preferred && request.ElectionType != unclean {
		refusal, response.ErrorCode = kerrors.Refuse(kerr.InvalidRequest, "there is no election of type %d", request.ElectionType), kerr.InvalidRequest.Code
	}
	image, everything := a.Latest(), request.Topics == nil && refusal == nil
	if everything {
		for t := range image.Topics() {
			request.Topics = append(request.Topics, kmsg.ElectLeadersRequestTopic{Topic: t.Name, Partitions: t.Partitions.Indexes()})
		}
	}
	elect := metadata.Elect{Unclean: request.ElectionType == unclean}
	check := func(ref metadata.Ref) error {
		if refusal != nil {
			return refusal
		}
		if p := image.Partition(ref); p != nil {
			_, err := elect.Winner(image, p)
			return err
		}
		return replica.ErrUnknownPartition
	}
	for _, topic := range request.Topics {
		for _, index := range topic.Partitions {
			if ref := image.Ref(topic.Topic, index); check(ref) == nil {
				elect.Partitions = append(elect.Partitions, ref)
			}
		}
	}
	var failure error
	if elect.Partitions != nil {
		_, failure = a.ProposeWithin(call.Context, millis(request.TimeoutMillis), elect)
	}
	for _, topic := range request.Topics {
		answer := kmsg.ElectLeadersResponseTopic{Topic: topic.Topic}
		for _, index := range topic.Partitions {
			result := kmsg.ElectLeadersResponseTopicPartition{Partition: index}
			result.ErrorCode, result.ErrorMessage = kerrors.Describe(cmp.Or(check(image.Ref(topic.Topic, index)), failure))
			if !everything || result.ErrorCode != kerr.ElectionNotNeeded.Code {
				answer.Partitions = append(answer.Partitions, result)
			}
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

var authorizeAlterPartitionAssignments = onCluster(opAlter, func(request *kmsg.AlterPartitionAssignmentsRequest, code int16) *kmsg.AlterPartitionAssignmentsResponse {
	return &kmsg.AlterPartitionAssignmentsResponse{ErrorCode: code, Topics: mapped(request.Topics, func(t kmsg.AlterPartitionAssignmentsRequestTopic) kmsg.AlterPartitionAssignmentsResponseTopic {
		return kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic, Partitions: mapped(t.Partitions, func(p kmsg.AlterPartitionAssignmentsRequestTopicPartition) kmsg.AlterPartitionAssignmentsResponseTopicPartition {
			return kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition, ErrorCode: code}
		})}
	})}
})

func (a clusterAPI) alterReassignments(call *wire.Call, request *kmsg.AlterPartitionAssignmentsRequest) *kmsg.AlterPartitionAssignmentsResponse {
	defer a.ApplyAndAwait(mapped(request.Topics, func(t kmsg.AlterPartitionAssignmentsRequestTopic) string { return t.Topic })...)
	image, response := a.Latest(), kmsg.NewPtrAlterPartitionAssignmentsResponse()
	response.AllowReplicationFactorChange = request.AllowReplicationFactorChange
	var reassign metadata.Reassign
	for _, topic := range request.Topics {
		answer := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			move := metadata.Move{Ref: image.Ref(topic.Topic, p.Partition), Target: p.Replicas}
			err := move.Check(image)
			if err == nil && p.Replicas != nil && !request.AllowReplicationFactorChange && len(p.Replicas) != image.Partition(move.Ref).Factor() {
				err = kerrors.Refuse(kerr.InvalidReplicationFactor, "the move would change the replication factor")
			}
			if err == nil {
				reassign.Moves = append(reassign.Moves, move)
			}
			result := kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition}
			result.ErrorCode, result.ErrorMessage = kerrors.Describe(err)
			answer.Partitions = append(answer.Partitions, result)
		}
		response.Topics = append(response.Topics, answer)
	}
	if reassign.Moves != nil {
		_, err := a.ProposeWithin(call.Context, millis(request.TimeoutMillis), reassign)
		response.ErrorCode, response.ErrorMessage = kerrors.Describe(err)
	}
	return response
}

var authorizeListPartitionReassignments = onCluster(opDescribe, func(_ *kmsg.ListPartitionReassignmentsRequest, code int16) *kmsg.ListPartitionReassignmentsResponse {
	return &kmsg.ListPartitionReassignmentsResponse{ErrorCode: code}
})

func (a clusterAPI) listReassignments(_ *wire.Call, request *kmsg.ListPartitionReassignmentsRequest) *kmsg.ListPartitionReassignmentsResponse {
	image, asked := a.Image(), map[metadata.Ref]bool{}
	for _, topic := range request.Topics {
		for _, index := range topic.Partitions {
			asked[image.Ref(topic.Topic, index)] = true
		}
	}
	response := kmsg.NewPtrListPartitionReassignmentsResponse()
	for topic := range image.Topics() {
		answer := kmsg.ListPartitionReassignmentsResponseTopic{Topic: topic.Name}
		for i, p := range topic.Partitions.All() {
			if p.Target != nil && (request.Topics == nil || asked[metadata.Ref{Topic: topic.ID, Index: i}]) {
				answer.Partitions = append(answer.Partitions, kmsg.ListPartitionReassignmentsResponseTopicPartition{
					Partition: i, Replicas: p.Replicas, AddingReplicas: p.Adding,
					RemovingReplicas: slices.DeleteFunc(slices.Clone(p.Replicas), func(id int32) bool { return slices.Contains(p.Target, id) }),
				})
			}
		}
		if answer.Partitions != nil {
			response.Topics = append(response.Topics, answer)
		}
	}
	return response
}

// quorumTopic is the name by which Kafka's tools ask about the metadata log.
const quorumTopic = "__cluster_metadata"

var authorizeDescribeQuorum = onCluster(opDescribe, func(_ *kmsg.DescribeQuorumRequest, code int16) *kmsg.DescribeQuorumResponse {
	return &kmsg.DescribeQuorumResponse{ErrorCode: code}
})

// describeQuorum tells who votes and who leads, and how far each has come.
func (a clusterAPI) describeQuorum(call *wire.Call, request *kmsg.DescribeQuorumRequest) *kmsg.DescribeQuorumResponse {
	response := kmsg.NewPtrDescribeQuorumResponse()
	if !namesOnlyQuorum(request.Topics) {
		code, message := kerrors.Describe(kerrors.Refuse(kerr.UnknownTopicOrPartition, "ask for %s-0 alone", quorumTopic))
		for _, topic := range request.Topics {
			answer := kmsg.DescribeQuorumResponseTopic{Topic: topic.Topic}
			for _, p := range topic.Partitions {
				answer.Partitions = append(answer.Partitions, kmsg.DescribeQuorumResponseTopicPartition{Partition: p.Partition, ErrorCode: code, ErrorMessage: message})
			}
			response.Topics = append(response.Topics, answer)
		}
		return response
	}
	leader, term := a.Quorum.Leader()
	described := kmsg.DescribeQuorumResponseTopicPartition{LeaderID: leader, LeaderEpoch: int32(term), HighWatermark: int64(a.Latest().Index)}
	progress := a.Quorum.Progress(call.Context)
	for _, m := range a.Quorum.Members() {
		state := kmsg.NewDescribeQuorumResponseTopicPartitionReplicaState()
		state.ReplicaID, state.ReplicaDirectoryID, state.LogEndOffset = m.ID, m.Directory, -1
		if last, known := progress[m.Directory]; known {
			state.LogEndOffset = int64(last)
		}
		if m.Votes {
			described.CurrentVoters = append(described.CurrentVoters, state)
		} else {
			described.Observers = append(described.Observers, state)
		}
	}
	response.Topics = []kmsg.DescribeQuorumResponseTopic{{Topic: quorumTopic, Partitions: []kmsg.DescribeQuorumResponseTopicPartition{described}}}
	return response
}

func namesOnlyQuorum(topics []kmsg.DescribeQuorumRequestTopic) bool {
	if len(topics) != 1 || topics[0].Topic != quorumTopic {
		return false
	}
	partitions := topics[0].Partitions
	return len(partitions) == 0 || len(partitions) == 1 && partitions[0].Partition == 0
}

var authorizeAddRaftVoter = onCluster(opAlter, func(_ *kmsg.AddRaftVoterRequest, code int16) *kmsg.AddRaftVoterResponse {
	return &kmsg.AddRaftVoterResponse{ErrorCode: code}
})

// addRaftVoter needs only the node's id. The cluster knows its directory and address.
func (a clusterAPI) addRaftVoter(call *wire.Call, request *kmsg.AddRaftVoterRequest) *kmsg.AddRaftVoterResponse {
	code, message := a.changeVoters(call, request.ClusterID, request.TimeoutMillis, metadata.Promote{ID: request.VoterID})
	return &kmsg.AddRaftVoterResponse{ErrorCode: code, ErrorMessage: message}
}

func (a clusterAPI) changeVoters(call *wire.Call, cluster *string, timeoutMillis int32, c metadata.Command) (code int16, message *string) {
	if cluster != nil && *cluster != a.Latest().ClusterID.String() {
		return kerrors.Describe(kerr.InconsistentClusterID)
	}
	_, err := a.ProposeWithin(call.Context, millis(timeoutMillis), c)
	return kerrors.Describe(err)
}

var authorizeRemoveRaftVoter = onCluster(opAlter, func(_ *kmsg.RemoveRaftVoterRequest, code int16) *kmsg.RemoveRaftVoterResponse {
	return &kmsg.RemoveRaftVoterResponse{ErrorCode: code}
})

func (a clusterAPI) removeRaftVoter(call *wire.Call, request *kmsg.RemoveRaftVoterRequest) *kmsg.RemoveRaftVoterResponse {
	code, message := a.changeVoters(call, request.ClusterID, 0, metadata.Demote{ID: request.VoterID})
	return &kmsg.RemoveRaftVoterResponse{ErrorCode: code, ErrorMessage: message}
}

var authorizeUnregisterBroker = onCluster(opAlter, func(_ *kmsg.UnregisterBrokerRequest, code int16) *kmsg.UnregisterBrokerResponse {
	return &kmsg.UnregisterBrokerResponse{ErrorCode: code}
})

func (a clusterAPI) unregisterBroker(call *wire.Call, request *kmsg.UnregisterBrokerRequest) *kmsg.UnregisterBrokerResponse {
	defer a.ApplyLatest()
	_, err := a.Propose(call.Context, metadata.UnregisterBroker{ID: request.BrokerID})
	response := kmsg.NewPtrUnregisterBrokerResponse()
	response.ErrorCode, response.ErrorMessage = kerrors.Describe(err)
	return response
}
