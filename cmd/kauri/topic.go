package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/tool/terminal"
)

func topicCommand() *cobra.Command {
	return family("topic", "Create, list, describe, alter and delete topics",
		topicCreateCommand(), topicListCommand(), topicDescribeCommand(), topicAlterCommand(), topicDeleteCommand())
}

var (
	oneTopic   = names(1, 1, "one topic")
	someTopics = names(1, math.MaxInt, "one or more topics")
)

func settingsFlag(flags *pflag.FlagSet) map[string]*string {
	settings := map[string]*string{}
	pairFlag(flags, "set", "a topic setting as `NAME=VALUE`, by Kafka's names; may be repeated", func(name, value string) {
		settings[strings.TrimSpace(name)] = new(strings.TrimSpace(value))
	})
	return settings
}

type topicShape struct {
	Topic             string `json:"topic"`
	Partitions        int    `json:"partitions"`
	ReplicationFactor int    `json:"replication_factor"`
	Internal          bool   `json:"internal"`
}

func topicCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "create TOPIC...",
		Short:   "Create topics",
		Long:    "Create topics. What the flags leave open, the broker's defaults decide.",
		Example: "  kauri topic create orders --partitions 6 --set retention.ms=86400000",
		Args:    someTopics,
	}
	partitions, replicas := int32(-1), int16(-1)
	numberFlag(cmd.Flags(), &partitions, "partitions", 1, math.MaxInt32, "make `N` partitions")
	numberFlag(cmd.Flags(), &replicas, "replication-factor", 1, math.MaxInt16, "keep `N` copies of each partition")
	settings := settingsFlag(cmd.Flags())

	cmd.RunE = withCluster(func(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
		return each(args, func(name string) error {
			created, err := c.admin.CreateTopic(ctx, partitions, replicas, settings, name)
			if errors.Is(err, kerr.TopicAlreadyExists) {
				return fmt.Errorf("topic %q already exists; change it with 'kauri topic alter'", name)
			} else if err != nil {
				return cannot(withMessage(err, created.ErrMessage), "create topic %q", name)
			}
			// The topic exists, whether or not the brokers show it in time.
			topic, _ := c.awaitTopic(ctx, name, 1)
			shape := topicShape{
				name, max(int(created.NumPartitions), len(topic.Partitions)),
				max(int(created.ReplicationFactor), topic.Partitions.NumReplicas()), topic.IsInternal,
			}
			report(out, shape, "created topic %s with %s and replication factor %d",
				name, terminal.Count(int64(shape.Partitions), "partition", "partitions"), shape.ReplicationFactor)
			return nil
		})
	})
	return cmd
}

func topicListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List topics", Args: names(0, 0, "no arguments")}
	internal := cmd.Flags().Bool("internal", false, "also list the broker's own topics")
	cmd.RunE = withCluster(func(ctx context.Context, c *cluster, out *terminal.Output, _ []string) error {
		topics, err := c.admin.ListTopicsWithInternal(ctx)
		if err != nil {
			return cannot(err, "list topics")
		}
		var shapes []topicShape
		for _, t := range topics {
			if *internal || !t.IsInternal {
				shapes = append(shapes, topicShape{t.Topic, len(t.Partitions), t.Partitions.NumReplicas(), t.IsInternal})
			}
		}
		slices.SortFunc(shapes, func(a, b topicShape) int { return cmp.Compare(a.Topic, b.Topic) })
		printList(out, shapes, "TOPIC PARTITIONS REPLICAS", func(t topicShape) []any {
			return []any{t.Topic, t.Partitions, t.ReplicationFactor}
		})
		return nil
	})
	return cmd
}

func topicDeleteCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "delete TOPIC...",
		Short: "Delete topics and all their records",
		Args:  someTopics,
		RunE: withCluster(func(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
			return each(args, func(name string) error {
				deleted, err := c.admin.DeleteTopic(ctx, name)
				if err = cmp.Or(err, deleted.Err); errors.Is(err, kerr.UnknownTopicOrPartition) {
					return fmt.Errorf("there is no topic %q; see 'kauri topic list'", name)
				} else if err != nil {
					return cannot(withMessage(err, deleted.ErrMessage), "delete topic %q", name)
				}
				report(out, map[string]string{"topic": name}, "deleted topic %s", name)
				return nil
			})
		}),
	}
}
