package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/tool/terminal"
)

// A place is one partition of one topic.
type place struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
}

func (p place) String() string { return fmt.Sprintf("%s-%d", p.Topic, p.Partition) }

func (p place) compare(other place) int {
	return cmp.Or(cmp.Compare(p.Topic, other.Topic), cmp.Compare(p.Partition, other.Partition))
}

func (p place) set() kadm.TopicsSet { return kadm.TopicsSet{p.Topic: {p.Partition: {}}} }

func placesIn(set kadm.TopicsSet) []place {
	places := []place{}
	set.Each(func(topic string, partition int32) { places = append(places, place{topic, partition}) })
	slices.SortFunc(places, place.compare)
	return places
}

// A noTopicError names a topic that does not exist.
type noTopicError string

func (name noTopicError) Error() string {
	return fmt.Sprintf("there is no topic %q; see 'kauri topic list', or make it with 'kauri topic create'", string(name))
}

func isNoTopic(err error) bool {
	_, ok := errors.AsType[noTopicError](err)
	return ok
}

func (c *cluster) topic(ctx context.Context, name string) (topic kadm.TopicDetail, err error) {
	err = settle(ctx, func() error {
		topics, err := c.admin.ListTopicsWithInternal(ctx, name)
		if topic = topics[name]; errors.Is(topic.Err, kerr.UnknownTopicOrPartition) {
			return noTopicError(name)
		}
		return cmp.Or(err, topic.Err)
	})
	if isNoTopic(err) {
		return topic, err
	}
	return topic, cannot(err, "look up topic %q", name)
}

// awaitTopic waits until a new or widened topic has a leader for that many
// partitions, since a controller answers before the brokers know.
func (c *cluster) awaitTopic(ctx context.Context, name string, partitions int32) (topic kadm.TopicDetail, err error) {
	// If time runs out, the last answer stands.
	_ = settle(ctx, func() error {
		topic, err = c.topic(ctx, name)
		if isNoTopic(err) || err == nil && len(topic.Partitions) < int(partitions) {
			return kerr.UnknownTopicOrPartition
		}
		for _, partition := range topic.Partitions {
			if partition.Leader < 0 {
				return kerr.LeaderNotAvailable
			}
		}
		return nil
	})
	return topic, err
}

// choose returns the partition that a flag names, or all of them.
func choose(topic kadm.TopicDetail, partition int32) ([]place, error) {
	if partition == anyPartition {
		return placesIn(kadm.TopicDetails{topic.Topic: topic}.TopicsSet()), nil
	}
	if _, ok := topic.Partitions[partition]; !ok {
		return nil, fmt.Errorf("topic %q has no partition %d; its last is %d", topic.Topic, partition, len(topic.Partitions)-1)
	}
	return []place{{topic.Topic, partition}}, nil
}

// An isolation says whether records of open and aborted transactions count.
type isolation int8

const (
	readUncommitted isolation = 0
	readCommitted   isolation = 1
)

// What ListOffsets takes in place of a time.
const (
	listEnd   = -1
	listStart = -2
)

// listOffsets returns what it could learn beside any error. Unlike kadm's, it
// asks only about places, so that an offline partition fails no other.
func (c *cluster) listOffsets(ctx context.Context, places []place, millis int64, level isolation) (map[place]int64, error) {
	offsets := map[place]int64{}
	var failed place
	err := settle(ctx, func() error {
		request := kmsg.NewPtrListOffsetsRequest()
		request.IsolationLevel = int8(level)
		for _, p := range places {
			if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != p.Topic {
				request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: p.Topic})
			}
			asked := kmsg.NewListOffsetsRequestTopicPartition()
			asked.Partition, asked.Timestamp = p.Partition, millis
			topic := &request.Topics[len(request.Topics)-1]
			topic.Partitions = append(topic.Partitions, asked)
		}
		if len(places) == 0 {
			return nil
		}

		var lost error
		refused := map[place]error{}
		for _, shard := range c.client.RequestSharded(ctx, request) {
			if shard.Err != nil {
				lost = shard.Err
				continue
			}
			for _, topic := range shard.Resp.(*kmsg.ListOffsetsResponse).Topics {
				for _, answer := range topic.Partitions {
					p := place{topic.Topic, answer.Partition}
					if refused[p] = kerr.ErrorForCode(answer.ErrorCode); refused[p] == nil {
						offsets[p] = answer.Offset
					}
				}
			}
		}
		for _, failed = range places {
			if _, ok := offsets[failed]; !ok {
				return cmp.Or(refused[failed], lost, errUnanswered)
			}
		}
		return nil
	})
	return offsets, cannot(err, "find the offsets of %s", failed)
}

// A span is what a partition holds from some offset on.
type span struct{ from, end int64 }

// locate finds a bound in each place. A time is the first record stamped that
// late, and an offset outside the log is the log's nearer end.
func (c *cluster) locate(ctx context.Context, places []place, bound terminal.Bound, level isolation) (map[place]span, error) {
	query := int64(listStart)
	if bound.IsTime {
		query = max(bound.Value, 0) // negative times mean other things
	}
	found, err := c.listOffsets(ctx, places, query, level)
	if err != nil {
		return nil, err
	}
	ends, err := c.listOffsets(ctx, places, listEnd, level)
	if err != nil {
		return nil, err
	}
	if err := checkNoUnixTime(bound, ends); err != nil {
		return nil, err
	}
	spans := map[place]span{}
	for _, p := range places {
		from := found[p]
		if !bound.IsTime {
			from = max(from, bound.Value)
		}
		if from < 0 || from > ends[p] {
			from = ends[p]
		}
		spans[p] = span{from, ends[p]}
	}
	return spans, nil
}

// checkNoUnixTime refuses an offset that is far beyond every end, and would be a time of this
// century in seconds or milliseconds. It would mean the end, and so skip every record.
func checkNoUnixTime(bound terminal.Bound, ends map[place]int64) error {
	if bound.IsTime {
		return nil
	}
	for _, end := range ends {
		if end >= bound.Value/2 {
			return nil
		}
	}
	for _, at := range []time.Time{time.Unix(bound.Value, 0), time.UnixMilli(bound.Value)} {
		if year := at.UTC().Year(); year > 2000 && year <= 2100 {
			return fmt.Errorf("the offset %d is far beyond the end, and looks like a Unix time; write that as %s, or give end",
				bound.Value, terminal.FormatTime(at.UnixMilli()))
		}
	}
	return nil
}
