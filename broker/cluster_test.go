package broker_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/cluster/peer/peertest"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

// A fleet is three syncing brokers whose disks can lose power and whose links can be cut.
type fleet struct {
	t       *testing.T
	network *peertest.Network
	configs []broker.Config
	brokers []*broker.Broker // nil where one is down
	log     logBuffer
}

func startFleet(t *testing.T, settings ...string) *fleet {
	slow.Test(t)
	t.Parallel()
	f := &fleet{t: t, network: peertest.NewNetwork(t), brokers: make([]*broker.Broker, 3)}
	var voters []string
	for id := int32(1); id <= 3; id++ {
		bound := peertest.FreeAddress(t)
		voters = append(voters, fmt.Sprintf("%d@%s", id, f.network.Proxy(id, bound)))
		values := map[string]string{
			"listeners": "PLAINTEXT://" + peertest.FreeAddress(t) + ",PEER://" + bound, "controller.listener.names": "PEER",
			"broker.session.timeout.ms": "1000", "group.initial.rebalance.delay.ms": "0",
			"offsets.topic.num.partitions": "3", "transaction.state.log.num.partitions": "3",
		}
		maps.Copy(values, settingsOf(settings...))
		f.configs = append(f.configs, broker.Config{
			DataDir: "/data", FS: vfs.NewMemory(), NodeID: int(id), Settings: values, Logger: slog.New(slog.NewTextHandler(&f.log, nil)).With("node", id),
		})
	}
	for i := range f.configs {
		f.configs[i].Controllers = strings.Join(voters, ",")
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(f.log.String())
		}
		f.network.Mend()
		f.stop(1, 2, 3)
	})
	f.start(1, 2, 3)
	return f
}

func (f *fleet) each(ids []int32, do func(i int32) error) {
	f.t.Helper()
	var all sync.WaitGroup
	errs := make([]error, len(ids))
	for i, id := range ids {
		all.Go(func() { errs[i] = do(id - 1) })
	}
	all.Wait()
	must(f.t, errors.Join(errs...))
}

func (f *fleet) start(ids ...int32) {
	f.t.Helper()
	ctx := patient(f.t)
	f.each(ids, func(i int32) (err error) {
		f.brokers[i], err = broker.StartContext(ctx, f.configs[i])
		return err
	})
}

func (f *fleet) stop(ids ...int32) {
	f.t.Helper()
	f.each(ids, func(i int32) (err error) {
		if f.brokers[i] != nil {
			err, f.brokers[i] = f.brokers[i].Close(), nil
		}
		return err
	})
}

func (f *fleet) disk(id int32) *vfs.Memory { return f.configs[id-1].FS.(*vfs.Memory) }

func (f *fleet) isolate(ids ...int32) {
	for _, id := range ids {
		for other := int32(1); other <= 3; other++ {
			f.network.Cut(id, other)
			f.network.Cut(other, id)
		}
	}
}

// cutPower leaves nodes with what they had synced. They are first isolated, so
// that nothing is committed after that moment.
func (f *fleet) cutPower(seed uint64, ids ...int32) {
	f.t.Helper()
	f.isolate(ids...)
	time.Sleep(20 * time.Millisecond) // for bytes that had passed
	for _, id := range ids {
		f.configs[id-1].FS = f.disk(id).Crash(seed)
	}
	f.stop(ids...)
	f.network.Mend()
}

func (f *fleet) client(opts ...kgo.Opt) *kgo.Client {
	var seeds []string
	for _, config := range f.configs {
		seeds = append(seeds, strings.TrimPrefix(strings.Split(config.Settings["listeners"], ",")[0], "PLAINTEXT://"))
	}
	return franz(f.t, seeds[0], append([]kgo.Opt{
		kgo.SeedBrokers(seeds...), kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }), kgo.UnknownTopicRetries(-1),
		kgo.RequestRetries(10_000), kgo.RetryTimeout(time.Minute), kgo.FetchMaxWait(100 * time.Millisecond), kgo.ProduceRequestTimeout(time.Second),
	}, opts...)...)
}

func (f *fleet) at(id int32) client { return dial(f.t, f.brokers[id-1].Addr()) }

// awaitInSync waits until a node sees all of t's partitions with a leader and count replicas in sync.
func (f *fleet) awaitInSync(asked int32, count int) (first kmsg.MetadataResponseTopicPartition) {
	f.t.Helper()
	c := f.at(asked)
	defer c.Close()
	eventually(f.t, fmt.Sprint(count, " replicas are in sync"), func() bool {
		partitions := c.metadata("t")[0].Partitions
		if len(partitions) > 0 {
			first = partitions[0]
		}
		return len(partitions) > 0 && !slices.ContainsFunc(partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return len(p.ISR) != count || p.Leader < 0 })
	})
	return first
}

func (c client) awaitEveryPartition(what string, holds func(topic string, p kmsg.MetadataResponseTopicPartition) bool) {
	c.t.Helper()
	eventually(c.t, what, func() bool {
		return !slices.ContainsFunc(c.metadata(), func(topic kmsg.MetadataResponseTopic) bool {
			return slices.ContainsFunc(topic.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return !holds(*topic.Topic, p) })
		})
	})
}

func (f *fleet) stored(id int32, dir string) (values []string) {
	f.t.Helper()
	log, err := partition.Open("/data/"+dir, partition.Options{FS: f.disk(id), ReadOnly: true})
	must(f.t, err)
	defer log.Close()
	for r, err := range log.Scan(partition.Oldest) {
		must(f.t, err)
		values = append(values, string(r.Value))
	}
	return values
}

// A load is one idempotent producer that numbers its records, on three partitions.
type load struct {
	*kgo.Client
	sent, acknowledged atomic.Int64
	stop               func()
}

func (f *fleet) startLoad() *load {
	l := &load{Client: f.client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MaxBufferedRecords(50))}
	var stopped atomic.Bool
	var running sync.WaitGroup
	ctx := patient(f.t)
	running.Go(func() {
		for ; !stopped.Load(); time.Sleep(time.Millisecond) {
			n := l.sent.Add(1) - 1
			l.Produce(ctx, &kgo.Record{Topic: "t", Partition: int32(n % 3), Value: fmt.Append(nil, n)}, func(r *kgo.Record, err error) {
				l.acknowledged.Add(1)
				if err != nil || r.Offset != n/3 {
					f.t.Errorf("record %d: offset %d, %v", n, r.Offset, err)
				}
			})
		}
		if err := l.Flush(ctx); err != nil {
			f.t.Error(err)
		}
	})
	l.stop = sync.OnceFunc(func() { stopped.Store(true); running.Wait() })
	f.t.Cleanup(l.stop)
	return l
}

func (l *load) awaitProgress(t *testing.T) {
	t.Helper()
	goal := l.sent.Load() + 30
	eventually(t, "records are acknowledged", func() bool { return l.acknowledged.Load() >= goal })
}

// finish checks that every replica has each record once, in order.
func (f *fleet) finish(l *load) {
	f.t.Helper()
	l.stop()
	f.awaitInSync(1, 3)
	for index := range int64(3) {
		var want []string
		for n := index; n < l.sent.Load(); n += 3 {
			want = append(want, strconv.FormatInt(n, 10))
		}
		for id := int32(1); id <= 3; id++ {
			eventually(f.t, fmt.Sprint("node ", id, " has every record"), func() bool { return slices.Equal(f.stored(id, fmt.Sprint("t-", index)), want) })
		}
	}
}

func TestARollingRestartFailsNoProduceAndLeadersReturn(t *testing.T) {
	f := startFleet(t, "leader.imbalance.check.interval.seconds=1")
	f.at(2).create("t", 3)
	l := f.startLoad()
	for id := int32(1); id <= 3; id++ {
		l.awaitProgress(t)
		f.stop(id)
		l.awaitProgress(t)
		other := id%3 + 1
		f.at(other).create(fmt.Sprint("missed-by-", id), 1)
		eventually(t, "the quorum shows it behind", func() bool {
			voters := quorumOf(f.at(other)).CurrentVoters
			return voters[id-1].LogEndOffset < voters[other-1].LogEndOffset
		})
		f.start(id)
		f.awaitInSync(id, 3)
	}
	c := f.at(1)
	eventually(t, "each leads its own", func() bool {
		return !slices.ContainsFunc(c.metadata("t")[0].Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Leader != p.Replicas[0] })
	})
	f.finish(l)
}

func TestNothingAcknowledgedIsLostToAnyFault(t *testing.T) {
	f := startFleet(t, "log.scrub.interval.ms=200", "replica.lag.time.max.ms=1500")
	f.at(1).create("t", 3)
	l, random := f.startLoad(), rand.New(rand.NewPCG(1, 2))
	for _, fault := range []func(id int32){
		func(id int32) { f.cutPower(random.Uint64N(9), id); l.awaitProgress(t); f.start(id) },
		func(id int32) { f.isolate(id); l.awaitProgress(t); f.network.Mend() },
		func(id int32) { f.network.Cut(id, id%3+1); l.awaitProgress(t); f.network.Mend() },
		func(id int32) { f.cutPower(0, id); f.configs[id-1].FS = vfs.NewMemory(); f.start(id) },
		func(int32) { f.cutPower(random.Uint64N(9), 1, 2, 3); f.start(1, 2, 3) },
		func(id int32) {
			flip(t, f.disk(id), "/data/t-0/00000000000000000000.log", 65)
			eventually(t, "the scrub finds it", func() bool { return strings.Contains(f.log.String(), "copying a damaged replica anew") })
		},
		func(id int32) {
			f.stop(id)
			flip(t, f.disk(id), "/data/__kauri_metadata-0/00000000000000000001.log", 65)
			f.start(id)
			f.log.want(t, "the metadata is damaged")
		},
		func(id int32) {
			f.stop(id)
			snapshot, err := f.disk(id).Create("/data/__kauri_metadata-0/kauri.image")
			must(t, errors.Join(err, snapshot.Truncate(100), snapshot.Close()))
			f.start(id)
		},
	} {
		l.awaitProgress(t)
		id := f.awaitInSync(1, 3).Leader
		fault(id)
		l.awaitProgress(t)
		f.awaitInSync(id, 3)
		eventually(t, "three nodes vote", func() bool { q := quorumOf(f.at(id)); return len(q.CurrentVoters) == 3 && len(q.Observers) == 0 })
	}
	f.finish(l)
}

func quorumOf(c client) kmsg.DescribeQuorumResponseTopicPartition {
	defer c.Close()
	request := &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{{Topic: "__cluster_metadata"}}}
	return ask[*kmsg.DescribeQuorumResponse](c, request).Topics[0].Partitions[0]
}

func TestCoordinatorsMoveWithTheirState(t *testing.T) {
	f := startFleet(t)
	f.at(1).create("t", 3)
	// franz-go gives up on a coordinator that refuses connections. Another node sends it on.
	addresses := []string{f.brokers[0].Addr(), f.brokers[1].Addr()}
	detour := kgo.Dialer(func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		for _, address := range append([]string{address}, addresses...) {
			if conn, err = new(net.Dialer).DialContext(ctx, network, address); err == nil {
				break
			}
		}
		return conn, err
	})
	producer := f.client(detour, kgo.TransactionalID("x"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	admin, ctx := kadm.NewClient(f.client(detour)), patient(t)
	var want []string
	for round := range int32(3) {
		must(t, producer.BeginTransaction())
		for index := range int32(3) {
			must(t, producer.ProduceSync(ctx, &kgo.Record{Topic: "t", Partition: index, Value: fmt.Append(nil, round)}).FirstErr())
		}
		var offsets kadm.Offsets
		offsets.AddOffset("t", 0, int64(round), -1)
		eventually(t, "the offset is committed", func() bool { return admin.CommitAllOffsets(ctx, "g", offsets) == nil })

		f.cutPower(0, round+1)
		commit := round != 1
		must(t, producer.EndTransaction(ctx, kgo.TransactionEndTry(commit)))
		if commit {
			want = append(want, slices.Repeat([]string{fmt.Sprint(round)}, 3)...)
		}
		eventually(t, "the offset is known", func() bool {
			fetched, err := admin.FetchOffsets(ctx, "g")
			if err == nil {
				same(t, "the offset", fetched["t"][0].At, int64(round))
			}
			return err == nil
		})
		f.start(round + 1)
		f.at(round+1).awaitEveryPartition("all is in sync", func(_ string, p kmsg.MetadataResponseTopicPartition) bool { return len(p.ISR) == 3 })
	}
	var got []string
	for _, r := range poll(t, f.client(kgo.ConsumeTopics("t"), kgo.FetchIsolationLevel(kgo.ReadCommitted())), len(want)) {
		got = append(got, string(r.Value))
	}
	same(t, "committed records", slices.Sorted(slices.Values(got)), want)
}

func TestStrangersAndDoublesAreRefused(t *testing.T) {
	f := startFleet(t)
	member := strings.TrimPrefix(strings.Split(f.configs[0].Controllers, ",")[0], "1@")
	stranger := startRig(t, "node.id=4")
	must(t, stranger.broker.Close())
	for want, config := range map[string]broker.Config{
		"belongs to the cluster":    {FS: stranger.disk, NodeID: 4},
		"node 2 is already running": {FS: vfs.NewMemory(), NodeID: 2},
	} {
		config.DataDir, config.Listen, config.Join = "/data", "127.0.0.1:0", member
		wantErrorSaying(t, "joining", tryStart(t, config), want)
	}
}

func TestAWipedFounderDoesNotStartASecondCluster(t *testing.T) {
	f := startFleet(t)
	f.stop(1)
	alone := f.configs[0]
	alone.FS, alone.Controllers = vfs.NewMemory(), strings.Split(alone.Controllers, ",")[0]
	alone.Settings["broker.session.timeout.ms"] = "60000" // how long it listens
	wantErrorSaying(t, "starting alone", tryStart(t, alone), "so a cluster exists")
}

func TestALoneNodeGrowsIntoAClusterAndIsDrained(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	r := startRigWithTopic(t, "offsets.topic.num.partitions=2", "transaction.state.log.num.partitions=1")
	r.produce("t", batchOf("v"))
	r.findCoordinators()
	r.committed(committing("g", 1))
	peer := peertest.FreeAddress(t)
	r.settings["controller.quorum.voters"] = "1@" + peer
	r.restart()

	others := map[int]*broker.Broker{}
	for id := 2; id <= 4; id++ {
		b, err := broker.StartContext(patient(t), broker.Config{DataDir: "/data", FS: vfs.NewMemory(), Listen: "127.0.0.1:0", NodeID: id, Join: peer})
		must(t, err)
		t.Cleanup(func() { must(t, b.Close()) })
		others[id] = b
		wantCode(t, "promote", ask[*kmsg.AddRaftVoterResponse](dial(t, b.Addr()), &kmsg.AddRaftVoterRequest{VoterID: int32(id)}).ErrorCode, nil)
	}
	c := dial(t, others[2].Addr())
	c.awaitEveryPartition("the internal topics have widened", func(topic string, p kmsg.MetadataResponseTopicPartition) bool { return topic == "t" || len(p.ISR) == 3 })
	eventually(t, "all vote", func() bool { return len(quorumOf(dial(t, others[2].Addr())).CurrentVoters) == 4 })

	moves := kadm.AlterPartitionAssignmentsReq{}
	for _, topic := range c.metadata() {
		for _, p := range topic.Partitions {
			moves.Assign(*topic.Topic, p.Partition, []int32{2, 3, 4})
		}
	}
	admin := kadm.NewClient(franz(t, others[3].Addr()))
	moved, err := admin.AlterPartitionAssignments(patient(t), moves)
	must(t, errors.Join(err, moved.Error()))
	c.awaitEveryPartition("all has moved", func(_ string, p kmsg.MetadataResponseTopicPartition) bool { return !slices.Contains(p.Replicas, 1) })
	remove := &kmsg.UnregisterBrokerRequest{BrokerID: 1}
	wantCode(t, "removing a node that is up", ask[*kmsg.UnregisterBrokerResponse](c, remove).ErrorCode, kerr.InvalidRequest)
	must(t, r.broker.Close())
	eventually(t, "it is removed", func() bool { return ask[*kmsg.UnregisterBrokerResponse](c, remove).ErrorCode == 0 })
	eventually(t, "three vote", func() bool { return len(quorumOf(dial(t, others[2].Addr())).CurrentVoters) == 3 })

	same(t, "the record", string(poll(t, franz(t, others[4].Addr(), kgo.ConsumeTopics("t")), 1)[0].Value), "v")
	eventually(t, "the offset is known", func() bool {
		fetched, err := kadm.NewClient(franz(t, others[4].Addr())).FetchOffsets(patient(t), "g") // the old client still knows node 1
		return err == nil && fetched["t"][0].At == 1
	})
}

func TestABrokertestClusterStopsAndRestartsItsNodes(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	cluster := brokertest.StartCluster(t, 3, brokertest.Topic("t", 1))
	producer := franz(t, cluster.Addrs()[0], kgo.SeedBrokers(cluster.Addrs()...))
	for i, disturb := range []func(){cluster.Nodes[0].Stop, cluster.Nodes[0].Restart, cluster.Restart} {
		disturb()
		r, err := producer.ProduceSync(patient(t), &kgo.Record{Topic: "t"}).First()
		must(t, err)
		same(t, "offset", r.Offset, int64(i))
	}
}
