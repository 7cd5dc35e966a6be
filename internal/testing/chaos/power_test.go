package chaos

import (
	"context"
	"flag"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/testing/history"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/internal/testing/workload"
	"github.com/kauri/kauri/vfs"
)

var (
	seed      = flag.Uint64("seed", 1, "picks the faults and their timing")
	powerCuts = flag.Int("power-cuts", 2, "how often all nodes lose power")
)

// simulated is nodes in this process, on disks that can lose power.
type simulated struct {
	*cluster
	disks   [nodes]*vfs.Memory
	brokers [nodes]*broker.Broker
}

func startSimulated(c *cluster) *simulated {
	s := &simulated{cluster: c}
	for i := range s.disks {
		s.disks[i] = vfs.NewMemory()
	}
	c.set("journal.bytes", smallJournal)
	c.t.Cleanup(s.stop)
	s.start()
	s.createTopics()
	return s
}

func (s *simulated) start() {
	ctx := s.patient()
	s.everywhere(func(id int32) (err error) {
		// Partitions use the journal only if their syncs take long enough to meet.
		s.disks[id-1].Intercept(func(op vfs.Op) error {
			if op.Kind == vfs.OpSync {
				time.Sleep(time.Millisecond)
			}
			return nil
		})
		s.brokers[id-1], err = broker.StartContext(ctx, broker.Config{
			DataDir: "/data", FS: s.disks[id-1], Settings: s.settings[id-1], Logger: slog.New(slog.NewTextHandler(s.log, nil)).With("node", id),
		})
		return err
	})
}

func (s *simulated) stop() {
	s.everywhere(func(id int32) (err error) {
		if b := s.brokers[id-1]; b != nil {
			err, s.brokers[id-1] = b.Close(), nil
		}
		return err
	})
}

// cutPower stops every disk at one moment. The nodes then end on disks that no longer count.
func (s *simulated) cutPower(seed uint64) {
	s.say("power cut")
	ended := make(chan struct{})
	for _, disk := range s.disks {
		disk.Intercept(func(op vfs.Op) error {
			<-ended
			if strings.Contains(op.Path, quorum.DirName) {
				return nil // raft would panic, and can commit nothing in isolation
			}
			return context.Canceled
		})
	}
	for id := range int32(nodes) {
		s.isolate(id + 1)
	}
	for i, disk := range s.disks {
		s.disks[i] = disk.Crash(seed)
		s.noteJournal(s.disks[i], "/data")
	}
	close(ended)
	s.everywhere(func(id int32) error { _ = s.brokers[id-1].Close(); return nil }) // its disk fails
	clear(s.brokers[:])
	s.network.Mend()
	s.start()
}

func TestPowerCutsEverywhereLoseNothing(t *testing.T) {
	slow.Test(t)
	s := startSimulated(newCluster(t))
	w := s.startWork()
	for cut := range *powerCuts {
		s.must(w.AwaitProgress())
		if cut%2 == 0 {
			s.awaitJournal(s.disks[s.random.IntN(nodes)], "/data")
		}
		time.Sleep(time.Duration(s.random.Int64N(int64(300 * time.Millisecond))))
		s.cutPower(s.random.Uint64N(100))
		s.awaitWhole()
		s.must(w.SightCommits())
	}
	s.must(w.AwaitProgress())
	t.Log("disks whose partitions depended on the journal at a cut:", s.journaledCrashes)
	s.wantSound(w)
}

func TestPlantedFaultsAreCaught(t *testing.T) {
	slow.Test(t)
	for name, planted := range map[string]struct {
		want   []history.Anomaly
		before func(*cluster)
		during func(*simulated, *workload.Workload)
	}{
		"a power cut without syncs": {
			want:   []history.Anomaly{history.Lost, history.WentBack},
			before: func(c *cluster) { c.set("log.no.sync", "true") },
			during: func(s *simulated, _ *workload.Workload) { s.cutPower(0); s.awaitWhole() },
		},
		"a reader of everything, and a retry without idempotence": {
			want:   []history.Anomaly{history.Aborted, history.Duplicated},
			before: func(c *cluster) { c.isolation = kgo.ReadUncommitted() },
			during: func(s *simulated, w *workload.Workload) {
				s.must(w.AwaitProgress("transactor"))
				s.await("the retry", func(ctx context.Context, _ *kadm.Client) error {
					client := s.clients.New(kgo.DisableIdempotentWrite())
					defer client.Close()
					return client.ProduceSync(ctx, workload.Record(history.Stamp{Writer: "first"}, history.PlainTopic, 0)).FirstErr()
				})
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			c.planted = true
			planted.before(c)
			s := startSimulated(c)
			w := s.startWork()
			s.must(w.AwaitProgress())
			planted.during(s, w)
			found, err := w.Finish()
			s.must(err)
			for _, kind := range planted.want {
				if found[kind] == "" {
					t.Errorf("found %v, and nothing %q", found, kind)
				}
			}
		})
	}
}
