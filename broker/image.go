package broker

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/internal/settings"
)

// leastChangeTime is given to a change of the metadata, whatever its request says.
const leastChangeTime = 10 * time.Second

func (b *Broker) followMetadata() {
	for {
		_, changed := b.node.Watch()
		b.catchUp()
		select {
		case <-changed:
		case <-b.running.Done():
			return
		}
	}
}

// catchUp brings the replicas, and then the requests, up to the latest metadata.
func (b *Broker) catchUp() {
	b.catchingUp.Lock()
	defer b.catchingUp.Unlock()
	for again := true; again; {
		image := b.node.Image()
		if image == b.image.Load() {
			return
		}
		again = false
		for _, raise := range b.replicas.Apply(image) {
			if _, err := b.propose(b.running, 0, raise); err != nil {
				b.logger.Error("a partition cannot be led", "topic", image.TopicByID(raise.ID).Name, "partition", raise.Partition, "error", err)
			} else {
				again = true
			}
		}
		b.coordinate(b.image.Swap(image), image)
		b.noteImage()
	}
}

// propose commits a command. Requests see it after [Broker.catchUp].
func (b *Broker) propose(ctx context.Context, timeoutMillis int32, c metadata.Command) (quorum.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, max(millis(timeoutMillis), leastChangeTime))
	defer cancel()
	return b.node.Propose(ctx, c)
}

func millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }

// mayDelete reports whether the replicas go by the cluster's latest settings. During an upgrade
// none are stored yet, and a node that started empty may lack the others' flags, so it waits.
func (b *Broker) mayDelete() bool {
	// A start opens the replicas before it publishes an image, from the one it has just registered in.
	image := cmp.Or(b.image.Load(), b.node.Image())
	return b.node.IsCurrent(image) && (!b.startedEmpty || image.Version() >= metadata.StoredSettingsVersion)
}

// topicLayers adds the default that depends on a topic's replication factor.
func (b *Broker) topicLayers(image *metadata.Image, replicas int) settings.Layers {
	return append(b.layers(image), settings.Layer{
		Source: kmsg.ConfigSourceDefaultConfig, Values: settings.Values{"min.insync.replicas": strconv.Itoa(min(2, replicas))},
	})
}

func (b *Broker) topicSettings(image *metadata.Image, t *metadata.Topic) (settings.Topic, error) {
	return settings.ResolveTopic(t.Settings, b.topicLayers(image, t.Partitions[0].Factor()))
}

// defaultReplicas is the replication factor of a topic that names none.
func (b *Broker) defaultReplicas(image *metadata.Image) int {
	if _, set := b.static["default.replication.factor"]; set {
		return b.settings.DefaultReplicas
	}
	return min(b.settings.DefaultReplicas, len(image.Voters))
}

var (
	errUnknownPartition = kerrors.Refuse(kerr.UnknownTopicOrPartition, "there is no such topic or partition")
	errUnknownTopicID   = kerrors.Refuse(kerr.UnknownTopicID, "no topic has this id")
	errElsewhere        = kerrors.Refuse(kerr.NotLeaderForPartition, "this broker has no replica of the partition")
)

// A topicRef is a topic as a request names it.
type topicRef struct {
	name string
	id   metadata.ID
	byID bool
}

func (ref topicRef) in(image *metadata.Image) (*metadata.Topic, error) {
	if ref.byID {
		if t := image.TopicByID(ref.id); t != nil {
			return t, nil
		}
		return nil, errUnknownTopicID
	}
	if t := image.Topic(ref.name); t != nil {
		return t, nil
	}
	return nil, errUnknownPartition
}

func (b *Broker) replica(ref topicRef, index int32) (*replica.Replica, error) {
	t, err := ref.in(b.image.Load())
	if err != nil {
		return nil, err
	}
	return b.replicaOf(t, index)
}

func (b *Broker) replicaOf(t *metadata.Topic, index int32) (*replica.Replica, error) {
	if index < 0 || int(index) >= len(t.Partitions) {
		return nil, errUnknownPartition
	}
	if r := b.replicas.Replica(t.ID, index); r != nil {
		return r, nil
	}
	return nil, errElsewhere
}

// leaderOf returns a partition's leader, unless its files are offline.
func (b *Broker) leaderOf(t *metadata.Topic, index int32) int32 {
	leader := t.Partitions[index].Leader
	if leader == b.id && b.replicas.Offline(t.ID, index) {
		return metadata.NoLeader
	}
	return leader
}
