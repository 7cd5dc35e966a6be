package main

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/tool/backup"
	"github.com/kauri/kauri/internal/tool/terminal"
)

func restoreCommand() *cobra.Command {
	var config backup.RestoreConfig
	cmd := &cobra.Command{
		Use:   "restore BACKUP... --data-dir DIR",
		Short: "Make a data directory from the backups of one node or several",
		Long: `Make one node, a new cluster of its own, from the backups of one node or several.

It takes the best copy of each partition, checks every batch of that, and changes nothing
in the backups. Transactions that were decided are finished, and the rest are aborted. Nothing
expires or is compacted in the restored node until 'kauri cluster resume-cleaning'.

It exits with 2 if the node was restored, but a partition is missing or may lack records.`,
		Example: "  kauri restore /mnt/backup/node1 --data-dir /var/lib/kauri",
		Args:    arguments(1, math.MaxInt, "the backups' directories"),
	}
	cmd.Flags().StringVar(&config.DataDir, "data-dir", "", "make the data directory `DIR`, which must be new or empty")
	cmd.Flags().BoolVar(&config.AllowDamaged, "allow-damaged", false, "in place of a damaged copy take another, a repaired one, or none")
	cmd.RunE = func(cmd *cobra.Command, backups []string) error {
		if config.DataDir == "" {
			return usageError(cmd, errors.New("give a --data-dir"))
		}
		ctx, stop := interruptible(cmd.Context())
		defer stop()
		bar := newPartitionBar(cmd.ErrOrStderr(), "restoring")
		config.Backups, config.Progress = backups, bar.show
		report, err := backup.Restore(ctx, config)
		bar.clear()
		if err != nil {
			return err
		}
		out := terminal.NewOutput("kauri", cmd.OutOrStdout(), cmd.ErrOrStderr())
		printRestore(out, report)
		printStepsAfterRestore(out, report, config.DataDir)
		if len(report.Missing)+len(report.Doubtful) > 0 {
			err = attentionError("the node was restored, but some partitions are missing or may lack records")
		}
		return out.Finish(err)
	}
	return cmd
}

func printRestore(out *terminal.Output, r *backup.RestoreReport) {
	out.Line(fmt.Sprintf("Restored %s with %s (%s), %s and %s, from:", terminal.Count(int64(r.Topics), "topic", "topics"), countPartitions(r.Partitions),
		humanize.IBytes(uint64(r.Bytes)), terminal.Count(int64(r.Users), "user", "users"), terminal.Count(int64(r.ACLs), "ACL", "ACLs")))
	for _, from := range r.Backups {
		out.Line(fmt.Sprintf("  %s: node %d at %s", from.Path, from.Node, from.Began.UTC().Format(time.RFC3339)))
		if !from.StoppedAt.IsZero() {
			out.Line(fmt.Sprintf("    It had not run since %s, and lacks whatever its cluster took after that.", from.StoppedAt.UTC().Format(time.RFC3339)))
		}
	}
	if r.Commits+r.Aborts > 0 {
		out.Line(fmt.Sprintf("To end the transactions that were under way, it wrote %s and %s.",
			terminal.Count(int64(r.Commits), "commit marker", "commit markers"), terminal.Count(int64(r.Aborts), "abort marker", "abort markers")))
	}
	switch {
	case len(r.Backups) > 1:
		printLines(out, "These backups share no instant. The metadata is the first one's, and each partition is from whichever has the",
			"best copy. So a transaction may be committed in part, and a group may have committed input whose results are missing.")
	case len(r.Missing)+len(r.Doubtful) > 0:
		printLines(out, "The backup lacks some partitions or records, so a transaction may be committed in part.")
	}
	printNames(out, "No backup holds these partitions, which start empty:", r.Missing)
	printProblems(out, "These partitions may lack records:", r.Doubtful)
	printNames(out, "These topics were deleted before the latest backup, and are left out:", r.LeftOut)
	var groups []string
	for _, id := range r.Rewound { // which may have spaces, unlike the other names
		groups = append(groups, strconv.Quote(id))
	}
	printNames(out, "These groups had offsets beyond the restored logs, and go on from their ends:", groups)
	if r.HasMirror {
		printLines(out, "The mirror is stopped, and its topics stay read-only until 'kauri mirror promote'. 'kauri mirror start' lets it follow again.",
			"Those topics share no instant, so 'kauri mirror promote --force' may leave the source's transactions committed in part.")
	}
}

func printStepsAfterRestore(out *terminal.Output, r *backup.RestoreReport, dataDir string) {
	printLines(out, fmt.Sprintf("Node %d is the only node of the new cluster %s, with higher leader epochs and producer ids.", r.Node, r.Cluster),
		"  1. Start it with the settings that it had, but without --controllers or --join:",
		"       "+serveLine(dataDir, r.Enforced))
	if r.Enforced != (settings.Enforcement{}) {
		out.Line("     It is secured, and does not start without its security settings.")
	}
	out.Line("  2. Restart the clients, which remember offsets and transactions that the node does not have.")
	out.Line("  3. No record, offset or id expires, and nothing is compacted. Check the retention of the topics and")
	out.Line("     of the offsets, which counts the backup's age too, and then run:")
	out.Line("       kauri cluster resume-cleaning")
}
