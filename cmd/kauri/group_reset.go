package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/tool/terminal"
)

type resetOptions struct {
	to        terminal.Bound
	topics    []string
	partition int32
	apply     bool
}

func groupResetCommand() *cobra.Command {
	var opts resetOptions
	cmd := &cobra.Command{
		Use:   "reset-offsets GROUP --to OFFSET|TIME|start|end",
		Short: "Plan or apply a move of a group's offsets",
		Long: `Print a plan to move a group's offsets. Nothing changes without --apply, which
needs the group to have no members.

A TIME is 2026-03-04, 2026-03-04T15:04:05 (UTC unless it has a zone), or an age
such as 90m, 1h or 2d. An offset outside a partition means its nearer end.`,
		Example: `  kauri group reset-offsets billing --to 2h
  kauri group reset-offsets billing --topic orders --partition 3 --to 4096 --apply`,
		Args: names(1, 1, "one group"),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case !cmd.Flags().Changed("to"):
				return usageError(cmd, errors.New("give --to with start, end, an offset or a time"))
			case slices.Contains(opts.topics, ""):
				return errors.New("--topic is empty")
			case opts.partition != anyPartition && len(opts.topics) != 1:
				return errors.New("--partition needs one --topic")
			}
			return nil
		},
		RunE: withCluster(opts.run),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	boundFlag(flags, &opts.to, "to", "move to this `OFFSET|TIME`, or to start or end")
	flags.StringArrayVar(&opts.topics, "topic", nil, "move in `TOPIC`, not in all that the group has offsets for; may be repeated")
	partitionFlag(flags, &opts.partition, "move only in partition `N` of --topic")
	flags.BoolVar(&opts.apply, "apply", false, "carry out the plan")
	return cmd
}

// A move is one partition's part of a plan.
type move struct {
	Group string `json:"group"`
	place
	Committed *int64 `json:"committed_offset"`
	New       int64  `json:"new_offset"`
	Lag       int64  `json:"new_lag"`
	Applied   bool   `json:"applied"`
}

func (o *resetOptions) run(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
	name := args[0]
	group, err := c.describeGroup(ctx, name)
	_, isNew := errors.AsType[noGroupError](err)
	if err != nil && (!isNew || len(o.topics) == 0) {
		return err
	}
	active := !isNew && len(group.Members) > 0
	if active && o.apply {
		return hasMembers(name)
	}
	committed := map[place]int64{}
	if !isNew {
		if committed, err = c.committedOffsets(ctx, name); err != nil {
			return err
		}
	}
	plan, err := o.plan(ctx, c, name, committed)
	if err != nil {
		return err
	}
	if o.apply {
		err = c.applyMoves(ctx, name, plan)
	}
	printList(out, plan, "TOPIC PARTITION COMMITTED NEW NEW-LAG", func(m *move) []any {
		return []any{m.Topic, m.Partition, m.Committed, m.New, m.Lag}
	})
	switch {
	case err != nil:
		return err
	case o.apply && !out.JSON:
		out.Line("applied")
	case active:
		out.Warn("nothing has changed; stop the group's members, then run this again with --apply")
	case isNew && !o.apply:
		out.Warn(fmt.Sprintf("nothing has changed; there is no group %q yet, and --apply would create it", name))
	case !o.apply:
		out.Warn("nothing has changed; run this again with --apply")
	}
	return nil
}

func (o *resetOptions) plan(ctx context.Context, c *cluster, group string, committed map[place]int64) ([]*move, error) {
	topics := map[string]bool{}
	for _, topic := range o.topics {
		topics[topic] = true
	}
	if len(o.topics) == 0 {
		for p := range committed {
			topics[p.Topic] = true
		}
	}
	if len(topics) == 0 {
		return nil, fmt.Errorf("group %q has no offsets yet; name a topic with --topic", group)
	}
	var places []place
	for _, name := range slices.Sorted(maps.Keys(topics)) {
		topic, err := c.topic(ctx, name)
		if err != nil {
			return nil, err
		}
		chosen, err := choose(topic, o.partition)
		if err != nil {
			return nil, err
		}
		places = append(places, chosen...)
	}
	spans, err := c.locate(ctx, places, o.to, readUncommitted)
	if err != nil {
		return nil, err
	}
	var plan []*move
	for _, p := range places {
		s := spans[p]
		plan = append(plan, &move{Group: group, place: p, Committed: known(committed, p), New: s.from, Lag: s.end - s.from})
	}
	return plan, nil
}

func (c *cluster) applyMoves(ctx context.Context, group string, plan []*move) error {
	var offsets kadm.Offsets
	for _, m := range plan {
		offsets.AddOffset(m.Topic, m.Partition, m.New, -1)
	}
	answers, err := c.admin.CommitOffsets(ctx, group, offsets)
	if errors.Is(answers.Error(), kerr.UnknownMemberID) { // one has joined since the plan was made
		return hasMembers(group)
	} else if err != nil {
		return cannot(err, "move the offsets of group %q", group)
	}
	var failures []error
	for _, m := range plan {
		answer, ok := answers.Lookup(m.Topic, m.Partition)
		if m.Applied = ok && answer.Err == nil; !m.Applied {
			failures = append(failures, cannot(cmp.Or(answer.Err, errUnanswered), "move the offset in %s", m.place))
		}
	}
	return errors.Join(failures...)
}
