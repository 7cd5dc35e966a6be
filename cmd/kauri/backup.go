package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/kauri/kauri/internal/tool/backup"
	"github.com/kauri/kauri/internal/tool/terminal"
)

func backupCommand() *cobra.Command {
	var config backup.Config
	cmd := &cobra.Command{
		Use:   "backup --data-dir DIR --to DIR",
		Short: "Back up a node, running or stopped",
		Long: `Copy a node's metadata, records and committed offsets, beside the node if it runs.

Run again, it copies only what has changed, and removes what the node has deleted. After
an interruption the earlier backup is still whole. 'logdump verify' checks a backup, and
'kauri restore' makes a node from it.

It exits with 2 if the backup was made, but a partition needs attention or a cluster's node is down.`,
		Example: "  kauri backup --data-dir /var/lib/kauri --to /mnt/backup/node1",
		Args:    noArguments,
	}
	cmd.Flags().StringVar(&config.DataDir, "data-dir", "", "the node's data directory `DIR`")
	cmd.Flags().StringVar(&config.To, "to", "", "the backup's directory `DIR`: a new one, or this node's earlier backup")
	cmd.Flags().BoolVar(&config.AllowDamaged, "allow-damaged", false, "go on past a damaged partition, and keep any earlier copy of it")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if config.DataDir == "" || config.To == "" {
			return usageError(cmd, errors.New("give --data-dir and --to"))
		}
		ctx, stop := interruptible(cmd.Context())
		defer stop()
		bar := newPartitionBar(cmd.ErrOrStderr(), "backing up")
		config.Progress = bar.show
		report, err := backup.Take(ctx, config)
		bar.clear()
		if err != nil {
			return err
		}
		out := terminal.NewOutput("kauri", cmd.OutOrStdout(), cmd.ErrOrStderr())
		return out.Finish(printBackup(out, report, config.To))
	}
	return cmd
}

func printBackup(out *terminal.Output, r *backup.Report, to string) error {
	out.Line(fmt.Sprintf("Backed up node %d to %s: %s (%s).", r.Node, to, countPartitions(r.Partitions), humanize.IBytes(uint64(r.Bytes))))
	if r.Elsewhere > 0 {
		out.Line(fmt.Sprintf("The node has no replica of %s, so back up the other nodes too.", countPartitions(r.Elsewhere)))
	}
	if !r.StoppedAt.IsZero() {
		printLines(out, fmt.Sprintf("The node has not run since %s, so the backup lacks whatever its cluster has taken since.", r.StoppedAt.UTC().Format(time.RFC3339)))
	}
	printNames(out, "The node has deleted these topics, so their copies were removed:", r.Deleted)
	printNames(out, "These replicas were not in sync, and may lack records:", r.OutOfSync)
	printProblems(out, "These replicas were not copied, and the backup keeps any earlier copy of them:", r.Skipped)
	printProblems(out, "These logs did not go on from their earlier copies, and were copied anew. Remove an earlier copy once you do not need it:", r.Replaced)
	if len(r.Skipped)+len(r.Replaced) > 0 {
		return attentionError("the backup was made, but some partitions need attention")
	}
	if !r.StoppedAt.IsZero() {
		return attentionError("the backup was made, but of a node that is not running")
	}
	return nil
}

// An attentionError has the exit status of [errNeedsAttention], for a command that has done its work.
type attentionError string

func (e attentionError) Error() string        { return string(e) }
func (e attentionError) Is(target error) bool { return target == errNeedsAttention }

func countPartitions(n int) string { return terminal.Count(int64(n), "partition", "partitions") }

func printNames(out *terminal.Output, title string, names []string) {
	if len(names) > 0 {
		printLines(out, title, "  "+strings.Join(names, " "))
	}
}

func printProblems(out *terminal.Output, title string, problems []backup.Problem) {
	if len(problems) > 0 {
		printLines(out, title)
	}
	for _, p := range problems {
		out.Line(fmt.Sprintf("  %s: %s", p.Partition, p.Detail))
	}
}

// A partitionBar shows on a terminal how many partitions are done.
type partitionBar struct{ bar *progressbar.ProgressBar }

func newPartitionBar(w io.Writer, description string) partitionBar {
	if !terminal.Is(w) {
		return partitionBar{}
	}
	return partitionBar{progressbar.NewOptions(1, progressbar.OptionSetWriter(w), progressbar.OptionSetDescription(description),
		progressbar.OptionSetWidth(20), progressbar.OptionThrottle(200*time.Millisecond), progressbar.OptionShowCount(), progressbar.OptionSetPredictTime(false))}
}

func (p partitionBar) show(done, all int) {
	if p.bar != nil {
		p.bar.ChangeMax(all)
		_ = p.bar.Set(min(done, all-1)) // a full bar would never be drawn again
	}
}

func (p partitionBar) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}
