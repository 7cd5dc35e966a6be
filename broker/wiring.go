package broker

import (
	"context"
	"sync"
	"time"

	"github.com/kauri/kauri/internal/api"
	"github.com/kauri/kauri/internal/cluster/member"
	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/coordinator"
	"github.com/kauri/kauri/internal/coordinator/group"
	"github.com/kauri/kauri/internal/coordinator/txn"
	"github.com/kauri/kauri/internal/coordinator/txn/markers"
	"github.com/kauri/kauri/internal/coordinator/txn/producerids"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/mirror"
	"github.com/kauri/kauri/internal/replica"
)

// host makes a member's replicas, coordinators and mirror, and has them follow the metadata.
func (r *run) host(m *member.Member) *api.Node {
	node, s := api.New(m), m.Settings
	node.Replicas = replica.NewManager(replica.Config{
		Data: m.Data, Disk: m.Disk, Logger: m.Logger, Self: m.Self, Broker: &s.Broker,
		TopicSettings: s.Topic, Dial: m.Peers.Dial, MayDelete: m.MayDelete, IsCurrent: m.IsCurrent, Roster: m.Roster,
		Cluster: m, SkipProducerIDs: func(ctx context.Context) error { return node.ProducerIDs.Skip(ctx) },
	})
	r.undo.add(node.Replicas.Close)
	node.ProducerIDs = producerids.New(m, node.Replicas.HighestProducerID)

	node.Groups = coordinator.New(m.Logger.With("topic", records.OffsetsTopic), func(lease coordinator.Lease) *group.Machine {
		return group.New(group.Config{
			Groups: s.Groups, Effects: lease.Effects, Image: m.Image,
			OffsetRetention: func() time.Duration { return s.Expiry(m.Latest()).Offsets },
			NewID:           func() string { return metadata.NewID().String() },
		})
	})
	var background sync.WaitGroup
	node.Transactions = coordinator.New(m.Logger.With("topic", records.TransactionsTopic), func(lease coordinator.Lease) *txn.Machine {
		return txn.New(txn.Config{
			Transactions: s.Transactions, Effects: lease.Effects,
			IDExpiry: func() time.Duration { return s.Expiry(m.Latest()).TransactionalIDs },
			Finish:   func(d txn.Decision) { background.Go(func() { node.Markers.Finish(lease, d) }) },
		})
	})
	node.Markers = &markers.Writer{Member: m, Replicas: node.Replicas, Groups: node.Groups, Transactions: node.Transactions}
	node.Mirror = mirror.New(mirror.Config{Member: m, Replicas: node.Replicas, Groups: node.Groups, Cluster: node})
	r.undo.add(func() error {
		m.Stop()
		node.Mirror.Close()
		node.Transactions.Close()
		node.Groups.Close()
		background.Wait()
		return nil
	})

	m.Host(node.Replicas, func(was, image *metadata.Image) {
		var deleted []metadata.ID
		for _, change := range image.ChangesSince(was) {
			switch {
			case change.Now == nil:
				deleted = append(deleted, change.Was.ID)
			case change.Now.Name == records.OffsetsTopic:
				node.Groups.Lead(led(node, change.Now))
			case change.Now.Name == records.TransactionsTopic:
				node.Transactions.Lead(led(node, change.Now))
			}
		}
		node.Mirror.Follow(image)
		if deleted != nil {
			// A coordinator may be waiting for its disk, which must not hold up the next image.
			background.Go(func() {
				node.Groups.Tell(func(machine *group.Machine, now time.Time) { machine.DropOffsetsOf(now, deleted) })
			})
		}
	})
	return node
}

// led returns the partition count of a coordinator's topic, and the partitions that this broker
// leads.
func led(node *api.Node, topic *metadata.Topic) (partitions int, led map[int32]coordinator.Led) {
	led = map[int32]coordinator.Led{}
	for i, p := range topic.Partitions.All() {
		if replica := node.Replicas.Replica(topic.ID, i); replica != nil && p.Leader == node.Self.ID {
			led[i] = coordinator.Led{Replica: replica, Epoch: p.LeaderEpoch}
		}
	}
	return topic.Partitions.Len(), led
}
