package main

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/tool/terminal"
)

func topicDescribeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "describe TOPIC...",
		Short: "Show leaders, replicas, offsets and settings",
		Long: `Show each partition's leader, replicas, in-sync replicas and offsets, and the
settings that are not at their defaults. END is one past the last record.`,
		Args: someTopics,
		RunE: withCluster(func(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
			return printDescriptions(out, args,
				func(name string) (*topicDescription, error) { return c.describeTopic(ctx, name) },
				func(t *topicDescription) { t.print(out) })
		}),
	}
}

type topicDescription struct {
	Topic      string           `json:"topic"`
	ID         string           `json:"id,omitempty"`
	Internal   bool             `json:"internal"`
	Partitions []topicPartition `json:"partitions"`
	Settings   []topicSetting   `json:"settings"`
}

type topicPartition struct {
	Partition   int32   `json:"partition"`
	Leader      *int64  `json:"leader"`
	LeaderEpoch int32   `json:"leader_epoch"`
	Replicas    []int32 `json:"replicas"`
	ISR         []int32 `json:"isr"`
	Start       *int64  `json:"start_offset"`
	End         *int64  `json:"end_offset"`
}

type topicSetting struct {
	Name   string `json:"name"`
	Value  string `json:"value"`
	Source string `json:"source"` // topic or broker
}

// describeTopic returns what it could learn beside any error.
func (c *cluster) describeTopic(ctx context.Context, name string) (*topicDescription, error) {
	topic, err := c.topic(ctx, name)
	if err != nil {
		return nil, err
	}
	t := &topicDescription{Topic: name, Internal: topic.IsInternal, Settings: []topicSetting{}}
	if topic.ID != (kadm.TopicID{}) {
		t.ID = base64.RawURLEncoding.EncodeToString(topic.ID[:]) // as Kafka spells it
	}

	var led []place
	for _, p := range topic.Partitions.Sorted() {
		if p.Leader >= 0 {
			led = append(led, place{name, p.Partition})
		}
	}
	starts, startErr := c.listOffsets(ctx, led, listStart, readUncommitted)
	ends, endErr := c.listOffsets(ctx, led, listEnd, readUncommitted)
	for _, p := range topic.Partitions.Sorted() {
		row := topicPartition{
			Partition: p.Partition, LeaderEpoch: p.LeaderEpoch,
			Replicas: append([]int32{}, p.Replicas...), ISR: append([]int32{}, p.ISR...),
			Start: known(starts, place{name, p.Partition}), End: known(ends, place{name, p.Partition}),
		}
		if p.Leader >= 0 {
			row.Leader = new(int64(p.Leader))
		}
		t.Partitions = append(t.Partitions, row)
	}

	settings, err := c.topicSettings(ctx, name)
	for _, s := range settings {
		if s.Source == kmsg.ConfigSourceDynamicTopicConfig {
			t.Settings = append(t.Settings, topicSetting{s.Key, s.MaybeValue(), "topic"})
		} else if s.Source != kmsg.ConfigSourceDefaultConfig {
			t.Settings = append(t.Settings, topicSetting{s.Key, s.MaybeValue(), "broker"})
		}
	}
	slices.SortFunc(t.Settings, func(a, b topicSetting) int { return cmp.Compare(a.Name, b.Name) })
	return t, errors.Join(cmp.Or(startErr, endErr), err)
}

// topicSettings returns all of a topic's settings by name, defaults included.
func (c *cluster) topicSettings(ctx context.Context, name string) (map[string]kadm.Config, error) {
	var described kadm.ResourceConfig
	err := settle(ctx, func() error {
		all, err := c.admin.DescribeTopicConfigs(ctx, name)
		if err == nil {
			described, err = all.On(name, nil)
		}
		return cmp.Or(err, described.Err)
	})
	settings := map[string]kadm.Config{}
	for _, s := range described.Configs {
		settings[s.Key] = s
	}
	return settings, cannot(withMessage(err, described.ErrMessage), "read the settings of topic %q", name)
}

func (t *topicDescription) print(out *terminal.Output) {
	out.Line(t.Topic)
	printFact(out, "id", t.ID)
	printFact(out, "partitions", len(t.Partitions))
	printSection(out, t.Partitions, "PARTITION LEADER REPLICAS ISR START END", func(p topicPartition) []any {
		return []any{p.Partition, p.Leader, p.Replicas, p.ISR, p.Start, p.End}
	})
	printSection(out, t.Settings, "SETTING VALUE SOURCE", func(s topicSetting) []any {
		return []any{s.Name, s.Value, s.Source}
	})
}
