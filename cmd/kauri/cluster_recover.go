package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/tool/recovery"
	"github.com/kauri/kauri/internal/tool/terminal"
)

func recoverCommand() *cobra.Command {
	var config recovery.Config
	cmd := &cobra.Command{
		Use:   "recover --data-dir DIR",
		Short: "Make a stopped survivor of a lost majority the only voter",
		Long: `Make one stopped node into a new cluster, with the topics, settings, users, ACLs and
offsets that it has. Use it only if a majority of the voters is lost for good: records
that only they had are lost, and their data directories can never join again.

It reads the directory, and prints which partitions may lack records. Nothing changes
without --apply, which is for one node only, and is refused while another node accepts
a connection at its address between nodes. After an interruption, run it again.`,
		Example: `  kauri cluster recover --data-dir /var/lib/kauri
  kauri cluster recover --data-dir /var/lib/kauri --apply`,
		Args: noArguments,
	}
	cmd.Flags().StringVar(&config.DataDir, "data-dir", "", "the stopped node's data directory `DIR`")
	cmd.Flags().BoolVar(&config.Quick, "quick", false, "read only the end of each log, and so miss older damage")
	cmd.Flags().Int32SliceVar(&config.Lost, "lost-node", nil, "count node `N` as down, though something answers at its address; may be repeated")
	apply := cmd.Flags().Bool("apply", false, "carry out the plan")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if config.DataDir == "" {
			return usageError(cmd, errors.New("give a --data-dir"))
		}
		out := terminal.NewOutput("kauri", cmd.OutOrStdout(), cmd.ErrOrStderr())
		if out.JSON, err = cmd.Flags().GetBool("json"); err != nil {
			return err
		}
		return out.Finish(recoverCluster(out, config, *apply))
	}
	return cmd
}

func recoverCluster(out *terminal.Output, config recovery.Config, apply bool) error {
	plan, err := recovery.NewPlan(config)
	if err != nil {
		return err
	}
	defer plan.Close()
	if out.JSON {
		out.Object(plan.Report)
	} else {
		printRisks(out, &plan.Report)
		printRecovery(out, &plan.Report)
	}
	out.Flush()
	switch refusal := plan.CheckOthersDown(); {
	case refusal != nil && apply:
		return fmt.Errorf("nothing has changed, since %w", refusal)
	case refusal != nil:
		out.Warn("nothing has changed, and --apply would be refused, since " + refusal.Error())
	case !apply && plan.Interrupted:
		out.Warn("this recovery was begun and has not finished; run this again with --apply")
	case !apply:
		out.Warn("nothing has changed; run this again with --apply, on one node only")
	case out.Err() != nil: // a closed pipe would otherwise pass for success
		return errors.New("nothing has changed, since the plan could not be printed")
	default:
		if err := plan.Apply(); err != nil {
			return fmt.Errorf("%w\nthe recovery has not finished; put that right, and run the same command again", err)
		}
		if !out.JSON {
			printLines(out, fmt.Sprintf("Recovered: node %d is now the only voter of the cluster %s.", plan.Node, plan.NewCluster()))
			printNextSteps(out, &plan.Report)
		}
	}
	return nil
}

// printLines prints a paragraph.
func printLines(out *terminal.Output, lines ...string) {
	out.Line("")
	for _, line := range lines {
		out.Line(line)
	}
}

func printRisks(out *terminal.Output, r *recovery.Report) {
	if len(r.AtRisk) == 0 {
		out.Line(fmt.Sprintf("By its own metadata, node %d has every committed record.", r.Node))
	} else {
		out.Line(fmt.Sprintf("%d of %s may lack records:", len(r.AtRisk), terminal.Count(int64(r.Partitions), "partition", "partitions")))
		printPartitionsAtRisk(out, r.AtRisk)
	}
	age := "The node's metadata may be stale."
	if !r.MetadataTime.IsZero() {
		age = "The node's metadata may be stale: its last change is of " + r.MetadataTime.UTC().Format(time.RFC3339) + "."
	}
	printLines(out, age,
		"If the others went on without this node, ANY partition may lack records, and later changes",
		"of topics, settings, users and ACLs are undone. Changes that were never committed may act.")
	if r.MetadataWentBack {
		out.Line("It IS stale: it lacks changes that this node once had. Check the users and ACLs.")
	}
}

func printPartitionsAtRisk(out *terminal.Output, all []recovery.PartitionAtRisk) {
	// The hundred partitions of the internal topics would otherwise bury the user's own.
	own := slices.DeleteFunc(slices.Clone(all), func(p recovery.PartitionAtRisk) bool { return records.IsInternal(p.Topic) })
	printSection(out, own, "TOPIC PARTITION RISK END BETTER-ON", func(p recovery.PartitionAtRisk) []any {
		return []any{p.Topic, p.Partition, p.Risk, p.End, p.Others}
	})
	byRisk := map[recovery.Risk]map[string][]int32{}
	for _, p := range all {
		if byRisk[p.Risk] == nil {
			byRisk[p.Risk] = map[string][]int32{}
		}
		byRisk[p.Risk][p.Topic] = append(byRisk[p.Risk][p.Topic], p.Partition)
	}
	for _, internal := range []struct{ topic, effect string }{
		{records.OffsetsTopic, "Groups may lose offsets, and read records again:"},
		{records.TransactionsTopic, "Transactions may be incomplete, or left open for 'kauri txn abort':"},
	} {
		lines := []string{internal.effect}
		for _, kind := range recovery.Risks {
			if partitions := byRisk[kind.Risk][internal.topic]; partitions != nil {
				lines = append(lines, fmt.Sprintf("  %s %s: %s", internal.topic, kind.Risk, cell(partitions)))
			}
		}
		if len(lines) > 1 {
			printLines(out, lines...)
		}
	}
	out.Line("")
	for _, kind := range recovery.Risks {
		if byRisk[kind.Risk] != nil {
			printFact(out, string(kind.Risk), kind.Meaning)
		}
	}
	for _, p := range all {
		if p.Damage != "" {
			out.Line("  " + p.Damage)
		}
	}
	printLines(out, "If an old node's disk can still be read, first copy its better partitions into this directory:",
		"see \"Losing a majority\" in docs/cluster.md.")
}

func printRecovery(out *terminal.Output, r *recovery.Report) {
	if len(r.OldNodes) > 0 {
		printLines(out, fmt.Sprintf("The old nodes (%s) must be stopped and wiped. Their data directories are refused from then on,", cell(r.OldNodes)),
			"but a majority of them that cannot reach this node would serve clients as a second cluster.")
	}
	printLines(out, fmt.Sprintf("Node %d becomes the only voter and the only replica, under a new cluster id. It keeps", r.Node),
		fmt.Sprintf("%s with %s, their settings, %s and %s.", terminal.Count(int64(r.Topics), "topic", "topics"),
			terminal.Count(int64(r.Partitions), "partition", "partitions"), terminal.Count(int64(r.Users), "user", "users"), terminal.Count(int64(r.ACLs), "ACL", "ACLs")),
		"Leader epochs and producer ids are raised. No log is deleted, and since the cluster may last have had",
		"a longer retention, nothing expires or is compacted until 'kauri cluster resume-cleaning'.")
	if len(r.Undeleted) > 0 {
		printLines(out, "These topics are kept, since their deletion may not have been committed. Delete them again if it was meant:",
			"  "+strings.Join(r.Undeleted, " "))
	}
	if len(r.OfUnknownTopics) > 0 {
		printLines(out, "These directories belong to no topic of the metadata, and are left alone. To serve one, remove its",
			"partition.metadata, and before the cluster grows run 'kauri topic create NAME --partitions N --set retention.ms=-1':",
			"  "+strings.Join(r.OfUnknownTopics, " "))
	}
	if len(r.OfUnknownPartitions) > 0 {
		printLines(out, "These directories are of partitions that the metadata lacks, and are left alone. To serve them, run",
			"'kauri topic alter NAME --partitions N' before the cluster grows:", "  "+strings.Join(r.OfUnknownPartitions, " "))
	}
}

func printNextSteps(out *terminal.Output, r *recovery.Report) {
	start := "  1. Start it with 'kauri serve' and the flags that it had. Its old --controllers or --join do no harm."
	if r.Secured {
		start += " It needs its security settings."
	}
	lines := []string{
		start,
		"  2. Check the retention of the topics and the defaults, and run 'kauri cluster resume-cleaning'.",
		fmt.Sprintf("  3. Start each other node with an empty directory and --join %s, and run 'kauri cluster promote NODE'.", cmp.Or(r.Address, "ADDRESS")),
	}
	byFactor := map[int][]string{}
	for _, topic := range slices.Sorted(maps.Keys(r.Factors)) {
		byFactor[r.Factors[topic]] = append(byFactor[r.Factors[topic]], topic)
	}
	var commands []string
	for _, factor := range slices.Sorted(maps.Keys(byFactor)) {
		topics := ""
		if len(byFactor) > 1 {
			topics = " -- " + strings.Join(byFactor[factor], " ")
		}
		if factor > 1 {
			commands = append(commands, fmt.Sprintf("       kauri cluster rebalance --replication-factor %d --apply%s", factor, topics))
		}
	}
	if commands != nil {
		lines = append(lines, "  4. Until then every record has one copy, whatever min.insync.replicas is. Give the topics their replicas back:")
	}
	printLines(out, append(lines, commands...)...)
}

func resumeCleaningCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "resume-cleaning",
		Short: "Let retention, compaction and expiry run again after a recovery",
		Long: `Let retention, compaction and expiry run again, by setting ` + settings.CleaningPaused + `=false.
A recovery pauses them, since it may have brought back settings that keep less. Check those first.`,
		Args: noArguments,
		RunE: withCluster(resumeCleaning),
	}
}

func resumeCleaning(ctx context.Context, c *cluster, out *terminal.Output, _ []string) error {
	answers, err := c.Kadm.AlterBrokerConfigs(ctx, []kadm.AlterConfig{{Op: kadm.SetConfig, Name: settings.CleaningPaused, Value: new("false")}})
	for _, answer := range answers {
		err = cmp.Or(err, admin.WithMessage(answer.Err, answer.ErrMessage))
	}
	if err == nil {
		report(out, map[string]bool{"paused": false}, "retention, compaction and expiry run again")
	}
	return admin.Cannot(err, "resume cleaning")
}
