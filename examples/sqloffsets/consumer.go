package main

import (
	"context"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	group = "sqloffsets"
	topic = "sqloffsets-payments"
)

// consume handles records until ctx ends or a save fails. The group only shares
// out the partitions: no offset is ever committed to it.
func consume(ctx context.Context, s *store, handle handler, options ...kgo.Opt) error {
	resume := func(ctx context.Context, assigned map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
		for partition := range assigned[topic] {
			next, err := s.next(ctx, partition)
			if err != nil {
				return nil, err
			}
			assigned[topic][partition] = kgo.NewOffset().At(next)
		}
		return assigned, nil
	}
	client, err := kgo.NewClient(append(options,
		kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic),
		kgo.DisableAutoCommit(), kgo.AdjustFetchOffsetsFn(resume),
	)...)
	if err != nil {
		return err
	}
	defer client.Close()

	for {
		fetches := client.PollRecords(ctx, 50)
		if err := ctx.Err(); err != nil {
			return err
		}
		// The client recovers from these by itself.
		fetches.EachError(func(_ string, _ int32, err error) { log.Print(err) })

		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			if err == nil && len(p.Records) > 0 {
				err = s.save(ctx, p.Records, handle)
			}
		})
		if err != nil {
			return err
		}
	}
}
