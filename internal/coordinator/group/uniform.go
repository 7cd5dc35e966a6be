package group

import (
	"cmp"
	"math"
	"slices"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/records"
)

// assignUniform gives the most even assignment that the subscriptions allow, and among
// those the one that moves the fewest partitions away from their previous owners.
//
// The partitions of a pool differ only in who had them. So it is enough to decide how many
// each member gets from each pool, which is a minimum-cost flow problem:
//
//  1. newBalance lets every member keep what it had and still subscribes to.
//  2. deal counts the other partitions out to the subscribers with the least load.
//  3. improve looks for chains of members, in which each passes one partition to the next.
//     Only the loads at the two ends change. A chain is used if it evens the loads or,
//     leaving them as even, saves a move. When none is left, the counts are optimal.
//  4. handOut turns the counts into partitions.
func assignUniform(assignees []assignee) []records.Assignment {
	b := newBalance(assignees)
	// If each stock were dealt in one go, the last ones would find their subscribers
	// already loaded, and leave long chains for improve.
	const laps = 8
	for lap := range laps {
		for _, s := range b.stocks {
			b.deal(s, len(s.free)*(lap+1)/laps-len(s.free)*lap/laps)
		}
	}
	for b.improve() {
	}
	plan := make([]records.Assignment, len(assignees))
	for _, s := range b.stocks {
		s.handOut(plan)
	}
	return sortEach(plan)
}

type balance struct {
	stocks []*stock
	loads  []int // how many partitions each assignee gets
}

// A stock is a pool's partitions, with a share for each of the pool's subscribers.
type stock struct {
	shares []share
	free   []records.TopicIDPartition // that have no previous owner among the subscribers
}

// A share is how many of a stock's partitions one assignee gets, and which it had before.
type share struct {
	assignee int
	previous []records.TopicIDPartition
	count    int
}

// give and take return the change in the number of moves if the share loses or gains one
// partition. A share that falls below what it had costs a move; one that regains it saves one.
func (s *share) give() int64 { return cost(s.count <= len(s.previous)) }
func (s *share) take() int64 { return -cost(s.count < len(s.previous)) }

func cost(moves bool) int64 {
	if moves {
		return 1
	}
	return 0
}

func newBalance(assignees []assignee) *balance {
	pools, topics, poolOf := poolTopics(assignees)
	// Pools with the fewest subscribers are dealt first, which leaves less to improve.
	slices.SortStableFunc(pools, func(a, b *pool) int { return cmp.Compare(len(a.assignees), len(b.assignees)) })
	b, stockOf := &balance{loads: make([]int, len(assignees))}, map[*pool]*stock{}
	for _, p := range pools {
		s := &stock{shares: make([]share, len(p.assignees))}
		for rank, i := range p.assignees {
			s.shares[rank].assignee = i
		}
		b.stocks, stockOf[p] = append(b.stocks, s), s
	}
	owned := map[metadata.ID][]bool{}
	for _, topic := range topics {
		owned[topic.ID] = make([]bool, topic.Partitions.Len())
	}
	for i, assignee := range assignees {
		for _, p := range assignee.previous {
			flags := owned[p.Topic]
			if p.Index < 0 || int(p.Index) >= len(flags) || flags[p.Index] {
				continue
			}
			if rank, subscribes := slices.BinarySearch(poolOf[p.Topic].assignees, i); subscribes {
				share := &stockOf[poolOf[p.Topic]].shares[rank]
				share.previous, flags[p.Index] = append(share.previous, p), true
				share.count++
				b.loads[i]++
			}
		}
	}
	for _, topic := range topics {
		s := stockOf[poolOf[topic.ID]]
		for index, taken := range owned[topic.ID] {
			if !taken {
				s.free = append(s.free, records.TopicIDPartition{Topic: topic.ID, Index: int32(index)})
			}
		}
	}
	return b
}

// deal counts some of a stock's free partitions out to the assignees with the least load.
func (b *balance) deal(s *stock, left int) {
	if left == 0 {
		return
	}
	byLoad := make([]*share, len(s.shares))
	for i := range s.shares {
		byLoad[i] = &s.shares[i]
	}
	slices.SortStableFunc(byLoad, func(x, y *share) int { return cmp.Compare(b.loads[x.assignee], b.loads[y.assignee]) })
	for left > 0 {
		level := b.loads[byLoad[0].assignee]
		for _, share := range byLoad {
			if left == 0 || b.loads[share.assignee] > level {
				break
			}
			share.count++
			b.loads[share.assignee]++
			left--
		}
	}
}

// A link passes one partition between two shares of a stock, at a cost in moves.
type link struct {
	from, to *share
	cost     int64
}

// holds reports whether the link still has its cost, after other chains have been used.
func (l link) holds() bool { return l.from.count > 0 && l.from.give()+l.to.take() == l.cost }

// evenness is the weight of one unit of load, which outweighs any number of moves.
const evenness = 1 << 32

// improve finds the cheapest chain that ends at each assignee, by Bellman-Ford, and uses
// the chains that lower the total cost. It reports whether there were any.
func (b *balance) improve() (improved bool) {
	distance, into := make([]int64, len(b.loads)), make([]link, len(b.loads))
	for i, load := range b.loads { // a chain gains more, the more loaded its first giver is
		distance[i] = -int64(load) * evenness
	}
	for again := true; again; {
		again = false
		for _, s := range b.stocks {
			giver, least := (*share)(nil), int64(math.MaxInt64)
			for i := range s.shares {
				if from := &s.shares[i]; from.count > 0 && distance[from.assignee]+from.give() < least {
					giver, least = from, distance[from.assignee]+from.give()
				}
			}
			for i := range s.shares {
				if to := &s.shares[i]; giver != nil && least+to.take() < distance[to.assignee] {
					distance[to.assignee], into[to.assignee], again = least+to.take(), link{giver, to, giver.give() + to.take()}, true
				}
			}
		}
	}
	// The emptiest assignees take first.
	takers := make([]int, 0, len(b.loads))
	for i := range b.loads {
		if distance[i]+int64(b.loads[i]+1)*evenness < 0 {
			takers = append(takers, i)
		}
	}
	slices.SortStableFunc(takers, func(x, y int) int { return cmp.Compare(b.loads[x], b.loads[y]) })
	for more := true; more; improved = improved || more {
		takers = slices.DeleteFunc(takers, func(i int) bool { return !b.pass(into, i) })
		more = len(takers) > 0
	}
	return improved
}

// pass moves one partition along the chain that ends at taker, if all its links hold and
// it still lowers the total cost.
func (b *balance) pass(into []link, taker int) bool {
	giver, moves := taker, int64(0)
	for ; into[giver].from != nil; giver = into[giver].from.assignee {
		if !into[giver].holds() {
			return false
		}
		moves += into[giver].cost
	}
	if int64(b.loads[taker]+1-b.loads[giver])*evenness+moves >= 0 {
		return false
	}
	for at := taker; at != giver; at = into[at].from.assignee {
		into[at].from.count--
		into[at].to.count++
	}
	b.loads[giver]--
	b.loads[taker]++
	return true
}

// handOut turns the counts into partitions. Each assignee keeps as many of its own as it can.
func (s *stock) handOut(plan []records.Assignment) {
	var short []*share
	for i := range s.shares {
		share := &s.shares[i]
		kept := min(share.count, len(share.previous))
		plan[share.assignee], s.free = append(plan[share.assignee], share.previous[:kept]...), append(s.free, share.previous[kept:]...)
		share.count -= kept
		if share.count > 0 {
			short = append(short, share)
		}
	}
	// One each in turn, so that no assignee gets all of one topic.
	for len(short) > 0 {
		short = slices.DeleteFunc(short, func(share *share) bool {
			plan[share.assignee], s.free = append(plan[share.assignee], s.free[0]), s.free[1:]
			share.count--
			return share.count == 0
		})
	}
}
