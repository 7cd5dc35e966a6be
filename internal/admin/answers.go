package admin

// This file gathers what a [ClusterStatus] is made from.

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// controllerPatience is for a request that a node takes to the controller. It outlasts an election.
	controllerPatience = 5 * time.Second
	// listPatience is for a list of all partitions.
	listPatience = 10 * time.Second
)

// answers are what the nodes have said.
type answers struct {
	byNode map[int32]view

	// The rest is from one node, if possible one that is in touch with the controller.
	source view
	quorum
	stale      bool
	moving     map[TopicPartition]bool
	partitions []kadm.PartitionDetail // in order
	minISR     map[string]int         // of the topics that have replicas out of sync, where it is known
}

func (c *Client) gather(ctx context.Context) (*answers, error) {
	first := viewFrom(ctx, c.Kgo.SeedBrokers()[0])
	if first.err != nil {
		return nil, Cannot(first.err, "describe the cluster")
	}
	views, closeAll := c.viewsOfAll(ctx, first)
	defer closeAll()
	a := &answers{byNode: views, source: freshest(first, views)}
	if err := a.askController(ctx); err != nil {
		return nil, err
	}
	// By now the node has caught up with the controller, or has found that there is none.
	if a.source = viewFrom(ctx, a.source.node); a.source.err != nil {
		return nil, Cannot(a.source.err, "describe the cluster")
	}
	if a.source.report != nil && a.byNode[a.source.report.Node].report != nil {
		a.byNode[a.source.report.Node] = a.source
	}
	if a.stale = a.stale || a.source.isStale(); a.stale {
		a.controller = -1
	}
	if err := a.askPartitions(ctx); err != nil {
		return nil, Cannot(err, "list the partitions")
	}
	a.askMinISR(ctx)
	return a, nil
}

func (a *answers) askController(ctx context.Context) error {
	var quorumErr, movesErr error
	var asking sync.WaitGroup
	if !a.source.isStale() { // which would wait a session for nothing
		asking.Go(func() {
			a.moving, movesErr = within(ctx, controllerPatience, func(ctx context.Context) (map[TopicPartition]bool, error) {
				return movesFrom(ctx, a.source.node)
			})
		})
	}
	asking.Go(func() {
		a.quorum, quorumErr = within(ctx, controllerPatience, func(ctx context.Context) (quorum, error) { return quorumFrom(ctx, a.source.node) })
	})
	asking.Wait()
	switch {
	case lacksController(quorumErr) || lacksController(movesErr):
		a.stale = true
	case quorumErr != nil:
		return Cannot(quorumErr, "list the voters")
	case movesErr != nil:
		return Cannot(movesErr, "list the moves")
	}
	a.stale = a.stale || a.controller < 0
	return nil
}

// lacksController tells how Apache Kafka, which forwards these requests, fails without one.
func lacksController(err error) bool {
	return slices.ContainsFunc([]error{errNoAnswer, kerr.RequestTimedOut, kerr.NotController, kerr.NotLeaderForPartition}, func(sign error) bool {
		return errors.Is(err, sign)
	})
}

func (a *answers) askPartitions(ctx context.Context) error {
	metadata, err := within(ctx, listPatience, func(ctx context.Context) (*kmsg.MetadataResponse, error) {
		return kmsg.NewPtrMetadataRequest().RequestWith(ctx, a.source.node)
	})
	if err != nil {
		return err
	}
	for _, topic := range metadata.Topics {
		for _, p := range topic.Partitions {
			a.partitions = append(a.partitions, kadm.PartitionDetail{
				Topic: *cmp.Or(topic.Topic, new("")), Partition: p.Partition, Leader: p.Leader, Replicas: p.Replicas, ISR: p.ISR,
			})
		}
	}
	slices.SortFunc(a.partitions, func(a, b kadm.PartitionDetail) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return nil
}

// askMinISR may fail, as for want of rights. The partitions then show as merely under-replicated.
func (a *answers) askMinISR(ctx context.Context) {
	const setting = "min.insync.replicas"
	request := kmsg.NewPtrDescribeConfigsRequest()
	var last string
	for _, p := range a.partitions {
		if len(p.ISR) < len(p.Replicas) && p.Topic != last {
			last = p.Topic
			request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{
				ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: p.Topic, ConfigNames: []string{setting},
			})
		}
	}
	if a.stale || request.Resources == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, controllerPatience)
	defer cancel()
	a.minISR = map[string]int{}
	const topicsPerRequest = 2000 // of the longest names, these fit a request's 1 MiB
	for topics := range slices.Chunk(request.Resources, topicsPerRequest) {
		request.Resources = topics
		response, err := request.RequestWith(ctx, a.source.node)
		if err != nil {
			return
		}
		for _, topic := range response.Resources {
			for _, config := range topic.Configs {
				if config.Name == setting && config.Value != nil {
					a.minISR[topic.ResourceName], _ = strconv.Atoi(*config.Value)
				}
			}
		}
	}
}
