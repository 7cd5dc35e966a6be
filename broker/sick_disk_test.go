package broker_test

// These tests run in simulated time and on default settings, so their limits are the promised ones.

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/vfs"
)

const (
	wardPartitions = 3
	wardDiskBytes  = 64 << 20
	// promisedPause is the longest that one sick disk may stop acknowledgements.
	promisedPause = 10 * time.Second
)

// A ward is nodes in simulated time, whose disks a test makes sick.
type ward struct {
	t       *testing.T
	network *network.Memory
	nodes   []*patientNode
	log     logBuffer
	written int // rounds of records
}

type patientNode struct {
	*broker.Broker
	disk *vfs.Memory
	plug *plug
	// cured ends the calls that hang.
	cured context.Context
	cure  context.CancelFunc
}

func inWard(t *testing.T, nodes int, test func(w *ward)) {
	slow.Test(t)
	synctest.Test(t, func(t *testing.T) {
		w := &ward{t: t, network: new(network.Memory)}
		var voters []string
		for id := 1; id <= nodes && nodes > 1; id++ {
			voters = append(voters, fmt.Sprintf("%d@127.0.0.%[1]d:9093", id))
		}
		var starting sync.WaitGroup
		errs := make([]error, nodes)
		for i := range nodes {
			n := &patientNode{disk: vfs.NewMemory(), plug: &plug{Memory: w.network}, cure: func() {}}
			n.disk.SetCapacity(wardDiskBytes)
			w.nodes = append(w.nodes, n)
			starting.Go(func() {
				n.Broker, errs[i] = broker.Start(broker.Config{
					DataDir: "/data", FS: n.disk, Network: n.plug, NodeID: i + 1, Controllers: strings.Join(voters, ","), Listen: fmt.Sprintf("127.0.0.%d:0", i+1),
					Topics:   []broker.Topic{{Name: "t", Partitions: wardPartitions}},
					Settings: settingsOf("offsets.topic.num.partitions=1"), Logger: slog.New(slog.NewTextHandler(&w.log, nil)).With("node", i+1),
				})
			})
		}
		starting.Wait()
		must(t, errors.Join(errs...))
		defer func() {
			if t.Failed() {
				t.Log(w.log.String())
			}
			for _, n := range w.nodes {
				n.mend()
			}
			for _, n := range w.nodes {
				_ = n.Close() // a test may end while its storage has failed
			}
		}()
		w.awaitWhole()
		test(w)
	})
}

func (n *patientNode) onSync(do func() error) {
	n.disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpSync || op.Kind == vfs.OpSyncDir {
			return do()
		}
		return nil
	})
}

func (n *patientNode) slow(by time.Duration) { n.onSync(func() error { time.Sleep(by); return nil }) }
func (n *patientNode) fail()                 { n.onSync(func() error { return syscall.EIO }) }
func (n *patientNode) fill()                 { n.disk.SetCapacity(n.disk.Used()) }
func (n *patientNode) nearlyFill()           { n.disk.SetCapacity(n.disk.Used() + n.disk.Used()/25) }
func (n *patientNode) hang()                 { n.hangIn("/") }

func (n *patientNode) hangIn(prefix string) {
	n.cured, n.cure = context.WithCancel(context.Background())
	cured := n.cured
	n.disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpSync && strings.HasPrefix(op.Path, prefix) {
			<-cured.Done()
		}
		return nil
	})
}

func (n *patientNode) mend() {
	n.disk.Intercept(nil)
	n.disk.SetCapacity(wardDiskBytes)
	n.cure()
}

// client has franz-go's timeouts, so that it is the cluster that must end a wait.
func (w *ward) client(opts ...kgo.Opt) *kgo.Client {
	var seeds []string
	for _, n := range w.nodes {
		seeds = append(seeds, n.Addr())
	}
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(seeds...), kgo.Dialer(w.network.DialContext), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MetadataMinAge(100 * time.Millisecond), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.AlwaysRetryEOF(), // a node may close its port while it is greeted
	}, opts...)...)
	must(w.t, err)
	return client
}

// producer gets its id at once, since franz-go holds a mutex meanwhile, which would stop the clock.
func (w *ward) producer() *kgo.Client {
	client := w.client()
	_, _, err := client.ProducerID(w.within(time.Minute))
	must(w.t, err)
	return client
}

func (w *ward) within(limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	w.t.Cleanup(cancel)
	return ctx
}

// write gives each partition a record that outgrows the space which its log has reserved, and returns how long that took.
func (w *ward) write(producer *kgo.Client) time.Duration {
	w.t.Helper()
	began, errs := time.Now(), make(chan error, wardPartitions)
	for partition := range int32(wardPartitions) {
		record := &kgo.Record{Topic: "t", Partition: partition, Key: fmt.Append(nil, w.written), Value: make([]byte, 80<<10)}
		producer.Produce(context.Background(), record, func(_ *kgo.Record, err error) { errs <- err })
	}
	for range wardPartitions {
		select {
		case err := <-errs:
			must(w.t, err)
		case <-time.After(5 * time.Minute):
			w.t.Fatal("a record is not acknowledged")
		}
	}
	w.written++
	return time.Since(began)
}

// keepWriting writes every two seconds, and returns the longest wait.
func (w *ward) keepWriting(producer *kgo.Client, length time.Duration) (longest time.Duration) {
	w.t.Helper()
	for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(2 * time.Second) {
		longest = max(longest, w.write(producer))
	}
	return longest
}

func (w *ward) wantAllRecords() {
	w.t.Helper()
	consumer := w.client(kgo.ConsumeTopics("t"))
	defer consumer.Close()
	var next [wardPartitions]int
	for ctx := w.within(time.Minute); slices.Min(next[:]) < w.written; {
		for r := range consumer.PollFetches(ctx).RecordsAll() {
			same(w.t, "the next key", string(r.Key), fmt.Sprint(next[r.Partition]))
			next[r.Partition]++
		}
		must(w.t, ctx.Err())
	}
}

// view returns what one node says of the controller and of the partitions.
func (w *ward) view(n *patientNode) (controller int32, partitions []kmsg.MetadataResponseTopicPartition, _ error) {
	client := w.client(kgo.SeedBrokers(n.Addr()))
	defer client.Close()
	ctx, node := w.within(5*time.Second), client.SeedBrokers()[0]
	metadata, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("t")}}}).RequestWith(ctx, node)
	if err != nil {
		return -1, nil, err
	}
	quorum, err := (&kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{{Topic: "__cluster_metadata"}}}).RequestWith(ctx, node)
	if err != nil {
		return -1, nil, err
	}
	return quorum.Topics[0].Partitions[0].LeaderID, metadata.Topics[0].Partitions, nil
}

// awaitWhole waits until every node serves, and sees all replicas in sync. It returns the controller.
func (w *ward) awaitWhole() (controller int32) {
	w.t.Helper()
	isShort := func(p kmsg.MetadataResponseTopicPartition) bool { return len(p.ISR) < len(w.nodes) }
	for ctx, i := w.within(3*time.Minute), 0; i < len(w.nodes); {
		leader, partitions, err := w.view(w.nodes[i])
		if err == nil && leader > 0 && !slices.ContainsFunc(partitions, isShort) {
			controller, i = leader, i+1
			continue
		}
		must(w.t, ctx.Err())
		time.Sleep(200 * time.Millisecond)
	}
	return controller
}

func (w *ward) withdrawals() int {
	return strings.Count(w.log.String(), "leaves its work to the others")
}

func TestANodeWithASickDiskGivesUpItsWorkAndComesBack(t *testing.T) {
	for name, sicken := range map[string]func(*patientNode){
		"hung": (*patientNode).hang, "failing": (*patientNode).fail, "full": (*patientNode).fill, "nearly full": (*patientNode).nearlyFill,
	} {
		for role, afterController := range map[string]int32{"the controller": 0, "another node": 1} {
			t.Run(name+" on "+role, func(t *testing.T) {
				inWard(t, 3, func(w *ward) {
					producer := w.producer()
					defer producer.Close()
					w.write(producer)
					i := (w.awaitWhole() - 1 + afterController) % 3
					sicken(w.nodes[i])
					pause := w.keepWriting(producer, 16*time.Second)
					if w.t.Log("the pause was", pause); pause > promisedPause {
						w.t.Fail()
					}
					controller, partitions, err := w.view(w.nodes[(i+1)%3])
					must(w.t, err)
					if controller == i+1 || slices.ContainsFunc(partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return slices.Contains(p.ISR, i+1) }) {
						w.t.Errorf("node %d is sick, the controller is %d, and the partitions are %+v", i+1, controller, partitions)
					}

					w.nodes[i].mend()
					w.awaitWhole()
					// The others can go on only if it votes and stores records again.
					must(w.t, w.nodes[(i+1)%3].Close())
					w.write(producer)
					w.wantAllRecords()
				})
			})
		}
	}
}

func TestOneHungFileCountsAsAStalledDisk(t *testing.T) {
	for _, files := range []string{"/data/t-", "/data/__kauri_metadata-0/"} {
		inWard(t, 3, func(w *ward) {
			producer := w.producer()
			defer producer.Close()
			w.write(producer)
			w.nodes[w.awaitWhole()-1].hangIn(files)
			var creating sync.WaitGroup // which writes to the metadata's log
			creating.Go(func() { _, _ = kadm.NewClient(producer).CreateTopic(w.within(promisedPause), 1, 3, nil, "another") })
			if pause := w.keepWriting(producer, promisedPause); pause > promisedPause || w.withdrawals() != 1 {
				w.t.Errorf("with %s hung, the pause was %v, and %d nodes withdrew", files, pause, w.withdrawals())
			}
			creating.Wait()
		})
	}
}

func TestSlowDisksMoveNothing(t *testing.T) {
	for _, c := range []struct {
		nodes int
		sync  time.Duration
	}{{1, 3 * time.Second}, {3, 500 * time.Millisecond}, {3, 3 * time.Second}, {3, 7 * time.Second}} {
		t.Run(fmt.Sprint(c.nodes, " at ", c.sync), func(t *testing.T) {
			inWard(t, 3, func(w *ward) {
				producer := w.producer()
				defer producer.Close()
				w.write(producer)
				first := w.awaitWhole()
				controller, before, err := w.view(w.nodes[0])
				for i := range int32(c.nodes) {
					w.nodes[(first-1+i)%3].slow(c.sync)
				}
				w.keepWriting(producer, 30*time.Second)
				now, after, laterErr := w.view(w.nodes[0])
				must(w.t, errors.Join(err, laterErr))
				same(w.t, "the controller", now, controller)
				same(w.t, "the partitions", fmt.Sprint(after), fmt.Sprint(before))
				same(w.t, "withdrawals", w.withdrawals(), 0)
			})
		})
	}
}

func TestAControllerIsElectedOnSlowDisks(t *testing.T) {
	for _, syncTimes := range [][2]time.Duration{
		{200 * time.Millisecond, 200 * time.Millisecond}, {500 * time.Millisecond, 500 * time.Millisecond},
		{0, 500 * time.Millisecond}, {500 * time.Millisecond, 0}, {time.Second, time.Second},
	} {
		t.Run(fmt.Sprint(syncTimes), func(t *testing.T) {
			inWard(t, 3, func(w *ward) {
				lost := w.awaitWhole()
				survivor := w.nodes[lost%3]
				survivor.slow(syncTimes[0])
				w.nodes[(lost+1)%3].slow(syncTimes[1])
				time.Sleep(2*time.Second + 3*slices.Max(syncTimes[:]))
				w.nodes[lost-1].plug.pulled.Store(true)
				// Raft's timers are random, so the limit leaves room for votes that are split.
				began, limit := time.Now(), w.within(5*time.Second+40*slices.Max(syncTimes[:]))
				for controller := lost; controller < 0 || controller == lost; time.Sleep(100 * time.Millisecond) {
					controller, _, _ = w.view(survivor)
					must(w.t, limit.Err())
				}
				w.t.Log("the election took", time.Since(began))
			})
		})
	}
}

func TestADiskThatComesAndGoesIsKeptOutLongerEachTime(t *testing.T) {
	for name, sicken := range map[string]func(*patientNode){"hung": (*patientNode).hang, "failing": (*patientNode).fail} {
		t.Run(name, func(t *testing.T) {
			inWard(t, 3, func(w *ward) {
				producer := w.producer()
				defer producer.Close()
				const relapses = 8
				for range relapses {
					sicken(w.nodes[0])
					w.keepWriting(producer, 7*time.Second)
					w.nodes[0].mend()
					time.Sleep(7 * time.Second)
				}
				if count := w.withdrawals(); count < 1 || count > 5 {
					w.t.Errorf("%d relapses made it withdraw %d times", relapses, count)
				}
				// It is needed now, and so does not wait its probation out.
				must(w.t, w.nodes[1].Close())
				if pause := w.write(producer); pause > promisedPause {
					w.t.Error("the pause was", pause)
				}
			})
		})
	}
}

// wantRefusal produces one record, without the client's retries.
func (w *ward) wantRefusal(producer *kgo.Client, leader int32, saying string) {
	w.t.Helper()
	request := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 1000}
	metadata, err := kadm.NewClient(producer).ListTopics(w.within(time.Minute), "t")
	must(w.t, err)
	request.Topics = []kmsg.ProduceRequestTopic{{
		Topic: "t", TopicID: metadata["t"].ID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batchOf("refused")}},
	}}
	response, err := request.RequestWith(w.within(time.Minute), producer.Broker(int(leader)))
	must(w.t, err)
	got := response.Topics[0].Partitions[0]
	if wantCode(w.t, "produce", got.ErrorCode, kerr.KafkaStorageError); got.ErrorMessage == nil || !strings.Contains(*got.ErrorMessage, saying) {
		w.t.Errorf("the refusal does not say %q: %v", saying, got.ErrorMessage)
	}
}

func TestProducersAreRefusedBeforeTheDisksAreFull(t *testing.T) {
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			inWard(t, nodes, func(w *ward) {
				producer, filler := w.producer(), w.producer()
				defer producer.Close()
				defer filler.Close()
				admin, ctx := kadm.NewClient(producer), w.within(time.Hour)
				w.write(producer)
				_, err := admin.CreateTopic(ctx, 1, -1, nil, "bulk")
				must(w.t, err)
				var stored atomic.Int64
				for range wardDiskBytes >> 19 {
					filler.Produce(ctx, &kgo.Record{Topic: "bulk", Value: make([]byte, 1<<19)}, func(r *kgo.Record, err error) {
						if err == nil {
							stored.Add(int64(len(r.Value)))
						}
					})
				}
				time.Sleep(30 * time.Second)
				if got := stored.Load(); got < wardDiskBytes*8/10 || got > wardDiskBytes*95/100 {
					w.t.Errorf("producers have stored %d of the disk's %d bytes", got, wardDiskBytes)
				}
				_, partitions, err := w.view(w.nodes[0])
				must(w.t, err)
				w.wantRefusal(producer, partitions[0].Leader, "nearly full")

				w.wantAllRecords()
				var offsets kadm.Offsets
				offsets.AddOffset("t", 0, 1, -1)
				must(w.t, admin.CommitAllOffsets(ctx, "the first group", offsets))
				_, err = admin.CreateTopic(ctx, 1, -1, nil, "another")
				must(w.t, err)
				filler.Close()
				_, err = admin.DeleteTopic(ctx, "bulk")
				must(w.t, err)
				w.write(producer)
				w.awaitWhole()
				same(w.t, "withdrawals", w.withdrawals(), 0)
			})
		})
	}
}

func TestALoneNodeServesReadsWhileItsDiskIsSick(t *testing.T) {
	for name, sicken := range map[string]func(*patientNode){"hung": (*patientNode).hang, "failing": (*patientNode).fail, "full": (*patientNode).fill} {
		t.Run(name, func(t *testing.T) {
			inWard(t, 1, func(w *ward) {
				producer, admin := w.producer(), w.client()
				defer producer.Close()
				defer admin.Close()
				w.write(producer)
				sicken(w.nodes[0])
				var stuck sync.WaitGroup
				stuck.Go(func() { _, _ = kadm.NewClient(admin).CreateTopic(w.within(5*time.Second), 1, 1, nil, "another") })
				for partition := range int32(wardPartitions) {
					stuck.Add(1)
					producer.Produce(context.Background(), &kgo.Record{Topic: "t", Partition: partition, Key: []byte("1"), Value: make([]byte, 1<<19)}, func(_ *kgo.Record, err error) {
						defer stuck.Done()
						if err != nil {
							w.t.Error(err)
						}
					})
				}
				time.Sleep(time.Minute)
				w.wantAllRecords()

				w.nodes[0].mend()
				stuck.Wait()
				w.written++
				w.write(producer)
				w.wantAllRecords()
				select {
				case <-w.nodes[0].Failed():
					w.t.Error("the broker has failed")
				default:
				}
			})
		})
	}
}

func TestCloseTellsOfStorageThatHasNotRecovered(t *testing.T) {
	inWard(t, 1, func(w *ward) {
		admin := kadm.NewClient(w.client())
		defer admin.Close()
		w.nodes[0].fail()
		if _, err := admin.CreateTopic(w.within(time.Minute), 1, 1, nil, "another"); err == nil {
			w.t.Error("the topic was acknowledged")
		}
		wantError(w.t, w.nodes[0].Close(), syscall.EIO)
	})
}
