package mirror_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/mirror"
	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/internal/tool/inspect"
)

func startCluster(t *testing.T) (*brokertest.Cluster, *side) {
	cluster := brokertest.StartCluster(t, 3, append(slices.Clone(smallInternalTopics), brokertest.Sync())...)
	return cluster, connect(t, cluster.Addrs())
}

// load writes to every partition of the topic t until it is stopped, and then returns what was acknowledged as committed.
func load(source *side, partitions int32) (stop func() []string) {
	ctx, cancel := context.WithCancel(source.ctx)
	var writers sync.WaitGroup
	var plain, transacted []string
	write := func(client *kgo.Client, prefix string, n int) (values []string, _ error) {
		var records []*kgo.Record
		for partition := range partitions {
			values = append(values, fmt.Sprintf("%s-%d-%d", prefix, n, partition))
			records = append(records, &kgo.Record{Topic: "t", Partition: partition, Value: []byte(values[partition])})
		}
		time.Sleep(5 * time.Millisecond)
		return values, client.ProduceSync(source.ctx, records...).FirstErr()
	}
	idempotent := source.newClient()
	transactional := source.newClient(kgo.TransactionalID("x"), kgo.TransactionTimeout(5*time.Minute), kgo.RequestRetries(1000), kgo.RetryTimeout(patience))
	writers.Go(func() {
		for n := 0; ctx.Err() == nil; n++ {
			values, err := write(idempotent, "plain", n)
			if err != nil {
				source.t.Error(err)
				return
			}
			plain = append(plain, values...)
		}
	})
	writers.Go(func() {
		for n := 0; ctx.Err() == nil; n++ {
			if err := transactional.BeginTransaction(); err != nil {
				source.t.Error(err)
				return
			}
			values, err := write(transactional, "transacted", n)
			commits := err == nil && n%3 > 0
			if err := transactional.EndTransaction(source.ctx, kgo.TransactionEndTry(commits)); err != nil {
				source.t.Error(err)
				return
			}
			if commits {
				transacted = append(transacted, values...)
			}
		}
	})
	return func() []string {
		cancel()
		writers.Wait()
		return slices.Concat(plain, transacted)
	}
}

func TestAGroupReadsEveryRecordOnceAcrossAMoveWithFailoversOnBothSides(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	const partitions, failovers = 6, 4
	sources, source := startCluster(t)
	targets, target := startCluster(t)
	source.create("t", partitions, "segment.bytes=20000")
	stop := load(source, partitions)
	same(t, "the problems of a start", target.mustCall(mirror.Request{Start: &mirror.Start{Source: source.addresses}}).Status.Problems, nil)
	random := rand.New(rand.NewPCG(1, 2))
	for range failovers {
		victims := []*brokertest.Broker{targets.Leader("t", random.Int32N(partitions)), sources.Leader("t", random.Int32N(partitions))}
		for _, victim := range victims {
			time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
			victim.CutConnections()
			victim.Stop()
		}
		for _, victim := range victims {
			victim.Restart()
		}
		target.catchUp()
	}
	written := stop()

	member := func(s *side) *kgo.Client {
		return s.newClient(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit(), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	first := member(source)
	read := source.poll(first, len(written)/2)
	must(t, first.CommitUncommittedOffsets(source.ctx))
	first.Close()
	same(t, "split", target.promote().Split, nil)
	for partition := range int32(partitions) {
		last := &kgo.Record{Topic: "t", Partition: partition, Value: fmt.Append(nil, "last-", partition)}
		must(t, target.ProduceSync(target.ctx, last).FirstErr())
		written = append(written, string(last.Value))
	}
	read = append(read, target.poll(member(target), len(written)-len(read))...)
	same(t, "records", slices.Sorted(slices.Values(read)), slices.Sorted(slices.Values(written)))

	sources.Stop()
	targets.Stop()
	for partition := range partitions {
		for _, node := range targets.Nodes {
			sameLog(t, fmt.Sprintf("%s/t-%d", node.Dir(), partition), fmt.Sprintf("%s/t-%d", sources.Nodes[0].Dir(), partition))
		}
	}
}

func TestATopicThatCannotCommitIsPromotedLater(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	targets, target := startCluster(t)
	source := connect(t, []string{brokertest.Start(t, smallInternalTopics...).Addr()})
	for _, topic := range []string{"easy", "strict"} {
		source.create(topic, 1)
	}
	source.begin("x", "open", "easy", "strict")
	target.mustCall(mirror.Request{Start: &mirror.Start{Source: source.addresses}})
	must(t, target.trySet("strict", "min.insync.replicas", "3"))
	target.catchUp()
	targets.Nodes[2].Stop()
	target = connect(t, target.addresses[:2])

	var first *mirror.Promotion
	eventually(t, "a controller", func() bool {
		response, err := target.call(mirror.Request{Promote: &mirror.Promote{Force: true}})
		if err == nil {
			first = response.Promotion
		}
		return err == nil
	})
	same(t, "writable", first.Topics, []string{"easy"})
	says(t, first.Problems, "strict is not writable yet")
	same(t, "state", target.status().State, metadata.MirrorPromoting)
	_, err := target.call(mirror.Request{Start: &mirror.Start{Source: source.addresses}})
	says(t, err, "promotion has begun")

	targets.Nodes[2].Restart()
	var second *mirror.Promotion
	eventually(t, "the rest is promoted", func() bool {
		second = target.tryPromote()
		return second.Problems == nil
	})
	same(t, "writable", second.Topics, []string{"strict"})
	for _, topic := range []string{"easy", "strict"} {
		target.produce(topic, "ours")
		same(t, topic, target.committedValues(topic, 1), []string{"ours"})
	}
}

// sameLog checks that a copy has every record of the source's log, and then one more.
func sameLog(t *testing.T, copied, source string) {
	t.Helper()
	var logs [2]*inspect.Log
	for i, dir := range []string{copied, source} {
		places, err := inspect.Find(dir)
		must(t, err)
		logs[i], err = inspect.Open(places[0], new(journal.Finder))
		must(t, err)
	}
	comparison, err := inspect.Diff(logs[0], logs[1])
	must(t, err)
	if comparison.Difference != nil || comparison.Ends[0] != comparison.Ends[1]+1 || comparison.Compacted != [2]int64{} {
		t.Errorf("%s: %+v, %+v", copied, comparison, comparison.Difference)
	}
}
