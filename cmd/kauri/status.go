package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/tool/terminal"
)

// errNeedsAttention has an exit status of its own, so that a script can tell a cluster
// that is ill from one that could not be asked.
var errNeedsAttention = errors.New("needs attention")

func statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show each node, and all that needs attention",
		Long: `Show each node, its problems, and the partitions that need attention.

Exit with 0 if every node is up and well and every partition is in sync or being
moved, with 2 if not, and with 1 if the cluster could not be asked.`,
		Args: noArguments,
		RunE: mindingWithdrawal(withCluster(status)),
	}
}

func status(ctx context.Context, c *cluster, out *terminal.Output, _ []string) error {
	s, err := c.Status(ctx)
	if err != nil {
		return err
	}
	if out.JSON {
		out.Object(s)
	} else {
		printStatus(out, s)
	}
	if !s.Healthy {
		return fmt.Errorf("the cluster %w", errNeedsAttention)
	}
	return nil
}

func printStatus(out *terminal.Output, s *admin.ClusterStatus) {
	const mostShown = 20
	out.Line("cluster " + s.ID)
	if s.Stale {
		printFact(out, "controller", "none; "+whatAControllerNeeds(s)+", and until then what follows may be old")
		printFact(out, "partitions", fmt.Sprintf("%d, in an unknown state", s.Partitions))
	} else {
		printFact(out, "controller", s.Controller)
		printFact(out, "partitions", fmt.Sprintf("%d, of which %d need attention", s.Partitions, len(s.Troubled)))
	}
	printSection(out, s.Nodes, "NODE ADDRESS RACK STATE VOTES LEADS REPLICAS OUT-OF-SYNC", func(n *admin.NodeStatus) []any {
		return []any{n.ID, n.Address, n.Rack, n.State, n.Votes, n.Leads, n.Replicas, n.OutOfSync}
	})
	printSection(out, s.Problems, "NODE PROBLEM DETAIL", func(p admin.Problem) []any { return []any{p.Node, p.Kind, p.Detail} })
	worstFirst := slices.SortedStableFunc(slices.Values(s.Troubled), admin.WorstFirst)
	printSection(out, worstFirst[:min(len(worstFirst), mostShown)], "TOPIC PARTITION STATE REPLICAS ISR", func(t admin.TroubledPartition) []any {
		return []any{t.Topic, t.Partition, t.State, t.Replicas, t.ISR}
	})
	if len(worstFirst) > mostShown {
		out.Line(fmt.Sprintf("and %d more, which --json lists", len(worstFirst)-mostShown))
	}
}

func whatAControllerNeeds(s *admin.ClusterStatus) string {
	if len(s.Nodes) <= 1 && len(s.Problems) > 0 {
		return "the only node must get over its problems"
	}
	return "a majority of the voters must be up"
}
