package workload

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/internal/testing/history"
)

// SightCommits sets what each coordinator has against what it has acknowledged.
// The cluster must be whole, since a coordinator's answer bears no epoch.
func (w *Workload) SightCommits() (err error) {
	w.Note(func() {
		for g, offset := range w.commits {
			w.SightAtLeast(g, offset)
		}
	})
	for group := range groupProtocols {
		err = errors.Join(err, w.clients.Await("the offsets of "+group, func(ctx context.Context, admin *kadm.Client) error {
			fetched, err := admin.FetchOffsetsForTopics(ctx, group, history.PlainTopic)
			if err = errors.Join(err, fetched.Error()); err == nil {
				fetched.Each(func(o kadm.OffsetResponse) {
					w.sight(group, o.Topic, o.Partition, history.Sighting{Offset: max(o.At, 0)})
				})
			}
			return err
		}))
	}
	return err
}

// Finish stops the clients, reads everything, and checks the history.
func (w *Workload) Finish() (history.Findings, error) {
	err := w.SightCommits()
	w.Stop()
	if err != nil {
		return nil, err
	}
	ends, err := w.endLastTransaction()
	if err != nil {
		return nil, err
	}
	if err := w.readFinal(ends); err != nil {
		return nil, err
	}
	return w.Check(), nil
}

// endLastTransaction fences the transactor, and returns where the partitions then end.
func (w *Workload) endLastTransaction() (ends kadm.ListedOffsets, _ error) {
	err := w.clients.Await("the end of the last transaction", func(ctx context.Context, admin *kadm.Client) error {
		fence := w.clients.New(kgo.TransactionalID(transactor))
		defer fence.Close()
		if _, _, err := fence.ProducerID(ctx); err != nil {
			return err
		}
		stable, stableErr := admin.ListCommittedOffsets(ctx, topics...)
		all, err := admin.ListEndOffsets(ctx, topics...)
		ends, err = stable, errors.Join(err, stableErr, stable.Error(), all.Error())
		all.Each(func(end kadm.ListedOffset) {
			if stable[end.Topic][end.Partition].Offset != end.Offset && w.config.OnFailure != nil {
				err = kerr.ConcurrentTransactions
			}
		})
		return err
	})
	return ends, err
}

func (w *Workload) readFinal(ends kadm.ListedOffsets) error {
	left := map[history.Place]int64{}
	ends.Each(func(end kadm.ListedOffset) {
		if end.Offset > 0 {
			left[history.Place{Topic: end.Topic, Partition: end.Partition}] = end.Offset
		}
	})
	client := w.clients.New(kgo.ConsumeTopics(topics...), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), w.clients.Patience)
	defer cancel()
	for len(left) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("reading up to %v: %w", left, err)
		}
		for r := range fetches.RecordsAll() {
			p, e := entryOf(r)
			if !r.Attrs.IsControl() {
				w.Final[p] = append(w.Final[p], e)
			}
			if r.Offset+1 >= left[p] {
				delete(left, p)
			}
		}
	}
	return nil
}
