package metadata

import (
	"maps"
	"slices"
)

// spread returns the replicas of count new partitions. Leaders go round the ring of brokers,
// starting at position turn. A partition's replicas lie in as many racks as they can. Each lap
// pairs the leaders with other followers, so that a failed broker's load falls on all the rest.
func spread(brokers []Broker, turn, count, replicas int) [][]int32 {
	ring, racks := interleaveRacks(brokers)
	plan := make([][]int32, count)
	for i := range plan {
		leader, lap := (turn+i)%len(ring), (turn+i)/len(ring)
		chosen, used := []int32{ring[leader].ID}, map[string]bool{ring[leader].Rack: true}
		for step := lap; len(chosen) < replicas; step++ {
			b := ring[(leader+1+step%(len(ring)-1))%len(ring)]
			if !slices.Contains(chosen, b.ID) && (!used[b.Rack] || len(used) == racks) {
				chosen, used[b.Rack] = append(chosen, b.ID), true
			}
		}
		plan[i] = chosen
	}
	return plan
}

// interleaveRacks orders brokers so that neighbours are in different racks.
func interleaveRacks(brokers []Broker) (ring []Broker, racks int) {
	byRack := map[string][]Broker{}
	for _, b := range brokers {
		byRack[b.Rack] = append(byRack[b.Rack], b)
	}
	for row := 0; len(ring) < len(brokers); row++ {
		for _, rack := range slices.Sorted(maps.Keys(byRack)) {
			if row < len(byRack[rack]) {
				ring = append(ring, byRack[rack][row])
			}
		}
	}
	return ring, len(byRack)
}
