package main

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kauri/kauri/internal/tool/terminal"
)

// An openTxn is a transaction as one partition sees it.
type openTxn struct {
	place
	Offset        int64  `json:"offset"` // of its first record
	ProducerID    int64  `json:"producer_id"`
	ProducerEpoch int16  `json:"producer_epoch"`
	LastWrite     int64  `json:"last_timestamp"`
	ID            string `json:"transactional_id,omitempty"`
	Hanging       bool   `json:"hanging"`

	coordinatorEpoch int32
}

func listOpen(ctx context.Context, c *cluster, out *terminal.Output) error {
	topics, err := c.admin.ListTopicsWithInternal(ctx)
	if err != nil {
		return cannot(err, "list topics")
	}
	open, unasked := c.openTxns(ctx, topics.TopicsSet())
	if open, err = c.markHanging(ctx, open); err != nil {
		return err
	}
	if unasked == nil || len(open) > 0 {
		printList(out, open, "TOPIC PARTITION OFFSET PRODUCER EPOCH LAST-WRITE TRANSACTIONAL-ID HANGING", func(t openTxn) []any {
			hanging := "no"
			if t.Hanging {
				hanging = "yes"
			}
			return []any{t.Topic, t.Partition, t.Offset, t.ProducerID, t.ProducerEpoch, terminal.FormatTime(t.LastWrite), t.ID, hanging}
		})
	}
	return unasked
}

// openTxns returns what it could learn beside any error.
func (c *cluster) openTxns(ctx context.Context, partitions kadm.TopicsSet) (open []openTxn, err error) {
	if len(partitions) == 0 { // kadm would take that for all
		return nil, nil
	}
	var failed place
	err = settle(ctx, func() (first error) {
		described, err := c.admin.DescribeProducers(ctx, partitions)
		open = nil
		for _, p := range placesIn(partitions) {
			answer, ok := described[p.Topic].Partitions[p.Partition]
			if first == nil && (!ok || answer.Err != nil) {
				failed, first = p, cmp.Or(answer.Err, err, errUnanswered)
			}
			for _, producer := range answer.ActiveProducers {
				if producer.CurrentTxnStartOffset >= 0 {
					open = append(open, openTxn{
						place: p, Offset: producer.CurrentTxnStartOffset, ProducerID: producer.ProducerID,
						ProducerEpoch: producer.ProducerEpoch, LastWrite: producer.LastTimestamp, coordinatorEpoch: producer.CoordinatorEpoch,
					})
				}
			}
		}
		return first
	})
	slices.SortFunc(open, func(a, b openTxn) int { return cmp.Or(a.compare(b.place), cmp.Compare(a.Offset, b.Offset)) })
	return open, cannot(err, "describe the producers of %s", failed)
}

// markHanging asks the coordinators which of the transactions they will end. It
// drops those that end meanwhile, which would otherwise seem to hang.
func (c *cluster) markHanging(ctx context.Context, open []openTxn) ([]openTxn, error) {
	if len(open) == 0 {
		return nil, nil
	}
	var producers []int64
	for _, t := range open {
		producers = append(producers, t.ProducerID)
	}
	listed, err := c.listTransactions(ctx, producers)
	if err != nil {
		return nil, err
	}
	coordinated := map[int64]*txnDescription{}
	for id, t := range listed {
		if coordinated[t.ProducerID], err = c.describeTxn(ctx, id); err != nil {
			return nil, err
		}
	}
	var suspects kadm.TopicsSet
	for i := range open {
		t := &open[i]
		known := coordinated[t.ProducerID]
		if known != nil {
			t.ID = known.ID
		}
		if t.Hanging = known == nil || !slices.Contains(known.Partitions, t.place); t.Hanging {
			suspects.Add(t.Topic, t.Partition)
		}
	}
	still, err := c.openTxns(ctx, suspects)
	return slices.DeleteFunc(open, func(t openTxn) bool {
		return t.Hanging && !slices.ContainsFunc(still, func(s openTxn) bool { return s.place == t.place && s.Offset == t.Offset })
	}), err
}
