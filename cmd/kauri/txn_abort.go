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

	"github.com/kauri/kauri/internal/tool/terminal"
)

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
	topic, err := c.topic(ctx, args[0])
	if err != nil {
		return err
	}
	if _, err := choose(topic, o.partition); err != nil {
		return err
	}
	p := place{topic.Topic, o.partition}
	open, err := c.openTxns(ctx, p.set())
	if err != nil {
		return err
	}
	open = slices.DeleteFunc(open, func(t openTxn) bool { return t.Offset != o.offset })
	if !o.force {
		if open, err = c.markHanging(ctx, open); err != nil {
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

	answers, err := c.admin.WriteTxnMarkers(ctx, kadm.TxnMarkers{
		ProducerID: t.ProducerID, ProducerEpoch: t.ProducerEpoch, Topics: p.set(),
		CoordinatorEpoch: max(t.coordinatorEpoch, 0), // -1 until the producer's first marker
	})
	if answer, ok := answers[t.ProducerID].Topics[p.Topic].Partitions[p.Partition]; !ok || answer.Err != nil {
		return cannot(cmp.Or(answer.Err, err, errUnanswered), "abort the transaction in %s", p)
	}
	aborted := struct {
		place
		Offset     int64 `json:"offset"`
		ProducerID int64 `json:"producer_id"`
	}{p, t.Offset, t.ProducerID}
	report(out, aborted, "aborted the transaction of producer %d at offset %d of %s", t.ProducerID, t.Offset, p)
	return nil
}
