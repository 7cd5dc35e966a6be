package mirror_test

import (
	"errors"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/mirror"
	"github.com/kauri/kauri/record"
)

// cleaningAtOnce has retention and compaction act within moments.
var cleaningAtOnce = []brokertest.Option{
	brokertest.Setting("log.retention.check.interval.ms", "20"), brokertest.Setting("log.cleaner.backoff.ms", "20"),
}

func TestBatchesArriveByteForByteThroughRestarts(t *testing.T) {
	p := startPair(t)
	p.source.create("t", 1)
	p.source.produce("t", "a", strings.Repeat("compressed ", 100))
	p.source.begin("x", "aborted", "t")(false)
	p.start()
	p.sourceBroker.Restart() // so that there is a second leader epoch
	p.source.begin("y", "committed", "t")(true)
	p.target.catchUp()
	p.targetBroker.Restart()
	p.source.produce("t", "z")
	p.target.catchUp()

	batches := p.target.batches("t")
	same(t, "batches", batches, p.source.batches("t"))
	if first, last := batches[0].LeaderEpoch(), batches[len(batches)-1].LeaderEpoch(); first >= last {
		t.Errorf("the leader epochs go from %d to %d", first, last)
	}
	same(t, "committed", p.target.committedValues("t", 4)[2:], []string{"committed", "z"})
}

func TestTopicsPartitionsAndSettingsFollow(t *testing.T) {
	p := startPair(t)
	p.source.setDefault("log.retention.ms", "-1")
	p.source.create("t", 1, "cleanup.policy=compact", "no.sync=true", "flush.ms=5", "unclean.leader.election.enable=true", "confluent.tier.enable=false")
	p.source.create("other", 1)
	p.source.commit("g", "t", 0)
	started := p.target.mustCall(mirror.Request{Start: &mirror.Start{Source: p.source.addresses, Topics: "t|t2|__.*"}}).Status
	says(t, started.Notes, "are not copied: confluent.tier.enable")
	says(t, started.Notes, "Passwords")

	want := p.source.settings("t")
	delete(want, "confluent.tier.enable")
	delete(want, "no.sync")
	want["flush.ms"], want["unclean.leader.election.enable"] = "9223372036854775807", "false"
	same(t, "settings", p.target.settings("t"), want)
	same(t, "the source's default", want["retention.ms"], "-1")

	must(t, p.target.trySet("t", "flush.messages", "7"))
	says(t, p.target.trySet("t", "retention.ms", "1"), "POLICY_VIOLATION")
	must(t, p.source.trySet("t", "segment.ms", "12345"))
	p.source.create("t2", 2)
	_, err := p.source.admin.UpdatePartitions(p.source.ctx, 3, "t")
	must(t, err)
	must(t, p.source.newClient().ProduceSync(p.source.ctx, &kgo.Record{Topic: "t", Partition: 2, Key: []byte("k")}).FirstErr())
	eventually(t, "all has followed", func() bool {
		var partitions []string
		for _, copied := range p.target.status().Partitions {
			partitions = append(partitions, copied.String()+strings.Repeat("+", int(copied.End)))
		}
		return slices.Equal(partitions, []string{"t-0", "t-1", "t-2+", "t2-0", "t2-1"}) && p.target.settings("t")["segment.ms"] == "12345"
	})
	same(t, "this cluster's own setting", p.target.settings("t")["flush.messages"], "7")
}

func TestAMirroredTopicIsReadOnly(t *testing.T) {
	p := startPair(t)
	p.source.create("t", 1)
	p.source.produce("t", "a")
	p.target.create("own", 1)
	p.start()
	p.target.catchUp()

	grown, err := p.target.admin.UpdatePartitions(p.target.ctx, 2, "t")
	must(t, err)
	says(t, grown["t"].ErrMessage, "read-only until 'kauri mirror promote'")
	for what, err := range map[string]error{
		"produce": p.target.ProduceSync(p.target.ctx, &kgo.Record{Topic: "t"}).FirstErr(), "delete records": p.target.tryDeleteBefore("t", 1), "grow": grown.Error(),
	} {
		if !errors.Is(err, kerr.PolicyViolation) {
			t.Errorf("%s: got %v", what, err)
		}
	}

	// A transaction that has tried to write to it can still end, and its id be used again.
	client := p.target.newClient(kgo.TransactionalID("x"))
	must(t, client.BeginTransaction())
	p.target.produceWith(client, "own", "aborted")
	says(t, client.ProduceSync(p.target.ctx, &kgo.Record{Topic: "t"}).FirstErr(), "POLICY_VIOLATION")
	must(t, client.EndTransaction(p.target.ctx, kgo.TryAbort))
	p.target.begin("x", "committed", "own")(true)
	same(t, "committed", p.target.committedValues("own", 1), []string{"committed"})
	same(t, "the copy", p.target.batches("t"), p.source.batches("t"))

	same(t, "a consumer that is ahead of the copy", p.target.fetch("t", 5).ErrorCode, kerr.OffsetNotAvailable.Code)
}

func TestATopicThatExistsHereIsLeftAlone(t *testing.T) {
	p := startPair(t)
	p.source.create("t", 2, "retention.ms=1")
	p.source.produce("t", "theirs")
	p.source.commit("g", "t", 1)
	p.target.create("t", 1)
	p.target.produce("t", "ours")
	says(t, p.start().Notes, "has of its own are not copied: t.")
	_, err := p.target.call(mirror.Request{Promote: &mirror.Promote{}})
	says(t, err, "nothing to promote")
	p.source.create("other", 1)
	says(t, p.target.promote().Notes, "has of its own are not copied: t.")
	same(t, "records", p.target.values("t"), []string{"0:ours"})
	same(t, "retention", p.target.settings("t")["retention.ms"], "604800000")
	same(t, "offset", p.target.committed("g", "t"), -1)
}

func TestOnlyTheSourcesStartDeletes(t *testing.T) {
	p := startPair(t, cleaningAtOnce...)
	p.source.setDefault("log.cleaning.paused", "true")
	expiring := []string{"retention.ms=1", "segment.bytes=100"}
	p.source.create("t", 1, expiring...)
	p.source.produce("t", "a", "b", "c")
	p.start()
	p.target.catchUp()
	// A topic of the target's own shows that retention has had its turn.
	p.target.create("own", 1, expiring...)
	p.target.produce("own", "a", "b", "c")
	eventually(t, "retention acts", func() bool { return p.target.bounds("own")[0] == 3 })
	same(t, "bounds", p.target.bounds("t"), [2]int64{0, 3})

	must(t, p.source.tryDeleteBefore("t", 2))
	eventually(t, "the start follows", func() bool { return p.target.bounds("t") == [2]int64{2, 3} })
	p.target.promote()
	eventually(t, "retention acts after the promotion", func() bool { return p.target.bounds("t")[0] == 3 })
}

func TestACopyThatTheSourcesStartHasPassedStartsAgain(t *testing.T) {
	p := startPair(t)
	for _, topic := range []string{"emptied", "in-a-batch"} {
		p.source.create(topic, 1)
		p.source.produce(topic, "a")
	}
	p.start()
	p.target.catchUp()
	p.target.mustCall(mirror.Request{Stop: true})
	p.source.produce("emptied", "b", "c")
	must(t, p.source.tryDeleteBefore("emptied", 3))
	p.source.produce("in-a-batch", "b")
	batcher := p.source.newClient(kgo.ManualFlushing())
	for _, value := range []string{"c", "d", "e"} {
		batcher.Produce(p.source.ctx, &kgo.Record{Topic: "in-a-batch", Value: []byte(value)}, nil)
	}
	must(t, batcher.Flush(p.source.ctx))
	must(t, p.source.tryDeleteBefore("in-a-batch", 3))
	same(t, "a stopped mirror's copy", p.target.values("emptied"), []string{"0:a"})

	p.start()
	eventually(t, "the copies follow", func() bool {
		return p.target.bounds("emptied") == [2]int64{3, 3} && p.target.bounds("in-a-batch") == [2]int64{3, 5}
	})
	same(t, "records", p.target.values("in-a-batch"), []string{"3:d", "4:e"})
	p.target.promote()
	p.target.produce("emptied", "d")
	same(t, "records", p.target.values("emptied"), []string{"3:d"})
}

func TestRecordsThatTheSourceHasLostHaltThePartition(t *testing.T) {
	// The source goes back to an old copy of its disk, so that it even repeats its leader epochs.
	for where, rewritten := range map[string][]string{"from offset 1 up to 3": nil, "below offset 3": {"x", "y", "z"}} {
		t.Run(where, func(t *testing.T) {
			p, old := startPair(t), t.TempDir()
			p.source.create("t", 1)
			p.source.create("sound", 1)
			p.source.produce("t", "a")
			p.sourceBroker.Stop()
			must(t, os.CopyFS(old, os.DirFS(p.sourceBroker.Dir())))
			p.sourceBroker.Restart()
			p.source.produce("t", "b", "c")
			p.start()
			p.target.catchUp()
			p.target.mustCall(mirror.Request{Stop: true})
			p.sourceBroker.Stop()
			must(t, os.RemoveAll(p.sourceBroker.Dir()))
			must(t, os.CopyFS(p.sourceBroker.Dir(), os.DirFS(old)))
			p.sourceBroker.Restart()
			same(t, "what the source has left", p.source.values("t"), []string{"0:a"})
			p.source.produceWith(p.source.newClient(), "t", rewritten...)

			p.start()
			p.target.awaitProblem("halted t-0: the source has lost or replaced records that the copy has, " + where)
			p.source.produce("sound", "goes on")
			eventually(t, "the other topic goes on", func() bool { return p.target.bounds("sound")[1] == 1 })
			p.targetBroker.Restart()
			_, err := p.target.call(mirror.Request{Promote: &mirror.Promote{}})
			says(t, err, "halted t-0")
			same(t, "the copy", p.target.values("t"), []string{"0:a", "1:b", "2:c"})

			p.target.deleteTopic("t")
			eventually(t, "it is copied anew", func() bool { return p.target.bounds("t") == p.source.bounds("t") })
			same(t, "the new copy", p.target.batches("t"), p.source.batches("t"))
		})
	}
}

func TestATopicThatIsDeletedOrMadeAgainStaysAsItWas(t *testing.T) {
	p := startPair(t)
	p.source.create("t", 1)
	p.source.produce("t", "a", "b")
	p.source.commit("g", "t", 2)
	p.start()
	p.target.awaitCommit("g", "t", 2)
	p.source.deleteTopic("t")
	p.target.awaitNote("deleted at the source stay here as they are: t.")

	p.source.create("t", 3, "cleanup.policy=compact")
	p.source.produce("t", "k=x", "k=y", "k=z")
	p.source.commit("g", "t", 1)
	status := p.target.awaitProblem("halted t-0: its topic has been deleted and made again")
	_, err := p.target.call(mirror.Request{Promote: &mirror.Promote{}})
	says(t, err, "made again")
	same(t, "partitions", len(status.Partitions), 1)
	same(t, "records", p.target.values("t"), []string{"0:a", "1:b"})
	same(t, "policy", p.target.settings("t")["cleanup.policy"], "delete")
	same(t, "offset", p.target.committed("g", "t"), 2)

	p.source.deleteTopic("t")
	says(t, p.target.promote().Notes, "deleted at the source are promoted as they are: t.")
	p.target.produce("t", "c")
}

func TestASourceThatGoesAwayIsFollowedWhenItIsBack(t *testing.T) {
	p := startPair(t)
	p.source.create("t", 1)
	p.start()
	p.target.catchUp()
	p.sourceBroker.Stop()
	p.target.awaitProblem("cannot use the source at " + p.sourceBroker.Addr())
	says(t, p.target.tryPromote().Waiting, "if it is lost, give --force")
	eventually(t, "the lag grows", func() bool { return p.target.status().Seconds > 4 })
	p.sourceBroker.Restart()
	p.source.produce("t", "a")
	eventually(t, "all is well", func() bool { return p.target.status().Problems == nil && p.target.bounds("t")[1] == 1 })
}

func TestCompaction(t *testing.T) {
	// behind has the source delete a key and compact it away while the mirror is stopped.
	behind := func(t *testing.T, tombstoneAge string, gone func(values []string) bool) pair {
		p := startPair(t, cleaningAtOnce...)
		p.source.create("t", 1, "cleanup.policy=compact", "segment.bytes=100", "min.cleanable.dirty.ratio=0.01", "delete.retention.ms="+tombstoneAge)
		p.source.produce("t", "gone=1", "kept=1")
		p.start()
		p.target.catchUp()
		p.target.mustCall(mirror.Request{Stop: true})
		p.source.produce("t", "gone=", "kept=2", "kept=3", "last=1", "tail=1")
		eventually(t, "the source compacts", func() bool { return gone(p.source.values("t")) })
		p.targetBroker.Restart()
		p.start()
		return p
	}
	t.Run("gaps are copied", func(t *testing.T) {
		p := behind(t, "3600000", func(values []string) bool { return !slices.Contains(values, "3:2") })
		p.target.catchUp()
		eventually(t, "the copy compacts too", func() bool { return slices.Equal(p.target.values("t"), []string{"2:", "4:3", "5:1", "6:1"}) })
	})
	t.Run("a lag beyond delete.retention.ms halts", func(t *testing.T) {
		p := behind(t, "200", func(values []string) bool { return !slices.Contains(values, "2:") })
		p.target.awaitProblem("may have dropped tombstones after offset 1")
		same(t, "the end", p.target.bounds("t")[1], 2)
	})
}

func TestATopicThatBecameCompactedDuringAnOutageHalts(t *testing.T) {
	p := startPair(t, cleaningAtOnce...)
	p.source.create("t", 1, "segment.bytes=100", "min.cleanable.dirty.ratio=0.01", "delete.retention.ms=200")
	p.source.produce("t", "gone=1", "kept=1")
	p.start()
	p.target.catchUp()
	p.targetBroker.Stop()
	must(t, p.source.trySet("t", "cleanup.policy", "compact"))
	p.source.produce("t", "gone=", "last=1", "tail=1")
	eventually(t, "the tombstone is gone", func() bool { return !slices.Contains(p.source.values("t"), "2:") })
	p.sourceBroker.Delay(int16(kmsg.DescribeACLs), time.Second) // so that the records are asked for before the settings have followed
	p.targetBroker.Restart()
	var copied mirror.Partition
	eventually(t, "an outcome", func() bool {
		copied = p.target.status().Partitions[0]
		return copied.Halted || copied.End > 2
	})
	says(t, copied.Problem, "may have dropped tombstones after offset 1")
}

// The time that counts is that since the copy was complete, and not since it was made, also for a leader that has just started.
func TestAnOldCopyOfACompactedTopicGoesOnAfterAShortPause(t *testing.T) {
	const tombstoneAge = 12 * time.Second
	p := startPair(t, cleaningAtOnce...)
	p.source.create("t", 1, "cleanup.policy=compact", "segment.bytes=100", "min.cleanable.dirty.ratio=0.01", "delete.retention.ms=12000")
	p.source.produce("t", "k=1")
	p.start()
	time.Sleep(tombstoneAge)
	p.targetBroker.Stop()
	stopped := time.Now()
	p.source.produce("t", "k=2", "k=3", "last=1", "tail=1")
	eventually(t, "the source compacts", func() bool { return !slices.Contains(p.source.values("t"), "1:2") })
	p.targetBroker.Restart()
	var copied mirror.Partition
	eventually(t, "an outcome", func() bool {
		copied = p.target.status().Partitions[0]
		return copied.Halted || copied.End == 5
	})
	if copied.Halted && time.Since(stopped) < tombstoneAge/2 { // a stalled machine may rightly halt it
		t.Error(copied.Problem)
	}
}

// describeAsOld has a broker answer Metadata as Kafka 2.0 does, without topic ids and leader epochs.
func describeAsOld(p pair, cluster *atomic.Pointer[string]) {
	p.source.t.Helper()
	answer, err := kmsg.NewPtrMetadataRequest().RequestWith(p.source.ctx, p.source)
	must(p.source.t, err)
	cluster.Store(answer.ClusterID)
	for i := range answer.Topics {
		answer.Topics[i].TopicID, answer.Topics[i].Partitions[0].LeaderEpoch = [16]byte{}, -1
	}
	p.sourceBroker.Intercept(int16(kmsg.Metadata), func(kmsg.Request) (kmsg.Response, error) {
		old := *answer
		old.ClusterID = cluster.Load()
		return &old, nil
	})
}

func TestASourceWithoutTopicIDsOrLeaderEpochs(t *testing.T) {
	p := startPair(t)
	p.source.create("t", 1)
	p.source.produce("t", "a", "b")
	var cluster atomic.Pointer[string]
	describeAsOld(p, &cluster)
	p.start()
	p.target.catchUp()
	same(t, "records", p.target.values("t"), []string{"0:a", "1:b"})

	own := cluster.Swap(new("another"))
	p.target.awaitProblem(`another cluster answers at the source's address: "another"`)
	p.sourceBroker.Mend()
	p.target.mustCall(mirror.Request{Stop: true})
	p.source.deleteTopic("t")
	p.source.create("t", 1)
	p.source.produce("t", "x", "y", "z")
	describeAsOld(p, &cluster)
	same(t, "cluster id", cluster.Load(), own)
	p.start()
	p.target.awaitProblem("halted t-0: the source has lost or replaced records that the copy has, below offset 2")
	same(t, "records", p.target.values("t"), []string{"0:a", "1:b"})
}

func TestADamagedBatchIsNeverStored(t *testing.T) {
	p := startPair(t)
	p.source.create("t", 1)
	p.source.produce("t", "a", "b", "c")
	batches := p.source.batches("t")
	batches[1][len(batches[1])-1]++
	p.sourceBroker.Intercept(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error) {
		asked, got := request.(*kmsg.FetchRequest).Topics[0], kmsg.NewFetchResponseTopicPartition()
		got.HighWatermark, got.RecordBatches = 3, slices.Concat[record.Batch](batches[asked.Partitions[0].FetchOffset:]...)
		return &kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{{TopicID: asked.TopicID, Partitions: []kmsg.FetchResponseTopicPartition{got}}}}, nil
	})
	p.start()
	p.target.awaitProblem("the source sends a bad batch at offset 1")
	same(t, "records", p.target.values("t"), []string{"0:a"})
	p.sourceBroker.Mend()
	p.target.catchUp()
	same(t, "batches", p.target.batches("t"), p.source.batches("t"))
}
