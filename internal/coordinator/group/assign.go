package group

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/records"
)

// A seat is a member as an assignor sees it.
type seat struct {
	*subscription // resolved
	had           records.Assignment
}

// An assignor gives each partition of the seats' topics to one that subscribes to it.
type assignor func(seats []seat) []records.Assignment

var assignors = map[string]assignor{"uniform": assignUniform, "range": assignRange, "roundrobin": assignRoundRobin}

// A pool is topics that have the same subscribers.
type pool struct {
	topics []*metadata.Topic
	seats  []int // rising
}

// gather divides the topics into pools. Most groups have one.
func gather(seats []seat) (pools []*pool, topics []*metadata.Topic, poolOf map[metadata.ID]*pool) {
	var kinds []*subscription
	seatsOf := map[*subscription][]int{}
	for i, s := range seats {
		if seatsOf[s.subscription] == nil {
			kinds = append(kinds, s.subscription)
		}
		seatsOf[s.subscription] = append(seatsOf[s.subscription], i)
	}
	kindsOf := map[*metadata.Topic][]byte{}
	for i, kind := range kinds {
		for _, topic := range kind.topics {
			kindsOf[topic] = binary.BigEndian.AppendUint32(kindsOf[topic], uint32(i))
		}
	}
	topics, poolOf = slices.SortedFunc(maps.Keys(kindsOf), byName), map[metadata.ID]*pool{}
	byKinds := map[string]*pool{}
	for _, topic := range topics {
		p := byKinds[string(kindsOf[topic])]
		if p == nil {
			p = new(pool)
			for kind := range slices.Chunk(kindsOf[topic], 4) {
				p.seats = append(p.seats, seatsOf[kinds[binary.BigEndian.Uint32(kind)]]...)
			}
			slices.Sort(p.seats)
			byKinds[string(kindsOf[topic])], pools = p, append(pools, p)
		}
		p.topics, poolOf[topic.ID] = append(p.topics, topic), p
	}
	return pools, topics, poolOf
}

func sortEach(plan []records.Assignment) []records.Assignment {
	for _, a := range plan {
		records.Sorted(a)
	}
	return plan
}

// assignRange cuts each topic into runs, so that topics of one size line up.
func assignRange(seats []seat) []records.Assignment {
	plan := make([]records.Assignment, len(seats))
	_, topics, poolOf := gather(seats)
	for _, topic := range topics {
		subscribers, total, next := poolOf[topic.ID].seats, len(topic.Partitions), 0
		for rank, i := range subscribers[:min(total, len(subscribers))] {
			count := total / len(subscribers)
			if rank < total%len(subscribers) {
				count++
			}
			for ; count > 0; count, next = count-1, next+1 {
				plan[i] = append(plan[i], records.Partition{Topic: topic.ID, Index: int32(next)})
			}
		}
	}
	return sortEach(plan)
}

// assignRoundRobin deals all partitions round the table, past those who do not want them.
func assignRoundRobin(seats []seat) []records.Assignment {
	plan, turn := make([]records.Assignment, len(seats)), 0
	_, topics, poolOf := gather(seats)
	for _, topic := range topics {
		subscribers := poolOf[topic.ID].seats
		rank, _ := slices.BinarySearch(subscribers, turn)
		for index := range topic.Partitions {
			i := subscribers[(rank+index)%len(subscribers)]
			plan[i], turn = append(plan[i], records.Partition{Topic: topic.ID, Index: int32(index)}), i+1
		}
	}
	return sortEach(plan)
}
