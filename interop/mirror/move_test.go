package mirror

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/internal/testing/history"
	"github.com/kauri/kauri/internal/testing/workload"
	"github.com/kauri/kauri/interop/kafka"
)

// The topics beside those of the workload.
const compactedTopic, trimmedTopic, lateTopic = "prices", "trimmed", "late"

// unusualDefaults are settings that a topic has without naming them, and that kauri's own defaults would not give it.
var unusualDefaults = kafka.Settings{"log.retention.ms": "864000000", "message.max.bytes": "2000000", "log.cleaner.delete.retention.ms": "172800000"}

func TestAMoveOfOneNode(t *testing.T) {
	m := beginMove(t, startKafka(t, kafka.UsualRelease(), kafka.Layout{Nodes: 1, Voters: 1, Settings: unusualDefaults}), startKauri(t, 1), "classic", "consumer")
	m.changeTopics()
	m.finish()
}

func TestAMoveOfThreeNodesWithKillsOnBothSides(t *testing.T) {
	long(t)
	source := startKafka(t, kafka.UsualRelease(), kafka.Layout{Nodes: 3, Voters: 3, Settings: kafka.Settings{
		"min.insync.replicas": "2", "transaction.state.log.min.isr": "2", "broker.session.timeout.ms": "3000", "broker.heartbeat.interval.ms": "500",
	}})
	m := beginMove(t, source, startKauri(t, 3), "classic", "consumer")
	// Every node has its turn, so each side loses its controller and every leader.
	for i := range source.nodes {
		m.survive(source.nodes[i], m.target.nodes[i])
		if i == 0 {
			m.changeTopics()
		}
	}
	m.target.killAll()
	check(t, m.load.AwaitProgress())
	for _, n := range m.target.nodes {
		n.Start()
	}
	m.target.awaitWhole()
	m.finish()
}

// A move is a mirror of a source under load: two idempotent producers, a transactional one that aborts
// every fourth transaction, and consumers.
type move struct {
	pair
	t         *testing.T
	load      *workload.Workload
	clients   workload.Clients // of the load; they turn to the target at the end
	restarted *reader
	running   []*reader // these stay open, and are redirected
}

// beginMove starts the mirror once the source has a past to copy. protocols are the source's group protocols.
func beginMove(t *testing.T, source, target *cluster, protocols ...string) *move {
	m := &move{pair: pair{source, target}, t: t, clients: *source.clients}
	source.createTopic(history.PlainTopic, history.Partitions, nil)
	source.createTopic(history.AtomicTopic, history.Partitions, kafka.Settings{"message.timestamp.type": "LogAppendTime"})
	source.createTopic(trimmedTopic, 1, kafka.Settings{"compression.type": "zstd"})
	source.createTopic(compactedTopic, 1, kafka.Settings{"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0.01"})
	source.write(trimmedTopic, 0, strings.Fields("a b c d e f")...)
	m.deleteBefore(2)
	m.compact()

	m.load = workload.Start(workload.Config{Clients: &m.clients, Isolation: kgo.ReadCommitted(), Slowdown: 4, OnFailure: func(err error) { t.Error(err) }})
	t.Cleanup(m.load.Stop)
	m.restarted = newReader(t, history.AtomicTopic, "restarted", "classic")
	m.running = []*reader{newReader(t, history.AtomicTopic, "", "")}
	for _, protocol := range protocols {
		m.running = append(m.running, newReader(t, history.PlainTopic, "redirected-"+protocol, protocol))
	}
	for _, r := range m.readers() {
		r.open(source)
	}
	m.advance()

	target.mirror("start", "--source", source.addresses())
	target.refusesProducers(history.PlainTopic)
	return m
}

func (m *move) readers() []*reader { return append([]*reader{m.restarted}, m.running...) }

func (m *move) members() []*reader {
	return slices.DeleteFunc(m.readers(), func(r *reader) bool { return r.group == "" })
}

// advance waits until every client at the source has got further, and has the members commit.
func (m *move) advance() {
	check(m.t, m.load.AwaitProgress())
	for _, r := range m.readers() {
		r.readUntil(r.total + 1)
	}
	for _, r := range m.members() {
		r.consumer.Commit(m.t)
	}
}

// survive kills nodes, and starts them again once the copy has grown without them.
func (m *move) survive(nodes ...*kafka.Node) {
	for _, n := range nodes {
		n.Kill()
	}
	check(m.t, m.load.AwaitProgress())
	m.source.write(trimmedTopic, 0, "after a kill")
	m.sameExtents(trimmedTopic)
	for _, n := range nodes {
		n.Start()
	}
	m.source.awaitWhole()
	m.target.awaitWhole()
	m.advance()
}

func (m *move) deleteBefore(offset int64) {
	var starts kadm.Offsets
	starts.AddOffset(trimmedTopic, 0, offset, -1)
	m.source.await("the deletion of records", func(ctx context.Context, admin *kadm.Client) error {
		deleted, err := admin.DeleteRecords(ctx, starts)
		return errors.Join(err, deleted.Error())
	})
}

// compact overwrites and deletes keys until the source's cleaner has dropped the first of these records.
func (m *move) compact() {
	first := m.source.java().EndOffset(m.t, compactedTopic)
	round := 0
	kafka.Await(m.t, "compaction at the source", func() bool {
		round++
		check(m.t, m.source.tryWrite([]*kgo.Record{
			{Topic: compactedTopic, Key: []byte("overwritten"), Value: fmt.Append(nil, round)},
			{Topic: compactedTopic, Key: fmt.Append(nil, "kept", first, round), Value: []byte("kept")},
			{Topic: compactedTopic, Key: fmt.Append(nil, "deleted", round), Value: []byte("deleted in the next round")},
			{Topic: compactedTopic, Key: fmt.Append(nil, "deleted", round-1)},
		}))
		return m.source.java().RecordsAt(m.t, compactedTopic, []int64{first})[0].Offset > first
	})
}

// changeTopics does to the source what an operator might while it is mirrored.
func (m *move) changeTopics() {
	m.source.createTopic(lateTopic, 1, nil)
	m.source.write(lateTopic, 0, "in a new topic")
	m.source.await("a second partition", func(ctx context.Context, admin *kadm.Client) error {
		updated, err := admin.UpdatePartitions(ctx, 2, trimmedTopic)
		if errors.Is(updated.Error(), kerr.InvalidPartitions) { // an earlier try has made it
			return nil
		}
		return errors.Join(err, updated.Error())
	})
	m.source.write(trimmedTopic, 1, "in a new partition")
	m.source.java().Configure(m.t, trimmedTopic, kafka.Settings{"retention.bytes": "5000000000"})
	m.deleteBefore(4)
	m.compact()
	m.advance()
}

// finish moves as docs/moving.md says: it stops the producers, promotes, and sends the clients over.
func (m *move) finish() {
	// The running readers get ahead of their commits, and all readers stay short of the end.
	m.restarted.consumer.Close(m.t)
	check(m.t, m.load.AwaitProgress())
	for _, r := range m.running {
		r.readUntil(r.total + 1)
	}
	check(m.t, m.load.AwaitProgress())
	m.checkHistory("the source")
	m.target.mirror("status", "--wait")
	m.target.mirror("promote", "--steady", "1s")

	uncompacted := []string{history.PlainTopic, history.AtomicTopic, trimmedTopic, lateTopic}
	m.sameLogs(false, uncompacted...)
	m.sameLogs(true, compactedTopic)
	m.sameTopicIDs(append(uncompacted, compactedTopic)...)
	m.sameSettings(append(uncompacted, compactedTopic)...)
	groups := []string{"classic"} // one of the load's
	for _, r := range m.members() {
		groups = append(groups, r.group)
	}
	m.sameCommits(groups...)

	m.source.killAll()
	// A Java client keeps its connection to a node id, so each address must lead to the node with the same id.
	for i, n := range m.source.nodes {
		redirect(m.t, n.Addr, m.target.nodes[i].Addr)
	}
	m.restarted.open(m.target)
	for _, r := range m.members() {
		r.readUntilJoined(m.target)
	}
	// These records come last in each partition, so a reader that went back when it joined cannot hide it.
	m.writeToTarget()
	m.clients.Addresses = m.target.clients.Addresses
	m.checkHistory("the target")
	for _, r := range m.readers() {
		r.readExactlyOnce(m.load.Final)
	}
}

// checkHistory stops the load, and holds all that its clients were told against the cluster that they now point at.
func (m *move) checkHistory(where string) {
	clear(m.load.Final)
	findings, err := m.load.Finish()
	check(m.t, err)
	counts := m.load.Count()
	if len(findings) > 0 || counts.Committed == 0 || counts.Aborted == 0 {
		m.t.Fatalf("at %s, after %+v: %v", where, counts, findings)
	}
	m.t.Logf("%s agrees with %+v", where, counts)
}

// writeToTarget has new producers write to every partition, one under the load's transactional id. If kauri
// gave either an id of the source's, its records would be dropped as retries, and the history would miss them.
func (m *move) writeToTarget() {
	stamp := history.Stamp{Writer: "successor"}
	var plain, atomic []*kgo.Record
	for partition := range int32(history.Partitions) {
		plain = append(plain, workload.Record(stamp, history.PlainTopic, partition))
		atomic = append(atomic, workload.Record(stamp, history.AtomicTopic, partition))
	}
	check(m.t, m.target.tryWrite(plain))
	transactor := m.target.clients.New(kgo.TransactionalID("transactor"))
	defer transactor.Close()
	check(m.t, transactor.BeginTransaction())
	check(m.t, transactor.ProduceSync(bounded(m.t), atomic...).FirstErr())
	check(m.t, transactor.EndTransaction(bounded(m.t), kgo.TryCommit))
	for _, r := range slices.Concat(plain, atomic) {
		place := history.Place{Topic: r.Topic, Partition: r.Partition}
		m.load.Acknowledged[place] = append(m.load.Acknowledged[place], history.Entry{Offset: r.Offset, Stamp: stamp})
	}
}
