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
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kauri/kauri/internal/tool/terminal"
)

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
	topic, err := c.topic(ctx, a.Topic)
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
	// Partitions are tried first and added last, so that a refusal of either
	// part changes nothing.
	if a.Partitions > had {
		if err := a.widen(c.admin.ValidateUpdatePartitions(ctx, int(a.Partitions), a.Topic)); err != nil {
			return err
		}
	}
	done, err := a.changeSettings(ctx, c)
	if err != nil {
		return err
	}
	if a.Partitions > had {
		if err := a.widen(c.admin.UpdatePartitions(ctx, int(a.Partitions), a.Topic)); err != nil {
			return err
		}
		_, _ = c.awaitTopic(ctx, a.Topic, a.Partitions) // they exist, whether or not the brokers show them in time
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
	settings, err := c.topicSettings(ctx, a.Topic)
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

func (a *alteration) widen(answers kadm.CreatePartitionsResponses, err error) error {
	answer, missing := answers.On(a.Topic, nil)
	return cannot(withMessage(cmp.Or(err, missing, answer.Err), answer.ErrMessage), "add partitions to topic %q", a.Topic)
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
	answers, err := c.admin.AlterTopicConfigs(ctx, changes, a.Topic)
	answer, missing := answers.On(a.Topic, nil)
	return done, cannot(withMessage(cmp.Or(err, missing, answer.Err), answer.ErrMessage), "change the settings of topic %q", a.Topic)
}
