package api

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/health"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/mirror"
)

// clusterAPI serves the requests that describe or change where things are: brokers,
// leaders, replicas, coordinators and voters.
type clusterAPI struct{ *Node }

// authorizeMetadata gives the same answer for a topic that the caller may not describe and for one
// that does not exist. [clusterAPI.autoCreate] checks the right to create.
func authorizeMetadata(c caller, request *kmsg.MetadataRequest, handle func() *kmsg.MetadataResponse) *kmsg.MetadataResponse {
	refs, response := askedTopics(request), handle()
	if len(refs) == 0 {
		response.Topics = slices.DeleteFunc(response.Topics, func(t kmsg.MetadataResponseTopic) bool { return !c.may(opDescribe, aTopic(*t.Topic)) })
	}
	for i := range response.Topics {
		t := &response.Topics[i]
		if t.Topic == nil || t.ErrorCode == kerr.InvalidRequest.Code { // it says nothing of any topic
			t.AuthorizedOperations = min(t.AuthorizedOperations, 0)
			continue
		}
		c.narrow(&t.AuthorizedOperations, aTopic(*t.Topic))
		if len(refs) == 0 {
			continue
		}
		if err := c.need(opDescribe, aTopic(*t.Topic)); err != nil {
			*t = kmsg.NewMetadataResponseTopic()
			t.ErrorCode, t.TopicID = kerrors.Code(err), refs[i].id
			if !refs[i].byID {
				t.Topic = &refs[i].name
			}
		}
	}
	c.narrowCluster(&response.AuthorizedOperations)
	return response
}

func (a clusterAPI) metadata(call *wire.Call, request *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	refs := askedTopics(request)
	if request.Version < 12 && slices.ContainsFunc(refs, func(ref topicRef) bool { return ref.byID }) {
		return refuseMetadata(refs)
	}
	var refused map[string]error
	if a.Settings.AutoCreateTopics && (request.AllowAutoTopicCreation || request.Version < 4) {
		refused = a.autoCreate(call, refs)
	}

	image := a.Image()
	response := kmsg.NewPtrMetadataResponse()
	response.ClusterID, response.ControllerID = new(image.ClusterID.String()), a.Self.ID
	outOfTouch := a.isOutOfTouch()
	for _, broker := range image.SortedBrokers() {
		if e, ok := broker.Endpoint(call.Listener); ok && (image.Serves(broker.ID) || outOfTouch) {
			response.Brokers = append(response.Brokers, kmsg.MetadataResponseBroker{NodeID: broker.ID, Host: e.Host, Port: e.Port, Rack: orNull(broker.Rack)})
		}
	}
	if request.Topics == nil || request.Version == 0 && len(request.Topics) == 0 {
		for topic := range image.Topics() {
			response.Topics = append(response.Topics, a.describeTopic(image, topic))
		}
	}
	for _, ref := range refs {
		if topic, err := ref.in(image); err == nil {
			response.Topics = append(response.Topics, a.describeTopic(image, topic))
		} else {
			response.Topics = append(response.Topics, describeAbsent(ref, err, refused[ref.name]))
		}
	}
	if request.IncludeClusterAuthorizedOperations {
		response.AuthorizedOperations = clusterOperations
	}
	if request.IncludeTopicAuthorizedOperations {
		for i := range response.Topics {
			response.Topics[i].AuthorizedOperations = topicOperations
		}
	}
	return response
}

// isOutOfTouch reports whether no controller has answered for longer than an election takes. The brokers
// that this node knows as fenced may then be serving without it. It must name them, since a
// client asks only the brokers of the last answer, and might otherwise never leave this node.
func (a clusterAPI) isOutOfTouch() bool {
	_, asked := a.Quorum.Confirmed()
	return time.Since(asked) >= 2*a.Settings.Cluster.Session
}

// refuseMetadata answers the versions that have a field for topic ids and may not use it.
func refuseMetadata(refs []topicRef) *kmsg.MetadataResponse {
	response := kmsg.NewPtrMetadataResponse()
	for _, ref := range refs {
		answer := kmsg.NewMetadataResponseTopic()
		answer.Topic, answer.TopicID, answer.ErrorCode = &ref.name, ref.id, kerr.InvalidRequest.Code
		response.Topics = append(response.Topics, answer)
	}
	return response
}

// askedTopics names each topic once, so that a response cannot outgrow the metadata.
func askedTopics(request *kmsg.MetadataRequest) (refs []topicRef) {
	seen := map[topicRef]bool{}
	for _, topic := range request.Topics {
		ref := topicRef{name: orEmpty(topic.Topic)}
		if topic.TopicID != (metadata.ID{}) {
			ref = topicRef{id: topic.TopicID, byID: true}
		}
		if !seen[ref] {
			seen[ref], refs = true, append(refs, ref)
		}
	}
	return refs
}

// autoCreate creates the topics that are missing (auto.create.topics.enable), and returns the
// lasting refusals by name.
func (a clusterAPI) autoCreate(call *wire.Call, refs []topicRef) (refused map[string]error) {
	var missing []string
	for _, ref := range refs {
		if ref.byID || a.Image().Topic(ref.name) != nil {
			continue
		}
		if refused == nil {
			refused = map[string]error{}
			defer func() { a.ApplyAndAwait(missing...) }()
		}
		if c := a.caller(call); !c.may(opDescribe, aTopic(ref.name)) || c.needCreate(ref.name) != nil {
			refused[ref.name] = kerr.TopicAuthorizationFailed
			continue
		}
		a.AskController(call.Context) // another node may just have refused this topic
		if a.Latest().WasRefused(ref.name) {
			continue
		}
		missing = append(missing, ref.name)
		_, err := topicAPI(a).createWithDefaults(call.Context, ref.name)
		if errors.Is(err, kerr.PolicyViolation) {
			// A Metadata response has no field for the reason.
			a.notCreatedLog.Do(func() {
				a.Logger.Warn("could not create a topic that a client asked for", "topic", ref.name, "error", err)
			})
		}
		if errors.Is(err, kerr.PolicyViolation) || errors.Is(err, kerr.InvalidTopicException) || errors.Is(err, kerr.InvalidReplicationFactor) {
			refused[ref.name] = err
		}
	}
	return refused
}

func describeAbsent(ref topicRef, err, refused error) kmsg.MetadataResponseTopic {
	answer := kmsg.NewMetadataResponseTopic()
	answer.TopicID = ref.id
	if !ref.byID {
		answer.Topic = &ref.name
	}
	if bad := metadata.CheckTopicName(ref.name); bad != nil && !ref.byID {
		err = bad
	} else if refused != nil {
		err = refused
	}
	answer.ErrorCode, answer.IsInternal = kerrors.Code(err), records.IsInternal(ref.name)
	return answer
}

func (a clusterAPI) describeTopic(image *metadata.Image, topic *metadata.Topic) kmsg.MetadataResponseTopic {
	answer := kmsg.NewMetadataResponseTopic()
	answer.Topic, answer.TopicID, answer.IsInternal = &topic.Name, topic.ID, records.IsInternal(topic.Name)
	answer.Partitions = make([]kmsg.MetadataResponseTopicPartition, topic.Partitions.Len())
	for i, p := range topic.Partitions.All() {
		described := &answer.Partitions[i]
		*described = kmsg.MetadataResponseTopicPartition{Partition: i, Leader: a.leaderOf(topic, i), LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: p.ISR}
		for _, id := range p.Replicas {
			if !image.Usable(p, id) || id == p.Leader && id != described.Leader {
				described.OfflineReplicas = append(described.OfflineReplicas, id)
			}
		}
		if described.Leader == metadata.NoLeader {
			described.ErrorCode = kerr.LeaderNotAvailable.Code
		}
	}
	return answer
}

// leaderOf returns a partition's leader, unless its files are offline.
func (a clusterAPI) leaderOf(t *metadata.Topic, index int32) int32 {
	leader := t.Partitions.At(index).Leader
	if leader != a.Self.ID {
		return leader
	}
	if hosted := a.Replicas.Replica(t.ID, index); hosted != nil && hosted.Offline() {
		return metadata.NoLeader
	}
	return leader
}

// authorizeDescribeCluster shows the brokers to anyone, as Metadata does.
func authorizeDescribeCluster(c caller, request *kmsg.DescribeClusterRequest, handle func() wire.Wait) wire.Wait {
	if asked := mirror.RequestField.Get(&request.UnknownTags); asked != nil {
		if refusal := authorizeMirror(c, *asked); refusal != nil {
			return wire.Now(refusal)
		}
	}
	return amended(handle(), func(response *kmsg.DescribeClusterResponse) { c.narrowCluster(&response.ClusterAuthorizedOperations) })
}

func (a clusterAPI) describeCluster(call *wire.Call, request *kmsg.DescribeClusterRequest) *kmsg.DescribeClusterResponse {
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
	image := a.Image()
	response.ClusterID, response.ControllerID = image.ClusterID.String(), a.Self.ID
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
	if health.IsAsked(request) {
		report := a.Health.Report()
		if !a.caller(call).may(opDescribe, theCluster) { // a container's health check needs no rights
			report = report.WithoutDetails()
		}
		report.Attach(response)
	}
	return response
}

var authorizeDescribeLogDirs = onCluster(opDescribe, func(_ *kmsg.DescribeLogDirsRequest, code int16) *kmsg.DescribeLogDirsResponse {
	return &kmsg.DescribeLogDirsResponse{ErrorCode: code}
})

func (a clusterAPI) describeLogDirs(_ *wire.Call, request *kmsg.DescribeLogDirsRequest) *kmsg.DescribeLogDirsResponse {
	asked := map[partitionRef]bool{}
	for _, topic := range request.Topics {
		for _, index := range topic.Partitions {
			asked[partitionRef{topicRef{name: topic.Topic}, index}] = true
		}
	}
	dir := kmsg.NewDescribeLogDirsResponseDir()
	dir.Dir = a.Settings.DataDir
	if space, err := a.Data.FS().Space(dir.Dir); err == nil { // otherwise they stay -1, for unknown
		dir.TotalBytes, dir.UsableBytes = space.Total, space.Free
	}
	for topic := range a.Image().Topics() {
		answer := kmsg.DescribeLogDirsResponseDirTopic{Topic: topic.Name}
		for index := range int32(topic.Partitions.Len()) {
			hosted := a.Replicas.Replica(topic.ID, index)
			if hosted == nil || request.Topics != nil && !asked[partitionRef{topicRef{name: topic.Name}, index}] {
				continue
			}
			size := hosted.Bytes() // which opens the log, and may find it damaged
			if !hosted.Offline() {
				answer.Partitions = append(answer.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: index, Size: size})
			}
		}
		if answer.Partitions != nil {
			dir.Topics = append(dir.Topics, answer)
		}
	}
	return &kmsg.DescribeLogDirsResponse{Dirs: []kmsg.DescribeLogDirsResponseDir{dir}}
}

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
	leader := a.leaderOf(topic, records.PartitionFor(found.Key, topic.Partitions.Len()))
	endpoint, ok := a.Image().Brokers[leader].Endpoint(listener)
	if !ok {
		return errNoCoordinator
	}
	found.NodeID, found.Host, found.Port = leader, endpoint.Host, endpoint.Port
	return nil
}
