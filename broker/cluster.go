package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
)

func (b *Broker) describeCluster(call *wire.Call, request *kmsg.DescribeClusterRequest) *kmsg.DescribeClusterResponse {
	const brokerEndpoints, controllerEndpoints = 1, 2
	response := kmsg.NewPtrDescribeClusterResponse()
	if request.EndpointType != brokerEndpoints {
		code := kerr.UnsupportedEndpointType
		if request.EndpointType == controllerEndpoints {
			code = kerr.MismatchedEndpointType
		}
		response.ErrorCode, response.ErrorMessage = kerrors.Describe(kerrors.Refuse(code, "this is a broker's endpoint"))
		return response
	}
	image := b.image.Load()
	response.ClusterID, response.ControllerID = image.ClusterID.String(), b.id
	for _, broker := range image.SortedBrokers() {
		if e, ok := broker.Endpoint(call.Listener); ok && (image.Serves(broker.ID) || request.IncludeFencedBrokers) {
			response.Brokers = append(response.Brokers, kmsg.DescribeClusterResponseBroker{
				NodeID: broker.ID, Host: e.Host, Port: e.Port, Rack: orNull(broker.Rack), IsFenced: !image.Serves(broker.ID),
			})
		}
	}
	if request.IncludeClusterAuthorizedOperations {
		response.ClusterAuthorizedOperations = clusterOperations
	}
	return response
}

func (b *Broker) describeLogDirs(_ *wire.Call, request *kmsg.DescribeLogDirsRequest) *kmsg.DescribeLogDirsResponse {
	asked := map[partitionRef]bool{}
	for _, topic := range request.Topics {
		for _, index := range topic.Partitions {
			asked[partitionRef{topicRef{name: topic.Topic}, index}] = true
		}
	}
	dir := kmsg.NewDescribeLogDirsResponseDir()
	dir.Dir = b.settings.DataDir
	if space, err := b.fs.Space(dir.Dir); err == nil { // else unknown, which is the default
		dir.TotalBytes, dir.UsableBytes = space.Total, space.Free
	}
	for topic := range b.image.Load().Topics() {
		answer := kmsg.DescribeLogDirsResponseDirTopic{Topic: topic.Name}
		for index := range int32(len(topic.Partitions)) {
			replica := b.replicas.Replica(topic.ID, index)
			if replica != nil && !replica.Offline() && (request.Topics == nil || asked[partitionRef{topicRef{name: topic.Name}, index}]) {
				answer.Partitions = append(answer.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: index, Size: replica.Bytes()})
			}
		}
		if answer.Partitions != nil {
			dir.Topics = append(dir.Topics, answer)
		}
	}
	response := kmsg.NewPtrDescribeLogDirsResponse()
	response.Dirs = append(response.Dirs, dir)
	return response
}
