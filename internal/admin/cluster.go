package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A ClusterStatus has every node, and the partitions that need attention.
type ClusterStatus struct {
	ID         string              `json:"cluster"`
	Controller int32               `json:"controller"`
	Nodes      []*NodeStatus       `json:"nodes"`
	Partitions int                 `json:"partitions"`
	Troubled   []TroubledPartition `json:"troubled"`

	all []kadm.PartitionDetail // every partition, in order, for planning
}

// A NodeStatus is Up unless the broker is fenced or not registered.
type NodeStatus struct {
	ID        int32  `json:"node"`
	Address   string `json:"address"`
	Rack      string `json:"rack"`
	Up        bool   `json:"up"`
	Votes     bool   `json:"votes"`
	Leads     int    `json:"leads"`
	Replicas  int    `json:"replicas"`
	OutOfSync int    `json:"out_of_sync"`
}

// A TroubledPartition is a partition that needs attention.
type TroubledPartition struct {
	TopicPartition
	State    string  `json:"state"` // leaderless, moving or under-replicated
	Replicas []int32 `json:"replicas"`
	ISR      []int32 `json:"isr"`
}

// Status describes the whole cluster.
func (c *Client) Status(ctx context.Context) (*ClusterStatus, error) {
	brokers, err := (&kmsg.DescribeClusterRequest{EndpointType: 1, IncludeFencedBrokers: true}).RequestWith(ctx, c.Kgo)
	if err != nil {
		return nil, Cannot(err, "describe the cluster")
	}
	controller, voters, err := c.Quorum(ctx)
	if err != nil {
		return nil, err
	}
	moving, caughtUp, err := c.Reassigning(ctx)
	if err != nil {
		return nil, err
	}
	metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, caughtUp)
	if err != nil {
		return nil, Cannot(err, "list the partitions")
	}

	s, nodes := &ClusterStatus{ID: brokers.ClusterID, Controller: controller, Troubled: []TroubledPartition{}}, map[int32]*NodeStatus{}
	node := func(id int32) *NodeStatus {
		nodes[id] = cmp.Or(nodes[id], &NodeStatus{ID: id})
		return nodes[id]
	}
	for _, b := range brokers.Brokers {
		n := node(b.NodeID)
		n.Address, n.Rack, n.Up = net.JoinHostPort(b.Host, fmt.Sprint(b.Port)), *cmp.Or(b.Rack, new("")), !b.IsFenced
	}
	for _, id := range voters {
		node(id).Votes = true
	}
	for _, topic := range metadata.Topics {
		for _, p := range topic.Partitions {
			s.all = append(s.all, kadm.PartitionDetail{Topic: *topic.Topic, Partition: p.Partition, Leader: p.Leader, Replicas: p.Replicas, ISR: p.ISR})
		}
	}
	slices.SortFunc(s.all, func(a, b kadm.PartitionDetail) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	for _, p := range s.all {
		for _, id := range p.Replicas {
			node(id).Replicas++
			if id == p.Leader {
				node(id).Leads++
			} else if !slices.Contains(p.ISR, id) {
				node(id).OutOfSync++
			}
		}
		if state := troubleOf(p, moving); state != "" {
			s.Troubled = append(s.Troubled, TroubledPartition{TopicPartition{p.Topic, p.Partition}, state, p.Replicas, append([]int32{}, p.ISR...)})
		}
	}
	s.Partitions, s.Nodes = len(s.all), slices.SortedFunc(maps.Values(nodes), func(a, b *NodeStatus) int { return cmp.Compare(a.ID, b.ID) })
	return s, nil
}

func troubleOf(p kadm.PartitionDetail, moving map[TopicPartition]bool) string {
	switch {
	case p.Leader < 0:
		return "leaderless"
	case moving[TopicPartition{p.Topic, p.Partition}]:
		return "moving"
	case len(p.ISR) < len(p.Replicas):
		return "under-replicated"
	}
	return ""
}

// Quorum returns the active controller, or -1 if there is none, and the voters in order.
func (c *Client) Quorum(ctx context.Context) (controller int32, voters []int32, _ error) {
	response, err := (&kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)},
	}}).RequestWith(ctx, c.Kgo)
	if err == nil && (len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0) {
		err = cmp.Or(kerr.ErrorForCode(response.ErrorCode), ErrUnanswered)
	}
	if err != nil {
		return 0, nil, Cannot(err, "list the voters")
	}
	quorum := response.Topics[0].Partitions[0]
	for _, voter := range quorum.CurrentVoters {
		voters = append(voters, voter.ReplicaID)
	}
	slices.Sort(voters)
	return quorum.LeaderID, voters, Cannot(kerr.ErrorForCode(quorum.ErrorCode), "list the voters")
}

// Reassigning returns the partitions that are being reassigned, and the broker that answered. That
// broker had to catch up with the controller first, so its metadata is current, while any other's
// may be stale.
func (c *Client) Reassigning(ctx context.Context) (map[TopicPartition]bool, kmsg.Requestor, error) {
	answer := c.Kgo.RequestSharded(ctx, kmsg.NewPtrListPartitionReassignmentsRequest())[0]
	if answer.Err != nil {
		return nil, nil, Cannot(answer.Err, "list the moves")
	}
	response, moving := answer.Resp.(*kmsg.ListPartitionReassignmentsResponse), map[TopicPartition]bool{}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			moving[TopicPartition{topic.Topic, p.Partition}] = true
		}
	}
	return moving, c.Kgo.Broker(int(answer.Meta.NodeID)), Cannot(kerr.ErrorForCode(response.ErrorCode), "list the moves")
}
