package main

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/tool/terminal"
)

// choosePartitions looks up a topic, and returns the partition that --partition names, or else all of them.
func (c *cluster) choosePartitions(ctx context.Context, name string, partition int32) (kadm.TopicDetail, []admin.TopicPartition, error) {
	topic, err := c.Topic(ctx, name)
	if err != nil {
		return topic, nil, err
	}
	if partition == anyPartition {
		return topic, admin.PartitionsIn(kadm.TopicDetails{name: topic}.TopicsSet()), nil
	}
	return topic, []admin.TopicPartition{{Topic: name, Partition: partition}}, checkPartition(topic, partition)
}

func checkPartition(topic kadm.TopicDetail, partition int32) error {
	if _, ok := topic.Partitions[partition]; !ok && partition != anyPartition {
		return fmt.Errorf("topic %q has no partition %d; its last is %d", topic.Topic, partition, len(topic.Partitions)-1)
	}
	return nil
}

// A span is the offsets of a partition from from up to, but not including, end.
type span struct{ from, end int64 }

// locate turns a bound into a span for each partition, which runs to the partition's present end.
// A time means the first record stamped at or after it. An offset outside the log means the log's
// nearer end.
func (c *cluster) locate(ctx context.Context, partitions []admin.TopicPartition, bound terminal.Bound, level admin.Isolation) (map[admin.TopicPartition]span, error) {
	query := int64(admin.ListStart)
	if bound.IsTime {
		query = max(bound.Value, 0) // ListOffsets gives negative timestamps other meanings
	}
	found, err := c.ListOffsets(ctx, partitions, query, level)
	if err != nil {
		return nil, err
	}
	ends, err := c.ListOffsets(ctx, partitions, admin.ListEnd, level)
	if err != nil {
		return nil, err
	}
	if err := checkNoUnixTime(bound, ends); err != nil {
		return nil, err
	}
	spans := map[admin.TopicPartition]span{}
	for _, p := range partitions {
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

// checkNoUnixTime refuses an offset that is far beyond every partition's end, and would be a time
// in this century if read as Unix seconds or milliseconds. As an offset it would mean the end, and
// silently skip every record.
func checkNoUnixTime(bound terminal.Bound, ends admin.Offsets) error {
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
