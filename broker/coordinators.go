package broker

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/coordinator"
	"github.com/kauri/kauri/internal/coordinator/group"
	"github.com/kauri/kauri/internal/coordinator/txn"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/record"
)

func isInternal(topic string) bool {
	return topic == records.OffsetsTopic || topic == records.TransactionsTopic
}

func (b *Broker) startCoordinators() {
	b.groups = coordinator.New(b.logger.With("topic", records.OffsetsTopic), func(lease coordinator.Lease) *group.Machine {
		return group.New(group.Config{
			Groups: b.settings.Groups, Journal: lease.Journal, Image: b.image.Load,
			OffsetRetention: func() time.Duration { return b.expiry().Offsets },
			NewID:           func() string { return metadata.NewID().String() },
		})
	})
	b.transactions = coordinator.New(b.logger.With("topic", records.TransactionsTopic), func(lease coordinator.Lease) *txn.Machine {
		return txn.New(txn.Config{
			Transactions: b.settings.Transactions, Journal: lease.Journal,
			IDExpiry: func() time.Duration { return b.expiry().TransactionalIDs },
			Finish:   func(d txn.Decision) { b.finishing.Go(func() { b.finish(lease, d) }) },
		})
	})
	b.onClose(func() error {
		b.transactions.Close()
		b.groups.Close()
		b.finishing.Wait()
		return nil
	})
}

// coordinate brings the coordinators up to an image that has been published.
func (b *Broker) coordinate(was, image *metadata.Image) {
	b.groups.Lead(b.led(image.Topic(records.OffsetsTopic)))
	b.transactions.Lead(b.led(image.Topic(records.TransactionsTopic)))
	if was != nil && was.Deletions() != image.Deletions() {
		b.groups.Tell(func(m *group.Machine, now time.Time) { m.SweepSoon(now) })
	}
}

func (b *Broker) led(topic *metadata.Topic) (partitions int, led map[int32]coordinator.Led) {
	if topic == nil {
		return 0, nil
	}
	led = map[int32]coordinator.Led{}
	for i, p := range topic.Partitions {
		if replica := b.replicas.Replica(topic.ID, int32(i)); replica != nil && p.Leader == b.id {
			led[int32(i)] = coordinator.Led{Replica: replica, Epoch: p.LeaderEpoch}
		}
	}
	return len(topic.Partitions), led
}

func (b *Broker) internalShape(name string) settings.InternalTopic {
	if name == records.TransactionsTopic {
		return b.settings.Transactions.Topic
	}
	return b.settings.Groups.Topic
}

// internalCreation is how a coordinator's topic is made, whoever asks for it.
func (b *Broker) internalCreation(image *metadata.Image, name string) metadata.CreateTopic {
	shape := b.internalShape(name)
	c := metadata.CreateTopic{
		Name: name, ID: metadata.NewID(),
		Placement: metadata.Placement{
			Count: int32(shape.Partitions), Replicas: min(shape.Replicas, len(image.Voters)),
			Limit: b.settings.MaxPartitions + b.settings.Groups.Topic.Partitions + b.settings.Transactions.Topic.Partitions,
		},
		// The defaults for other topics must not reach these.
		Settings: settings.Values{
			settings.CleanupPolicy: "compact", "segment.bytes": strconv.Itoa(shape.SegmentBytes),
			"max.message.bytes": strconv.Itoa(record.DefaultLimit), "unclean.leader.election.enable": "false",
		},
	}
	// A lone Kafka needs a minimum of 1, which must not stay with the topic when the cluster grows.
	if least := b.settings.Transactions.MinInSync; name == records.TransactionsTopic && least > 1 {
		c.Settings["min.insync.replicas"] = strconv.Itoa(least)
	}
	return c
}

func (b *Broker) internalTopic(ctx context.Context, name string) (*metadata.Topic, error) {
	if topic := b.image.Load().Topic(name); topic != nil {
		return topic, nil
	}
	_, err := b.createTopic(ctx, &kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1}, 0, false)
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return nil, kerrors.Refuse(kerr.CoordinatorNotAvailable, "%s could not be created: %v", name, err)
	}
	b.catchUp()
	return b.image.Load().Topic(name), nil
}

func (b *Broker) findCoordinator(call *wire.Call, request *kmsg.FindCoordinatorRequest) *kmsg.FindCoordinatorResponse {
	const ofGroup, ofTransaction = 0, 1
	var topic *metadata.Topic
	var err error
	switch request.CoordinatorType {
	case ofGroup:
		topic, err = b.internalTopic(call.Context, records.OffsetsTopic)
	case ofTransaction:
		topic, err = b.internalTopic(call.Context, records.TransactionsTopic)
	default:
		err = kerrors.Refuse(kerr.InvalidRequest, "only groups and transactions have coordinators here")
	}
	find := func(key string) kmsg.FindCoordinatorResponseCoordinator {
		found, err := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}, err
		if err == nil {
			err = b.locateCoordinator(&found, call.Listener, topic)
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

func (b *Broker) locateCoordinator(found *kmsg.FindCoordinatorResponseCoordinator, listener string, topic *metadata.Topic) error {
	leader := b.leaderOf(topic, records.PartitionFor(found.Key, len(topic.Partitions)))
	endpoint, ok := b.image.Load().Brokers[leader].Endpoint(listener)
	if !ok {
		return errNoCoordinator
	}
	found.NodeID, found.Host, found.Port = leader, endpoint.Host, endpoint.Port
	return nil
}
