package api

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/member"
	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/record"
)

// EnsureTopic creates one of the topics that a broker is started with, unless it exists, with
// the default replication factor. Every node of a cluster may do so at once. A topic that exists
// is never changed; if it is not as asked, a warning says so. A count of 0 means num.partitions.
func (n *Node) EnsureTopic(ctx context.Context, name string, count int32, values settings.Values) error {
	request := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: cmp.Or(count, -1), ReplicationFactor: -1}
	for setting, value := range values {
		request.Configs = append(request.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: setting, Value: &value})
	}
	err := member.Insist(ctx, func() error { _, err := topicAPI{n}.createTopic(ctx, &request, 0, false); return err })
	if !errors.Is(err, kerr.TopicAlreadyExists) {
		return err
	}
	if have := n.Latest().Topic(name); have != nil && !isAsAsked(have, count, values) {
		n.Logger.Warn("a topic exists with other partitions or settings, and keeps them; see 'kauri topic alter'", "topic", name)
	}
	return nil
}

func isAsAsked(topic *metadata.Topic, count int32, values settings.Values) bool {
	alike := count == 0 || int(count) == len(topic.Partitions)
	for name, value := range values {
		alike = alike && topic.Settings[name] == value
	}
	return alike
}

// internalTopic returns __consumer_offsets or __transaction_state, and creates it at its first
// use.
func (a topicAPI) internalTopic(ctx context.Context, name string) (*metadata.Topic, error) {
	if topic := a.Image().Topic(name); topic != nil {
		return topic, nil
	}
	_, err := a.createWithDefaults(ctx, name)
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return nil, kerrors.Refuse(kerr.CoordinatorNotAvailable, "%s could not be created: %v", name, err)
	}
	a.ApplyAndAwait(name)
	return a.Image().Topic(name), nil
}

// internalCreation returns the command that creates a coordinator's topic, whatever a client's
// request for it says.
func (a topicAPI) internalCreation(image *metadata.Image, name string) metadata.CreateTopic {
	shape := a.Settings.InternalTopic(name)
	c := metadata.CreateTopic{
		Name: name, ID: metadata.NewID(),
		Placement: metadata.Placement{
			Count: int32(shape.Partitions), Replicas: min(shape.Replicas, len(image.Voters)),
			Limit: a.Settings.MaxPartitions + a.Settings.Groups.Topic.Partitions + a.Settings.Transactions.Topic.Partitions,
		},
		// The defaults for other topics must not reach these.
		Settings: settings.Values{
			settings.CleanupPolicy: "compact", "segment.bytes": strconv.Itoa(shape.SegmentBytes),
			"max.message.bytes": strconv.Itoa(record.DefaultLimit), "unclean.leader.election.enable": "false",
		},
	}
	// The settings of a lone Kafka have transaction.state.log.min.isr=1. That value is not
	// stored, so that the topic gets the safer default once the cluster has grown.
	if least := a.Settings.Transactions.MinInSync; name == records.TransactionsTopic && least > 1 {
		c.Settings["min.insync.replicas"] = strconv.Itoa(least)
	}
	return c
}
