package broker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
)

// All that a client could do, as sets of bits. The guards narrow them.
const (
	topicOperations = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationWrite | 1<<kmsg.ACLOperationCreate |
		1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationAlter | 1<<kmsg.ACLOperationDescribe | configOperations
	clusterOperations = 1<<kmsg.ACLOperationCreate | 1<<kmsg.ACLOperationAlter | 1<<kmsg.ACLOperationDescribe |
		1<<kmsg.ACLOperationClusterAction | 1<<kmsg.ACLOperationIdempotentWrite | configOperations
	configOperations = 1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs
)

func (b *Broker) metadata(call *wire.Call, request *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	refs := askedTopics(request)
	if request.Version < 12 && slices.ContainsFunc(refs, func(ref topicRef) bool { return ref.byID }) {
		return refuseMetadata(refs)
	}
	var refused map[string]error
	if b.settings.AutoCreateTopics && (request.AllowAutoTopicCreation || request.Version < 4) {
		refused = b.autoCreate(call, refs)
	}

	image := b.image.Load()
	response := kmsg.NewPtrMetadataResponse()
	response.ClusterID, response.ControllerID = new(image.ClusterID.String()), b.id
	for _, broker := range image.SortedBrokers() {
		if e, ok := broker.Endpoint(call.Listener); ok && image.Serves(broker.ID) {
			response.Brokers = append(response.Brokers, kmsg.MetadataResponseBroker{NodeID: broker.ID, Host: e.Host, Port: e.Port, Rack: orNull(broker.Rack)})
		}
	}
	if request.Topics == nil || request.Version == 0 && len(request.Topics) == 0 {
		for topic := range image.Topics() {
			response.Topics = append(response.Topics, b.describeTopic(image, topic))
		}
	}
	for _, ref := range refs {
		if topic, err := ref.in(image); err == nil {
			response.Topics = append(response.Topics, b.describeTopic(image, topic))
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

func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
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

// autoCreate makes the topics that are missing, and tells why it could not.
func (b *Broker) autoCreate(call *wire.Call, refs []topicRef) (refused map[string]error) {
	for _, ref := range refs {
		if ref.byID || b.image.Load().Topic(ref.name) != nil {
			continue
		}
		if refused == nil {
			refused = map[string]error{}
			defer b.catchUp()
		}
		if c := b.caller(call); !c.may(opDescribe, aTopic(ref.name)) || c.needCreate(ref.name) != nil {
			refused[ref.name] = kerr.TopicAuthorizationFailed
			continue
		}
		if b.wasRefused(call.Context, ref.name) {
			continue
		}
		_, err := b.createTopic(call.Context, &kmsg.CreateTopicsRequestTopic{Topic: ref.name, NumPartitions: -1, ReplicationFactor: -1}, 0, false)
		if now := time.Now().Unix(); errors.Is(err, kerr.PolicyViolation) && b.lastRefusal.Swap(now) != now {
			// Metadata has no room for the reason.
			b.logger.Warn("could not create a topic that a client asked for", "topic", ref.name, "error", err)
		}
		if errors.Is(err, kerr.PolicyViolation) || errors.Is(err, kerr.InvalidTopicException) || errors.Is(err, kerr.InvalidReplicationFactor) {
			refused[ref.name] = err
		}
	}
	return refused
}

// wasRefused looks for a [controller.NoteRefusedTopic], which another node may have just proposed.
func (b *Broker) wasRefused(ctx context.Context, topic string) bool {
	ctx, cancel := context.WithTimeout(ctx, b.settings.Cluster.Session)
	defer cancel()
	_ = b.node.CatchUp(ctx) // without a controller, the creation fails too
	return b.node.Image().WasRefused(topic)
}

func describeAbsent(ref topicRef, err, refused error) kmsg.MetadataResponseTopic {
	answer := kmsg.NewMetadataResponseTopic()
	if answer.TopicID = ref.id; !ref.byID {
		answer.Topic = &ref.name
	}
	if bad := metadata.CheckTopicName(ref.name); bad != nil && !ref.byID {
		err = bad
	} else if refused != nil {
		err = refused
	}
	answer.ErrorCode, answer.IsInternal = kerrors.Code(err), isInternal(ref.name)
	return answer
}

func (b *Broker) describeTopic(image *metadata.Image, topic *metadata.Topic) kmsg.MetadataResponseTopic {
	answer := kmsg.NewMetadataResponseTopic()
	answer.Topic, answer.TopicID, answer.IsInternal = &topic.Name, topic.ID, isInternal(topic.Name)
	answer.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(topic.Partitions))
	for i, p := range topic.Partitions {
		described := &answer.Partitions[i]
		*described = kmsg.MetadataResponseTopicPartition{Partition: int32(i), Leader: b.leaderOf(topic, int32(i)), LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: p.ISR}
		for _, id := range p.Replicas {
			if !image.Usable(&p, id) || id == p.Leader && id != described.Leader {
				described.OfflineReplicas = append(described.OfflineReplicas, id)
			}
		}
		if described.Leader == metadata.NoLeader {
			described.ErrorCode = kerr.LeaderNotAvailable.Code
		}
	}
	return answer
}
