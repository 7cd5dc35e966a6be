package admin

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"pgregory.net/rapid"

	_ "github.com/kauri/kauri/internal/testing/seeded"
)

func TestARebalanceIsEvenSpansRacksAndIsFinal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, racks := new(ClusterStatus), rapid.IntRange(1, 3).Draw(t, "racks")
		var ids []int32
		for id := range int32(racks * rapid.IntRange(1, 3).Draw(t, "nodes in each")) {
			s.Nodes, ids = append(s.Nodes, &NodeStatus{ID: id, Up: true, Rack: fmt.Sprint(int(id) % racks)}), append(ids, id)
		}
		factor := rapid.IntRange(1, min(3, len(ids))).Draw(t, "factor")
		for index := range rapid.Int32Range(1, 30).Draw(t, "partitions") {
			replicas := rapid.SliceOfNDistinct(rapid.SampledFrom(ids), 1, min(3, len(ids)), rapid.ID).Draw(t, "replicas")
			s.all = append(s.all, kadm.PartitionDetail{Topic: "t", Partition: index, Replicas: replicas})
		}
		plan := func() []Reassignment {
			moves, err := s.PlanRebalance(nil, factor)
			if err != nil {
				t.Fatal(err)
			}
			return moves
		}
		for _, move := range plan() {
			s.all[move.Partition].Replicas = move.To
		}
		loads := make([]int, len(ids))
		for _, p := range s.all {
			spanned := map[string]bool{}
			for _, id := range p.Replicas {
				loads[id]++
				spanned[s.Nodes[id].Rack] = true
			}
			if distinct := slices.Compact(slices.Sorted(slices.Values(p.Replicas))); len(distinct) != factor || len(spanned) != min(factor, racks) {
				t.Fatalf("%v is in the racks %v", p.Replicas, slices.Collect(maps.Keys(spanned)))
			}
		}
		if slack := min(racks, 2); slices.Max(loads)-slices.Min(loads) > slack {
			t.Fatalf("the nodes have %v replicas", loads)
		}
		if again := plan(); len(again) > 0 {
			t.Fatalf("a second plan moves %v", again)
		}
	})
}
