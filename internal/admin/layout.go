package admin

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
)

// A plan to move replicas is made greedily, from a [ClusterStatus] alone:
//
//  1. newLayout counts each node's replicas and preferred leaders, and takes the node that is
//     being drained out of its partitions.
//  2. fill drops or adds replicas until each partition has its replication factor. A new
//     replica goes to the rack that has fewest of the partition, and there to the emptiest node.
//  3. For a rebalance, even moves replicas and swaps leaders until no single step helps.
//
// Load is compared first within a topic and then over all topics, so that each topic is spread by
// itself. A plan that has been carried out is final: planning again moves nothing.

const noNode = -1

// A Reassignment is the change to one partition's replicas. The first is the preferred leader.
type Reassignment struct {
	TopicPartition
	From []int32 `json:"from"`
	To   []int32 `json:"to"`
}

// PlanRebalance spreads the replicas and preferred leaders of some topics, or for none of all,
// evenly over the nodes and racks. A replication factor of 0 keeps each partition's own.
func (s *ClusterStatus) PlanRebalance(topics []string, factor int) ([]Reassignment, error) {
	l, err := newLayout(s, noNode, factor, func(p kadm.PartitionDetail) bool { return len(topics) == 0 || slices.Contains(topics, p.Topic) })
	if err != nil {
		return nil, err
	}
	l.even()
	return l.changes(), nil
}

// PlanDrain moves every replica off a node. A replication factor above 0 is the most replicas
// that those partitions keep.
func (s *ClusterStatus) PlanDrain(node int32, factor int) ([]Reassignment, error) {
	if !slices.ContainsFunc(s.Nodes, func(n *NodeStatus) bool { return n.ID == node }) {
		return nil, fmt.Errorf("there is no node %d; see 'kauri cluster status'", node)
	}
	l, err := newLayout(s, node, factor, func(p kadm.PartitionDetail) bool { return slices.Contains(p.Replicas, node) })
	if err != nil {
		return nil, err
	}
	return l.changes(), nil
}

// A layout is a plan in the making.
type layout struct {
	nodes             []int32 // that may take replicas
	racks             map[int32]string
	plan              []Reassignment
	replicas, leaders tally
}

// A tally counts replicas or leaders by node: for each topic, and under "" for all topics.
type tally map[holding]int

type holding struct {
	topic string
	node  int32
}

func (t tally) add(topic string, node int32, count int) {
	t[holding{topic, node}] += count
	t[holding{"", node}] += count
}

func (t tally) pass(topic string, from, to int32) {
	t.add(topic, from, -1)
	t.add(topic, to, 1)
}

// compare orders nodes by their count for a topic, and then by their count for all topics.
func (t tally) compare(topic string, a, b int32) int {
	return cmp.Or(t[holding{topic, a}]-t[holding{topic, b}], t[holding{"", a}]-t[holding{"", b}])
}

// evens reports whether moving one count between two nodes makes the topic more even, or leaves
// the topic as even and makes the whole cluster more so.
func (t tally) evens(topic string, from, to int32) bool {
	return cmp.Or(t[holding{topic, from}]-t[holding{topic, to}]-1, t[holding{"", from}]-t[holding{"", to}]-1) > 0
}

// newLayout does steps 1 and 2 for the partitions that movable picks.
func newLayout(s *ClusterStatus, leaving int32, factor int, movable func(kadm.PartitionDetail) bool) (*layout, error) {
	if s.Stale {
		return nil, errors.New("no controller confirms where the replicas are; see 'kauri cluster status'")
	}
	l := &layout{racks: map[int32]string{}, replicas: tally{}, leaders: tally{}}
	for _, n := range s.Nodes {
		l.racks[n.ID] = n.Rack
		if n.Up && n.ID != leaving {
			l.nodes = append(l.nodes, n.ID)
		} else if n.ID != leaving && n.Replicas > 0 {
			return nil, fmt.Errorf("node %d is down, and a move ends only when every replica is in sync; start it, or drain it first", n.ID)
		}
	}
	for _, t := range s.Troubled {
		if t.moving {
			return nil, errors.New("earlier moves have not ended; see 'kauri cluster status'")
		}
		if len(t.ISR) == 0 && slices.Contains(t.Replicas, leaving) {
			return nil, fmt.Errorf("%s has no leader to copy from; start node %d", t.TopicPartition, leaving)
		}
	}
	for _, p := range s.all {
		for _, id := range p.Replicas {
			l.replicas.add(p.Topic, id, 1)
		}
		l.leaders.add(p.Topic, p.Replicas[0], 1)
		if movable(p) {
			kept := slices.DeleteFunc(slices.Clone(p.Replicas), func(id int32) bool { return id == leaving })
			l.plan = append(l.plan, Reassignment{TopicPartition{p.Topic, p.Partition}, p.Replicas, kept})
		}
	}
	return l, l.fill(factor)
}

// crowding counts the partition's replicas in a node's rack, except one that is about to move.
func (l *layout) crowding(p *Reassignment, node, except int32) (count int) {
	for _, id := range p.To {
		if id != except && l.racks[id] == l.racks[node] {
			count++
		}
	}
	return count
}

// best returns the node that should take a replica from the node leaving, or noNode if every node
// has one already.
func (l *layout) best(p *Reassignment, leaving int32) int32 {
	best := int32(noNode)
	for _, id := range l.nodes {
		if !slices.Contains(p.To, id) &&
			(best == noNode || cmp.Or(l.crowding(p, id, leaving)-l.crowding(p, best, leaving), l.replicas.compare(p.Topic, id, best)) < 0) {
			best = id
		}
	}
	return best
}

// fill gives each partition factor replicas, or for 0 as many as it had.
func (l *layout) fill(factor int) error {
	for i := range l.plan {
		p := &l.plan[i]
		want := cmp.Or(factor, len(p.From))
		if len(p.To) < len(p.From) { // a drain adds no replicas
			want = min(want, len(p.From))
		}
		if want > len(l.nodes) {
			return fmt.Errorf("%s needs %d nodes, and %d can take replicas; add one, or lower --replication-factor", p.TopicPartition, want, len(l.nodes))
		}
		for ; len(p.To) > want; p.To = p.To[:len(p.To)-1] {
			l.replicas.add(p.Topic, p.To[len(p.To)-1], -1)
		}
		for len(p.To) < want {
			p.To = append(p.To, l.best(p, noNode))
			l.replicas.add(p.Topic, p.To[len(p.To)-1], 1)
		}
		l.leaders.pass(p.Topic, p.From[0], p.To[0])
	}
	return nil
}

// even moves replicas for as long as a move spreads a partition over more racks, or keeps as many
// racks and evens the nodes' load. Then it evens the preferred leaders by reordering replicas,
// which copies no data.
func (l *layout) even() {
	l.repeat(func(p *Reassignment, i int) bool {
		from := p.To[i]
		to := l.best(p, from)
		if to == noNode {
			return false
		}
		if gain := l.crowding(p, from, from) - l.crowding(p, to, from); gain < 0 || gain == 0 && !l.replicas.evens(p.Topic, from, to) {
			return false
		}
		l.replicas.pass(p.Topic, from, to)
		if i == 0 {
			l.leaders.pass(p.Topic, from, to)
		}
		p.To[i] = to
		return true
	})
	l.repeat(func(p *Reassignment, i int) bool {
		if !l.leaders.evens(p.Topic, p.To[0], p.To[i]) {
			return false
		}
		l.leaders.pass(p.Topic, p.To[0], p.To[i])
		p.To[0], p.To[i] = p.To[i], p.To[0]
		return true
	})
}

// repeat offers every replica to improve, until a whole pass changes nothing.
func (l *layout) repeat(improve func(p *Reassignment, replica int) bool) {
	for again := true; again; {
		again = false
		for i := range l.plan {
			for replica := range l.plan[i].To {
				again = improve(&l.plan[i], replica) || again
			}
		}
	}
}

func (l *layout) changes() []Reassignment {
	return slices.DeleteFunc(l.plan, func(p Reassignment) bool { return slices.Equal(p.From, p.To) })
}
