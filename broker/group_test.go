package broker_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/vfs"
)

// A member is a real consumer that notes what it has and what it has read.
type member struct {
	*kgo.Client
	mu      sync.Mutex
	owns    map[int32]bool
	revoked int
	read    []string
}

var protocols = map[string][]kgo.Opt{
	"classic":  {kgo.HeartbeatInterval(20 * time.Millisecond)},
	"consumer": {kgo.ServerSideBalancer()},
}

func groupBroker(t *testing.T, partitions int) *brokertest.Broker {
	return brokertest.Start(t, brokertest.Topic("t", partitions), brokertest.Setting("group.consumer.heartbeat.interval.ms", "20"))
}

func join(t *testing.T, address, group string, opts ...kgo.Opt) *member {
	m := &member{owns: map[int32]bool{}}
	note := func(has bool) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, changed map[string][]int32) {
			m.mu.Lock()
			defer m.mu.Unlock()
			for _, p := range changed["t"] {
				m.owns[p] = true
				if !has {
					delete(m.owns, p)
					m.revoked++
				}
			}
		}
	}
	m.Client = franz(t, address, slices.Concat(opts, []kgo.Opt{
		kgo.ConsumerGroup(group), kgo.ConsumeTopics("t"), kgo.FetchMaxWait(20 * time.Millisecond), kgo.MetadataMaxAge(100 * time.Millisecond),
		kgo.OnPartitionsAssigned(note(true)), kgo.OnPartitionsRevoked(note(false)), kgo.OnPartitionsLost(note(false)),
	})...)
	return m
}

// readOn polls until the client is closed.
func (m *member) readOn() *member {
	go func() {
		for fetches := m.PollFetches(context.Background()); !fetches.IsClientClosed(); fetches = m.PollFetches(context.Background()) {
			m.mu.Lock()
			fetches.EachRecord(func(r *kgo.Record) { m.read = append(m.read, string(r.Value)) })
			m.mu.Unlock()
		}
	}()
	return m
}

func gather[T any](members []*member, fact func(*member) T) (facts []T) {
	for _, m := range members {
		m.mu.Lock()
		facts = append(facts, fact(m))
		m.mu.Unlock()
	}
	return facts
}

func awaitShares(t *testing.T, members []*member, want ...int) {
	t.Helper()
	eventually(t, fmt.Sprint("the shares are ", want), func() bool {
		shares := gather(members, func(m *member) int { return len(m.owns) })
		slices.Sort(shares)
		return slices.Equal(shares, want)
	})
}

func fillPartitions(c client, partitions, each int) {
	for i := range partitions * each {
		wantCode(c.t, "produce", c.tryProduce("t", int32(i%partitions), batchOf(strconv.Itoa(i))).ErrorCode, nil)
	}
}

func TestEachGroupGetsEachRecordOnce(t *testing.T) {
	slow.Test(t)
	for name, protocol := range protocols {
		t.Run(name, func(t *testing.T) {
			b := groupBroker(t, 3)
			var many []*member
			for range 4 {
				many = append(many, join(t, b.Addr(), "many", protocol...).readOn())
			}
			lone := []*member{join(t, b.Addr(), "lone", protocol...).readOn()}
			awaitShares(t, many, 0, 1, 1, 1)
			c := dial(t, b.Addr())
			listed := ask[*kmsg.ListGroupsResponse](c, &kmsg.ListGroupsRequest{Version: 5, TypesFilter: []string{name}})
			same(t, "whether it speaks that protocol", slices.ContainsFunc(listed.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return g.Group == "many" }), true)

			fillPartitions(c, 3, 10)
			for _, group := range [][]*member{many, lone} {
				read := func() []string {
					return slices.Concat(gather(group, func(m *member) []string { return slices.Clone(m.read) })...)
				}
				eventually(t, "all is read", func() bool { return len(read()) >= 30 })
				same(t, "distinct records", len(slices.Compact(slices.Sorted(slices.Values(read())))), len(read()))
			}

			grown, err := kadm.NewClient(franz(t, b.Addr())).UpdatePartitions(patient(t), 8, "t")
			must(t, err)
			must(t, grown.Error())
			awaitShares(t, many, 2, 2, 2, 2)
		})
	}
}

func TestAJoinPausesOnlyWhatMovesAndARestartNothing(t *testing.T) {
	slow.Test(t)
	for name, protocol := range protocols {
		t.Run(name, func(t *testing.T) {
			b := groupBroker(t, 6)
			members := []*member{join(t, b.Addr(), "g", protocol...).readOn()}
			awaitShares(t, members, 6)
			members = append(members, join(t, b.Addr(), "g", protocol...).readOn())
			awaitShares(t, members, 3, 3)
			revoked := func() []int { return gather(members, func(m *member) int { return m.revoked }) }
			same(t, "partitions revoked", revoked(), []int{3, 0})

			ids := func() map[string]int32 {
				known := map[string]int32{}
				for _, m := range members {
					id, generation := m.GroupMetadata()
					known[id] = generation
				}
				return known
			}
			fillPartitions(dial(t, b.Addr()), 6, 1)
			eventually(t, "both read", func() bool {
				return slices.Equal(gather(members, func(m *member) int { return len(m.read) }), []int{3, 3})
			})
			before := ids()
			b.Restart()
			c := dial(t, b.Addr())
			for id, generation := range before {
				request := committing("g", 1)
				request.MemberID, request.Generation = id, generation
				wantCode(t, "a commit after the restart", c.committed(request), nil)
			}
			members[1].Close()
			awaitShares(t, members[:1], 6)
			same(t, "members", len(slices.Collect(maps.Keys(before))), 2)
		})
	}
}

func TestAMemberResumesAtTheLastCommit(t *testing.T) {
	b := groupBroker(t, 1)
	fillPartitions(dial(t, b.Addr()), 1, 10)
	next := func(opts ...kgo.Opt) *member { return join(t, b.Addr(), "g", append(opts, kgo.DisableAutoCommit())...) }

	first := next()
	records := poll(t, first.Client, 6)
	must(t, first.CommitRecords(patient(t), records[1]))
	must(t, first.CommitRecords(patient(t), records[3]))
	first.Close()
	lag, err := kadm.NewClient(franz(t, b.Addr())).Lag(patient(t), "g")
	must(t, err)
	same(t, "lag", lag["g"].Lag.Total(), 6)

	b.Restart()
	second := next()
	same(t, "what is read again", poll(t, second.Client, 1)[0].Offset, 4)
	done := make(chan error)
	second.CommitOffsets(t.Context(), map[string]map[int32]kgo.EpochOffset{"t": {0: {Epoch: -1, Offset: 8}}},
		func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, _ *kmsg.OffsetCommitResponse, err error) { done <- err })
	must(t, <-done)
	second.Close()

	automatic := join(t, b.Addr(), "g", kgo.AutoCommitInterval(100*time.Millisecond), kgo.GreedyAutoCommit())
	same(t, "after what was committed and not read", poll(t, automatic.Client, 2)[0].Offset, 8)
	c := dial(t, b.Addr())
	eventually(t, "it commits by itself", func() bool { return c.committedOffset("g", false).Offset == 10 })
	automatic.Close()

	c.produce("t", batchOf("10", "11", "12"))
	c.deleteBefore("t", 12)
	strict := next(kgo.ConsumeResetOffset(kgo.NoResetOffset()))
	same(t, "with no reset", strings.Contains(fmt.Sprint(strict.PollFetches(patient(t)).Err()), "OFFSET_OUT_OF_RANGE"), true)
	strict.Close()
	same(t, "reset to the earliest", poll(t, next().Client, 1)[0].Offset, 12)
}

func committing(group string, offset int64) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Version: 9, Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: "t", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset}}},
	}}
}

// committed tries again while the coordinator loads, as a client does.
func (c client) committed(request *kmsg.OffsetCommitRequest) (code int16) {
	c.t.Helper()
	eventually(c.t, "the coordinator has loaded", func() bool {
		code = ask[*kmsg.OffsetCommitResponse](c, request).Topics[0].Partitions[0].ErrorCode
		return code != kerr.CoordinatorLoadInProgress.Code
	})
	return code
}

func fetchingOffset(group string, stable bool) *kmsg.OffsetFetchRequest {
	return &kmsg.OffsetFetchRequest{Version: 7, Group: group, RequireStable: stable, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: []int32{0}}}}
}

func (c client) committedOffset(group string, stable bool) kmsg.OffsetFetchResponseTopicPartition {
	c.t.Helper()
	var response *kmsg.OffsetFetchResponse
	eventually(c.t, "the coordinator answers", func() bool {
		response = ask[*kmsg.OffsetFetchResponse](c, fetchingOffset(group, stable))
		return response.ErrorCode == 0
	})
	return response.Topics[0].Partitions[0]
}

// findCoordinators makes both internal topics.
func (c client) findCoordinators() {
	c.t.Helper()
	for kind := range int8(2) {
		wantCode(c.t, "find", ask[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: kind}).ErrorCode, nil)
	}
}

func TestOnlyTheOffsetsPartitionThatIsUsedGetsFiles(t *testing.T) {
	r := startRigWithTopic(t)
	r.findCoordinators()
	same(t, "no commit", r.committedOffset("a", false).Offset, -1)
	wantCode(t, "commit", r.committed(committing("my-group", 3)), nil)
	r.cutPower()
	names, err := r.disk.List("/data")
	must(t, err)
	same(t, "directories", names, []string{"__consumer_offsets-12", "__kauri_metadata-0", "kauri.node", "t-0"})
	same(t, "partitions", len(r.metadata("__consumer_offsets")[0].Partitions), 50)
	same(t, "offset", r.committedOffset("my-group", false).Offset, 3)

	must(t, r.broker.Close())
	removeAll(t, r.disk, "/data/__consumer_offsets-12")
	r.start()
	found := ask[*kmsg.FindCoordinatorResponse](r.client, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "my-group"})
	wantCode(t, "a group whose offsets are lost", found.ErrorCode, kerr.CoordinatorNotAvailable)
}

func TestCommitsShareSyncsAndNobodyHearsOfThemBefore(t *testing.T) {
	const commits = 30
	r := startRigWithTopic(t)
	r.findCoordinators()
	r.committed(committing("g", 0))
	held, release := r.holdSyncs()
	for i := range int64(commits) {
		r.Send(committing("g", i+1))
	}
	<-held
	watcher := dial(t, r.broker.Addr())
	const partition = 3 // of "g"
	appended := fetching("__consumer_offsets", commits+1)
	appended.Topics[0].Partitions[0].Partition = partition
	eventually(t, "all are appended", func() bool { return ask[*kmsg.FetchResponse](watcher, appended).Topics[0].Partitions[0].ErrorCode == 0 })
	watcher.Send(fetchingOffset("g", false))
	must(t, watcher.SetReadDeadline(time.Now().Add(20*time.Millisecond)))
	if n, _ := watcher.Read(make([]byte, 1)); n > 0 {
		t.Fatal("an offset was told before it was durable")
	}
	release()
	for range commits {
		wantCode(t, "commit", wiretest.Receive[*kmsg.OffsetCommitResponse](r.Client, committing("", 0)).Topics[0].Partitions[0].ErrorCode, nil)
	}
	if more := len(held); more > 1 {
		t.Errorf("%d more syncs", more)
	}
}

func TestALoadingCoordinatorGivesNoOldOffset(t *testing.T) {
	slow.Test(t)
	r := startRigWithTopic(t, "log.cleaner.backoff.ms=10", "offsets.topic.num.partitions=1")
	r.findCoordinators()
	r.set("__consumer_offsets", "segment.ms=1", "min.cleanable.dirty.ratio=0")
	r.committed(committing("quiet", 7))
	var last int64
	eventually(t, "the log is compacted", func() bool {
		last++
		r.committed(committing("busy", last))
		return last > 20 && len(r.values("__consumer_offsets")) < 10
	})
	must(t, r.broker.Close())

	loading, proceed := make(chan struct{}), make(chan struct{})
	signal := sync.OnceFunc(func() { close(loading) })
	r.disk.Intercept(func(op vfs.Op) error {
		if isLog(op, vfs.OpRead) {
			signal()
			<-proceed
		}
		return nil
	})
	r.start()
	<-loading
	wantCode(t, "meanwhile", ask[*kmsg.OffsetFetchResponse](r.client, fetchingOffset("busy", false)).ErrorCode, kerr.CoordinatorLoadInProgress)
	close(proceed)
	same(t, "offsets", []int64{r.committedOffset("busy", false).Offset, r.committedOffset("quiet", false).Offset}, []int64{last, 7})
}

func TestACommitThatIsNotStoredIsNotAcknowledged(t *testing.T) {
	r := startRigWithTopic(t)
	r.findCoordinators()
	r.disk.SetCapacity(r.disk.Used())
	wantCode(t, "on a full disk", r.committed(committing("g", 1)), kerr.CoordinatorNotAvailable)
	r.disk.SetCapacity(0)
	eventually(t, "there is room", func() bool { return r.committed(committing("g", 2)) == 0 })

	r.failNextSync()
	wantCode(t, "with a failed sync", r.committed(committing("g", 3)), kerr.NotCoordinator)
	told := r.committedOffset("g", false).Offset
	r.cutPower()
	same(t, "what was told afterwards", r.committedOffset("g", false).Offset, told)
}
