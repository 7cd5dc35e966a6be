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

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/tool/terminal"
)

func txnCommand() *cobra.Command {
	return family("txn", "List, describe and abort transactions",
		txnListCommand(),
		&cobra.Command{Use: "describe TRANSACTIONAL-ID...", Short: "Show a transaction as its coordinator sees it", Args: arguments(1, math.MaxInt, "one or more transactional ids"), RunE: describeEach((*cluster).DescribeTxn, printTxn)},
		txnAbortCommand(),
	)
}

func txnListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List transactional ids, or the transactions open in partitions",
		Long: `List the transactional ids that the coordinators know.

With --open, ask every partition instead which transactions are open in it. One
that no coordinator is going to end is hanging: it holds up readers of committed
records, and compaction, until 'kauri txn abort' ends it.`,
		Args: noArguments,
	}
	open := cmd.Flags().Bool("open", false, "list the transactions open in each partition, and tell which hang")
	cmd.RunE = withCluster(func(ctx context.Context, c *cluster, out *terminal.Output, _ []string) error {
		if *open {
			return listOpen(ctx, c, out)
		}
		txns, err := c.ListTxns(ctx, nil)
		if err == nil || len(txns) > 0 {
			printList(out, txns, "TRANSACTIONAL-ID STATE PRODUCER COORDINATOR", func(t admin.TxnSummary) []any {
				return []any{t.ID, t.State, t.ProducerID, t.Coordinator}
			})
		}
		return err
	})
	return cmd
}

func listOpen(ctx context.Context, c *cluster, out *terminal.Output) error {
	topics, err := c.Kadm.ListTopicsWithInternal(ctx)
	if err != nil {
		return admin.Cannot(err, "list topics")
	}
	open, incomplete := c.OpenTxns(ctx, topics.TopicsSet())
	if open, err = c.MarkHanging(ctx, open); err != nil {
		return err
	}
	if incomplete == nil || len(open) > 0 {
		printList(out, open, "TOPIC PARTITION OFFSET PRODUCER EPOCH LAST-WRITE TRANSACTIONAL-ID HANGING", func(t admin.OpenTxn) []any {
			return []any{t.Topic, t.Partition, t.Offset, t.ProducerID, t.ProducerEpoch, terminal.FormatTime(t.LastWrite), t.ID, t.Hanging}
		})
	}
	return incomplete
}

func printTxn(out *terminal.Output, t *admin.TxnDescription) {
	out.Line(t.ID)
	printFact(out, "state", t.State)
	printFact(out, "producer", fmt.Sprintf("%d, epoch %d", t.ProducerID, t.ProducerEpoch))
	printFact(out, "coordinator", t.Coordinator)
	printFact(out, "timeout", time.Duration(t.TimeoutMillis)*time.Millisecond)
	if t.Started != nil {
		printFact(out, "started", terminal.FormatTime(*t.Started))
	}
	printSection(out, t.Partitions, "TOPIC PARTITION", func(p admin.TopicPartition) []any { return []any{p.Topic, p.Partition} })
}

type abortOptions struct {
	partition int32
	offset    int64
	force     bool
}

func txnAbortCommand() *cobra.Command {
	opts := abortOptions{offset: -1}
	cmd := &cobra.Command{
		Use:   "abort TOPIC --partition N --offset OFFSET",
		Short: "End a hanging transaction in one partition",
		Long: `End a hanging transaction by writing an abort marker to one partition. Find its
topic, partition and offset with 'kauri txn list --open'.

A transaction that its coordinator still means to end is refused, since it could
then commit in its other partitions and not in this one.`,
		Example: "  kauri txn abort orders --partition 3 --offset 4096",
		Args:    oneTopic,
		PreRunE: func(*cobra.Command, []string) error {
			if opts.partition == anyPartition || opts.offset < 0 {
				return errors.New("give --partition and --offset, as 'kauri txn list --open' shows them")
			}
			return nil
		},
		RunE: withCluster(opts.run),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	partitionFlag(flags, &opts.partition, "the transaction is open in partition `N`")
	numberFlag(flags, &opts.offset, "offset", 0, math.MaxInt64, "its first record there has this `OFFSET`")
	flags.BoolVar(&opts.force, "force", false, "abort without asking the coordinators whether it hangs")
	return cmd
}

func (o *abortOptions) run(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
	_, chosen, err := c.choosePartitions(ctx, args[0], o.partition)
	if err != nil {
		return err
	}
	p := chosen[0]
	open, err := c.OpenTxns(ctx, p.Set())
	if err != nil {
		return err
	}
	open = slices.DeleteFunc(open, func(t admin.OpenTxn) bool { return t.Offset != o.offset })
	if !o.force {
		if open, err = c.MarkHanging(ctx, open); err != nil {
			return fmt.Errorf("%w; --force aborts without that", err)
		}
	}
	if len(open) == 0 {
		return fmt.Errorf("no open transaction starts at offset %d of %s; see 'kauri txn list --open'", o.offset, p)
	}
	t := open[0]
	if !t.Hanging && !o.force {
		return fmt.Errorf("that transaction, of %q, does not hang: its coordinator will end it by its timeout at the latest; --force aborts it in this partition alone", t.ID)
	}

	answers, err := c.Kadm.WriteTxnMarkers(ctx, kadm.TxnMarkers{
		ProducerID: t.ProducerID, ProducerEpoch: t.ProducerEpoch, Topics: p.Set(),
		CoordinatorEpoch: max(t.CoordinatorEpoch, 0),
	})
	if answer, ok := answers[t.ProducerID].Topics[p.Topic].Partitions[p.Partition]; !ok || answer.Err != nil {
		return admin.Cannot(cmp.Or(answer.Err, err, admin.ErrUnanswered), "abort the transaction in %s", p)
	}
	aborted := struct {
		admin.TopicPartition
		Offset     int64 `json:"offset"`
		ProducerID int64 `json:"producer_id"`
	}{p, t.Offset, t.ProducerID}
	report(out, aborted, "aborted the transaction of producer %d at offset %d of %s", t.ProducerID, t.Offset, p)
	return nil
}
