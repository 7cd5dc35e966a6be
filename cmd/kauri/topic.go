package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/tool/terminal"
)

func topicCommand() *cobra.Command {
	return family("topic", "Create, list, describe, alter and delete topics",
		topicCreateCommand(),
		topicListCommand(),
		&cobra.Command{
			Use:   "describe TOPIC...",
			Short: "Show leaders, replicas, offsets and settings",
			Long: `Show each partition's leader, replicas, in-sync replicas and offsets, and the
settings that are not at their defaults. END is one past the last record.`,
			Args: someTopics,
			RunE: describeEach((*cluster).DescribeTopic, printTopic),
		},
		topicAlterCommand(),
		&cobra.Command{Use: "delete TOPIC...", Short: "Delete topics and all their records", Args: someTopics, RunE: forEachName(deleteTopic)},
	)
}

var (
	oneTopic   = arguments(1, 1, "one topic")
	someTopics = arguments(1, math.MaxInt, "one or more topics")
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

	cmd.RunE = forEachName(func(ctx context.Context, c *cluster, out *terminal.Output, name string) error {
		created, err := c.Kadm.CreateTopic(ctx, partitions, replicas, settings, name)
		if errors.Is(err, kerr.TopicAlreadyExists) {
			return fmt.Errorf("topic %q already exists; change it with 'kauri topic alter'", name)
		} else if err != nil {
			return admin.Cannot(admin.WithMessage(err, created.ErrMessage), "create topic %q", name)
		}
		// The topic exists, whether or not the brokers show it in time.
		topic, _ := c.AwaitTopic(ctx, name, 1)
		shape := topicShape{
			name, max(int(created.NumPartitions), len(topic.Partitions)),
			max(int(created.ReplicationFactor), topic.Partitions.NumReplicas()), topic.IsInternal,
		}
		report(out, shape, "created topic %s with %s and replication factor %d",
			name, terminal.Count(int64(shape.Partitions), "partition", "partitions"), shape.ReplicationFactor)
		return nil
	})
	return cmd
}

func topicListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List topics", Args: noArguments}
	internal := cmd.Flags().Bool("internal", false, "also list the broker's own topics")
	cmd.RunE = withCluster(func(ctx context.Context, c *cluster, out *terminal.Output, _ []string) error {
		topics, err := c.Kadm.ListTopicsWithInternal(ctx)
		if err != nil {
			return admin.Cannot(err, "list topics")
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

func deleteTopic(ctx context.Context, c *cluster, out *terminal.Output, name string) error {
	deleted, err := c.Kadm.DeleteTopic(ctx, name)
	if err = cmp.Or(err, deleted.Err); errors.Is(err, kerr.UnknownTopicOrPartition) {
		return fmt.Errorf("there is no topic %q; see 'kauri topic list'", name)
	} else if err != nil {
		return admin.Cannot(admin.WithMessage(err, deleted.ErrMessage), "delete topic %q", name)
	}
	report(out, map[string]string{"topic": name}, "deleted topic %s", name)
	return nil
}

func printTopic(out *terminal.Output, t *admin.TopicDescription) {
	out.Line(t.Topic)
	printFact(out, "id", t.ID)
	printFact(out, "partitions", len(t.Partitions))
	printSection(out, t.Partitions, "PARTITION LEADER REPLICAS ISR START END", func(p admin.PartitionDescription) []any {
		return []any{p.Partition, p.Leader, p.Replicas, p.ISR, p.Start, p.End}
	})
	printSection(out, t.Settings, "SETTING VALUE SOURCE", func(s admin.TopicSetting) []any {
		return []any{s.Name, s.Value, s.Source}
	})
}

// An alteration is what topic alter is asked for, and prints for --json.
type alteration struct {
	Topic      string             `json:"topic"`
	Partitions int32              `json:"partitions,omitempty"`
	Set        map[string]*string `json:"set,omitempty"`
	Unset      []string           `json:"unset,omitempty"`
}

func topicAlterCommand() *cobra.Command {
	var a alteration
	cmd := &cobra.Command{
		Use:   "alter TOPIC",
		Short: "Change settings or add partitions",
		Long: `Change a topic's settings or add partitions. Other settings stay as they are.

Adding partitions moves no records, but sends many keys to another partition
from then on. It cannot be undone.`,
		Example: `  kauri topic alter orders --set cleanup.policy=compact --unset retention.ms
  kauri topic alter orders --partitions 12`,
		Args: oneTopic,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if a.Partitions == 0 && len(a.Set)+len(a.Unset) == 0 {
				return usageError(cmd, errors.New("give --set, --unset or --partitions"))
			}
			for _, name := range a.Unset {
				if a.Set[name] != nil {
					return fmt.Errorf("%q is in both --set and --unset", name)
				}
			}
			return nil
		},
		RunE: withCluster(a.run),
	}
	numberFlag(cmd.Flags(), &a.Partitions, "partitions", 1, math.MaxInt32, "add partitions until there are `N`")
	a.Set = settingsFlag(cmd.Flags())
	cmd.Flags().Func("unset", "return the setting `NAME` to its default; may be repeated", func(name string) error {
		if name = strings.TrimSpace(name); !slices.Contains(a.Unset, name) {
			a.Unset = append(a.Unset, name)
		}
		return nil
	})
	return cmd
}

func (a *alteration) run(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
	a.Topic = args[0]
	topic, err := c.Topic(ctx, a.Topic)
	if err != nil {
		return err
	}
	had := int32(len(topic.Partitions))
	if a.Partitions != 0 && a.Partitions < had {
		return fmt.Errorf("topic %q has %d partitions, and none can be removed; --partitions is the new total", a.Topic, had)
	}
	if err := a.checkUnset(ctx, c); err != nil {
		return err
	}
	// The new partitions are validated first and created last, so that nothing changes if the
	// broker refuses either them or the settings.
	if a.Partitions > had {
		if err := a.partitionsError(c.Kadm.ValidateUpdatePartitions(ctx, int(a.Partitions), a.Topic)); err != nil {
			return err
		}
	}
	done, err := a.changeSettings(ctx, c)
	if err != nil {
		return err
	}
	if a.Partitions > had {
		if err := a.partitionsError(c.Kadm.UpdatePartitions(ctx, int(a.Partitions), a.Topic)); err != nil {
			return err
		}
		_, _ = c.AwaitTopic(ctx, a.Topic, a.Partitions) // they exist, whether or not the brokers show them in time
	}
	if a.Partitions != 0 {
		done = append(done, terminal.Count(int64(a.Partitions), "partition", "partitions"))
	}
	report(out, a, "altered topic %s: %s", a.Topic, strings.Join(done, ", "))
	return nil
}

// checkUnset catches a mistyped name, which Kafka would accept in silence.
func (a *alteration) checkUnset(ctx context.Context, c *cluster) error {
	if len(a.Unset) == 0 {
		return nil
	}
	settings, err := c.TopicSettings(ctx, a.Topic)
	if err != nil {
		return err
	}
	return each(a.Unset, func(name string) error {
		if _, ok := settings[name]; !ok {
			return fmt.Errorf("--unset: topic %q has no setting %q; see 'kauri topic describe'", a.Topic, name)
		}
		return nil
	})
}

func (a *alteration) partitionsError(answers kadm.CreatePartitionsResponses, err error) error {
	answer, missing := answers.On(a.Topic, nil)
	return admin.Cannot(admin.WithMessage(cmp.Or(err, missing, answer.Err), answer.ErrMessage), "add partitions to topic %q", a.Topic)
}

// changeSettings returns each change in words.
func (a *alteration) changeSettings(ctx context.Context, c *cluster) (done []string, err error) {
	var changes []kadm.AlterConfig
	for _, name := range slices.Sorted(maps.Keys(a.Set)) {
		changes = append(changes, kadm.AlterConfig{Op: kadm.SetConfig, Name: name, Value: a.Set[name]})
		done = append(done, name+"="+*a.Set[name])
	}
	for _, name := range a.Unset {
		changes = append(changes, kadm.AlterConfig{Op: kadm.DeleteConfig, Name: name})
		done = append(done, name+" unset")
	}
	if len(changes) == 0 {
		return nil, nil
	}
	answers, err := c.Kadm.AlterTopicConfigs(ctx, changes, a.Topic)
	answer, missing := answers.On(a.Topic, nil)
	return done, admin.Cannot(admin.WithMessage(cmp.Or(err, missing, answer.Err), answer.ErrMessage), "change the settings of topic %q", a.Topic)
}
