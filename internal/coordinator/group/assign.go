package group

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/records"
)

// An assignee is a member as an assignor sees it. Assignors know each by its index.
type assignee struct {
	*subscription                    // resolved
	previous      records.Assignment // its last target
}

// An assignor gives each partition of the subscribed topics to one member that subscribes
// to it. It returns a target for each assignee, in their order.
type assignor func(assignees []assignee) []records.Assignment

var assignors = map[string]assignor{"uniform": assignUniform, "range": assignRange, "roundrobin": assignRoundRobin}

// A pool is a set of topics that have the same subscribers.
type pool struct {
	topics    []*metadata.Topic
	assignees []int // the subscribers' indexes, in rising order
}

// poolTopics divides the subscribed topics into pools, and also returns them sorted by
// name. Most groups have one pool.
func poolTopics(assignees []assignee) (pools []*pool, topics []*metadata.Topic, poolOf map[metadata.ID]*pool) {
	var distinct []*subscription
	assigneesOf := map[*subscription][]int{}
	for i, s := range assignees {
		if assigneesOf[s.subscription] == nil {
			distinct = append(distinct, s.subscription)
		}
		assigneesOf[s.subscription] = append(assigneesOf[s.subscription], i)
	}
	// A topic's key lists the distinct subscriptions that include it, four bytes for each.
	keyOf := map[*metadata.Topic][]byte{}
	for i, s := range distinct {
		for _, topic := range s.topics {
			keyOf[topic] = binary.BigEndian.AppendUint32(keyOf[topic], uint32(i))
		}
	}
	topics, poolOf = slices.SortedFunc(maps.Keys(keyOf), byName), map[metadata.ID]*pool{}
	byKey := map[string]*pool{}
	for _, topic := range topics {
		p := byKey[string(keyOf[topic])]
		if p == nil {
			p = new(pool)
			for number := range slices.Chunk(keyOf[topic], 4) {
				p.assignees = append(p.assignees, assigneesOf[distinct[binary.BigEndian.Uint32(number)]]...)
			}
			slices.Sort(p.assignees)
			byKey[string(keyOf[topic])], pools = p, append(pools, p)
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

// assignRange gives each subscriber a consecutive range of each topic. Topics with the same
// partition count and subscribers are thus co-partitioned, as joins need.
func assignRange(assignees []assignee) []records.Assignment {
	plan := make([]records.Assignment, len(assignees))
	_, topics, poolOf := poolTopics(assignees)
	for _, topic := range topics {
		subscribers, total, next := poolOf[topic.ID].assignees, topic.Partitions.Len(), 0
		for rank, i := range subscribers[:min(total, len(subscribers))] {
			count := total / len(subscribers)
			if rank < total%len(subscribers) {
				count++
			}
			for ; count > 0; count, next = count-1, next+1 {
				plan[i] = append(plan[i], records.TopicIDPartition{Topic: topic.ID, Index: int32(next)})
			}
		}
	}
	return sortEach(plan)
}

// assignRoundRobin deals all partitions to the members in turn, and skips a member that
// does not subscribe to the topic.
func assignRoundRobin(assignees []assignee) []records.Assignment {
	plan, turn := make([]records.Assignment, len(assignees)), 0
	_, topics, poolOf := poolTopics(assignees)
	for _, topic := range topics {
		subscribers := poolOf[topic.ID].assignees
		rank, _ := slices.BinarySearch(subscribers, turn)
		for index := range topic.Partitions.Len() {
			i := subscribers[(rank+index)%len(subscribers)]
			plan[i], turn = append(plan[i], records.TopicIDPartition{Topic: topic.ID, Index: int32(index)}), i+1
		}
	}
	return sortEach(plan)
}
