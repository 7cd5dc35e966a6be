package main

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/examples/internal/demotest"
)

func TestRun(t *testing.T) {
	var out strings.Builder
	demotest.Must(t, run(demotest.Context(t), &out, demotest.Connect(t, brokertest.Start(t).Addr())))
	demotest.WantLines(t, out.String(), "partition 0: megacorp, 30 orders")
	if got := out.String(); strings.Count(got, "partition 0") != 1 || strings.Count(got, ", 5 orders") != 6 {
		t.Errorf("a small customer is split, or in partition 0:\n%s", got)
	}
}

func TestEqualKeysLandTogetherAndInOrder(t *testing.T) {
	const keys, producers = 50, 3
	for _, partitions := range []int{1, 2, 5} {
		t.Run(fmt.Sprint(partitions, " partitions"), func(t *testing.T) {
			ctx := demotest.Context(t)
			address := brokertest.Start(t, brokertest.Topic(topic, partitions)).Addr()
			for round := range producers {
				var records []*kgo.Record
				for key := range keys {
					records = append(records, kgo.KeyStringRecord(strconv.Itoa(key), strconv.Itoa(round)))
				}
				producer := demotest.Connect(t, address, kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(reserve("7")))
				demotest.Must(t, producer.ProduceSync(ctx, records...).FirstErr())
			}

			stored, err := demotest.Connect(t, address).Read(ctx, topic, kgo.ReadUncommitted())
			demotest.Must(t, err)
			seen, home, used := map[string]int{}, map[string]int32{}, map[int32]bool{}
			for _, r := range stored {
				key := string(r.Key)
				if seen[key] == 0 {
					home[key], used[r.Partition] = r.Partition, true
				}
				if r.Partition != home[key] || string(r.Value) != strconv.Itoa(seen[key]) {
					t.Errorf("key %s: value %s in partition %d, after %d in partition %d", key, r.Value, r.Partition, seen[key], home[key])
				}
				if partitions > 1 && (key == "7") != (r.Partition == 0) {
					t.Errorf("key %s is in partition %d", key, r.Partition)
				}
				seen[key]++
			}
			if len(stored) != keys*producers || len(used) != partitions {
				t.Errorf("%d records in %d partitions", len(stored), len(used))
			}
		})
	}
}
