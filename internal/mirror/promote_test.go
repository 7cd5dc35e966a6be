package mirror_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/mirror"
)

func TestAPromotionWaitsForTheSourceToKeepStill(t *testing.T) {
	p := startPair(t)
	p.source.create("t", 1)
	p.source.produce("t", "a")
	end := p.source.begin("x", "b", "t")
	p.start()
	p.target.catchUp()
	says(t, p.target.tryPromote().Waiting, "a transaction is open in t-0")
	end(true)

	// duringAttempt changes the source between an attempt's two looks, of which only the second lists the ends again.
	duringAttempt := func(change func()) []string {
		p.target.catchUp()
		var looks atomic.Int32
		p.sourceBroker.Intercept(int16(kmsg.ListOffsets), func(request kmsg.Request) (kmsg.Response, error) {
			if request.(*kmsg.ListOffsetsRequest).Topics[0].Partitions[0].Timestamp == -1 && looks.Add(1) == 2 {
				change()
			}
			return nil, nil
		})
		defer p.sourceBroker.Mend()
		return p.target.tryPromote().Waiting
	}
	says(t, duringAttempt(func() { p.source.produce("t", "c") }), "producers have written to t-0")
	says(t, duringAttempt(func() { p.source.commit("g", "t", 4) }), "groups have committed new offsets at the source: g")
	same(t, "state", p.target.status().State, metadata.MirrorFollowing)

	p.source.create("new", 1)
	p.source.produce("new", "a")
	p.source.commit("late", "new", 1)
	promotion := p.target.promote()
	same(t, "promotion", promotion, &mirror.Promotion{Topics: []string{"new", "t"}})
	same(t, "state", p.target.status().State, mirror.None)
	same(t, "offsets", []int64{p.target.committed("g", "t"), p.target.committed("late", "new")}, []int64{4, 1})

	p.source.produce("t", "too late")
	p.target.produce("t", "d")
	same(t, "records", p.target.values("t"), []string{"0:a", "1:b", "3:c", "4:d"})
	batches := p.target.batches("t")
	own := batches[len(batches)-1]
	for _, theirs := range p.source.batches("t") {
		if own.LeaderEpoch() <= theirs.LeaderEpoch() || own.Producer().ID <= theirs.Producer().ID {
			t.Errorf("the epoch %d and the producer %d follow %d and %d", own.LeaderEpoch(), own.Producer().ID, theirs.LeaderEpoch(), theirs.Producer().ID)
		}
	}
}

func TestAnInterruptedPromotionIsCalledOff(t *testing.T) {
	p := startPair(t)
	p.source.create("t", 1)
	p.start()
	p.target.catchUp()
	ctx, interrupt := context.WithCancel(p.target.ctx)
	operator := p.target.newClient()
	p.sourceBroker.Intercept(int16(kmsg.ListOffsets), func(kmsg.Request) (kmsg.Response, error) {
		interrupt()
		return nil, nil
	})
	const steady = time.Second
	_, err := mirror.Call(ctx, operator, mirror.Request{Promote: &mirror.Promote{Steady: steady}})
	says(t, err, "canceled")
	operator.Close()
	time.Sleep(2 * steady)
	same(t, "state", p.target.status().State, metadata.MirrorFollowing)
}

func TestRunningClientsAreRedirected(t *testing.T) {
	p := startPair(t)
	p.source.create("t", 1)
	p.sourceBroker.Restart()
	var moved atomic.Bool
	redirected := p.redirectIf(&moved)
	producer := p.source.newClient(redirected)
	p.source.produceWith(producer, "t", "a", "b", "c", "d")
	reader := p.source.newClient(redirected, kgo.ConsumeTopics("t"))
	same(t, "at the source", p.source.poll(reader, 4), []string{"a", "b", "c", "d"})
	member := p.source.newClient(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit())
	same(t, "at the source", p.source.poll(member, 2), []string{"a", "b"})
	must(t, member.CommitUncommittedOffsets(p.source.ctx))
	member.Close()

	p.start()
	p.target.promote()
	moved.Store(true)
	p.sourceBroker.Stop()
	p.target.produceWith(producer, "t", "e")
	same(t, "redirected", p.target.poll(reader, 1), []string{"e"})
	same(t, "restarted", p.target.poll(p.target.newClient(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t")), 3), []string{"c", "d", "e"})
}

func TestARedirectedMemberCommitsWhatItHasReadBeforeItJoinsAnew(t *testing.T) {
	for protocol, balancer := range map[string]kgo.Opt{"classic": kgo.Balancers(kgo.StickyBalancer()), "consumer": kgo.ServerSideBalancer()} {
		t.Run(protocol, func(t *testing.T) {
			p := startPair(t, brokertest.Setting("group.consumer.heartbeat.interval.ms", "200"))
			p.source.create("t", 1)
			p.source.produce("t", "a", "b")
			var moved, rejoined atomic.Bool
			member := p.source.newClient(p.redirectIf(&moved), balancer, kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"),
				kgo.HeartbeatInterval(200*time.Millisecond), kgo.AutoCommitInterval(time.Hour), kgo.GreedyAutoCommit(),
				kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, added map[string][]int32) {
					rejoined.CompareAndSwap(false, moved.Load() && len(added) > 0)
				}))
			same(t, "at the source", p.source.poll(member, 2), []string{"a", "b"})
			p.start()
			p.target.promote()
			moved.Store(true)
			p.sourceBroker.Stop()
			eventually(t, "the member joins here", rejoined.Load)
			p.target.produce("t", "c")
			same(t, "redirected", p.target.poll(member, 1), []string{"c"})
		})
	}
}

// redirectIf has a client reach the target at the source's address, once moved is set.
func (p pair) redirectIf(moved *atomic.Bool) kgo.Opt {
	return kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		if moved.Load() {
			address = p.targetBroker.Addr()
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	})
}

func TestForceAbortsWhatIsOpenAndNamesWhatItMayHaveSplit(t *testing.T) {
	p := startPair(t)
	for _, topic := range []string{"fast", "slow"} {
		p.source.create(topic, 1)
	}
	p.source.begin("old", "whole", "fast", "slow")(true)
	p.start()
	p.target.catchUp()
	time.Sleep(3 * time.Second) // so that the old transaction has ended well before the copies were last complete
	p.target.catchUp()
	p.source.begin("open", "open", "fast")
	p.source.produce("slow", "a")
	p.target.catchUp()

	// From here on only one of the two topics is copied.
	p.sourceBroker.Intercept(int16(kmsg.ListOffsets), func(request kmsg.Request) (kmsg.Response, error) {
		return startsWithout(request.(*kmsg.ListOffsetsRequest), "slow"), nil
	})
	p.sourceBroker.CutConnections()
	p.target.awaitProblem("cannot copy slow-0")
	p.source.begin("half", "half", "fast", "slow")(true)
	eventually(t, "one half is copied", func() bool { return p.target.bounds("fast")[1] == 5 })
	var listings atomic.Int32
	p.sourceBroker.Intercept(int16(kmsg.ListTransactions), func(kmsg.Request) (kmsg.Response, error) {
		listings.Add(1)
		return nil, nil
	})
	eventually(t, "the transactional ids are learnt", func() bool { return listings.Load() >= 2 })
	p.sourceBroker.Stop()

	promotion := p.target.force()
	for i := range promotion.Split {
		promotion.Split[i].ProducerID = 0
	}
	same(t, "split", promotion.Split, []mirror.Transaction{{TransactionalID: "open", Aborted: []string{"fast-0"}}, {TransactionalID: "half", Ended: []string{"fast-0"}}})
	same(t, "topics", promotion.Topics, []string{"fast", "slow"})
	p.target.produce("fast", "z")
	same(t, "committed", p.target.committedValues("fast", 3), []string{"whole", "half", "z"})
}

// startsWithout answers that every partition starts at 0, but fails for one topic.
func startsWithout(request *kmsg.ListOffsetsRequest, failing string) *kmsg.ListOffsetsResponse {
	response := kmsg.NewPtrListOffsetsResponse()
	for _, topic := range request.Topics {
		answer := kmsg.ListOffsetsResponseTopic{Topic: topic.Topic, Partitions: make([]kmsg.ListOffsetsResponseTopicPartition, 1)}
		if topic.Topic == failing {
			answer.Partitions[0].ErrorCode = kerr.KafkaStorageError.Code
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

func TestAStandbyIsMirroredBackOnceTheOlderTopicsAreGone(t *testing.T) {
	p := startPair(t)
	p.source.create("t", 1)
	p.source.produce("t", "a")
	p.source.commit("g", "t", 1)
	p.start()
	p.target.promote()
	p.target.produce("t", "b")
	p.target.commit("g", "t", 2)

	back := pair{source: p.target, target: p.source}
	says(t, back.start().Problems, "cannot mirror t: the source seems to have taken over from this cluster")
	says(t, back.target.tryPromote().Waiting, "cannot mirror t")
	back.target.deleteTopic("t")
	refreshed := back.target.mustCall(mirror.Request{Refresh: true}).Status
	same(t, "the problems and the partitions", []int{len(refreshed.Problems), len(refreshed.Partitions)}, []int{0, 1})
	back.target.promote()
	same(t, "batches", back.target.batches("t"), back.source.batches("t"))
	same(t, "offset", back.target.committed("g", "t"), 2)
}

func TestAPromotionThatRunsOutOfTimeChangesNothing(t *testing.T) {
	p := startPair(t)
	p.source.create("t", 1)
	p.start()
	p.target.catchUp()
	says(t, p.target.mustCall(mirror.Request{Promote: &mirror.Promote{Steady: time.Minute, Timeout: 100 * time.Millisecond}}).Promotion.Waiting, "in time")
	same(t, "state", p.target.status().State, metadata.MirrorFollowing)
}

func TestWhatIsRefusedChangesNothing(t *testing.T) {
	p := startPair(t)
	p.source.create("t", 1)
	refused := func(request mirror.Request, want string) {
		t.Helper()
		before := p.target.status().State
		_, err := p.target.call(request)
		says(t, err, want)
		same(t, "state", p.target.status().State, before)
	}
	refused(mirror.Request{Stop: true}, "has no mirror")
	refused(mirror.Request{Promote: &mirror.Promote{Force: true}}, "has no mirror")
	refused(mirror.Request{Start: &mirror.Start{Source: p.target.addresses}}, "this very cluster")
	refused(mirror.Request{Start: &mirror.Start{Source: p.source.addresses, Topics: "T"}}, "matches the whole name of no topic")
	refused(mirror.Request{Start: &mirror.Start{Source: p.source.addresses, Topics: "a)|(t"}}, "regular expression")
	same(t, "the topic", p.target.bounds("t")[0], -1)

	p.start()
	_, err := p.source.call(mirror.Request{Start: &mirror.Start{Source: p.target.addresses}})
	says(t, err, "the source is a mirror of this cluster")
	other := connect(t, []string{brokertest.Start(t).Addr()})
	refused(mirror.Request{Start: &mirror.Start{Source: other.addresses}}, "To change sources")
	p.target.mustCall(mirror.Request{Stop: true})
	refused(mirror.Request{Start: &mirror.Start{Source: other.addresses}}, "To change sources")
	refused(mirror.Request{Promote: &mirror.Promote{}}, "the mirror is stopped")
	p.target.deleteTopic("t")
	p.target.mustCall(mirror.Request{Start: &mirror.Start{Source: other.addresses}})
}
