package main

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/admin"
)

// followCheckInterval is how often an idle consumer with --follow fetches its topic's metadata.
const followCheckInterval = 2 * time.Second

// investigate finds out why nothing arrives. kgo is equally silent when the
// brokers are gone, and when it has stepped over offsets that hold nothing to
// print: a compacted gap, or the records of an aborted transaction.
func (r *consumer) investigate(ctx context.Context) error {
	if r.follow && time.Since(r.checked) < followCheckInterval {
		return nil
	}
	topic, err := r.cluster.Topic(ctx, r.topic)
	r.checked = time.Now()
	switch {
	case errors.Is(err, admin.ErrNoTopic):
		return errors.New("the topic has been deleted")
	case err != nil:
	case r.follow:
		r.followNewPartitions(len(topic.Partitions))
	default:
		err = r.skipEmptyTails(ctx, topic)
	}

	switch {
	case err == nil || ctx.Err() != nil:
		r.lostSince = time.Time{}
	case r.noteFailure(err) > stallTimeout && !r.follow:
		return err
	}
	return nil
}

// noteFailure warns of the first in a run of failures, and returns how long the run has lasted.
func (r *consumer) noteFailure(err error) time.Duration {
	if r.lostSince.IsZero() {
		r.lostSince = time.Now()
		r.out.Warn(err.Error() + "; still trying")
	}
	return time.Since(r.lostSince)
}

// followNewPartitions starts reading, from their start, the partitions that the topic has gained.
func (r *consumer) followNewPartitions(partitions int) {
	var added []admin.TopicPartition
	for ; r.partitions < partitions; r.partitions++ {
		added = append(added, r.named(int32(r.partitions)))
	}
	switch {
	case len(added) == 0 || r.partition != anyPartition:
	case r.group != "":
		r.client.ForceMetadataRefresh()
	default:
		r.client.AddConsumePartitions(r.assign(added))
	}
}

// skipEmptyTails moves each cursor to its end if no record to print lies before that. It stops at
// the first such record that it finds, since kgo is going to deliver it.
func (r *consumer) skipEmptyTails(ctx context.Context, topic kadm.TopicDetail) error {
	for partition, c := range r.cursors {
		for from := max(c.next, c.floor); c.next >= 0 && c.next < c.end; {
			if from >= c.end {
				c.next = c.end
				break
			}
			next, found, err := r.peek(ctx, topic, partition, span{from, c.end})
			if err != nil || found {
				return admin.Cannot(err, "read %s", r.named(partition))
			}
			from = next
		}
	}
	return nil
}

// peek sends one Fetch past kgo. It reports whether the span has a record to print, and if none
// was found, the offset up to which there is none.
func (r *consumer) peek(ctx context.Context, topic kadm.TopicDetail, partition int32, s span) (next int64, found bool, err error) {
	leader := topic.Partitions[partition].Leader
	if leader < 0 {
		return 0, false, kerr.LeaderNotAvailable
	}
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = partition, s.from, 1<<20
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic.Topic, TopicID: topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	request.MinBytes, request.MaxWaitMillis, request.IsolationLevel = 1, 500, int8(r.level)
	response, err := request.RequestWith(ctx, r.cluster.Kgo.Broker(int(leader)))
	switch {
	case err != nil:
		return 0, false, err
	case response.ErrorCode != 0:
		return 0, false, kerr.ErrorForCode(response.ErrorCode)
	case len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1:
		return 0, false, admin.ErrUnanswered // as in a throttled fetch
	}

	answer := &response.Topics[0].Partitions[0]
	options := kgo.ProcessFetchPartitionOpts{Offset: s.from, Topic: topic.Topic, Partition: partition}
	readable := answer.HighWatermark
	if r.level == admin.ReadCommitted {
		options.IsolationLevel, readable = kgo.ReadCommitted(), answer.LastStableOffset
	}
	fetched, next := kgo.ProcessFetchPartition(options, answer, kgo.DefaultDecompressor(), nil)
	switch {
	case errors.Is(fetched.Err, kerr.OffsetOutOfRange): // retention may have moved the log start offset past the cursor
		p := r.named(partition)
		starts, err := r.cluster.ListOffsets(ctx, []admin.TopicPartition{p}, admin.ListStart, r.level)
		if err == nil && starts[p] > s.from {
			return starts[p], false, nil
		}
		return 0, false, fetched.Err
	case fetched.Err != nil:
		return 0, false, fetched.Err
	case len(fetched.Records) > 0:
		return fetched.Records[0].Offset, fetched.Records[0].Offset < s.end, nil
	case next > s.from:
		return next, false, nil
	case readable < s.end: // a new leader's high watermark is still behind
		return 0, false, kerr.OffsetNotAvailable
	}
	return s.end, false, nil
}
