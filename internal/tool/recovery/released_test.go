package recovery_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/tool/recovery"
	"github.com/kauri/kauri/raftlog"
)

func TestADirectoryOfTheFirstReleaseIsRecovered(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("../../../broker/testdata/v1-killed")))
	// That was a lone node's, so it is given a second node to have lost.
	store, err := raftlog.Open(filepath.Join(dir, quorum.DirName), raftlog.Options{})
	must(t, err)
	last, _ := store.LastIndex()
	second, err := metadata.EncodeCommand(metadata.RegisterBroker{Broker: metadata.Broker{ID: 2, Directory: metadata.NewID()}})
	must(t, errors.Join(err, store.StoreLog(&raft.Log{Index: last + 1, Term: 9, Data: second}), store.Close()))

	plan, err := recovery.NewPlan(recovery.Config{DataDir: dir, Network: new(network.Memory)})
	must(t, err)
	must(t, errors.Join(plan.Apply(), plan.Close()))
	b, err := broker.Start(broker.Config{DataDir: dir, Listen: "127.0.0.1:0"})
	must(t, err)
	defer b.Close()
	connection, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()))
	must(t, err)
	defer connection.Close()
	c := kadm.NewClient(connection)

	fetched, err := c.FetchOffsets(t.Context(), "g")
	must(t, err)
	same(t, "the group's offset", fetched["t"][0].At, 2)
	paused := func() string {
		described, err := c.DescribeBrokerConfigs(t.Context(), 1)
		must(t, err)
		for _, setting := range described[0].Configs {
			if setting.Key == settings.CleaningPaused {
				return setting.MaybeValue()
			}
		}
		return ""
	}
	same(t, "the pause after the metadata's upgrade", paused(), "true")
	_, err = c.AlterBrokerConfigs(t.Context(), []kadm.AlterConfig{{Name: settings.CleaningPaused, Value: new("false")}})
	must(t, err)
	same(t, "the pause once it is ended", paused(), "false")
}
