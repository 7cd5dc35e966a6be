package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/tool/terminal"
)

func txnCommand() *cobra.Command {
	return family("txn", "List, describe and abort transactions", txnListCommand(), txnDescribeCommand(), txnAbortCommand())
}

type txnHeading struct {
	ID          string `json:"transactional_id"`
	State       string `json:"state"`
	ProducerID  int64  `json:"producer_id"`
	Coordinator int32  `json:"coordinator"`
}

func txnListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List transactional ids, or the transactions open in partitions",
		Long: `List the transactional ids that the coordinators know.

With --open, ask every partition instead which transactions are open in it. One
that no coordinator is going to end is hanging: it holds up readers of committed
records, and compaction, until 'kauri txn abort' ends it.`,
		Args: names(0, 0, "no arguments"),
	}
	open := cmd.Flags().Bool("open", false, "list the transactions open in each partition, and tell which hang")
	cmd.RunE = withCluster(func(ctx context.Context, c *cluster, out *terminal.Output, _ []string) error {
		if *open {
			return listOpen(ctx, c, out)
		}
		listed, err := c.listTransactions(ctx, nil)
		var txns []txnHeading
		for _, t := range listed.Sorted() {
			txns = append(txns, txnHeading{t.TxnID, t.State, t.ProducerID, t.Coordinator})
		}
		if err == nil || len(txns) > 0 {
			printList(out, txns, "TRANSACTIONAL-ID STATE PRODUCER COORDINATOR", func(t txnHeading) []any {
				return []any{t.ID, t.State, t.ProducerID, t.Coordinator}
			})
		}
		return err
	})
	return cmd
}

// listTransactions lists those of some producers, or for nil of all.
func (c *cluster) listTransactions(ctx context.Context, producers []int64) (listed kadm.ListedTransactions, err error) {
	err = settle(ctx, func() (err error) {
		listed, err = c.admin.ListTransactions(ctx, producers, nil)
		return err
	})
	return listed, cannot(err, "list every transaction")
}

func txnDescribeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "describe TRANSACTIONAL-ID...",
		Short: "Show a transaction as its coordinator sees it",
		Args:  names(1, math.MaxInt, "one or more transactional ids"),
		RunE: withCluster(func(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
			return printDescriptions(out, args,
				func(id string) (*txnDescription, error) { return c.describeTxn(ctx, id) },
				func(t *txnDescription) { t.print(out) })
		}),
	}
}

type txnDescription struct {
	txnHeading
	ProducerEpoch int16   `json:"producer_epoch"`
	TimeoutMillis int32   `json:"timeout_ms"`
	Started       *int64  `json:"start_timestamp"`
	Partitions    []place `json:"partitions"`
}

func (c *cluster) describeTxn(ctx context.Context, id string) (*txnDescription, error) {
	var found kadm.DescribedTransaction
	err := settle(ctx, func() error {
		described, err := c.admin.DescribeTransactions(ctx, id)
		var ok bool
		if found, ok = described[id]; !ok {
			return cmp.Or(err, errUnanswered)
		}
		return found.Err
	})
	if errors.Is(err, kerr.TransactionalIDNotFound) {
		return nil, fmt.Errorf("there is no transactional id %q; see 'kauri txn list'", id)
	} else if err != nil {
		return nil, cannot(err, "describe transactional id %q", id)
	}
	t := &txnDescription{
		txnHeading:    txnHeading{id, found.State, found.ProducerID, found.Coordinator},
		ProducerEpoch: found.ProducerEpoch, TimeoutMillis: found.TimeoutMillis, Partitions: placesIn(found.Topics),
	}
	if found.StartTimestamp >= 0 {
		t.Started = &found.StartTimestamp
	}
	return t, nil
}

func (t *txnDescription) print(out *terminal.Output) {
	out.Line(t.ID)
	printFact(out, "state", t.State)
	printFact(out, "producer", fmt.Sprintf("%d, epoch %d", t.ProducerID, t.ProducerEpoch))
	printFact(out, "coordinator", t.Coordinator)
	printFact(out, "timeout", time.Duration(t.TimeoutMillis)*time.Millisecond)
	if t.Started != nil {
		printFact(out, "started", terminal.FormatTime(*t.Started))
	}
	printSection(out, t.Partitions, "TOPIC PARTITION", func(p place) []any { return []any{p.Topic, p.Partition} })
}
