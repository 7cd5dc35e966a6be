package admin

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kauri/kauri/internal/health"
)

func TestOnlyALeaderMakesAPartitionOfflineAndInternalTopicsComeLast(t *testing.T) {
	offline := health.Problem{Kind: health.OfflineReplicas, Partitions: []health.Partition{{Topic: "t", Index: 0}, {Topic: "t", Index: 1}}}
	all := []int32{1, 2, 3}
	a := answers{
		byNode: map[int32]view{3: {report: &health.Report{Node: 3, Problems: []health.Problem{offline}}}},
		partitions: []kadm.PartitionDetail{
			{Topic: "__consumer_offsets", Leader: 1, Replicas: all, ISR: all[:1]},
			{Topic: "t", Partition: 0, Leader: 1, Replicas: all, ISR: all[:2]},
			{Topic: "t", Partition: 1, Leader: 3, Replicas: all, ISR: all},
		},
	}
	var got []string
	for _, p := range slices.SortedStableFunc(slices.Values(a.troubled()), WorstFirst) {
		got = append(got, fmt.Sprintf("%s-%d %s", p.Topic, p.Partition, p.State))
	}
	if want := []string{"t-1 offline", "t-0 under-replicated", "__consumer_offsets-0 under-replicated"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
