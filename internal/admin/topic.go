package admin

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ErrNoTopic begins the error for a topic that does not exist.
var ErrNoTopic = errors.New("there is no topic")

// Topic returns a topic's metadata, and never creates the topic.
func (c *Client) Topic(ctx context.Context, name string) (kadm.TopicDetail, error) {
	topic, err := retrying(ctx, func() (kadm.TopicDetail, error) {
		topics, err := c.Kadm.ListTopicsWithInternal(ctx, name)
		if errors.Is(topics[name].Err, kerr.UnknownTopicOrPartition) {
			err = fmt.Errorf("%w %q; see 'kauri topic list', or make it with 'kauri topic create'", ErrNoTopic, name)
		}
		return topics[name], cmp.Or(err, topics[name].Err)
	})
	if errors.Is(err, ErrNoTopic) {
		return topic, err
	}
	return topic, Cannot(err, "look up topic %q", name)
}

// AwaitTopic waits until a topic has at least that many partitions, each with a leader, since
// the controller answers CreateTopics and CreatePartitions before the brokers know of the
// change. If time runs out, it returns what [Client.Topic] last returned.
func (c *Client) AwaitTopic(ctx context.Context, name string, partitions int32) (topic kadm.TopicDetail, err error) {
	_, _ = retrying(ctx, func() (struct{}, error) {
		topic, err = c.Topic(ctx, name)
		leaderless := slices.ContainsFunc(topic.Partitions.Sorted(), func(p kadm.PartitionDetail) bool { return p.Leader < 0 })
		if leaderless || errors.Is(err, ErrNoTopic) || err == nil && len(topic.Partitions) < int(partitions) {
			return struct{}{}, kerr.LeaderNotAvailable
		}
		return struct{}{}, nil
	})
	return topic, err
}

// A TopicDescription has a topic's partitions, and the settings that are not at their defaults.
type TopicDescription struct {
	Topic      string                 `json:"topic"`
	ID         string                 `json:"id,omitempty"`
	Internal   bool                   `json:"internal"`
	Partitions []PartitionDescription `json:"partitions"`
	Settings   []TopicSetting         `json:"settings"`
}

// A PartitionDescription has nil for a leader or an offset that is unknown.
type PartitionDescription struct {
	Partition   int32   `json:"partition"`
	Leader      *int64  `json:"leader"`
	LeaderEpoch int32   `json:"leader_epoch"`
	Replicas    []int32 `json:"replicas"`
	ISR         []int32 `json:"isr"`
	Start       *int64  `json:"start_offset"`
	End         *int64  `json:"end_offset"`
}

// A TopicSetting is one setting that is in force for a topic.
type TopicSetting struct {
	Name   string `json:"name"`
	Value  string `json:"value"`
	Source string `json:"source"` // topic, broker or FromDefault
}

// FromDefault is the source of a setting that nobody has chosen.
const FromDefault = "default"

// DescribeTopic returns what it could learn even with an error, if the topic exists.
func (c *Client) DescribeTopic(ctx context.Context, name string) (*TopicDescription, error) {
	topic, err := c.Topic(ctx, name)
	if err != nil {
		return nil, err
	}
	t := &TopicDescription{Topic: name, Internal: topic.IsInternal, Settings: []TopicSetting{}}
	if topic.ID != (kadm.TopicID{}) {
		t.ID = base64.RawURLEncoding.EncodeToString(topic.ID[:]) // as Kafka spells it
	}

	led := slices.DeleteFunc(PartitionsIn(kadm.TopicDetails{name: topic}.TopicsSet()), func(p TopicPartition) bool { return topic.Partitions[p.Partition].Leader < 0 })
	starts, startErr := c.ListOffsets(ctx, led, ListStart, ReadUncommitted)
	ends, endErr := c.ListOffsets(ctx, led, ListEnd, ReadUncommitted)
	for _, p := range topic.Partitions.Sorted() {
		row := PartitionDescription{
			Partition: p.Partition, LeaderEpoch: p.LeaderEpoch,
			Replicas: append([]int32{}, p.Replicas...), ISR: append([]int32{}, p.ISR...),
			Start: starts.Of(TopicPartition{name, p.Partition}), End: ends.Of(TopicPartition{name, p.Partition}),
		}
		if p.Leader >= 0 {
			row.Leader = new(int64(p.Leader))
		}
		t.Partitions = append(t.Partitions, row)
	}

	settings, err := c.TopicSettings(ctx, name)
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if settings[name].Source != FromDefault {
			t.Settings = append(t.Settings, settings[name])
		}
	}
	return t, errors.Join(cmp.Or(startErr, endErr), err)
}

// TopicSettings returns all of a topic's settings by name, defaults included.
func (c *Client) TopicSettings(ctx context.Context, name string) (map[string]TopicSetting, error) {
	described, err := retrying(ctx, func() (kadm.ResourceConfig, error) {
		all, err := c.Kadm.DescribeTopicConfigs(ctx, name)
		described, missing := all.On(name, nil)
		return described, cmp.Or(err, missing, described.Err)
	})
	sources := map[kmsg.ConfigSource]string{kmsg.ConfigSourceDynamicTopicConfig: "topic", kmsg.ConfigSourceDefaultConfig: FromDefault}
	settings := map[string]TopicSetting{}
	for _, s := range described.Configs {
		settings[s.Key] = TopicSetting{s.Key, s.MaybeValue(), cmp.Or(sources[s.Source], "broker")}
	}
	return settings, Cannot(WithMessage(err, described.ErrMessage), "read the settings of topic %q", name)
}
