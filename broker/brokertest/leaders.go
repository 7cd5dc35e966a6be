package brokertest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kauri/kauri/internal/api"
	"github.com/kauri/kauri/internal/cluster/member"
	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/retry"
)

// Leader returns the node that leads a partition. If that is down, it waits until another does.
func (c *Cluster) Leader(topic string, partition int32) (leader *Broker) {
	c.t.Helper()
	err := errors.New("no node runs")
	for _, asked := range c.Nodes {
		isUp := asked.use(func(ctx context.Context, node *api.Node) {
			err = awaitPartition(ctx, node, topic, partition, "no node that runs leads it", func(p *metadata.Partition) (bool, error) {
				if p.Leader != metadata.NoLeader {
					leader = c.Nodes[p.Leader-1]
				}
				return p.Leader != metadata.NoLeader && leader.process() != nil, nil
			})
		})
		if isUp && err == nil {
			return leader
		}
	}
	c.t.Fatalf("brokertest: Leader of %s-%d: %v", topic, partition, err)
	return nil
}

// MoveLeader makes a node the leader of a partition, and returns once every node that runs knows it.
// The node must have a replica. It becomes the preferred leader too, so that the partition
// stays there while the node runs.
func (c *Cluster) MoveLeader(topic string, partition int32, to *Broker) {
	c.t.Helper()
	var err error
	if !slices.Contains(c.Nodes, to) {
		err = errors.New("the broker is no node of this cluster")
	} else if !to.use(func(ctx context.Context, node *api.Node) { err = takeLead(ctx, node, topic, partition) }) {
		err = fmt.Errorf("node %d is down", to.id)
	}
	if err != nil {
		c.t.Errorf("brokertest: MoveLeader of %s-%d: %v", topic, partition, err)
		return
	}
	c.catchUp(topic)
}

// takeLead does what an operator would: it puts the node first among the replicas, and has the preferred
// leader elected. A new order takes effect only once all of it is in sync. So a replica that is
// down is left out for that step and then added again, after which it copies the log anew.
func takeLead(ctx context.Context, node *api.Node, topic string, partition int32) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	id := node.Self.ID
	var order []int32
	return awaitPartition(ctx, node, topic, partition, "its replicas that run are not in sync", func(p *metadata.Partition) (done bool, _ error) {
		image, assigned := node.Latest(), p.Replicas
		if p.Target != nil {
			assigned = p.Target
		}
		if order == nil {
			i := slices.Index(assigned, id)
			if i < 0 {
				return false, fmt.Errorf("node %d has no replica of it, only the nodes %v", id, assigned)
			}
			order = slices.Concat([]int32{id}, assigned[:i], assigned[i+1:])
		}
		ref := image.Ref(topic, partition)
		isBehind := func(replica int32) bool { return !slices.Contains(p.ISR, replica) }
		serving := slices.DeleteFunc(slices.Clone(order), func(replica int32) bool { return replica != id && !image.Serves(replica) })
		var next metadata.Command
		switch {
		case slices.ContainsFunc(serving, isBehind):
			return false, nil
		case p.Replicas[0] != id:
			next = metadata.Reassign{Moves: []metadata.Move{{Ref: ref, Target: serving}}}
		case p.Leader != id:
			next = metadata.Elect{Partitions: []metadata.Ref{ref}}
		case !slices.Equal(assigned, order):
			next = metadata.Reassign{Moves: []metadata.Move{{Ref: ref, Target: order}}}
		default:
			return true, nil
		}
		return false, member.Insist(ctx, func() error { _, err := node.Propose(ctx, next); return err })
	})
}

// awaitInSync returns once each partition that has a leader has all of its unfenced replicas in the ISR.
// It gives up in silence, since the test may have other nodes fail meanwhile.
func awaitInSync(ctx context.Context, node *api.Node) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for node.AskController(ctx) {
		image, changed := node.Quorum.Watch()
		if isInSync(image) {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func isInSync(image *metadata.Image) bool {
	for topic := range image.Topics() {
		for _, p := range topic.Partitions.All() {
			isBehind := func(id int32) bool { return image.Serves(id) && !slices.Contains(p.ISR, id) }
			if p.Leader != metadata.NoLeader && slices.ContainsFunc(p.Replicas, isBehind) {
				return false
			}
		}
	}
	return true
}

// awaitPartition shows step a partition's latest metadata, until step is done or fails. lack is what it waits for.
func awaitPartition(ctx context.Context, node *api.Node, topic string, partition int32, lack string, step func(*metadata.Partition) (done bool, _ error)) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for pauses := retry.Doubling(time.Millisecond, 50*time.Millisecond); ; {
		if !node.AskController(ctx) {
			if ctx.Err() == nil {
				continue
			}
			return errors.New("there is no controller, which takes a majority of the nodes")
		}
		image := node.Latest()
		found, p := image.Topic(topic), image.Partition(image.Ref(topic, partition))
		switch {
		case found == nil:
			return errors.New("there is no such topic")
		case p == nil:
			return fmt.Errorf("the topic has only the partitions 0 to %d", found.Partitions.Len()-1)
		}
		if done, err := step(p); done || err != nil {
			return err
		}
		if !retry.Sleep(ctx, pauses.NextBackOff()) {
			return fmt.Errorf("after %v, %s", patience, lack)
		}
	}
}
