package main

import (
	"context"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	group       = "deadletter"
	ordersTopic = "deadletter-orders"
	deadTopic   = "deadletter-dead"

	attempts   = 3
	firstPause = 10 * time.Millisecond
)

// A handler may be given a record again after a crash, also one that it accepted.
type handler func(context.Context, *kgo.Record) error

// consume handles records until ctx ends or a dead letter is refused.
//
// No record is lost, because an offset is committed only when every record before
// it has been handled or the dead-letter topic has acknowledged it.
func consume(ctx context.Context, handle handler, options ...kgo.Opt) error {
	client, err := kgo.NewClient(append(options,
		kgo.ConsumerGroup(group), kgo.ConsumeTopics(ordersTopic),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(), // the partitions stay ours from a poll to its commit
	)...)
	if err != nil {
		return err
	}
	defer client.CloseAllowingRebalance()

	for {
		// Few enough that all their retries fit in the group's rebalance timeout.
		fetches := client.PollRecords(ctx, 20)
		if err := ctx.Err(); err != nil {
			return err
		}
		// The client recovers from these by itself.
		fetches.EachError(func(_ string, _ int32, err error) { log.Print(err) })

		for r := range fetches.RecordsAll() {
			failure := retry(ctx, handle, r)
			if err := ctx.Err(); err != nil {
				return err // being stopped is not the record's fault
			}
			if failure == nil {
				continue
			}
			if err := client.ProduceSync(ctx, deadLetter(r, failure)).FirstErr(); err != nil {
				return fmt.Errorf("send offset %d of partition %d to %s: %w", r.Offset, r.Partition, deadTopic, err)
			}
		}
		if err := client.CommitUncommittedOffsets(ctx); err != nil && ctx.Err() == nil {
			log.Print("commit: ", err) // a later commit covers these offsets, or these records come again
		}
		client.AllowRebalance()
	}
}

// retry waits in place, which keeps a partition's records in order.
func retry(ctx context.Context, handle handler, r *kgo.Record) error {
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval = firstPause
	try := func() (struct{}, error) { return struct{}{}, handle(ctx, r) }
	_, err := backoff.Retry(ctx, try, backoff.WithBackOff(pauses), backoff.WithMaxTries(attempts))
	return err
}

// deadLetter copies a record, with where it came from and why it failed. A crash
// can send the same letter twice, which its origin then shows.
func deadLetter(r *kgo.Record, failure error) *kgo.Record {
	return &kgo.Record{
		Topic: deadTopic, Key: r.Key, Value: r.Value,
		Headers: slices.Concat(r.Headers, []kgo.RecordHeader{
			{Key: "origin", Value: fmt.Appendf(nil, "%s-%d@%d", r.Topic, r.Partition, r.Offset)},
			{Key: "error", Value: []byte(failure.Error())},
		}),
	}
}
