package metadata

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/kauri/kauri/internal/testing/seeded"
)

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func text(t rapid.TB, m *Image) string {
	t.Helper()
	data, err := json.Marshal(m)
	must(t, err)
	return string(data)
}

func anyCommand(t *rapid.T) Command {
	id := ID{rapid.ByteRange(1, 6).Draw(t, "id")}
	count := rapid.Int32Range(0, 4).Draw(t, "count")
	values := rapid.SampledFrom([]map[string]string{nil, {"a": "1"}, {"a": "2"}})
	return rapid.SampledFrom([]Command{
		RegisterBroker{Broker: Broker{ID: count}, ClusterID: id},
		CreateTopic{Name: rapid.StringMatching(`[a._]{1,2}`).Draw(t, "name"), ID: id, Placement: Placement{Count: count, Replicas: 1 + int(id[0]%2), Limit: 9}},
		DeleteTopic{id}, AddPartitions{ID: id, Total: count, Limit: 9}, RaiseEpoch{id, count, int32(id[0])}, TakeProducerIDs{int64(count)},
		SetTopicSettings{id, values.Draw(t, "was"), values.Draw(t, "now")}, SetBrokerSettings{"", values.Draw(t, "was"), values.Draw(t, "now")},
	}).Draw(t, "command")
}

func TestImagesNeverChangeAndSurviveTheLogAndASnapshot(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		image := NewImage()
		t.Repeat(map[string]func(*rapid.T){"": func(*rapid.T) {}, "apply": func(t *rapid.T) {
			c, before := anyCommand(t), text(t, image)
			next, refusal := image.Apply(image.Index+1, c)

			restored, err := DecodeImage([]byte(before))
			must(t, err)
			data, err := EncodeCommand(c)
			must(t, err)
			stored, err := DecodeCommand(data)
			must(t, err)
			again, sameRefusal := restored.Apply(image.Index+1, stored)
			if text(t, image) != before || text(t, again) != text(t, next) || fmt.Sprint(refusal) != fmt.Sprint(sameRefusal) || next.partitions > 9 {
				t.Fatalf("%s\ngave %s\nand  %s", before, text(t, next), text(t, again))
			}
			image = next
		}})
	})
}

func TestReplicasAreSpreadEvenlyAndOverRacks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		racks, perRack := rapid.IntRange(1, 3).Draw(t, "racks"), rapid.IntRange(1, 3).Draw(t, "per rack")
		var brokers []Broker
		for i := range racks * perRack {
			brokers = append(brokers, Broker{ID: int32(i), Rack: fmt.Sprint(i / perRack)})
		}
		replicas := rapid.IntRange(1, len(brokers)).Draw(t, "replicas")
		leads, holds := map[int32]int{}, map[int32]int{}
		for _, chosen := range spread(brokers, 0, 4*len(brokers), replicas) {
			ids, used := map[int32]bool{}, map[string]bool{}
			for _, id := range chosen {
				ids[id], used[brokers[id].Rack] = true, true
				holds[id]++
			}
			leads[chosen[0]]++
			if len(ids) != replicas || len(used) != min(racks, replicas) {
				t.Fatalf("replicas %v", chosen)
			}
		}
		if slices.Max(slices.Collect(maps.Values(leads))) != 4 || slices.Max(slices.Collect(maps.Values(holds))) != 4*replicas {
			t.Fatalf("leaders %v, replicas %v", leads, holds)
		}
	})
}
