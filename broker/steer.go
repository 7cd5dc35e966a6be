package broker

import (
	"slices"
	"time"

	"github.com/kauri/kauri/internal/cluster/metadata"
)

// steer does the controller's chores that depend on settings or on time, while
// this node has that role. What fails is found again at the next round.
func (b *Broker) steer() {
	cluster := &b.settings.Cluster
	ticker := time.NewTicker(min(cluster.Session/4, cluster.LeaderCheck))
	defer ticker.Stop()
	var seen *metadata.Image
	for balanced := time.Now(); ; {
		select {
		case <-ticker.C:
		case <-b.running.Done():
			return
		}
		image, balance := b.node.Image(), cluster.PreferLeaders && time.Since(balanced) >= cluster.LeaderCheck
		if balance {
			balanced = time.Now()
		}
		if !b.node.Leads() || image == seen && !balance {
			continue
		}
		seen = image
		for _, command := range b.chores(image, balance) {
			if _, err := b.propose(b.running, 0, command); err != nil {
				seen = nil
			}
		}
	}
}

func (b *Broker) chores(image *metadata.Image, balance bool) (commands []metadata.Command) {
	preferred, unclean, widen := metadata.Elect{}, metadata.Elect{Unclean: true}, metadata.Reassign{}
	for topic := range image.Topics() {
		for i := range topic.Partitions {
			p, ref := &topic.Partitions[i], metadata.Ref{Topic: topic.ID, Index: int32(i)}
			if _, err := preferred.Winner(image, p); err == nil && balance {
				preferred.Partitions = append(preferred.Partitions, ref)
			}
			if _, err := unclean.Winner(image, p); err == nil {
				if resolved, err := b.topicSettings(image, topic); err == nil && resolved.UncleanElection {
					b.logger.Warn("electing a replica that is out of sync, which may lose records", "topic", topic.Name, "partition", i)
					unclean.Partitions = append(unclean.Partitions, ref)
				}
			}
			if isInternal(topic.Name) && p.Target == nil && !p.Narrowed {
				// All at once, since with two replicas either node's failure would stop the coordinator.
				count := b.internalShape(topic.Name).Replicas
				if target := widened(image, p.Replicas, count, i); len(target) > len(p.Replicas) && len(target) >= min(count, 3) {
					widen.Moves = append(widen.Moves, metadata.Move{Ref: ref, Target: target})
				}
			}
		}
	}
	for _, elect := range []metadata.Elect{preferred, unclean} {
		if elect.Partitions != nil {
			commands = append(commands, elect)
		}
	}
	if widen.Moves != nil {
		commands = append(commands, widen)
	}
	return commands
}

// widened adds brokers that serve, from another for each turn, up to a count.
func widened(image *metadata.Image, replicas []int32, count, turn int) []int32 {
	nodes := image.Nodes()
	for i := 0; i < len(nodes) && len(replicas) < count; i++ {
		if id := nodes[(turn+i)%len(nodes)]; image.Serves(id) && !slices.Contains(replicas, id) {
			replicas = append(slices.Clip(replicas), id)
		}
	}
	return replicas
}
