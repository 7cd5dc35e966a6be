package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/wire"
)

// The values of FindCoordinator's key type.
const ofGroup, ofTransaction = 0, 1

func authorizeFindCoordinator(c caller, request *kmsg.FindCoordinatorRequest, handle func() *kmsg.FindCoordinatorResponse) *kmsg.FindCoordinatorResponse {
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
	refused := takeRefused(&request.CoordinatorKeys, check, func(key string, err error) kmsg.FindCoordinatorResponseCoordinator {
		return kmsg.FindCoordinatorResponseCoordinator{Key: key, ErrorCode: kerrors.Code(err), NodeID: -1, Port: -1}
	})
	response := kmsg.NewPtrFindCoordinatorResponse()
	if len(request.CoordinatorKeys) > 0 { // otherwise a caller with no right at all could have the internal topic created
		response = handle()
	}
	response.Coordinators = append(response.Coordinators, refused...)
	return response
}

func (a clusterAPI) findCoordinator(call *wire.Call, request *kmsg.FindCoordinatorRequest) *kmsg.FindCoordinatorResponse {
	var topic *metadata.Topic
	var err error
	switch request.CoordinatorType {
	case ofGroup:
		topic, err = topicAPI(a).internalTopic(call.Context, records.OffsetsTopic)
	case ofTransaction:
		topic, err = topicAPI(a).internalTopic(call.Context, records.TransactionsTopic)
	default:
		err = kerrors.Refuse(kerr.InvalidRequest, "only groups and transactions have coordinators here")
	}
	find := func(key string) kmsg.FindCoordinatorResponseCoordinator {
		found, err := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}, err
		if err == nil {
			err = a.locateCoordinator(&found, call.Listener, topic)
		}
		found.ErrorCode, found.ErrorMessage = kerrors.Describe(err)
		return found
	}
	response := kmsg.NewPtrFindCoordinatorResponse()
	if request.Version < 4 {
		found := find(request.CoordinatorKey)
		response.ErrorCode, response.ErrorMessage = found.ErrorCode, found.ErrorMessage
		response.NodeID, response.Host, response.Port = found.NodeID, found.Host, found.Port
	}
	for _, key := range request.CoordinatorKeys {
		response.Coordinators = append(response.Coordinators, find(key))
	}
	return response
}

var errNoCoordinator = kerrors.Refuse(kerr.CoordinatorNotAvailable, "the coordinator's partition has no leader")

func (a clusterAPI) locateCoordinator(found *kmsg.FindCoordinatorResponseCoordinator, listener string, topic *metadata.Topic) error {
	leader := a.leaderOf(topic, records.PartitionFor(found.Key, len(topic.Partitions)))
	endpoint, ok := a.Image().Brokers[leader].Endpoint(listener)
	if !ok {
		return errNoCoordinator
	}
	found.NodeID, found.Host, found.Port = leader, endpoint.Host, endpoint.Port
	return nil
}
