package coordinator

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/controller"
	"github.com/kauri/kauri/internal/replication"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/wire"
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
	image := controller.NewImage()
	commit := func(command controller.Command) {
		var err error
		image, err = image.Apply(image.Index+1, command)
		must(err)
	}
	running := func(id int32) controller.Incarnation {
		return controller.Incarnation{ID: id, Epoch: image.Brokers[id].Epoch}
	}
	for id := range int32(2) {
		commit(controller.RegisterBroker{Broker: controller.Broker{ID: id, Directory: controller.NewID()}, ClusterID: controller.ID{9}})
		commit(controller.Unfence{Incarnation: running(id)})
	}
	ref := controller.Ref{Topic: controller.ID{1}}
	commit(controller.CreateTopic{Name: "t", ID: ref.Topic, Placement: controller.Placement{Assignment: [][]int32{{0, 1}}, MinISR: 1, Limit: 1}})

	data, err := replication.OpenDataDir(vfs.NewMemory(), "/data", 0)
	must(err)
	defer data.Close()
	broker, _, err := settings.ResolveBroker(nil)
	must(err)
	logger := slog.New(slog.DiscardHandler)
	replicas := replication.NewManager(replication.Config{
		Data: data, Logger: logger, Self: running(0), Broker: &broker, Lazy: func(string) bool { return false },
		MayDelete: func() bool { return true },
		TopicSettings: func(*controller.Image, *controller.Topic) (settings.Topic, error) {
			return settings.ResolveTopic(nil, nil)
		},
		Dial: func(context.Context, controller.Broker) (*wire.Client, error) { return nil, errors.ErrUnsupported },
	})
	defer replicas.Close()
	replicas.Apply(image)

	c := New(logger, func(Lease) stateless { return stateless{} })
	defer c.Close()
	c.Lead(1, map[int32]Led{0: {replicas.Replica(ref.Topic, 0), image.Partition(ref).LeaderEpoch}})
	<-c.shards[0].loaded
	read := func() error { return Try(t.Context(), c, 0, func(stateless, time.Time) error { return nil }) }
	must(read())

	commit(controller.Fence{Incarnation: running(0)})
	replicas.Apply(image)
	if err := read(); !errors.Is(err, kerr.NotCoordinator) {
		t.Fatalf("before the coordinator is told, a read gave %v", err)
	}
}
