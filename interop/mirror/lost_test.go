package mirror

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/interop/kafka"
	"github.com/kauri/kauri/record"
)

func TestForceAbortsWhatALostSourceLeftOpen(t *testing.T) {
	source, target := startKafka(t, kafka.UsualRelease(), kafka.Layout{Nodes: 1, Voters: 1}), startKauri(t, 1)
	topics := []string{"debits", "credits"}
	for _, topic := range topics {
		source.createTopic(topic, 1, nil)
	}
	payer := source.clients.New(kgo.TransactionalID("payer"), kgo.TransactionTimeout(5*patience))
	defer payer.Close()
	for _, value := range []string{"committed", "open"} {
		check(t, payer.BeginTransaction())
		for _, topic := range topics {
			check(t, payer.ProduceSync(bounded(t), recordsOf(topic, 0, value)...).FirstErr())
		}
		if value == "committed" {
			check(t, payer.EndTransaction(bounded(t), kgo.TryCommit))
		}
	}
	source.write("debits", 0, "behind it")
	target.mirror("start", "--source", source.addresses())
	pair{source, target}.sameLogs(false, topics...)
	target.holds("debits", "committed")

	target.refusesToPromote("a transaction is open", "debits")
	source.killAll()
	target.refusesToPromote("give --force", "debits")

	report := target.mirror("promote", "--force")
	for _, want := range append(topics, "payer") {
		if !strings.Contains(report, want) {
			t.Errorf("the report does not name %q:\n%s", want, report)
		}
	}
	successor := target.java().Producer(t, "credits", kafka.Settings{"transactional.id": "payer"})
	defer successor.Close(t)
	successor.Begin(t)
	successor.Send(t, record.Record{Value: []byte("new")})
	successor.End(t, true)
	target.holds("debits", "committed", "behind it")
	target.holds("credits", "committed", "new")
}

// Node 3 misses records that the mirror copies from node 2, and is then elected. In one topic the source
// ends below the copy. In the other it grows past the copy's end while kauri is down, so only the epochs tell.
func TestAnUncleanElectionHaltsThePartitionAndDeletesNothing(t *testing.T) {
	long(t)
	source, target := startKafka(t, kafka.UsualRelease(), kafka.Layout{Nodes: 3, Voters: 1, Settings: kafka.Settings{
		"broker.session.timeout.ms": "3000", "broker.heartbeat.interval.ms": "500",
	}}), startKauri(t, 1)
	ahead, behind := source.nodes[1], source.nodes[2]
	source.place("healthy", 1)
	for _, topic := range []string{"regrown", "shortened"} {
		source.place(topic, 2, 3)
		source.write(topic, 0, "shared")
	}
	source.awaitWhole()
	target.mirror("start", "--source", source.addresses())
	behind.Kill()
	for _, topic := range []string{"regrown", "shortened"} {
		source.write(topic, 0, "lost", "at the source")
		target.holds(topic, "shared", "lost", "at the source")
	}
	ahead.Kill()
	behind.Start()

	source.electUncleanly("shortened", 3)
	target.awaitHalted("shortened")
	target.killAll()
	source.electUncleanly("regrown", 3)
	for _, topic := range []string{"regrown", "shortened"} {
		// The batches are as long as before, so the copy's end is still the start of a batch.
		source.write(topic, 0, "other", "records")
		source.write(topic, 0, "beyond")
		source.holds(topic, "shared", "other", "records", "beyond")
	}
	target.nodes[0].Start()
	target.awaitHalted("regrown", "shortened")

	source.write("healthy", 0, "goes on")
	target.holds("healthy", "goes on")
	for _, topic := range []string{"regrown", "shortened"} {
		target.holds(topic, "shared", "lost", "at the source")
	}
	target.refusesToPromote("regrown-0", "healthy")
}

// place creates a topic of one partition on these nodes.
func (c *cluster) place(topic string, replicas ...int32) {
	client := c.clients.New()
	defer client.Close()
	request := kmsg.CreateTopicsRequest{TimeoutMillis: int32(patience.Milliseconds()), Topics: []kmsg.CreateTopicsRequestTopic{{
		Topic: topic, NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}},
	}}}
	response, err := request.RequestWith(bounded(c.t), client)
	check(c.t, err)
	check(c.t, kerr.ErrorForCode(response.Topics[0].ErrorCode))
}

func (c *cluster) electUncleanly(topic string, leader int32) {
	c.await("an unclean election", func(ctx context.Context, admin *kadm.Client) error {
		_, refusal := admin.ElectLeaders(ctx, kadm.ElectLiveReplica, kadm.TopicsSet{topic: {0: {}}})
		listed, err := admin.ListTopics(ctx, topic)
		if now := listed[topic].Partitions[0].Leader; err != nil || now != leader {
			return errors.Join(fmt.Errorf("the leader is %d", now), refusal, err)
		}
		return nil
	})
}
