package quorum

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/kauri/kauri/internal/cluster/peer"
	"github.com/kauri/kauri/internal/store/manifest"
	_ "github.com/kauri/kauri/internal/testing/seeded"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type failer interface {
	Helper()
	Fatal(...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func text(t failer, m *Image) string {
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

			restored, err := decodeImage([]byte(before))
			must(t, err)
			data, err := encodeCommand(c)
			must(t, err)
			stored, err := decodeCommand(data)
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
			if leads[chosen[0]]++; len(ids) != replicas || len(used) != min(racks, replicas) {
				t.Fatalf("replicas %v", chosen)
			}
		}
		if slices.Max(slices.Collect(maps.Values(leads))) != 4 || slices.Max(slices.Collect(maps.Values(holds))) != 4*replicas {
			t.Fatalf("leaders %v, replicas %v", leads, holds)
		}
	})
}

func openNode(disk vfs.FS, fresh bool) (*Node, error) {
	config := Config{DataDir: "/data", FS: disk, Logger: slog.New(slog.DiscardHandler), DirectoryID: ID{1}, Port: peer.NewPort(nil, 0, ID{1}, nil), Session: time.Second}
	if !fresh {
		config.Cluster = ID{2}
	}
	return Open(context.Background(), config)
}

func TestASnapshotStandsInForTheLog(t *testing.T) {
	disk := vfs.NewMemory()
	n, err := openNode(disk, true)
	must(t, err)
	const commands = 1100
	for range commands {
		_, err := n.Propose(t.Context(), TakeProducerIDs{1})
		must(t, err)
	}
	must(t, n.raft.Snapshot().Error())
	if first, _ := n.log.FirstIndex(); first == 1 {
		t.Fatal("the log was not shortened")
	}
	disk = disk.Crash(0)
	must(t, n.Close())

	const path = "/data/" + DirName
	for name, harm := range map[string]func(manifest.Dir) error{
		"gone":    func(d manifest.Dir) error { return d.Remove(snapshotName) },
		"damaged": func(d manifest.Dir) error { return d.Replace(snapshotName, []byte("kauriimg and then rot")) },
	} {
		harmed := disk.Clone()
		must(t, harm(manifest.Dir{FS: harmed, Path: path}))
		if _, err := openNode(harmed, false); !errors.Is(err, partition.ErrCorrupt) {
			t.Errorf("%s: %v", name, err)
		}
	}

	n, err = openNode(disk, false)
	must(t, err)
	defer n.Close()
	if image, err := n.Propose(t.Context(), TakeProducerIDs{1}); err != nil || image.NextProducerID != commands+1 {
		t.Fatal(image, err)
	}
}

func TestClosingLeavesNoCommandUnanswered(t *testing.T) {
	command, err := encodeCommand(TakeProducerIDs{1})
	must(t, err)
	for range 20 {
		n, err := openNode(vfs.NewMemory(), true)
		must(t, err)
		// Holding the machine leaves committed commands queued before it.
		n.machine.mu.Lock()
		committed, answered := n.raft.LastIndex(), make(chan outcome)
		const commands = 4
		for range commands {
			go func() { answered <- n.apply(command) }()
			for committed++; n.raft.AppliedIndex() < committed; {
				time.Sleep(100 * time.Microsecond)
			}
		}
		time.AfterFunc(5*time.Millisecond, n.machine.mu.Unlock)
		must(t, n.Close())
		for range commands {
			select {
			case <-answered:
			case <-time.After(20 * time.Second):
				t.Fatal("a command still waits for a raft that has stopped")
			}
		}
	}
}

func TestACommandOfALaterReleaseHaltsTheNode(t *testing.T) {
	for _, data := range []string{`{"version":1,"kind":"later"}`, `{"version":2,"kind":"deleteTopic"}`, `{"version":1,"kind":"deleteTopic","command":{"more":1}}`} {
		var cause error
		m := machine{halt: func(err error) { cause = err }}
		m.image.Store(NewImage())
		m.Apply(&raft.Log{Index: 1, Data: []byte(data)})
		known, err := encodeCommand(TakeProducerIDs{1})
		must(t, err)
		if m.Apply(&raft.Log{Index: 2, Data: known}); !errors.Is(cause, manifest.ErrVersion) || m.image.Load().Index != 0 {
			t.Errorf("%s: %v", data, cause)
		}
	}
}
