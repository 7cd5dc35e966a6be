package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kauri/kauri/internal/health"
	"github.com/kauri/kauri/internal/kafka/records"
)

// A ClusterStatus has every node, and all that needs attention.
type ClusterStatus struct {
	ID         string `json:"cluster"`
	Controller int32  `json:"controller"`
	// Healthy says that every node is up and well, and that every partition is in sync or moving.
	Healthy bool `json:"healthy"`
	// Stale says that no controller confirms the nodes and partitions, which are as they last were.
	Stale      bool                `json:"stale"`
	Nodes      []*NodeStatus       `json:"nodes"`
	Partitions int                 `json:"partitions"`
	Troubled   []TroubledPartition `json:"troubled"`
	Problems   []Problem           `json:"problems"`

	all []kadm.PartitionDetail // every partition, in order, for planning
}

// The states of a node.
const (
	nodeUp          = "up"
	nodeAiling      = "ailing"      // it is up, and has a problem
	nodeUnreachable = "unreachable" // it is up for the controller, and does not answer here
	nodeDown        = "down"        // it is fenced, or has never registered
	nodeUnknown     = "unknown"     // the status is stale
)

// A NodeStatus is Up if a controller confirms that the broker is registered and not fenced.
type NodeStatus struct {
	ID        int32  `json:"node"`
	Address   string `json:"address"`
	Rack      string `json:"rack"`
	Up        bool   `json:"up"`
	State     string `json:"state"`
	Votes     bool   `json:"votes"`
	Leads     int    `json:"leads"`
	Replicas  int    `json:"replicas"`
	OutOfSync int    `json:"out_of_sync"`
}

// A Problem is what a node has reported, or else that it does not answer.
type Problem struct {
	Node   *int64      `json:"node"` // nil for one of the whole cluster
	Kind   health.Kind `json:"kind"`
	Detail string      `json:"detail"`
}

// The states of a partition that are no [health.Kind], since clients do not fail by them.
const (
	moving          = "moving"
	underReplicated = "under-replicated"
)

// partitionStates has the worst first.
var partitionStates = []string{
	string(health.Leaderless), string(health.OfflineReplicas), string(health.UnderMinISR), string(health.Uncommitted), moving, underReplicated,
}

// A TroubledPartition is a partition that needs attention.
type TroubledPartition struct {
	TopicPartition
	State    string  `json:"state"` // the first of partitionStates that it is in
	Replicas []int32 `json:"replicas"`
	ISR      []int32 `json:"isr"`

	moving bool
}

// WorstFirst orders partitions by their states, and then by the replicas that are left in sync. The
// internal topics come last, since their hundred partitions would bury the user's own.
func WorstFirst(a, b TroubledPartition) int {
	switch aLast, bLast := records.IsInternal(a.Topic), records.IsInternal(b.Topic); {
	case aLast && !bLast:
		return 1
	case bLast && !aLast:
		return -1
	}
	return cmp.Or(slices.Index(partitionStates, a.State)-slices.Index(partitionStates, b.State), len(a.ISR)-len(b.ISR))
}

// Status describes the whole cluster. Nodes that hang delay it by seconds, and do not make it fail.
func (c *Client) Status(ctx context.Context) (*ClusterStatus, error) {
	a, err := c.gather(ctx)
	if err != nil {
		return nil, err
	}
	s := &ClusterStatus{
		ID: a.source.ClusterID, Controller: a.controller, Stale: a.stale,
		Nodes: a.nodes(), Partitions: len(a.partitions), Troubled: a.troubled(), Problems: a.problemsOfCluster(), all: a.partitions,
	}
	for _, n := range s.Nodes {
		problems := a.problemsOf(n.ID)
		n.State, s.Problems = a.stateOf(n, problems), append(s.Problems, problems...)
	}
	s.Healthy = !s.Stale && len(s.Problems) == 0 &&
		!slices.ContainsFunc(s.Nodes, func(n *NodeStatus) bool { return n.State != nodeUp }) &&
		!slices.ContainsFunc(s.Troubled, func(t TroubledPartition) bool { return t.State != moving })
	return s, nil
}

// nodes returns the brokers and the voters by id, without their states.
func (a *answers) nodes() []*NodeStatus {
	nodes := map[int32]*NodeStatus{}
	node := func(id int32) *NodeStatus {
		if nodes[id] == nil {
			nodes[id] = &NodeStatus{ID: id}
		}
		return nodes[id]
	}
	for _, b := range a.source.Brokers {
		n := node(b.NodeID)
		n.Address, n.Rack, n.Up = addressOf(b), *cmp.Or(b.Rack, new("")), !b.IsFenced && !a.stale
	}
	for _, id := range a.voters {
		node(id).Votes = true
	}
	for _, p := range a.partitions {
		for _, id := range p.Replicas {
			node(id).Replicas++
			if id == p.Leader {
				node(id).Leads++
			} else if !slices.Contains(p.ISR, id) {
				node(id).OutOfSync++
			}
		}
	}
	return slices.SortedFunc(maps.Values(nodes), func(a, b *NodeStatus) int { return cmp.Compare(a.ID, b.ID) })
}

func (a *answers) stateOf(n *NodeStatus, problems []Problem) string {
	switch {
	case a.stale:
		return nodeUnknown
	case !n.Up:
		return nodeDown
	case a.byNode[n.ID].err != nil:
		return nodeUnreachable
	case problems != nil:
		return nodeAiling
	}
	return nodeUp
}

// problemsOfCluster is never nil, so its JSON is never null.
func (a *answers) problemsOfCluster() []Problem {
	problems := []Problem{}
	if a.source.report != nil {
		for _, p := range a.source.report.Problems {
			if p.Kind.IsOfCluster() {
				problems = append(problems, Problem{nil, p.Kind, p.Detail})
			}
		}
	}
	return problems
}

// problemsOf takes a node's own word, or else what it has told the others.
func (a *answers) problemsOf(id int32) (problems []Problem) {
	add := func(kind health.Kind, detail string) {
		problems = append(problems, Problem{new(int64(id)), kind, detail})
	}
	own := a.byNode[id]
	if own.report != nil {
		for _, p := range own.report.Problems {
			if !p.Kind.IsOfCluster() {
				add(p.Kind, p.Detail)
			}
		}
		return problems
	}
	if p, found := a.hearsayOf(id); found {
		add(p.Kind, p.Detail)
	}
	if own.err != nil {
		add(nodeUnreachable, own.err.Error())
	}
	return problems
}

func (a *answers) hearsayOf(id int32) (health.Problem, bool) {
	for _, v := range append([]view{a.source}, slices.Collect(maps.Values(a.byNode))...) {
		if v.report != nil {
			if p, found := v.report.Others[id]; found {
				return p, true
			}
		}
	}
	return health.Problem{}, false
}

// troubled is never nil, so its JSON is never null.
func (a *answers) troubled() []TroubledPartition {
	type replica struct {
		TopicPartition
		node int32
	}
	reported := map[replica][]health.Kind{}
	for id, v := range a.byNode {
		if v.report == nil {
			continue
		}
		for _, problem := range v.report.Problems {
			for _, p := range problem.Partitions {
				at := replica{TopicPartition{p.Topic, p.Index}, id}
				reported[at] = append(reported[at], problem.Kind)
			}
		}
	}
	troubled := []TroubledPartition{}
	for _, p := range a.partitions {
		at := TopicPartition{p.Topic, p.Partition}
		if state := a.troubleOf(p, reported[replica{at, p.Leader}]); state != "" {
			troubled = append(troubled, TroubledPartition{at, state, p.Replicas, append([]int32{}, p.ISR...), a.moving[at]})
		}
	}
	return troubled
}

// troubleOf takes from the leader's report only what the metadata cannot show. A follower's
// trouble stops no client, and shows in the ISR.
func (a *answers) troubleOf(p kadm.PartitionDetail, reported []health.Kind) string {
	isMoving := a.moving[TopicPartition{p.Topic, p.Partition}]
	switch {
	case p.Leader < 0:
		return string(health.Leaderless)
	case slices.Contains(reported, health.OfflineReplicas):
		return string(health.OfflineReplicas)
	case !isMoving && len(p.ISR) < min(a.minISR[p.Topic], len(p.Replicas)): // a move's new replicas do not count yet
		return string(health.UnderMinISR)
	case slices.Contains(reported, health.Uncommitted):
		return string(health.Uncommitted)
	case isMoving:
		return moving
	case len(p.ISR) < len(p.Replicas):
		return underReplicated
	}
	return ""
}
