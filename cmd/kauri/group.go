package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/tool/terminal"
)

func groupCommand() *cobra.Command {
	return family("group", "List, describe, reset and delete consumer groups",
		&cobra.Command{Use: "list", Short: "List groups", Args: noArguments, RunE: withCluster(listGroups)},
		&cobra.Command{
			Use:   "describe GROUP...",
			Short: "Show members, offsets and lag",
			Long: `Show a group's members and offsets. Lag is the number of offsets between the
committed one and the partition's end. It is unknown until there is a commit.`,
			Args: someGroups,
			RunE: describeEach((*cluster).GroupLag, printGroup),
		},
		groupResetCommand(),
		&cobra.Command{Use: "delete GROUP...", Short: "Delete groups that have no members, with their offsets", Args: someGroups, RunE: forEachName(deleteGroup)},
	)
}

var someGroups = arguments(1, math.MaxInt, "one or more groups")

func listGroups(ctx context.Context, c *cluster, out *terminal.Output, _ []string) error {
	groups, err := c.ListGroups(ctx)
	if err == nil || len(groups) > 0 {
		printList(out, groups, "GROUP PROTOCOL STATE", func(g admin.GroupSummary) []any { return []any{g.Group, g.Protocol, g.State} })
	}
	return err
}

func deleteGroup(ctx context.Context, c *cluster, out *terminal.Output, name string) error {
	deleted, err := c.Kadm.DeleteGroup(ctx, name)
	err = cmp.Or(err, deleted.Err)
	switch {
	case errors.Is(err, kerr.GroupIDNotFound):
		return admin.NoGroupError(name)
	case errors.Is(err, kerr.NonEmptyGroup):
		return hasMembers(name)
	case err != nil:
		return admin.Cannot(admin.WithMessage(err, deleted.ErrMessage), "delete group %q", name)
	}
	report(out, map[string]string{"group": name}, "deleted group %s", name)
	return nil
}

func hasMembers(group string) error {
	return fmt.Errorf("group %q has members, which must stop first; 'kauri group describe' lists them", group)
}

func printGroup(out *terminal.Output, g *admin.GroupDescription) {
	out.Line(g.Group)
	printFact(out, "protocol", g.Protocol)
	printFact(out, "state", g.State)
	printFact(out, "assignor", g.Assignor)
	printFact(out, "coordinator", g.Coordinator)
	printFact(out, "lag", g.Lag)
	printSection(out, g.Members, "MEMBER CLIENT HOST PARTITIONS LAG", func(m *admin.GroupMember) []any {
		return []any{m.Member, m.Client, m.Host, len(m.Assigned), m.Lag}
	})
	printSection(out, g.Partitions, "TOPIC PARTITION COMMITTED END LAG MEMBER", func(p admin.GroupPartition) []any {
		return []any{p.Topic, p.Partition, p.Committed, p.End, p.Lag, p.Member}
	})
}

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
		Args: arguments(1, 1, "one group"),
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

// An offsetReset is the change to a group's offset in one partition.
type offsetReset struct {
	Group string `json:"group"`
	admin.TopicPartition
	Committed *int64 `json:"committed_offset"`
	New       int64  `json:"new_offset"`
	Lag       int64  `json:"new_lag"`
	Applied   bool   `json:"applied"`
}

func (o *resetOptions) run(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
	name := args[0]
	group, err := c.DescribeGroup(ctx, name)
	_, isNew := errors.AsType[admin.NoGroupError](err)
	if err != nil && (!isNew || len(o.topics) == 0) {
		return err
	}
	active := !isNew && len(group.Members) > 0
	if active && o.apply {
		return hasMembers(name)
	}
	var committed admin.Offsets
	if !isNew {
		if committed, err = c.CommittedOffsets(ctx, name); err != nil {
			return err
		}
	}
	plan, err := o.plan(ctx, c, name, committed)
	if err != nil {
		return err
	}
	if o.apply {
		err = c.applyResets(ctx, name, plan)
	}
	printList(out, plan, "TOPIC PARTITION COMMITTED NEW NEW-LAG", func(m *offsetReset) []any {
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

func (o *resetOptions) plan(ctx context.Context, c *cluster, group string, committed admin.Offsets) ([]*offsetReset, error) {
	topics := slices.Clone(o.topics)
	if len(o.topics) == 0 {
		for p := range committed {
			topics = append(topics, p.Topic)
		}
	}
	if len(topics) == 0 {
		return nil, fmt.Errorf("group %q has no offsets yet; name a topic with --topic", group)
	}
	var partitions []admin.TopicPartition
	slices.Sort(topics)
	for _, name := range slices.Compact(topics) {
		_, chosen, err := c.choosePartitions(ctx, name, o.partition)
		if err != nil {
			return nil, err
		}
		partitions = append(partitions, chosen...)
	}
	spans, err := c.locate(ctx, partitions, o.to, admin.ReadUncommitted)
	if err != nil {
		return nil, err
	}
	var plan []*offsetReset
	for _, p := range partitions {
		s := spans[p]
		plan = append(plan, &offsetReset{Group: group, TopicPartition: p, Committed: committed.Of(p), New: s.from, Lag: s.end - s.from})
	}
	return plan, nil
}

func (c *cluster) applyResets(ctx context.Context, group string, plan []*offsetReset) error {
	var offsets kadm.Offsets
	for _, m := range plan {
		offsets.AddOffset(m.Topic, m.Partition, m.New, -1)
	}
	answers, err := c.Kadm.CommitOffsets(ctx, group, offsets)
	if errors.Is(answers.Error(), kerr.UnknownMemberID) { // a member has joined since the plan was made
		return hasMembers(group)
	} else if err != nil {
		return admin.Cannot(err, "move the offsets of group %q", group)
	}
	var failures []error
	for _, m := range plan {
		answer, ok := answers.Lookup(m.Topic, m.Partition)
		if m.Applied = ok && answer.Err == nil; !m.Applied {
			failures = append(failures, admin.Cannot(cmp.Or(answer.Err, admin.ErrUnanswered), "move the offset in %s", m.TopicPartition))
		}
	}
	return errors.Join(failures...)
}
