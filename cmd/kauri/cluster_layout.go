package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
)

const noNode = -1

// A relocation is one partition's part of a plan. The first replica is the preferred leader.
type relocation struct {
	place
	From []int32 `json:"from"`
	To   []int32 `json:"to"`
}

// A layout is a plan in the making.
type layout struct {
	nodes             []int32 // that may take replicas
	racks             map[int32]string
	plan              []relocation
	replicas, leaders tally
}

// A tally counts by node, for each topic and under "" for all.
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

// compare orders nodes by what they have of a topic, and then of all.
func (t tally) compare(topic string, a, b int32) int {
	return cmp.Or(t[holding{topic, a}]-t[holding{topic, b}], t[holding{"", a}]-t[holding{"", b}])
}

// evens reports whether passing one on makes the topic more even, or else the whole.
func (t tally) evens(topic string, from, to int32) bool {
	return cmp.Or(t[holding{topic, from}]-t[holding{topic, to}]-1, t[holding{"", from}]-t[holding{"", to}]-1) > 0
}

// newLayout plans the partitions that movable picks, without the node that leaves.
func newLayout(s *clusterStatus, leaving int32, movable func(kadm.PartitionDetail) bool) (*layout, error) {
	l := &layout{racks: map[int32]string{}, replicas: tally{}, leaders: tally{}}
	for _, n := range s.Nodes {
		if l.racks[n.ID] = n.Rack; n.Up && n.ID != leaving {
			l.nodes = append(l.nodes, n.ID)
		} else if n.ID != leaving && n.Replicas > 0 {
			return nil, fmt.Errorf("node %d is down, and a move ends only when every replica is in sync; start it, or drain it first", n.ID)
		}
	}
	for _, t := range s.Troubled {
		if t.State == "moving" {
			return nil, errors.New("earlier moves have not ended; see 'kauri cluster status'")
		}
		if len(t.ISR) == 0 && slices.Contains(t.Replicas, leaving) {
			return nil, fmt.Errorf("%s-%d has no leader to copy from; start node %d", t.Topic, t.Partition, leaving)
		}
	}
	for _, p := range s.all {
		for _, id := range p.Replicas {
			l.replicas.add(p.Topic, id, 1)
		}
		if l.leaders.add(p.Topic, p.Replicas[0], 1); movable(p) {
			kept := slices.DeleteFunc(slices.Clone(p.Replicas), func(id int32) bool { return id == leaving })
			l.plan = append(l.plan, relocation{place{p.Topic, p.Partition}, p.Replicas, kept})
		}
	}
	return l, nil
}

// crowding counts the replicas, but for one that would go, in a node's rack.
func (l *layout) crowding(p *relocation, node, but int32) (count int) {
	for _, id := range p.To {
		if id != but && l.racks[id] == l.racks[node] {
			count++
		}
	}
	return count
}

// best returns the node that should next get a replica.
func (l *layout) best(p *relocation, instead int32) int32 {
	best := int32(noNode)
	for _, id := range l.nodes {
		if !slices.Contains(p.To, id) &&
			(best == noNode || cmp.Or(l.crowding(p, id, instead)-l.crowding(p, best, instead), l.replicas.compare(p.Topic, id, best)) < 0) {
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
			return fmt.Errorf("%s-%d needs %d nodes, and %d can take replicas; add one, or lower --replication-factor", p.Topic, p.Partition, want, len(l.nodes))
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

// even moves replicas for as long as that spreads a partition over more racks or,
// over as many, evens the nodes. Then it evens the leaders, which copies nothing.
func (l *layout) even() {
	l.repeat(func(p *relocation, i int) bool {
		from := p.To[i]
		to := l.best(p, from)
		if to == noNode {
			return false
		}
		if gain := l.crowding(p, from, from) - l.crowding(p, to, from); gain < 0 || gain == 0 && !l.replicas.evens(p.Topic, from, to) {
			return false
		}
		if l.replicas.pass(p.Topic, from, to); i == 0 {
			l.leaders.pass(p.Topic, from, to)
		}
		p.To[i] = to
		return true
	})
	l.repeat(func(p *relocation, i int) bool {
		if !l.leaders.evens(p.Topic, p.To[0], p.To[i]) {
			return false
		}
		l.leaders.pass(p.Topic, p.To[0], p.To[i])
		p.To[0], p.To[i] = p.To[i], p.To[0]
		return true
	})
}

func (l *layout) repeat(improve func(p *relocation, replica int) bool) {
	for again := true; again; {
		again = false
		for i := range l.plan {
			for replica := range l.plan[i].To {
				again = improve(&l.plan[i], replica) || again
			}
		}
	}
}

func (l *layout) changes() []relocation {
	return slices.DeleteFunc(l.plan, func(p relocation) bool { return slices.Equal(p.From, p.To) })
}
