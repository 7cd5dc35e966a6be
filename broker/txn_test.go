package broker_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

// A transactor sends a transactional producer's requests, under one of the two protocols.
type transactor struct {
	*rig
	name      string
	second    bool
	id        int64
	epoch     int16
	sequences map[int32]int32
}

func (r *rig) transactor(name string, second bool, timeout time.Duration) *transactor {
	r.t.Helper()
	r.findCoordinators()
	request := kmsg.NewPtrInitProducerIDRequest()
	request.Version, request.TransactionalID, request.TransactionTimeoutMillis = 5, &name, int32(timeout.Milliseconds())
	var got *kmsg.InitProducerIDResponse
	eventually(r.t, "it has an epoch", func() bool { got = ask[*kmsg.InitProducerIDResponse](r.client, request); return got.ErrorCode == 0 })
	return &transactor{r, name, second, got.ProducerID, got.ProducerEpoch, map[int32]int32{}}
}

// retried sends again on the codes that a client would.
func (x *transactor) retried(send func() int16) (code int16) {
	x.t.Helper()
	eventually(x.t, "an answer", func() bool {
		code = send()
		return code != kerr.ConcurrentTransactions.Code && code != kerr.CoordinatorLoadInProgress.Code && code != kerr.NotEnoughReplicas.Code
	})
	return code
}

func (x *transactor) request(partition int32, key, value string) *kmsg.ProduceRequest {
	opts := record.Options{Transactional: true, Producer: &record.Producer{ID: x.id, Epoch: x.epoch, BaseSequence: x.sequences[partition]}}
	request := production("t", partition, encode(opts, record.Record{Key: []byte(key), Value: []byte(value)}))
	request.TransactionID, request.Version = &x.name, 10
	if x.second {
		request.Version = 12
	}
	return request
}

func (x *transactor) deliver(request *kmsg.ProduceRequest) int16 {
	return x.retried(func() int16 { return ask[*kmsg.ProduceResponse](x.client, request).Topics[0].Partitions[0].ErrorCode })
}

func (x *transactor) write(partition int32, key, value string) {
	x.t.Helper()
	if !x.second {
		wantCode(x.t, "add", x.retried(func() int16 {
			return ask[*kmsg.AddPartitionsToTxnResponse](x.client, &kmsg.AddPartitionsToTxnRequest{
				Version: 3, TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch,
				Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "t", Partitions: []int32{partition}}},
			}).Topics[0].Partitions[0].ErrorCode
		}), nil)
	}
	wantCode(x.t, "write", x.deliver(x.request(partition, key, value)), nil)
	x.sequences[partition]++
}

func (x *transactor) commitOffset(offset int64) int16 {
	request := &kmsg.TxnOffsetCommitRequest{
		Version: 5, TransactionalID: x.name, Group: "g", ProducerID: x.id, ProducerEpoch: x.epoch, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "t", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}}}},
	}
	if !x.second {
		request.Version = 3
		x.retried(func() int16 {
			add := &kmsg.AddOffsetsToTxnRequest{Version: 3, TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch, Group: "g"}
			return ask[*kmsg.AddOffsetsToTxnResponse](x.client, add).ErrorCode
		})
	}
	return x.retried(func() int16 {
		return ask[*kmsg.TxnOffsetCommitResponse](x.client, request).Topics[0].Partitions[0].ErrorCode
	})
}

func (x *transactor) end(commit bool) int16 {
	request := &kmsg.EndTxnRequest{Version: 4, TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch, Commit: commit}
	if x.second {
		request.Version = 5
	}
	return x.retried(func() int16 {
		got := ask[*kmsg.EndTxnResponse](x.client, request)
		if got.ErrorCode == 0 && x.second {
			x.id, x.epoch, x.sequences = got.ProducerID, got.ProducerEpoch, map[int32]int32{}
		}
		return got.ErrorCode
	})
}

// finish ends the transaction and waits for its markers.
func (x *transactor) finish(commit bool) {
	x.t.Helper()
	wantCode(x.t, "end", x.end(commit), nil)
	x.awaitComplete()
}

func (x *transactor) awaitComplete() {
	x.t.Helper()
	eventually(x.t, "the transaction is complete", func() bool {
		request := &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{x.name}}
		return strings.HasPrefix(ask[*kmsg.DescribeTransactionsResponse](x.client, request).TransactionStates[0].State, "Complete")
	})
}

// committedValues reads a partition of t as franz-go filters it.
func (r *rig) committedValues(partition int32) string {
	r.t.Helper()
	var values []string
	for offset := r.offset("t", -2); ; {
		request := fetching("t", offset)
		request.IsolationLevel, request.Topics[0].Partitions[0].Partition = 1, partition
		got := ask[*kmsg.FetchResponse](r.client, request).Topics[0].Partitions[0]
		read, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: offset, IsolationLevel: kgo.ReadCommitted()}, &got, kgo.DefaultDecompressor(), nil)
		must(r.t, read.Err)
		for _, record := range read.Records {
			values = append(values, string(record.Value))
		}
		if len(got.RecordBatches) == 0 {
			return strings.Join(values, " ")
		}
		offset = next
	}
}

func (r *rig) lastStable() int64 {
	request := listing("t", -1)
	request.IsolationLevel = 1
	return ask[*kmsg.ListOffsetsResponse](r.client, request).Topics[0].Partitions[0].Offset
}

func underBothProtocols(t *testing.T, test func(t *testing.T, second bool)) {
	for _, second := range []bool{false, true} {
		t.Run(fmt.Sprint("second=", second), func(t *testing.T) { test(t, second) })
	}
}

func TestATransactionIsSeenWholeOrNotAtAll(t *testing.T) {
	underBothProtocols(t, func(t *testing.T, second bool) {
		r := startRig(t)
		r.create("t", 2)
		x := r.transactor("x", second, time.Minute)
		seen := func() string {
			return fmt.Sprint(r.committedValues(0), "|", r.committedValues(1), "|", r.committedOffset("g", false).Offset)
		}
		for i, step := range []struct {
			commit bool
			after  string
		}{{true, "0|0|0"}, {false, "0|0|0"}, {true, "0 2|0 2|2"}} {
			before := seen()
			x.write(0, "k", fmt.Sprint(i))
			x.write(1, "k", fmt.Sprint(i))
			wantCode(t, "offsets", x.commitOffset(int64(i)), nil)
			r.cutPower()
			same(t, "while it is open", seen(), before)
			wantCode(t, "a stable offset", r.committedOffset("g", true).ErrorCode, kerr.UnstableOffsetCommit)
			x.finish(step.commit)
			same(t, "after its end", seen(), step.after)
		}
	})
}

func TestAMarkerIsWrittenWhateverTheTopicsLimit(t *testing.T) {
	r := startRigWithTopic(t)
	x := r.transactor("x", true, time.Minute)
	x.write(0, "k", "v")
	r.set("t", "max.message.bytes=0")
	x.finish(true)
	same(t, "committed", r.committedValues(0), "v")
}

func TestAClientCannotWriteACommitMarker(t *testing.T) {
	r := startRigWithTopic(t)
	x := r.transactor("x", true, time.Minute)
	x.write(0, "k", "open")
	answer := ask[*kmsg.WriteTxnMarkersResponse](r.client, &kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		ProducerID: x.id, ProducerEpoch: x.epoch, Committed: true, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: "t", Partitions: []int32{0}}},
	}}})
	wantCode(t, "the marker", answer.Markers[0].Topics[0].Partitions[0].ErrorCode, kerr.ClusterAuthorizationFailed)
	same(t, "the last stable offset", r.lastStable(), 0)
}

func TestARestartedProducerFencesItsOldProcess(t *testing.T) {
	b := brokertest.Start(t, brokertest.Topic("t", 1))
	begin := func(value string) *kgo.Client {
		c := franz(t, b.Addr(), kgo.TransactionalID("x"))
		must(t, c.BeginTransaction())
		must(t, c.ProduceSync(patient(t), &kgo.Record{Topic: "t", Value: []byte(value)}).FirstErr())
		must(t, wiretest.AwaitTopic(patient(t), c, "t"))
		return c
	}
	old, fresh := begin("old"), begin("new")
	oldID, oldEpoch, _ := old.ProducerID(patient(t))
	if id, epoch, _ := fresh.ProducerID(patient(t)); id != oldID || epoch <= oldEpoch {
		t.Fatalf("%d/%d follows %d/%d", id, epoch, oldID, oldEpoch)
	}
	if old.EndTransaction(patient(t), kgo.TryCommit) == nil {
		t.Fatal("the old process committed")
	}
	must(t, fresh.EndTransaction(patient(t), kgo.TryCommit))
	consumer := franz(t, b.Addr(), kgo.ConsumeTopics("t"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	same(t, "the first committed record", string(poll(t, consumer, 1)[0].Value), "new")
}

func TestALateWriteHangsNoPartition(t *testing.T) {
	underBothProtocols(t, func(t *testing.T, second bool) {
		r := startRig(t)
		r.create("t", 2)
		x := r.transactor("x", second, time.Minute)
		x.write(0, "k", "v")
		late, lateElsewhere, want := x.request(0, "k", "late"), x.request(1, "k", "late"), kerr.InvalidProducerEpoch
		if !second {
			want = kerr.InvalidTxnState
			wantCode(t, "a partition that was never added", x.deliver(lateElsewhere), want)
		}
		x.finish(false)
		wantCode(t, "after the abort", x.deliver(late), want)
		wantCode(t, "elsewhere", x.deliver(lateElsewhere), want)
		same(t, "the last stable offset", r.lastStable(), 2)
	})
}

func TestATransactionThatTimesOutIsAborted(t *testing.T) {
	underBothProtocols(t, func(t *testing.T, second bool) {
		r := startRigWithTopic(t)
		x := r.transactor("x", second, time.Millisecond)
		wantCode(t, "offsets", x.commitOffsetOrTimeOut(), nil)
		r.restart()
		x.awaitComplete()
		same(t, "the stable offset", r.committedOffset("g", true).Offset, -1)
		if x.end(true) == 0 {
			t.Error("it was committed")
		}
	})
}

// commitOffsetOrTimeOut passes over the refusals of a transaction that is already over.
func (x *transactor) commitOffsetOrTimeOut() int16 {
	if code := x.commitOffset(5); code != kerr.InvalidProducerEpoch.Code && code != kerr.InvalidTxnState.Code {
		return code
	}
	return 0
}

func TestAWaitingFetchListsEveryAbortItOverlaps(t *testing.T) {
	r := startRigWithTopic(t)
	a, b, c := r.transactor("a", true, time.Minute), r.transactor("b", false, time.Minute), r.transactor("c", true, time.Minute)
	a.write(0, "k", "aborted")
	b.write(0, "k", "aborted")
	c.write(0, "k", "committed")
	c.finish(true)
	consumer, request := dial(t, r.broker.Addr()), fetching("t", 0)
	request.IsolationLevel, request.MaxWaitMillis = 1, 60_000
	consumer.Send(request)

	r.set("t", "segment.ms=1")
	time.Sleep(2 * time.Millisecond) // so that the markers are in a later segment
	b.finish(false)
	same(t, "the last stable offset", r.lastStable(), 0)
	a.finish(false)
	got := wiretest.Receive[*kmsg.FetchResponse](consumer.Client, request).Topics[0].Partitions[0]
	var aborted []int64
	for _, transaction := range got.AbortedTransactions {
		aborted = append(aborted, transaction.ProducerID, transaction.FirstOffset)
	}
	same(t, "producers and first offsets", aborted, []int64{a.id, 0, b.id, 1})
	r.cutPower()
	same(t, "records", r.committedValues(0), "committed")
}

func TestCompactionAndDeletionKeepTransactionsRight(t *testing.T) {
	r := startRig(t, "log.cleaner.backoff.ms=10")
	r.create("t", 1, "cleanup.policy=compact,delete", "max.compaction.lag.ms=1", "segment.ms=1", "delete.retention.ms=0")
	x, open := r.transactor("x", false, time.Minute), r.transactor("open", true, time.Minute)
	x.write(0, "k", "old")
	x.write(0, "k", "kept")
	x.finish(true)
	x.write(0, "k", "aborted")
	time.Sleep(2 * time.Millisecond) // so that it spans segments
	x.write(0, "k", "aborted")
	x.finish(false)
	open.write(0, "k", "undecided")
	open.write(0, "k", "undecided")
	eventually(t, "it is compacted", func() bool { return strings.Join(r.values("t"), " ") == "1=kept 6=undecided 7=undecided" })
	r.cutPower()
	same(t, "committed records", r.committedValues(0), "kept")

	r.deleteBefore("t", 7)
	r.cutPower()
	same(t, "the last stable offset", r.lastStable(), 7)
	open.finish(false)
	x.write(0, "k", "goes on")
	x.finish(true)
	same(t, "committed records after the deletion", r.committedValues(0), "goes on")
}

func TestADecidedTransactionIsCompletedAfterAnyCrash(t *testing.T) {
	slow.Test(t)
	underBothProtocols(t, func(t *testing.T, second bool) {
		r := startRig(t, "offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1")
		r.create("t", 3)
		x := r.transactor("x", second, time.Minute)
		for partition := range int32(3) {
			x.write(partition, "k", "v")
		}
		x.commitOffset(9)
		before, disk := *x, r.disk
		var mu sync.Mutex
		var cuts []*vfs.Memory
		disk.Intercept(func(op vfs.Op) error {
			mu.Lock()
			defer mu.Unlock()
			for seed := range uint64(3) {
				if op.Kind.Mutates() {
					cuts = append(cuts, disk.Crash(seed))
				}
			}
			return nil
		})
		x.finish(true)
		disk.Intercept(nil)

		mu.Lock()
		defer mu.Unlock()
		outcomes := map[string]int{}
		for _, cut := range cuts {
			must(t, r.broker.Close())
			r.disk = cut
			r.start()
			seen := func() string {
				return fmt.Sprint(r.committedValues(0), r.committedValues(1), r.committedValues(2), r.committedOffset("g", false).Offset)
			}
			var state string
			eventually(t, "it is loaded, and not half done", func() bool {
				request := &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{"x"}}
				state = ask[*kmsg.DescribeTransactionsResponse](r.client, request).TransactionStates[0].State
				return state == "Ongoing" || state == "CompleteCommit"
			})
			outcomes[state+" "+seen()]++
			retry := before
			retry.finish(true)
			same(t, "after a retry", seen(), "vvv9")
		}
		if len(outcomes) != 2 || outcomes["Ongoing -1"] == 0 || outcomes["CompleteCommit vvv9"] == 0 {
			t.Error(outcomes)
		}
	})
}

func TestTransactionsGoOnWhileSettingsChange(t *testing.T) {
	const producers, changes = 4, 30
	r := startRigWithTopic(t)
	ctx, done := patient(t), make(chan struct{})
	commit := func(c *kgo.Client) error {
		if err := c.BeginTransaction(); err != nil {
			return err
		}
		if err := c.ProduceSync(ctx, &kgo.Record{Topic: "t"}).FirstErr(); err != nil {
			return err
		}
		return c.EndTransaction(ctx, kgo.TryCommit)
	}
	var all sync.WaitGroup
	defer all.Wait()
	defer close(done)
	for i := range producers {
		c := franz(t, r.broker.Addr(), kgo.TransactionalID(fmt.Sprint("x", i)))
		must(t, commit(c))
		all.Go(func() {
			for {
				select {
				case <-done:
					return
				default:
				}
				if err := commit(c); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	for i := range changes {
		end := r.offset("t", -1)
		r.set("t", fmt.Sprint("retention.ms=", 1_000_000+i))
		eventually(t, "more is written", func() bool { return t.Failed() || r.offset("t", -1) > end })
	}
}
