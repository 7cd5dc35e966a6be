package broker_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/testing/slow"
)

func TestATopicsLifeAllocatesNoMoreBesideManyOthers(t *testing.T) {
	slow.Test(t)
	r := startRig(t)
	life := func() {
		r.create("brief", 1)
		r.set("brief", "retention.ms=-1")
		r.metadata("brief")
		wantCode(t, "the deletion", r.deleteTopic("brief"), nil)
	}
	alone := testing.AllocsPerRun(20, life)
	r.create("wide", 1000)
	for i := range 1000 {
		r.create(fmt.Sprint("other.", i), 1)
	}
	if beside := testing.AllocsPerRun(20, life); beside > 1.25*alone {
		t.Fatalf("%v allocations alone, and %v beside the others", alone, beside)
	}
}

func TestAConsumersRequestsMayNameFiftyThousandTopics(t *testing.T) {
	slow.Test(t)
	const topics = 50_000
	r := startRig(t)
	describe, fetch := &kmsg.MetadataRequest{Version: 12}, &kmsg.OffsetFetchRequest{Version: 7, Group: "g"}
	commit := &kmsg.OffsetCommitRequest{Version: 8, Group: "g", Generation: -1}
	for i := range topics {
		name := fmt.Sprintf("tenant-%06d.orders.created", i)
		describe.Topics = append(describe.Topics, kmsg.MetadataRequestTopic{Topic: &name})
		fetch.Topics = append(fetch.Topics, kmsg.OffsetFetchRequestTopic{Topic: name, Partitions: []int32{0}})
		commit.Topics = append(commit.Topics, kmsg.OffsetCommitRequestTopic{
			Topic: name, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Metadata: new(strings.Repeat("m", 50))}},
		})
	}
	ask[kmsg.Response](r.client, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
	same(t, "the topics described", len(ask[*kmsg.MetadataResponse](r.client, describe).Topics), topics)
	same(t, "the commits answered", len(ask[*kmsg.OffsetCommitResponse](r.client, commit).Topics), topics)
	same(t, "the offsets fetched", len(ask[*kmsg.OffsetFetchResponse](r.client, fetch).Topics), topics)
}
