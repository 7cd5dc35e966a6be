package group

import (
	"cmp"
	"math"
	"slices"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/records"
)

// assignUniform gives the most even assignment that the subscriptions allow, and
// of those the one that takes the fewest partitions from their owners.
//
// A pool's partitions are alike but for who had them, so it is enough to decide
// how many each seat gets from each pool. That is a flow of least cost. It starts
// with everyone keeping what they had, and passes one partition at a time along
// the cheapest chain of seats, for as long as that evens the loads or, with the
// loads as even, gives an owner its partition back.
func assignUniform(seats []seat) []records.Assignment {
	b := newBalance(seats)
	// Dealt in one go, the last stocks would find their seats full, and leave long chains.
	const laps = 8
	for lap := range laps {
		for _, s := range b.stocks {
			b.deal(s, len(s.free)*(lap+1)/laps-len(s.free)*lap/laps)
		}
	}
	for b.improve() {
	}
	plan := make([]records.Assignment, len(seats))
	for _, s := range b.stocks {
		s.handOut(plan)
	}
	return sortEach(plan)
}

type balance struct {
	stocks []*stock
	loads  []int // by seat
}

// A stock is a pool's partitions, and a share for each of its seats.
type stock struct {
	shares []share
	free   []records.Partition
}

type share struct {
	seat  int
	had   []records.Partition
	count int
}

// give is what it costs in moves to take one from the share, and take to add one.
func (s *share) give() int64 { return cost(s.count <= len(s.had)) }
func (s *share) take() int64 { return -cost(s.count < len(s.had)) }

func cost(moves bool) int64 {
	if moves {
		return 1
	}
	return 0
}

func newBalance(seats []seat) *balance {
	pools, topics, poolOf := gather(seats)
	// Those with the fewest takers go first, which leaves less to improve.
	slices.SortStableFunc(pools, func(a, b *pool) int { return cmp.Compare(len(a.seats), len(b.seats)) })
	b, stockOf := &balance{loads: make([]int, len(seats))}, map[*pool]*stock{}
	for _, p := range pools {
		s := &stock{shares: make([]share, len(p.seats))}
		for rank, i := range p.seats {
			s.shares[rank].seat = i
		}
		b.stocks, stockOf[p] = append(b.stocks, s), s
	}
	owned := map[metadata.ID][]bool{}
	for _, topic := range topics {
		owned[topic.ID] = make([]bool, len(topic.Partitions))
	}
	for i, seat := range seats {
		for _, p := range seat.had {
			flags := owned[p.Topic]
			if p.Index < 0 || int(p.Index) >= len(flags) || flags[p.Index] {
				continue
			}
			if rank, subscribes := slices.BinarySearch(poolOf[p.Topic].seats, i); subscribes {
				share := &stockOf[poolOf[p.Topic]].shares[rank]
				share.had, flags[p.Index] = append(share.had, p), true
				share.count++
				b.loads[i]++
			}
		}
	}
	for _, topic := range topics {
		s := stockOf[poolOf[topic.ID]]
		for index, taken := range owned[topic.ID] {
			if !taken {
				s.free = append(s.free, records.Partition{Topic: topic.ID, Index: int32(index)})
			}
		}
	}
	return b
}

// deal counts some of a stock's free partitions out to the seats with the least.
func (b *balance) deal(s *stock, left int) {
	if left == 0 {
		return
	}
	byLoad := make([]*share, len(s.shares))
	for i := range s.shares {
		byLoad[i] = &s.shares[i]
	}
	slices.SortStableFunc(byLoad, func(x, y *share) int { return cmp.Compare(b.loads[x.seat], b.loads[y.seat]) })
	for left > 0 {
		level := b.loads[byLoad[0].seat]
		for _, share := range byLoad {
			if left == 0 || b.loads[share.seat] > level {
				break
			}
			share.count++
			b.loads[share.seat]++
			left--
		}
	}
}

// A link passes one partition between two shares of a stock, at a cost in moves.
type link struct {
	from, to *share
	cost     int64
}

func (l link) holds() bool { return l.from.count > 0 && l.from.give()+l.to.take() == l.cost }

// evenness outweighs any number of moves.
const evenness = 1 << 32

// improve finds the cheapest chain into each seat, by Bellman and Ford's method,
// and uses those that pay. It reports whether any did.
func (b *balance) improve() (improved bool) {
	distance, into := make([]int64, len(b.loads)), make([]link, len(b.loads))
	for i, load := range b.loads {
		distance[i] = -int64(load) * evenness
	}
	for again := true; again; {
		again = false
		for _, s := range b.stocks {
			giver, least := (*share)(nil), int64(math.MaxInt64)
			for i := range s.shares {
				if from := &s.shares[i]; from.count > 0 && distance[from.seat]+from.give() < least {
					giver, least = from, distance[from.seat]+from.give()
				}
			}
			for i := range s.shares {
				if to := &s.shares[i]; giver != nil && least+to.take() < distance[to.seat] {
					distance[to.seat], into[to.seat], again = least+to.take(), link{giver, to, giver.give() + to.take()}, true
				}
			}
		}
	}
	// The emptiest seats take first.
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

// pass uses the chain into a seat, if it is as it was found and still pays.
func (b *balance) pass(into []link, taker int) bool {
	giver, moves := taker, int64(0)
	for ; into[giver].from != nil; giver = into[giver].from.seat {
		if !into[giver].holds() {
			return false
		}
		moves += into[giver].cost
	}
	if int64(b.loads[taker]+1-b.loads[giver])*evenness+moves >= 0 {
		return false
	}
	for at := taker; at != giver; at = into[at].from.seat {
		into[at].from.count--
		into[at].to.count++
	}
	b.loads[giver]--
	b.loads[taker]++
	return true
}

// handOut turns the counts into partitions.
func (s *stock) handOut(plan []records.Assignment) {
	var short []*share
	for i := range s.shares {
		share := &s.shares[i]
		kept := min(share.count, len(share.had))
		plan[share.seat], s.free = append(plan[share.seat], share.had[:kept]...), append(s.free, share.had[kept:]...)
		if share.count -= kept; share.count > 0 {
			short = append(short, share)
		}
	}
	// One each in turn, so that no seat gets all of one topic.
	for len(short) > 0 {
		short = slices.DeleteFunc(short, func(share *share) bool {
			plan[share.seat], s.free = append(plan[share.seat], s.free[0]), s.free[1:]
			share.count--
			return share.count == 0
		})
	}
}
