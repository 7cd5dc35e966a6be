package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
)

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
	err := error(kerr.InconsistentClusterID)
	if request.ClusterID == nil || *request.ClusterID == a.Latest().ClusterID.String() {
		_, err = a.ProposeWithin(call.Context, millis(request.TimeoutMillis), metadata.Promote{ID: request.VoterID})
	}
	response := kmsg.NewPtrAddRaftVoterResponse()
	response.ErrorCode, response.ErrorMessage = kerrors.Describe(err)
	return response
}

var authorizeRemoveRaftVoter = onCluster(opAlter, func(_ *kmsg.RemoveRaftVoterRequest, code int16) *kmsg.RemoveRaftVoterResponse {
	return &kmsg.RemoveRaftVoterResponse{ErrorCode: code}
})

func (a clusterAPI) removeRaftVoter(call *wire.Call, request *kmsg.RemoveRaftVoterRequest) *kmsg.RemoveRaftVoterResponse {
	err := error(kerr.InconsistentClusterID)
	if request.ClusterID == nil || *request.ClusterID == a.Latest().ClusterID.String() {
		_, err = a.Propose(call.Context, metadata.Demote{ID: request.VoterID})
	}
	response := kmsg.NewPtrRemoveRaftVoterResponse()
	response.ErrorCode, response.ErrorMessage = kerrors.Describe(err)
	return response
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
