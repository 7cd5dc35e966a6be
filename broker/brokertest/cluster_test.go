package brokertest_test

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
)

func describe(t testing.TB, k kafka) kadm.PartitionDetail {
	t.Helper()
	client := k.client(t)
	defer client.Close()
	topics, err := kadm.NewClient(client).ListTopics(patient(t), "orders")
	must(t, err)
	return topics["orders"].Partitions[0]
}

func TestALeaderMovesAndStays(t *testing.T) {
	test := func(t *testing.T, c *brokertest.Cluster) {
		client := ofCluster(c).client(t, kgo.MetadataMinAge(10*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }))
		for i, node := range c.Nodes {
			c.MoveLeader("orders", 0, node)
			same(t, "Leader", c.Leader("orders", 0).ID(), node.ID())
			same(t, "the leader that clients are told", describe(t, ofCluster(c)).Leader, node.ID())
			same(t, "the offset", produce(t, client, "placed"), int64(i))
		}
	}
	test(t, brokertest.StartCluster(t, 3, orders))
	synctest.Test(t, func(t *testing.T) {
		c := brokertest.StartCluster(t, 3, orders, brokertest.InMemory())
		test(t, c)
		time.Sleep(time.Hour)
		same(t, "the leader an hour later", c.Leader("orders", 0).ID(), 3)
	})
}

func TestAFaultOnOneNodeSparesTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := brokertest.StartCluster(t, 3, orders, brokertest.InMemory())
		client := ofCluster(c).client(t)
		c.MoveLeader("orders", 0, c.Nodes[0])
		c.Nodes[1].Fail(produceKey, kerr.InvalidRecord.Code, 1)
		produce(t, client, "placed")
		c.MoveLeader("orders", 0, c.Nodes[1])
		wantError(t, tryProduce(t, client), kerr.InvalidRecord)
	})
}

// Each round begins in a cluster that has been at rest, and so sends nothing that would show it a failure.
func TestAClusterAtRestFailsOverAndHeals(t *testing.T) {
	for _, nodes := range []int{3, 5} {
		synctest.Test(t, func(t *testing.T) {
			c := brokertest.StartCluster(t, nodes, orders, brokertest.InMemory())
			k, random := ofCluster(c), rand.New(rand.NewPCG(1, uint64(nodes)))
			preferred := c.Leader("orders", 0)
			var want []string
			write := func() {
				client := k.client(t)
				defer client.Close()
				want = append(want, strconv.Itoa(len(want)))
				produce(t, client, want[len(want)-1])
			}
			for round := range 2 * nodes {
				write()
				node := c.Nodes[round%nodes]
				if round < nodes {
					node.Crash()
				} else {
					node.Stop()
				}
				began := time.Now()
				if leader := c.Leader("orders", 0); leader == node || time.Since(began) > 2*time.Second {
					t.Errorf("round %d: node %d leads after %v", round, leader.ID(), time.Since(began))
				}
				write()
				time.Sleep([]time.Duration{0, time.Second, week}[random.IntN(3)] / 7)
				node.Restart()
				time.Sleep(10 * time.Minute)
				same(t, "the ISR's size", len(describe(t, k).ISR), 3)
				same(t, "the leader", c.Leader("orders", 0).ID(), preferred.ID())
			}
			same(t, "the records", consume(t, k.client(t, kgo.ConsumeTopics("orders")), len(want)), want)
		})
	}
}

func TestAClusterWithoutAMajorityChangesNothingUntilItHasOne(t *testing.T) {
	for survivor := range 3 {
		synctest.Test(t, func(t *testing.T) {
			c := brokertest.StartCluster(t, 3, orders, brokertest.InMemory())
			time.Sleep(time.Hour)
			c.Nodes[(survivor+1)%3].Crash()
			c.Nodes[(survivor+2)%3].Crash()
			creation := &kmsg.CreateTopicsRequest{Version: 4, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "early", NumPartitions: 1, ReplicationFactor: 1}}}
			created := wiretest.Ask[*kmsg.CreateTopicsResponse](ofBroker(c.Nodes[survivor]).raw(t), creation)
			same(t, "the code for a new topic", created.Topics[0].ErrorCode, kerr.RequestTimedOut.Code)
			time.Sleep(time.Minute)
			c.Nodes[(survivor+1)%3].Restart()
			for _, node := range []*brokertest.Broker{c.Nodes[(survivor+1)%3], c.Nodes[survivor]} {
				c.MoveLeader("orders", 0, node)
				same(t, "the leader, with a replica down", c.Leader("orders", 0).ID(), node.ID())
			}
			c.Nodes[(survivor+2)%3].Restart()
			time.Sleep(time.Hour)
			healed := describe(t, ofCluster(c))
			same(t, "the ISR's size", len(healed.ISR), 3)
			same(t, "the leader in the end", healed.Leader, c.Nodes[survivor].ID())
		})
	}
}

func TestFollowersAtRestHearOfDeletedRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := brokertest.StartCluster(t, 3, orders, brokertest.InMemory())
		client := ofCluster(c).client(t)
		time.Sleep(time.Hour)
		produce(t, client, "placed")
		produce(t, client, "paid")
		var before kadm.Offsets
		before.AddOffset("orders", 0, 1, -1)
		deleted, err := kadm.NewClient(client).DeleteRecords(t.Context(), before)
		must(t, err)
		must(t, deleted.Error())
		c.Leader("orders", 0).Crash()
		c.Leader("orders", 0)
		same(t, "the next leader's start", startOffset(t, ofCluster(c).client(t)), 1)
		same(t, "its end", endOffset(t, ofCluster(c).client(t)), 2)
	})
}

func TestAClusterInMemoryFailsOverInRealTimeToo(t *testing.T) {
	c := brokertest.StartCluster(t, 3, orders, brokertest.InMemory(), brokertest.Setting("broker.session.timeout.ms", "400"))
	produce(t, ofCluster(c).client(t), "placed")
	c.Leader("orders", 0).Crash()
	c.Leader("orders", 0)
	same(t, "the offset", produce(t, ofCluster(c).client(t, kgo.RetryBackoffFn(func(int) time.Duration { return 0 })), "paid"), 1)
}
