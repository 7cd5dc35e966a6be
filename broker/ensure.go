package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Topic is one that a broker makes at its start.
type Topic struct {
	Name string
	// Partitions defaults to num.partitions.
	Partitions int32
	// Settings are the topic's own, by Kafka's names.
	Settings map[string]string

	_ struct{}
}

// ensureTopics creates those of the topics that do not exist, with the default
// replication factor. Every node of a cluster may do so at once. A topic that
// exists is never changed; if it is not as asked, a warning says so.
func (b *Broker) ensureTopics(ctx context.Context, topics []Topic) error {
	defer b.catchUp()
	for _, t := range topics {
		request := kmsg.CreateTopicsRequestTopic{Topic: t.Name, NumPartitions: cmp.Or(t.Partitions, -1), ReplicationFactor: -1}
		for name, value := range t.Settings {
			request.Configs = append(request.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
		}
		err := b.insist(ctx, func() error { _, err := b.createTopic(ctx, &request, 0, false); return err })
		if errors.Is(err, kerr.TopicAlreadyExists) {
			b.warnIfUnlike(t)
		} else if err != nil {
			return fmt.Errorf("cannot create topic %q: %w", t.Name, err)
		}
	}
	return nil
}

func (b *Broker) warnIfUnlike(want Topic) {
	have := b.node.Image().Topic(want.Name)
	if have == nil {
		return
	}
	alike := want.Partitions == 0 || int(want.Partitions) == len(have.Partitions)
	for name, value := range want.Settings {
		alike = alike && have.Settings[name] == value
	}
	if !alike {
		b.logger.Warn("a topic exists with other partitions or settings, and keeps them; see 'kauri topic alter'", "topic", want.Name)
	}
}
