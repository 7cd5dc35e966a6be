package broker

import (
	"errors"
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/replica"
)

// adopt readies the cluster for a log from elsewhere, before a replica serves it.
func (b *Broker) adopt(adoption replica.Adoption) error {
	if adoption.HasProducers {
		if err := b.skipProducerIDs(b.running); err != nil {
			return err
		}
	}
	for {
		// The topic's other partitions may be doing the same, and get there first.
		if err := b.pinAdoptedSettings(adoption.Topic); !errors.Is(err, kerr.InvalidUpdateVersion) {
			return err
		}
	}
}

func (b *Broker) pinAdoptedSettings(id metadata.ID) error {
	image := b.node.Image()
	topic := image.TopicByID(id)
	if topic == nil {
		return errUnknownTopicID
	}
	inForce, err := b.topicSettings(image, topic)
	if err != nil {
		return err
	}
	if pinned := replica.AdoptedSettings(topic.Settings, &inForce); !maps.Equal(pinned, topic.Settings) {
		_, err = b.propose(b.running, 0, metadata.SetTopicSettings{ID: id, Was: topic.Settings, Now: pinned})
	}
	return err
}
