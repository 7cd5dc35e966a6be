package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/tool/terminal"
)

func clusterCommand() *cobra.Command {
	return family("cluster", "Show the nodes, and change what each does",
		statusCommand(),
		&cobra.Command{Use: "promote NODE", Short: "Make a node vote on the metadata", Args: oneNode, RunE: withCluster(promote)},
		&cobra.Command{Use: "demote NODE", Short: "Take a node's vote", Args: oneNode, RunE: withCluster(demote)},
		rebalanceCommand(), drainCommand(),
		&cobra.Command{Use: "remove NODE", Short: "Forget a node that has been drained and stopped", Args: oneNode, RunE: withCluster(removeNode)},
		recoverCommand(), resumeCleaningCommand(),
	)
}

func oneNode(cmd *cobra.Command, args []string) error {
	if len(args) != 1 || nodeID(args[0]) < 0 {
		return usageError(cmd, errors.New("give one node's number"))
	}
	return nil
}

// nodeID returns -1 for text that is no number.
func nodeID(text string) int32 {
	id, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return -1
	}
	return int32(id)
}

// A nodeChange is what promote, demote and remove print for --json.
type nodeChange struct {
	ID    int32 `json:"node"`
	Votes bool  `json:"votes"`
}

func promote(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
	request := kmsg.NewPtrAddRaftVoterRequest()
	request.VoterID, request.TimeoutMillis = nodeID(args[0]), int32(stallTimeout.Milliseconds())
	response, err := request.RequestWith(ctx, c.Kgo)
	if err == nil && response.ErrorCode != kerr.DuplicateVoter.Code {
		err = admin.ResponseError(response.ErrorCode, response.ErrorMessage)
	}
	if err != nil {
		return admin.Cannot(err, "promote node %d", request.VoterID)
	}
	return c.awaitVote(ctx, out, nodeChange{request.VoterID, true})
}

func demote(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
	id := nodeID(args[0])
	response, err := (&kmsg.RemoveRaftVoterRequest{VoterID: id}).RequestWith(ctx, c.Kgo)
	if err == nil {
		err = admin.ResponseError(response.ErrorCode, response.ErrorMessage)
	}
	if err != nil {
		return admin.Cannot(err, "demote node %d", id)
	}
	return c.awaitVote(ctx, out, nodeChange{id, false})
}

// awaitVote waits until the quorum shows a change of voters that the controller has accepted.
func (c *cluster) awaitVote(ctx context.Context, out *terminal.Output, want nodeChange) error {
	for deadline := time.Now().Add(stallTimeout); time.Now().Before(deadline); time.Sleep(pollInterval) {
		_, voters, err := c.Quorum(ctx)
		if err != nil {
			return err
		}
		if slices.Contains(voters, want.ID) == want.Votes {
			report(out, want, "the voters are %s; list them in every node's --controllers, for the day it loses its disk", cell(voters))
			return nil
		}
	}
	return fmt.Errorf("the change for node %d has been taken, and is not yet in force; see 'kauri cluster status'", want.ID)
}

func removeNode(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
	id := nodeID(args[0])
	response, err := (&kmsg.UnregisterBrokerRequest{BrokerID: id}).RequestWith(ctx, c.Kgo)
	if err == nil {
		err = admin.ResponseError(response.ErrorCode, response.ErrorMessage)
	}
	if err == nil {
		report(out, nodeChange{ID: id}, "removed node %d", id)
	}
	return admin.Cannot(err, "remove node %d", id)
}

const pollInterval = 100 * time.Millisecond

func rebalanceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rebalance [TOPIC...]",
		Short: "Plan or apply an even spread of replicas and leaders",
		Long: `Print a plan that spreads the replicas and leaders of some topics, or of all,
evenly over the nodes and their racks. Nothing changes without --apply.`,
		Example: `  kauri cluster rebalance --apply
  kauri cluster rebalance orders --replication-factor 3 --apply`,
	}
	return withMoves(cmd, func(c *cluster, s *admin.ClusterStatus, topics []string, factor int) ([]admin.Reassignment, error) {
		for _, name := range topics {
			if _, err := c.Topic(cmd.Context(), name); err != nil {
				return nil, err
			}
		}
		return s.PlanRebalance(topics, factor)
	})
}

func drainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain NODE",
		Short: "Plan or apply a move of every replica off a node",
		Long: `Print a plan that moves a node's replicas to the others. Nothing changes without
--apply. The node may be down. While it is up, new topics are still placed on it.`,
		Args: oneNode,
	}
	return withMoves(cmd, func(_ *cluster, s *admin.ClusterStatus, args []string, factor int) ([]admin.Reassignment, error) {
		return s.PlanDrain(nodeID(args[0]), factor)
	})
}

// withMoves completes a command that prints a plan to move replicas, and carries it out with
// --apply.
func withMoves(cmd *cobra.Command, plan func(c *cluster, s *admin.ClusterStatus, args []string, factor int) ([]admin.Reassignment, error)) *cobra.Command {
	var factor int32
	numberFlag(cmd.Flags(), &factor, "replication-factor", 1, math.MaxInt16, "give each partition that is planned `N` replicas; in a drain, at most")
	apply := cmd.Flags().Bool("apply", false, "carry out the plan, and wait for its end")
	cmd.RunE = withCluster(func(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
		s, err := c.Status(ctx)
		if err != nil {
			return err
		}
		moves, err := plan(c, s, args, int(factor))
		if err != nil {
			return err
		}
		if len(moves) == 0 {
			out.Warn("no replica needs to move")
		} else {
			printList(out, moves, "TOPIC PARTITION FROM TO", func(m admin.Reassignment) []any { return []any{m.Topic, m.Partition, m.From, m.To} })
			if *apply {
				err = c.reassign(ctx, out, moves)
			} else {
				out.Warn("nothing has changed; run this again with --apply")
			}
		}
		if err != nil || !*apply {
			return err
		}
		return c.electPreferred(ctx)
	})
	return cmd
}

// reassign starts the reassignments and waits for their end. The cluster finishes them even if the
// command is stopped.
func (c *cluster) reassign(ctx context.Context, out *terminal.Output, moves []admin.Reassignment) error {
	request := kadm.AlterPartitionAssignmentsReq{}
	for _, m := range moves {
		request.Assign(m.Topic, m.Partition, m.To)
	}
	started, err := c.Kadm.AlterPartitionAssignments(ctx, request)
	if err != nil {
		return admin.Cannot(err, "start the moves")
	}
	for _, p := range started.Sorted() {
		err = errors.Join(err, admin.Cannot(admin.WithMessage(p.Err, p.ErrMessage), "move %s-%d", p.Topic, p.Partition))
	}
	progress := rate.Sometimes{Interval: 10 * time.Second}
	progress.Do(func() {}) // the first note is due only after an interval
	for ; err == nil; time.Sleep(pollInterval) {
		var moving map[admin.TopicPartition]bool
		moving, err = c.Reassigning(ctx)
		if moves = slices.DeleteFunc(moves, func(m admin.Reassignment) bool { return !moving[m.TopicPartition] }); len(moves) == 0 {
			break
		}
		progress.Do(func() {
			out.Warn(fmt.Sprintf("%d partitions are still being copied; that goes on if this command is stopped", len(moves)))
		})
	}
	return err
}

// electPreferred hands every partition to its preferred leader. A preferred leader that is not in
// the ISR is no failure, since it takes over by itself once it has caught up.
func (c *cluster) electPreferred(ctx context.Context) error {
	results, err := c.Kadm.ElectLeaders(ctx, kadm.ElectPreferredReplica, nil)
	for _, partitions := range results {
		for _, p := range partitions {
			if !errors.Is(p.Err, kerr.ElectionNotNeeded) && !errors.Is(p.Err, kerr.PreferredLeaderNotAvailable) {
				err = cmp.Or(err, p.Err)
			}
		}
	}
	return admin.Cannot(err, "hand the partitions to their preferred leaders")
}
