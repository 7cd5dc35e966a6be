package broker_test

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/vfs"
)

// A session is a consumer's fetch session, whose later requests name no partition.
type session struct {
	client
	request *kmsg.FetchRequest
}

func (c client) openSession(topic string, offsets ...int64) session {
	request := fetching(topic, offsets...)
	request.SessionEpoch = 0
	request.SessionID = ask[*kmsg.FetchResponse](c, request).SessionID
	request.Topics = nil
	return session{c, request}
}

func (s session) send() {
	s.request.SessionEpoch++
	s.Send(s.request)
}

func (s session) receive() (told []kmsg.FetchResponseTopicPartition) {
	s.t.Helper()
	response := wiretest.Receive[*kmsg.FetchResponse](s.Client, s.request)
	wantCode(s.t, "the session", response.ErrorCode, nil)
	for _, topic := range response.Topics {
		told = append(told, topic.Partitions...)
	}
	return told
}

func (s session) news() []kmsg.FetchResponseTopicPartition {
	s.t.Helper()
	s.send()
	return s.receive()
}

func TestASessionHearsOfEveryChangeToAnIdlePartition(t *testing.T) {
	r := startRig(t, "log.retention.check.interval.ms=5")
	r.create("t", 2)
	r.produce("t", batchOf("a"))
	r.produce("t", batchOf("b"))
	s := dial(t, r.broker.Addr()).openSession("t", 2, 0)
	same(t, "news of idle partitions", len(s.news()), 0)

	r.deleteBefore("t", 1)
	same(t, "the log start offset after DeleteRecords", s.news()[0].LogStartOffset, 1)
	r.set("t", "retention.ms=1")
	eventually(t, "the session hears of retention", func() bool {
		told := s.news()
		return len(told) == 1 && told[0].LogStartOffset == 2
	})
	r.set("t", "retention.ms=-1")

	s.request.MaxWaitMillis = math.MaxInt32
	s.send()
	r.tryProduce("t", 1, batchOf("c"))
	same(t, "the records that end a wait", valuesIn(t, s.receive()[0].RecordBatches), []string{"0=c"})
	same(t, "the records for a client that has not moved on", valuesIn(t, s.news()[0].RecordBatches), []string{"0=c"})

	r.deleteTopic("t")
	wantCode(t, "a deleted topic", s.news()[0].ErrorCode, kerr.UnknownTopicOrPartition)
	r.create("t", 2)
	r.tryProduce("t", 1, batchOf("d"))
	same(t, "the records of a topic of the same name", valuesIn(t, s.news()[1].RecordBatches), []string{"0=d"})
}

func TestASessionLosesItsRightsAtItsNextRequest(t *testing.T) {
	admin, alice, _ := startWithACLs(t)
	admin.create("t", 1)
	admin.grant("t", "read:topic")
	s := alice.openSession("t", 0)
	same(t, "news of an idle partition", len(s.news()), 0)
	admin.grant("t")
	wantCode(t, "an idle partition", s.news()[0].ErrorCode, kerr.TopicAuthorizationFailed)
	admin.produce("t", batchOf("a"))
	same(t, "bytes without the right", len(s.news()[0].RecordBatches), 0)
	admin.grant("t", "read:topic")
	same(t, "records with the right", valuesIn(t, s.news()[0].RecordBatches), []string{"0=a"})
}

// A trio is three brokers in simulated time. Broker 1 leads all the topics that a test makes.
type trio struct {
	t      *testing.T
	disks  [3]*vfs.Memory
	client *kgo.Client
}

func simulateTrio(t *testing.T, test func(*trio)) {
	slow.Test(t)
	synctest.Test(t, func(t *testing.T) {
		const voters = "1@127.0.0.1:9093,2@127.0.0.2:9093,3@127.0.0.3:9093"
		c, memory := &trio{t: t}, new(network.Memory)
		brokers, errs := make([]*broker.Broker, 3), make([]error, 3)
		var starting sync.WaitGroup
		for i := range brokers {
			c.disks[i] = vfs.NewMemory()
			starting.Go(func() {
				brokers[i], errs[i] = broker.Start(broker.Config{
					DataDir: "/data", FS: c.disks[i], Network: memory, NodeID: i + 1, Controllers: voters, Listen: fmt.Sprintf("127.0.0.%d:9092", i+1),
				})
			})
		}
		starting.Wait()
		must(t, errors.Join(errs...))
		for _, b := range brokers {
			defer b.Close()
		}
		var err error
		c.client, err = kgo.NewClient(kgo.SeedBrokers(brokers[0].Addr()), kgo.Dialer(memory.DialContext), kgo.RequestTimeoutOverhead(time.Minute))
		must(t, err)
		defer c.client.Close()
		time.Sleep(time.Second)
		test(c)
	})
}

func (c *trio) ask(request kmsg.Request) kmsg.Response {
	c.t.Helper()
	response, err := c.client.SeedBrokers()[0].Request(c.t.Context(), request)
	must(c.t, err)
	return response
}

func (c *trio) create(topic string, partitions int32) {
	request := creation(topic, -1)
	request.TimeoutMillis = 60_000
	for i := range partitions {
		request.Topics[0].ReplicaAssignment = append(request.Topics[0].ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: i, Replicas: []int32{1, 2, 3}})
	}
	wantCode(c.t, "creating", c.ask(request).(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode, nil)
	time.Sleep(time.Second)
}

func (c *trio) describe(topic string) kmsg.MetadataResponseTopic {
	return c.ask(&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}).(*kmsg.MetadataResponse).Topics[0]
}

// producer returns a function that writes to a topic's first partition with acks=all.
func (c *trio) producer(topic string) func() {
	request := production(topic, 0, batchOf("v"))
	request.Topics[0].TopicID = c.describe(topic).TopicID
	return func() {
		wantCode(c.t, "producing", c.ask(request).(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode, nil)
	}
}

func (c *trio) inSync(topic string) []int32 {
	return slices.Sorted(slices.Values(c.describe(topic).Partitions[0].ISR))
}

// holdFiles has the given broker's use of a topic's files wait until release.
func (c *trio) holdFiles(id int, topic string) (release func()) {
	released := make(chan struct{})
	c.disks[id-1].Intercept(func(op vfs.Op) error {
		if strings.Contains(op.Path, "/"+topic+"-0") {
			<-released
		}
		return nil
	})
	return sync.OnceFunc(func() { close(released) })
}

func TestAReplicatedProduceCostsTheSameBesideIdlePartitions(t *testing.T) {
	simulateTrio(t, func(c *trio) {
		c.create("t", 1)
		produce := c.producer("t")
		allocated := func() uint64 {
			produce()
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			for range 200 {
				produce()
			}
			runtime.ReadMemStats(&after)
			return after.TotalAlloc - before.TotalAlloc
		}
		alone := allocated()
		c.create("idle", 500)
		if beside := allocated(); beside > 2*alone {
			c.t.Errorf("producing allocates %d bytes alone, and %d beside idle partitions", alone, beside)
		}
	})
}

func TestAFollowerThatIsStuckOnOnePartitionLeavesOnlyThatISRAndOnlyInTime(t *testing.T) {
	simulateTrio(t, func(c *trio) {
		c.create("stuck", 1)
		c.create("sound", 1)
		produceStuck, produceSound := c.producer("stuck"), c.producer("sound")
		time.Sleep(2 * time.Minute) // far longer than replica.lag.time.max.ms

		release := c.holdFiles(3, "stuck")
		defer release()
		var producing sync.WaitGroup
		producing.Go(produceStuck)
		time.Sleep(25 * time.Second)
		same(c.t, "the ISR of a follower that was caught up while idle", c.inSync("stuck"), []int32{1, 2, 3})
		producing.Wait()
		same(c.t, "the ISR once the write is acknowledged", c.inSync("stuck"), []int32{1, 2})
		produceSound()
		same(c.t, "the ISR of another partition", c.inSync("sound"), []int32{1, 2, 3})

		release()
		time.Sleep(time.Second)
		same(c.t, "the ISR once the files answer", c.inSync("stuck"), []int32{1, 2, 3})
	})
}
