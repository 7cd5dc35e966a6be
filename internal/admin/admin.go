// Package admin works out what an operator asks of a cluster: a topic's offsets and
// settings, a group's lag, which transactions hang, the state of the nodes, and plans to
// move replicas.
//
// It speaks only Kafka's protocol, through an ordinary client, so it works with Apache Kafka
// too, where it only lacks the nodes' own reports. It changes nothing in the cluster and prints nothing.
// The JSON form of its types is
// what "kauri --json" prints, and its errors are worded for an operator (see [Cannot]).
package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/internal/kafka/retry"
)

// retryTimeout is how long a change of metadata may take to reach every broker.
const retryTimeout = 5 * time.Second

// A Client asks questions of one cluster.
type Client struct {
	Kgo  *kgo.Client
	Kadm *kadm.Client // wraps Kgo
	// Dial makes another client like Kgo, which starts at an address. Only [Client.Status] needs it.
	Dial func(address string) (*kgo.Client, error)
}

// retrying repeats try while it fails with a retriable error code, as it does while a partition
// is new or a leader or coordinator moves. It returns the last try's result.
func retrying[T any](ctx context.Context, try func() (T, error)) (T, error) {
	deadline := time.Now().Add(retryTimeout)
	pauses := retry.Doubling(25*time.Millisecond, 200*time.Millisecond)
	for {
		result, err := try()
		if !kerr.IsRetriable(err) || time.Now().After(deadline) || !retry.Sleep(ctx, pauses.NextBackOff()) {
			return result, err
		}
	}
}

// A TopicPartition names one partition of one topic.
type TopicPartition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
}

func (p TopicPartition) String() string { return fmt.Sprintf("%s-%d", p.Topic, p.Partition) }

func (p TopicPartition) compare(other TopicPartition) int {
	return cmp.Or(cmp.Compare(p.Topic, other.Topic), cmp.Compare(p.Partition, other.Partition))
}

// Set returns the partition in the form that kadm takes.
func (p TopicPartition) Set() kadm.TopicsSet { return kadm.TopicsSet{p.Topic: {p.Partition: {}}} }

// PartitionsIn lists a set in order. The list is never nil, so its JSON is never null.
func PartitionsIn(set kadm.TopicsSet) []TopicPartition {
	partitions := []TopicPartition{}
	set.Each(func(topic string, partition int32) { partitions = append(partitions, TopicPartition{topic, partition}) })
	slices.SortFunc(partitions, TopicPartition.compare)
	return partitions
}
