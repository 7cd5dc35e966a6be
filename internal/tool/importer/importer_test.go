package importer_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/peer/peertest"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/internal/tool/importer/kraft"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

func (k *kafka) holds(disk *vfs.Memory, name, want string) {
	k.Helper()
	log, err := partition.Open(k.DataDir+"/"+name, partition.Options{FS: disk, ReadOnly: true})
	k.check(err)
	defer log.Close()
	var values []string
	for r, err := range log.Scan(partition.Oldest) {
		k.check(err)
		values = append(values, string(r.Value))
	}
	if got := strings.Join(values, " "); got != want {
		k.Fatalf("%s holds %q, want %q", name, got, want)
	}
}

func (k *kafka) serve(config broker.Config) (*broker.Broker, *kadm.Client) {
	k.Helper()
	config.Listen = "127.0.0.1:0"
	b, err := broker.Start(config)
	k.check(err)
	k.Cleanup(func() { k.check(b.Close()) })
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.MetadataMinAge(10*time.Millisecond))
	k.check(err)
	k.Cleanup(client.Close)
	return b, kadm.NewClient(client)
}

func TestABrokerServesTheImportAndGrows(t *testing.T) {
	k := newKafka(t)
	k.turnOnEligibleLeaders()
	k.set(kraft.OfTopic, "prices", "segment.jitter.ms", "60000")
	k.set(kraft.OfTopic, "prices", "flush.messages", "9")
	before := k.files("/kafka")
	k.mustRun()
	if !maps.Equal(before, k.files("/kafka")) {
		t.Error("the source has changed")
	}
	disk := k.disk.Crash(0)
	b, admin := k.serve(broker.Config{DataDir: k.DataDir, FS: disk})
	described, err := admin.Metadata(t.Context())
	k.check(err)
	if orders := described.Topics["orders"]; described.Cluster != clusterID.String() || metadata.ID(orders.ID) != ordersID || orders.Partitions[0].LeaderEpoch != 8 {
		t.Errorf("the metadata is %+v", described)
	}
	k.wantSettings(admin, "prices", "cleanup.policy=compact", "retention.ms=-1", "segment.jitter.ms=60000", "flush.messages=9")
	producer, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()))
	k.check(err)
	defer producer.Close()
	if id, _, err := producer.ProducerID(t.Context()); err != nil || id < 3000 {
		t.Errorf("the first producer id is %d: %v", id, err)
	}
	k.check(b.Close())

	controller := peertest.FreeAddress(t)
	_, admin = k.serve(broker.Config{DataDir: k.DataDir, FS: disk, Controllers: "1@" + controller})
	second := vfs.NewMemory()
	k.serve(broker.Config{DataDir: k.DataDir, FS: second, NodeID: 2, Join: controller})
	_, err = admin.AlterPartitionAssignments(t.Context(), kadm.AlterPartitionAssignmentsReq{"orders": {0: {1, 2}}})
	k.check(err)
	for deadline := time.Now().Add(time.Minute); len(described.Topics["orders"].Partitions[0].ISR) < 2; time.Sleep(20 * time.Millisecond) {
		if described, err = admin.Metadata(t.Context()); err != nil || time.Now().After(deadline) {
			t.Fatalf("the second node is not in sync: %v", err)
		}
	}
	k.holds(second, "orders-0", "b c d")
	k.wantSettings(admin, "orders", "min.insync.replicas=2") // with two replicas, one is not enough to acknowledge
}

func (k *kafka) wantSettings(admin *kadm.Client, topic string, pairs ...string) {
	k.Helper()
	configs, err := admin.DescribeTopicConfigs(k.Context(), topic)
	k.check(err)
	for _, want := range pairs {
		if !slices.ContainsFunc(configs[0].Configs, func(c kadm.Config) bool { return c.Key+"="+c.MaybeValue() == want }) {
			k.Errorf("%s lacks %s", topic, want)
		}
	}
}

var secondLog = segment.Name(2, segment.LogExt)

func cutShort(data []byte) []byte { return data[:len(data)-3] }

func TestWhatIsTaken(t *testing.T) {
	for name, c := range map[string]struct {
		prepare     func(*kafka)
		orders, say string
	}{
		"a follower with more than a leader that lost power": {func(k *kafka) { k.segment("2/orders-0", ordersID, 2, 4, "c d e") }, "b c d e", ""},
		"not a longer log of an older epoch":                 {func(k *kafka) { k.segment("2/orders-0", ordersID, 2, 3, "x y z") }, "b c d", ""},
		"not a new leader that lost records and wrote none":  {func(k *kafka) { k.write("2/orders-0", kafkadir.EpochsName, "0\n2\n3 0\n5 4\n") }, "b c d", ""},
		"a copy whose last segment is empty": {func(k *kafka) {
			k.segment("2/orders-0", ordersID, 2, 5, "x")
			k.segment("2/orders-0", ordersID, 3, 5, "")
			k.write("2/orders-0", kafkadir.EpochsName, "0\n2\n3 0\n5 2\n")
		}, "b x", ""},
		"a whole copy before a torn one of its length": {func(k *kafka) {
			k.segment("2/orders-0", ordersID, 2, 4, "c d")
			k.edit("1/orders-0", secondLog, func(b []byte) []byte { clear(b[len(b)-5:]); return b })
			k.check(k.dir("1").Remove(".kafka_cleanshutdown"))
		}, "b c d", ""},
		"a torn tail": {func(k *kafka) {
			k.edit("1/orders-0", secondLog, cutShort)
			k.check(k.dir("1").Remove(".kafka_cleanshutdown"))
		}, "b c", "did not stop cleanly in /kafka/1"},
		"a start past the end": {func(k *kafka) { k.write("1", kafkadir.LogStartName, "0\n1\norders 0 9\n") }, "", ""},
		"a deleted partition":  {func(k *kafka) { k.segment("1/orders-0.0a-delete", ordersID, 0, 9, "x") }, "b c d", "which Kafka was deleting"},
		"a future partition":   {func(k *kafka) { k.segment("1/orders-0.0a-future", ordersID, 0, 9, "x") }, "b c d", "unfinished second copy"},
		"a stray partition":    {func(k *kafka) { k.segment("1/orders-0.0a-stray", ordersID, 0, 9, "x") }, "b c d", "stray, which belongs to no topic"},
		"an older namesake":    {func(k *kafka) { k.segment("2/orders-0", metadata.ID{9}, 0, 9, "x") }, "b c d", "/kafka/2/orders-0, which belongs to no topic"},
		"a vendor's setting":   {func(k *kafka) { k.set(kraft.OfTopic, "orders", "confluent.x", "9") }, "b c d", "confluent.x of the topic orders"},
		"a secret":             {func(k *kafka) { k.configure("ssl.key.password=hush") }, "b c d", "the broker settings ssl.key.password"},
		"a group's settings":   {func(k *kafka) { k.set(32, "g", "share.x", "1") }, "b c d", `"g": share.x`},
		"hours":                {func(k *kafka) { k.configure("log.retention.hours=500000") }, "b c d", "log.retention.ms:1800000000000"},
		"a dynamic default": {func(k *kafka) {
			k.configure("log.cleanup.policy=delete")
			k.set(kraft.OfBroker, "", "log.cleanup.policy", "compact")
		}, "b c d", "log.cleanup.policy:compact"},
		"a choice between brokers": {func(k *kafka) {
			k.set(kraft.OfBroker, "2", "log.retention.ms", "5")
			k.Set = settings.Values{"log.retention.ms": "77"}
		}, "b c d", "log.retention.ms:77"},
	} {
		t.Run(name, func(t *testing.T) {
			k := newKafka(t)
			c.prepare(k)
			plan := k.mustRun()
			k.holds(k.disk, "orders-0", c.orders)
			if report := fmt.Sprint(plan.Report); !strings.Contains(report, c.say) {
				t.Errorf("want %q in %s", c.say, report)
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	for want, prepare := range map[string]func(*kafka){
		"Stop Kafka first":             func(k *kafka) { _, _ = k.disk.Lock("/kafka/2/orders-0") },
		"ZooKeeper":                    func(k *kafka) { k.write("2", "meta.properties", "version=0\nbroker.id=2") },
		"and /kafka/2 to other":        func(k *kafka) { k.write("2", "meta.properties", "version=1\nnode.id=2\ncluster.id=other") },
		"has no meta.properties":       func(k *kafka) { k.Sources = []string{"/kafka"} },
		"metadata.log.dir names, or a": func(k *kafka) { k.Sources = k.Sources[1:] },
		"no directory has Kafka's metadata": func(k *kafka) {
			k.metadata = nil
			k.user("founder", "secret")
			k.keepOnlyAsBootstrap()
		},
		"copy of prices-0. Add every": func(k *kafka) { k.Sources, k.Lost = k.Sources[:1], []int32{2} },
		"copy of late-0": func(k *kafka) {
			k.topic("late", metadata.ID{9}, 1)
			k.segment("2/late-0", metadata.ID{9}, 0, 0, "x")
		},
		"tiered storage":                    func(k *kafka) { k.set(kraft.OfTopic, "orders", "remote.storage.enable", "true") },
		"is not empty":                      func(k *kafka) { k.write("../new/data", "notes", "x") },
		"must lie outside":                  func(k *kafka) { k.DataDir = "/kafka/2/new" },
		"with --config":                     func(k *kafka) { k.Files = nil },
		"a controller's server.properties":  func(k *kafka) { k.file(1)["process.roles"] = "controller" },
		"Choose with --set log.retention":   func(k *kafka) { delete(k.file(2), "log.retention.hours") },
		"is not the server.properties":      func(k *kafka) { clear(k.file(1)) },
		"--set log.retension.ms has no":     func(k *kafka) { k.Set = settings.Values{"log.retension.ms": "1"} },
		"add --set log.cleaner.enable=true": func(k *kafka) { k.configure("log.cleaner.enable=false") },
		"cannot be \"soon\"":                func(k *kafka) { k.set(kraft.OfTopic, "orders", "retention.ms", "soon") },
		"is not a topic's name":             func(k *kafka) { k.topic("../out", metadata.ID{9}, 1) },
		"middle of a compaction":            func(k *kafka) { k.write("2/prices-0", firstLog+".swap", "") },
		"not a topic, a partition and an":   func(k *kafka) { k.write("1", kafkadir.LogStartName, "0\n1\norders 1\n") },
		"had stored it up to 5":             func(k *kafka) { k.write("1", kafkadir.RecoveryPointName, "0\n1\norders 0 5\n") },
		"after a clean stop of that kauri": func(k *kafka) {
			mark := manifest.Unmarked(0)
			mark.Journal = manifest.Dependence{Set: 1, Token: 1}
			k.write("1/orders-0", manifest.MarkName, string(manifest.EncodeMark(mark)))
		},
		"/kafka/1/orders-0/" + secondLog: func(k *kafka) {
			k.edit("1/orders-0", secondLog, func(b []byte) []byte { b[16] = 9; return b })
			k.segment("2/orders-0", ordersID, 2, 4, "c")
		},
		"/kafka/1/orders-0/" + firstLog: func(k *kafka) { k.edit("1/orders-0", firstLog, func(b []byte) []byte { b[65]++; return b }) },

		// ACLs that kauri cannot express, and records that may restrict access.
		"operation 99":            func(k *kafka) { k.rule(deny, "bob", "*", 99) },
		"operation 15":            func(k *kafka) { k.configure(openByDefault); k.rule(allow, "bob", "*", 15) },
		"cannot read the network": func(k *kafka) { k.rule(deny, "bob", "010.0.0.0/8", describe) },
		"of the types [99]":       func(k *kafka) { k.record(99, nil) },
	} {
		t.Run(want, func(t *testing.T) {
			k := newKafka(t)
			prepare(k)
			k.wantRefusal(want)
		})
	}
}

// recovers checks that an interrupted import is refused or whole, and that a second run ends it.
func (k *kafka) recovers(disk *vfs.Memory, orders string) {
	k.Helper()
	names, _ := disk.List(k.DataDir)
	if marked := slices.Contains(names, datadir.ImportName); marked || !slices.Contains(names, "orders-0") {
		if marked {
			if _, err := datadir.Open(k.DataDir, 1, partition.SetOptions{FS: disk}); err == nil || !strings.Contains(err.Error(), "has not finished") {
				k.Fatalf("opening half an import: %v", err)
			}
		}
		_, err := k.run(disk)
		k.check(err)
		disk = disk.Crash(0)
	}
	k.holds(disk, "orders-0", orders)
	k.holds(disk, "prices-0", "p")
	if id, err := kafkadir.ReadTopicID(manifest.Dir{FS: disk, Path: k.DataDir + "/orders-0"}); id != ordersID.String() {
		k.Fatalf("orders-0 has the topic id %q: %v", id, err)
	}
	data, err := datadir.Open(k.DataDir, 1, partition.SetOptions{FS: disk})
	k.check(err)
	k.check(data.Close())
	if _, err := disk.Stat(k.DataDir + "/" + quorum.DirName + "/kauri.image"); err != nil || data.Node().Cluster != clusterID {
		k.Fatalf("the node is %+v: %v", data.Node(), err)
	}
}

// interruptAtEachStep kills the process, and cuts the power in two ways.
func (k *kafka) interruptAtEachStep(orders string) {
	var mu sync.Mutex
	var disks []*vfs.Memory
	k.disk.Intercept(func(op vfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if op.Kind.Mutates() {
			disks = append(disks, k.disk.Clone(), k.disk.Crash(0), k.disk.Crash(uint64(len(disks)+2)))
		}
		return nil
	})
	k.mustRun()
	for _, disk := range disks {
		k.recovers(disk, orders)
	}
}

func TestAnInterruptionAtAnyStep(t *testing.T) {
	slow.Sweep(t)
	newKafka(t).interruptAtEachStep("b c d")
}

var errFault = errors.New("injected fault")

func TestAFailureOfAnyCall(t *testing.T) {
	slow.Sweep(t)
	k := newKafka(t)
	for step := int64(1); ; step++ {
		disk := k.disk.Clone()
		var calls atomic.Int64
		disk.Intercept(func(vfs.Op) error {
			if calls.Add(1) == step {
				return errFault
			}
			return nil
		})
		if _, err := k.run(disk); calls.Load() < step {
			k.check(err)
			return
		}
		k.recovers(disk.Clone(), "b c d")
	}
}

// stopBeforeTheEnd leaves an import that has copied every partition.
func (k *kafka) stopBeforeTheEnd() {
	k.disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpCreate && strings.Contains(op.Path, "kauri.node") {
			return errFault
		}
		return nil
	})
	if _, err := k.run(k.disk); !errors.Is(err, errFault) {
		k.Fatalf("got %v", err)
	}
	k.disk.Intercept(nil)
}

func TestASecondRunCopiesOnlyWhatChanged(t *testing.T) {
	k := newKafka(t)
	k.stopBeforeTheEnd()
	k.segment("2/prices-0", pricesID, 0, 0, "p q")
	k.disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpCreate && strings.Contains(op.Path, "orders-0") {
			t.Errorf("%s is made again", op.Path)
		}
		return nil
	})
	k.mustRun()
	k.holds(k.disk, "prices-0", "p q")
}

// A bad read, or a restore from a backup, changes neither the size nor the time of the source.
func TestARefusedCopyIsMadeAgain(t *testing.T) {
	for _, name := range []string{firstLog, secondLog} {
		k := newKafka(t)
		k.write("1", kafkadir.RecoveryPointName, "0\n1\norders 0 4\n")
		k.disk.Intercept(func(op vfs.Op) error {
			if op.Kind == vfs.OpLock && op.Path == k.DataDir+"/orders-0" {
				k.edit("../new/data/orders-0", name, func(b []byte) []byte { b[len(b)-2]++; return b })
			}
			return nil
		})
		if _, err := k.run(k.disk); err == nil {
			t.Fatalf("a damaged %s was taken", name)
		}
		k.disk.Intercept(nil)
		k.mustRun()
		k.holds(k.disk, "orders-0", "b c d")
	}
}

func TestAnInterruptionWhileStaleCopiesGo(t *testing.T) {
	slow.Sweep(t)
	k := newKafka(t)
	k.stopBeforeTheEnd()
	k.segment("1/orders-0", ordersID, 2, 4, "c d e")
	k.interruptAtEachStep("b c d e")
}

func TestASourceThatChangesMeanwhile(t *testing.T) {
	k := newKafka(t)
	k.disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpMkdir && op.Path == k.DataDir {
			k.segment("1/orders-0", ordersID, 4, 4, "e")
		}
		return nil
	})
	k.wantRefusal("changed while it was copied")
}

func TestALostBrokerIsDoneWithoutOnlyIfNamed(t *testing.T) {
	k := newKafka(t)
	k.register(3, kafka41, "PLAINTEXT")
	k.Lost = []int32{2, 3}
	k.wantRefusal("--lost-broker 2: no directory")
	k.Lost = []int32{3}
	plan := k.mustRun()
	if !strings.Contains(fmt.Sprint(plan.Warnings), "no directory of broker 3") {
		t.Errorf("the warnings are %q", plan.Warnings)
	}
}
