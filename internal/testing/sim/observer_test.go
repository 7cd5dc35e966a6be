package sim

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/testing/history"
)

// An observer adds the partitions' leaders and ISRs to the story, since the nodes do not log them.
// It keeps to one node for as long as that answers, so its view may be as stale as that node's.
type observer struct {
	*simulation
	client  *kgo.Client
	asked   int // an index of nodes
	states  map[history.Place]string
	leaders map[history.Place]kmsg.MetadataResponseTopicPartition
}

func (s *simulation) startObserver() (stop func()) {
	o := &observer{simulation: s, client: s.clients.New(), states: map[history.Place]string{}, leaders: map[history.Place]kmsg.MetadataResponseTopicPartition{}}
	return all(every(500*time.Millisecond, o.look), o.client.Close)
}

func (o *observer) look() {
	ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
	defer cancel()
	layout, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, o.client.SeedBrokers()[o.asked])
	if err != nil {
		o.asked = (o.asked + 1) % len(o.nodes)
		return
	}
	if len(layout.Brokers) < len(o.nodes) {
		o.progress.noteFencedNode()
	}
	var changes []string
	for _, topic := range layout.Topics {
		for _, p := range topic.Partitions {
			place := history.Place{Topic: *topic.Topic, Partition: p.Partition}
			if state := fmt.Sprint(p.Leader, slices.Sorted(slices.Values(p.ISR))); state != o.states[place] {
				o.states[place] = state
				changes = append(changes, fmt.Sprintf("%s-%d:%s", place.Topic, place.Partition, state))
			}
			if known := o.leaders[place]; p.LeaderEpoch > known.LeaderEpoch {
				o.leaders[place] = p
				if p.Leader != known.Leader {
					o.progress.noteNewLeader(place)
				}
			}
		}
	}
	if changes != nil {
		o.story.tell("leaders and ISRs at node %d: %s", o.nodes[o.asked].id, strings.Join(changes, ", "))
	}
}
