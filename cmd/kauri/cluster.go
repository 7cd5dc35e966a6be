package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/tool/terminal"
)

func clusterCommand() *cobra.Command {
	return family("cluster", "Show the nodes, and change what each does",
		&cobra.Command{
			Use: "status", Short: "Show each node, and the partitions that need attention", Args: names(0, 0, "no arguments"),
			RunE: withCluster(func(ctx context.Context, c *cluster, out *terminal.Output, _ []string) error {
				return printDescriptions(out, []string{""}, func(string) (*clusterStatus, error) { return c.status(ctx) }, func(s *clusterStatus) { s.print(out) })
			}),
		},
		&cobra.Command{Use: "promote NODE", Short: "Make a node vote on the metadata", Args: oneNode, RunE: withCluster(promote)},
		&cobra.Command{Use: "demote NODE", Short: "Take a node's vote", Args: oneNode, RunE: withCluster(demote)},
		rebalanceCommand(), drainCommand(),
		&cobra.Command{Use: "remove NODE", Short: "Forget a node that has been drained and stopped", Args: oneNode, RunE: withCluster(removeNode)},
	)
}

func oneNode(cmd *cobra.Command, args []string) error {
	if len(args) != 1 || nodeID(args[0]) < 0 {
		return usageError(cmd, errors.New("give one node's number"))
	}
	return nil
}

// nodeID returns -1 for what is no number of a node.
func nodeID(text string) int32 {
	id, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return -1
	}
	return int32(id)
}

type clusterStatus struct {
	ID         string        `json:"cluster"`
	Controller int32         `json:"controller"`
	Nodes      []*nodeStatus `json:"nodes"`
	Partitions int           `json:"partitions"`
	Troubled   []trouble     `json:"troubled"`

	all []kadm.PartitionDetail
}

type nodeStatus struct {
	ID        int32  `json:"node"`
	Address   string `json:"address"`
	Rack      string `json:"rack"`
	Up        bool   `json:"up"`
	Votes     bool   `json:"votes"`
	Leads     int    `json:"leads"`
	Replicas  int    `json:"replicas"`
	OutOfSync int    `json:"out_of_sync"`
}

type trouble struct {
	place
	State    string  `json:"state"` // leaderless, moving or under-replicated
	Replicas []int32 `json:"replicas"`
	ISR      []int32 `json:"isr"`
}

func (c *cluster) status(ctx context.Context) (*clusterStatus, error) {
	brokers, err := (&kmsg.DescribeClusterRequest{EndpointType: 1, IncludeFencedBrokers: true}).RequestWith(ctx, c.client)
	if err != nil {
		return nil, cannot(err, "describe the cluster")
	}
	quorum, err := c.quorum(ctx)
	if err != nil {
		return nil, err
	}
	moving, current, err := c.moving(ctx)
	if err != nil {
		return nil, err
	}
	metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, current)
	if err != nil {
		return nil, cannot(err, "list the partitions")
	}

	s, nodes := &clusterStatus{ID: brokers.ClusterID, Controller: quorum.LeaderID, Troubled: []trouble{}}, map[int32]*nodeStatus{}
	node := func(id int32) *nodeStatus {
		nodes[id] = cmp.Or(nodes[id], &nodeStatus{ID: id})
		return nodes[id]
	}
	for _, b := range brokers.Brokers {
		n := node(b.NodeID)
		n.Address, n.Rack, n.Up = net.JoinHostPort(b.Host, fmt.Sprint(b.Port)), *cmp.Or(b.Rack, new("")), !b.IsFenced
	}
	for _, voter := range quorum.CurrentVoters {
		node(voter.ReplicaID).Votes = true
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
			if node(id).Replicas++; id == p.Leader {
				node(id).Leads++
			} else if !slices.Contains(p.ISR, id) {
				node(id).OutOfSync++
			}
		}
		if state := troubleOf(p, moving); state != "" {
			s.Troubled = append(s.Troubled, trouble{place{p.Topic, p.Partition}, state, p.Replicas, append([]int32{}, p.ISR...)})
		}
	}
	s.Partitions, s.Nodes = len(s.all), slices.SortedFunc(maps.Values(nodes), func(a, b *nodeStatus) int { return cmp.Compare(a.ID, b.ID) })
	return s, nil
}

func troubleOf(p kadm.PartitionDetail, moving map[place]bool) string {
	switch {
	case p.Leader < 0:
		return "leaderless"
	case moving[place{p.Topic, p.Partition}]:
		return "moving"
	case len(p.ISR) < len(p.Replicas):
		return "under-replicated"
	}
	return ""
}

func (c *cluster) quorum(ctx context.Context) (quorum kmsg.DescribeQuorumResponseTopicPartition, _ error) {
	response, err := (&kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)},
	}}).RequestWith(ctx, c.client)
	if err == nil && (len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0) {
		err = cmp.Or(kerr.ErrorForCode(response.ErrorCode), errUnanswered)
	} else if err == nil {
		quorum = response.Topics[0].Partitions[0]
		err = kerr.ErrorForCode(quorum.ErrorCode)
	}
	return quorum, cannot(err, "list the voters")
}

// moving also returns the node that answered. To do so it has caught up with the
// controller, which any other may trail.
func (c *cluster) moving(ctx context.Context) (map[place]bool, kmsg.Requestor, error) {
	answer := c.client.RequestSharded(ctx, kmsg.NewPtrListPartitionReassignmentsRequest())[0]
	if answer.Err != nil {
		return nil, nil, cannot(answer.Err, "list the moves")
	}
	response, moving := answer.Resp.(*kmsg.ListPartitionReassignmentsResponse), map[place]bool{}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			moving[place{topic.Topic, p.Partition}] = true
		}
	}
	return moving, c.client.Broker(int(answer.Meta.NodeID)), cannot(kerr.ErrorForCode(response.ErrorCode), "list the moves")
}

func (s *clusterStatus) print(out *terminal.Output) {
	const mostShown = 20
	out.Line("cluster " + s.ID)
	if s.Controller < 0 {
		printFact(out, "controller", "none; a majority of the voters must be up, and until then what follows may be old")
	} else {
		printFact(out, "controller", s.Controller)
	}
	printFact(out, "partitions", fmt.Sprintf("%d, of which %d need attention", s.Partitions, len(s.Troubled)))
	printSection(out, s.Nodes, "NODE ADDRESS RACK STATE VOTES LEADS REPLICAS OUT-OF-SYNC", func(n *nodeStatus) []any {
		return []any{n.ID, n.Address, n.Rack, map[bool]string{true: "up", false: "down"}[n.Up], map[bool]string{true: "yes", false: "no"}[n.Votes], n.Leads, n.Replicas, n.OutOfSync}
	})
	worstFirst := slices.SortedStableFunc(slices.Values(s.Troubled), func(a, b trouble) int { return cmp.Compare(len(a.ISR), len(b.ISR)) })
	printSection(out, worstFirst[:min(len(worstFirst), mostShown)], "TOPIC PARTITION STATE REPLICAS ISR", func(t trouble) []any {
		return []any{t.Topic, t.Partition, t.State, t.Replicas, t.ISR}
	})
	if len(worstFirst) > mostShown {
		out.Line(fmt.Sprintf("and %d more, which --json lists", len(worstFirst)-mostShown))
	}
}

type nodeChange struct {
	ID    int32 `json:"node"`
	Votes bool  `json:"votes"`
}

func promote(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
	request := kmsg.NewPtrAddRaftVoterRequest()
	request.VoterID, request.TimeoutMillis = nodeID(args[0]), int32(stallTimeout.Milliseconds())
	response, err := request.RequestWith(ctx, c.client)
	if err == nil && response.ErrorCode != kerr.DuplicateVoter.Code {
		err = withMessage(kerr.ErrorForCode(response.ErrorCode), *cmp.Or(response.ErrorMessage, new("")))
	}
	if err != nil {
		return cannot(err, "promote node %d", request.VoterID)
	}
	return c.awaitVote(ctx, out, nodeChange{request.VoterID, true})
}

func demote(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
	id := nodeID(args[0])
	response, err := (&kmsg.RemoveRaftVoterRequest{VoterID: id}).RequestWith(ctx, c.client)
	if err == nil {
		err = withMessage(kerr.ErrorForCode(response.ErrorCode), *cmp.Or(response.ErrorMessage, new("")))
	}
	if err != nil {
		return cannot(err, "demote node %d", id)
	}
	return c.awaitVote(ctx, out, nodeChange{id, false})
}

func (c *cluster) awaitVote(ctx context.Context, out *terminal.Output, want nodeChange) error {
	for deadline := time.Now().Add(stallTimeout); time.Now().Before(deadline); time.Sleep(pollInterval) {
		quorum, err := c.quorum(ctx)
		if err != nil {
			return err
		}
		var voters []int32
		for _, voter := range quorum.CurrentVoters {
			voters = append(voters, voter.ReplicaID)
		}
		if slices.Sort(voters); slices.Contains(voters, want.ID) == want.Votes {
			report(out, want, "the voters are %s; list them in every node's --controllers, for the day it loses its disk", cell(voters))
			return nil
		}
	}
	return fmt.Errorf("the change for node %d has been taken, and is not yet in force; see 'kauri cluster status'", want.ID)
}

func removeNode(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
	id := nodeID(args[0])
	response, err := (&kmsg.UnregisterBrokerRequest{BrokerID: id}).RequestWith(ctx, c.client)
	if err == nil {
		err = withMessage(kerr.ErrorForCode(response.ErrorCode), *cmp.Or(response.ErrorMessage, new("")))
	}
	if err == nil {
		report(out, nodeChange{ID: id}, "removed node %d", id)
	}
	return cannot(err, "remove node %d", id)
}
