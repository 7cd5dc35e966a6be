package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// A TxnSummary is one entry in a list of transactional ids.
type TxnSummary struct {
	ID          string `json:"transactional_id"`
	State       string `json:"state"`
	ProducerID  int64  `json:"producer_id"`
	Coordinator int32  `json:"coordinator"`
}

// ListTxns lists the transactional ids of some producer ids, or for nil of all. It returns those
// of the coordinators that answered, even with an error.
func (c *Client) ListTxns(ctx context.Context, producers []int64) (txns []TxnSummary, _ error) {
	listed, err := retrying(ctx, func() (kadm.ListedTransactions, error) { return c.Kadm.ListTransactions(ctx, producers, nil) })
	for _, t := range listed.Sorted() {
		txns = append(txns, TxnSummary{t.TxnID, t.State, t.ProducerID, t.Coordinator})
	}
	return txns, Cannot(err, "list every transaction")
}

// A TxnDescription is a transaction as its coordinator sees it.
type TxnDescription struct {
	TxnSummary
	ProducerEpoch int16            `json:"producer_epoch"`
	TimeoutMillis int32            `json:"timeout_ms"`
	Started       *int64           `json:"start_timestamp"`
	Partitions    []TopicPartition `json:"partitions"`
}

// DescribeTxn asks a transactional id's coordinator.
func (c *Client) DescribeTxn(ctx context.Context, id string) (*TxnDescription, error) {
	found, err := retrying(ctx, func() (kadm.DescribedTransaction, error) {
		described, err := c.Kadm.DescribeTransactions(ctx, id)
		found, ok := described[id]
		if !ok {
			return found, cmp.Or(err, ErrUnanswered)
		}
		return found, found.Err
	})
	if errors.Is(err, kerr.TransactionalIDNotFound) {
		return nil, fmt.Errorf("there is no transactional id %q; see 'kauri txn list'", id)
	} else if err != nil {
		return nil, Cannot(err, "describe transactional id %q", id)
	}
	t := &TxnDescription{
		TxnSummary:    TxnSummary{id, found.State, found.ProducerID, found.Coordinator},
		ProducerEpoch: found.ProducerEpoch, TimeoutMillis: found.TimeoutMillis, Partitions: PartitionsIn(found.Topics),
	}
	if found.StartTimestamp >= 0 {
		t.Started = &found.StartTimestamp
	}
	return t, nil
}

// An OpenTxn is a transaction as one partition's leader sees it. Only [Client.MarkHanging] fills
// in ID and Hanging.
type OpenTxn struct {
	TopicPartition
	Offset        int64  `json:"offset"` // of its first record
	ProducerID    int64  `json:"producer_id"`
	ProducerEpoch int16  `json:"producer_epoch"`
	LastWrite     int64  `json:"last_timestamp"`
	ID            string `json:"transactional_id,omitempty"`
	Hanging       bool   `json:"hanging"`

	CoordinatorEpoch int32 `json:"-"` // -1 until the producer's first control marker
}

// OpenTxns lists the transactions that are open in some partitions, in order. It returns what it
// could learn even with an error.
func (c *Client) OpenTxns(ctx context.Context, partitions kadm.TopicsSet) (open []OpenTxn, err error) {
	if len(partitions) == 0 { // kadm would describe every partition
		return nil, nil
	}
	failed, err := retrying(ctx, func() (failed TopicPartition, first error) {
		described, err := c.Kadm.DescribeProducers(ctx, partitions)
		open = nil
		for _, p := range PartitionsIn(partitions) {
			answer, ok := described[p.Topic].Partitions[p.Partition]
			if first == nil && (!ok || answer.Err != nil) {
				failed, first = p, cmp.Or(answer.Err, err, ErrUnanswered)
			}
			for _, producer := range answer.ActiveProducers {
				if producer.CurrentTxnStartOffset >= 0 {
					open = append(open, OpenTxn{
						TopicPartition: p, Offset: producer.CurrentTxnStartOffset, ProducerID: producer.ProducerID,
						ProducerEpoch: producer.ProducerEpoch, LastWrite: producer.LastTimestamp, CoordinatorEpoch: producer.CoordinatorEpoch,
					})
				}
			}
		}
		return failed, first
	})
	slices.SortFunc(open, func(a, b OpenTxn) int { return cmp.Or(a.compare(b.TopicPartition), cmp.Compare(a.Offset, b.Offset)) })
	return open, Cannot(err, "describe the producers of %s", failed)
}

// MarkHanging marks the open transactions that no coordinator is going to end. A transaction that
// ends while the coordinators are asked would seem to hang, so the partitions are asked a second
// time, and the transactions that have ended are dropped.
func (c *Client) MarkHanging(ctx context.Context, open []OpenTxn) ([]OpenTxn, error) {
	if len(open) == 0 {
		return nil, nil
	}
	var producers []int64
	for _, t := range open {
		producers = append(producers, t.ProducerID)
	}
	listed, err := c.ListTxns(ctx, producers)
	if err != nil {
		return nil, err
	}
	coordinated := map[int64]*TxnDescription{}
	for _, t := range listed {
		if coordinated[t.ProducerID], err = c.DescribeTxn(ctx, t.ID); err != nil {
			return nil, err
		}
	}
	var suspects kadm.TopicsSet
	for i := range open {
		t := &open[i]
		coordinator := coordinated[t.ProducerID]
		if coordinator != nil {
			t.ID = coordinator.ID
		}
		if t.Hanging = coordinator == nil || !slices.Contains(coordinator.Partitions, t.TopicPartition); t.Hanging {
			suspects.Add(t.Topic, t.Partition)
		}
	}
	still, err := c.OpenTxns(ctx, suspects)
	return slices.DeleteFunc(open, func(t OpenTxn) bool {
		return t.Hanging && !slices.ContainsFunc(still, func(s OpenTxn) bool { return s.TopicPartition == t.TopicPartition && s.Offset == t.Offset })
	}), err
}
