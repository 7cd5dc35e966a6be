package coordinator

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

type stateless struct{}

func (stateless) Apply(*record.Record, int64) error { return nil }
func (stateless) EndTransaction(int64, bool)        {}
func (stateless) Loaded(time.Time)                  {}
func (stateless) Deadline() time.Time               { return time.Time{} }
func (stateless) Tick(time.Time)                    {}

func TestNothingIsAnsweredOnceTheReplicaFollowsAnother(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	image := metadata.NewImage()
	commit := func(command metadata.Command) {
		var err error
		image, err = image.Apply(image.Index+1, command)
		must(err)
	}
	running := func(id int32) metadata.Incarnation {
		return metadata.Incarnation{ID: id, Epoch: image.Brokers[id].Epoch}
	}
	for id := range int32(2) {
		commit(metadata.RegisterBroker{Broker: metadata.Broker{ID: id, Directory: metadata.NewID()}, ClusterID: metadata.ID{9}})
		commit(metadata.Unfence{Incarnation: running(id)})
	}
	ref := metadata.Ref{Topic: metadata.ID{1}}
	commit(metadata.CreateTopic{Name: "t", ID: ref.Topic, Placement: metadata.Placement{Assignment: [][]int32{{0, 1}}, MinISR: 1, Limit: 1}})

	data, err := datadir.Open("/data", 0, partition.SetOptions{FS: vfs.NewMemory()})
	must(err)
	defer data.Close()
	broker, _, err := settings.ResolveBroker(nil)
	must(err)
	logger := slog.New(slog.DiscardHandler)
	replicas := replica.NewManager(replica.Config{
		Data: data, Logger: logger, Self: running(0), Broker: &broker,
		MayDelete: func() bool { return true }, IsCurrent: func() bool { return true },
		TopicSettings: func(*metadata.Image, *metadata.Topic) (settings.Topic, error) {
			return settings.ResolveTopic(nil, nil)
		},
		Dial: func(context.Context, metadata.Broker) (*wire.Client, error) { return nil, errors.ErrUnsupported },
	})
	defer replicas.Close()
	replicas.Apply(image)

	built := make(chan struct{}, 2)
	c := New(logger, func(Lease) stateless {
		built <- struct{}{}
		return stateless{}
	})
	defer c.Close()
	c.Lead(1, map[int32]Led{0: {replicas.Replica(ref.Topic, 0), image.Partition(ref).LeaderEpoch}})
	<-built
	c.shards[0].cancel() // as a lost record does, after which a second machine takes over
	<-built
	<-c.shards[0].loaded
	read := func() error { return Try(t.Context(), c, 0, func(stateless, time.Time) error { return nil }) }
	must(read())

	commit(metadata.Fence{Incarnation: running(0)})
	replicas.Apply(image)
	if err := read(); !errors.Is(err, kerr.NotCoordinator) {
		t.Fatalf("before the coordinator is told, a read gave %v", err)
	}
}
