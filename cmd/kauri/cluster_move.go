package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/tool/terminal"
)

const pollInterval = 100 * time.Millisecond

type moveOptions struct {
	factor int32
	apply  bool
}

func (o *moveOptions) addFlags(cmd *cobra.Command) *cobra.Command {
	numberFlag(cmd.Flags(), &o.factor, "replication-factor", 1, math.MaxInt16, "give each partition that is planned `N` replicas; in a drain, at most")
	cmd.Flags().BoolVar(&o.apply, "apply", false, "carry out the plan, and wait for its end")
	return cmd
}

func rebalanceCommand() *cobra.Command {
	var o moveOptions
	return o.addFlags(&cobra.Command{
		Use:   "rebalance [TOPIC...]",
		Short: "Plan or apply an even spread of replicas and leaders",
		Long: `Print a plan that spreads the replicas and leaders of some topics, or of all,
evenly over the nodes and their racks. Nothing changes without --apply.`,
		Example: `  kauri cluster rebalance --apply
  kauri cluster rebalance orders --replication-factor 3 --apply`,
		RunE: withCluster(func(ctx context.Context, c *cluster, out *terminal.Output, topics []string) error {
			return o.run(ctx, c, out, func(s *clusterStatus) ([]relocation, error) {
				for _, name := range topics {
					if _, err := c.topic(ctx, name); err != nil {
						return nil, err
					}
				}
				l, err := newLayout(s, noNode, func(p kadm.PartitionDetail) bool { return len(topics) == 0 || slices.Contains(topics, p.Topic) })
				if err == nil {
					err = l.fill(int(o.factor))
				}
				if err != nil {
					return nil, err
				}
				l.even()
				return l.changes(), nil
			})
		}),
	})
}

func drainCommand() *cobra.Command {
	var o moveOptions
	return o.addFlags(&cobra.Command{
		Use:   "drain NODE",
		Short: "Plan or apply a move of every replica off a node",
		Long: `Print a plan that moves a node's replicas to the others. Nothing changes without
--apply. The node may be down. While it is up, new topics are still placed on it.`,
		Args: oneNode,
		RunE: withCluster(func(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
			id := nodeID(args[0])
			return o.run(ctx, c, out, func(s *clusterStatus) ([]relocation, error) {
				if !slices.ContainsFunc(s.Nodes, func(n *nodeStatus) bool { return n.ID == id }) {
					return nil, fmt.Errorf("there is no node %d; see 'kauri cluster status'", id)
				}
				l, err := newLayout(s, id, func(p kadm.PartitionDetail) bool { return slices.Contains(p.Replicas, id) })
				if err == nil {
					err = l.fill(int(o.factor))
				}
				if err != nil {
					return nil, err
				}
				return l.changes(), nil
			})
		}),
	})
}

func (o *moveOptions) run(ctx context.Context, c *cluster, out *terminal.Output, plan func(*clusterStatus) ([]relocation, error)) error {
	s, err := c.status(ctx)
	if err != nil {
		return err
	}
	moves, err := plan(s)
	if err != nil {
		return err
	}
	if len(moves) == 0 {
		out.Warn("no replica needs to move")
	} else {
		printList(out, moves, "TOPIC PARTITION FROM TO", func(m relocation) []any { return []any{m.Topic, m.Partition, m.From, m.To} })
	}
	if !o.apply {
		if len(moves) > 0 {
			out.Warn("nothing has changed; run this again with --apply")
		}
		return nil
	}
	if err := c.relocate(ctx, out, moves); err != nil {
		return err
	}
	return c.electPreferred(ctx)
}

// relocate starts the moves and waits for them. They go on without the command.
func (c *cluster) relocate(ctx context.Context, out *terminal.Output, moves []relocation) error {
	const noteEvery = 10 * time.Second
	if len(moves) == 0 {
		return nil
	}
	request := kadm.AlterPartitionAssignmentsReq{}
	for _, m := range moves {
		request.Assign(m.Topic, m.Partition, m.To)
	}
	started, err := c.admin.AlterPartitionAssignments(ctx, request)
	if err != nil {
		return cannot(err, "start the moves")
	}
	for _, p := range started.Sorted() {
		err = errors.Join(err, cannot(withMessage(p.Err, p.ErrMessage), "move %s-%d", p.Topic, p.Partition))
	}
	for noted := time.Now(); err == nil; time.Sleep(pollInterval) {
		var moving map[place]bool
		moving, _, err = c.moving(ctx)
		if moves = slices.DeleteFunc(moves, func(m relocation) bool { return !moving[m.place] }); len(moves) == 0 {
			break
		}
		if time.Since(noted) >= noteEvery {
			noted = time.Now()
			out.Warn(fmt.Sprintf("%d partitions are still being copied; that goes on if this command is stopped", len(moves)))
		}
	}
	return err
}

// electPreferred passes over a preferred leader that is not in sync, which takes over later by itself.
func (c *cluster) electPreferred(ctx context.Context) error {
	results, err := c.admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, nil)
	for _, partitions := range results {
		for _, p := range partitions {
			if !errors.Is(p.Err, kerr.ElectionNotNeeded) && !errors.Is(p.Err, kerr.PreferredLeaderNotAvailable) {
				err = cmp.Or(err, p.Err)
			}
		}
	}
	return cannot(err, "hand the partitions to their preferred leaders")
}
