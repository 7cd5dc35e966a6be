package clients_test

import (
	"fmt"
	"regexp"
	"slices"
	"testing"

	"github.com/kauri/kauri/interop/kafka"
	"github.com/kauri/kauri/record"
)

// A transactor is a producer with a transactional.id.
type transactor interface {
	Begin(t testing.TB)
	TrySend(t testing.TB, topic string, records ...record.Record) error
	TryEnd(t testing.TB, commit bool) error
	// join opens the consumer whose positions sendOffsets adds to a transaction.
	join(t testing.TB, from source) consumer
	sendOffsets(t testing.TB)
}

type javaTransactor struct {
	*kafka.Producer
	member *kafka.Consumer
}

func openJavaTransactor(t testing.TB, addr, id string) transactor {
	t.Helper()
	p := jvm(t).Client(addr).Producer(t, "", kafka.Settings{"transactional.id": id})
	t.Cleanup(func() { p.Close(t) })
	return &javaTransactor{Producer: p}
}

func (j *javaTransactor) join(t testing.TB, from source) consumer {
	t.Helper()
	j.member = java{}.open(t, from).(*kafka.Consumer)
	return j.member
}

func (j *javaTransactor) sendOffsets(t testing.TB) {
	t.Helper()
	j.SendOffsets(t, j.member)
}

type confluentTransactor struct{ *script }

func openConfluentTransactor(t testing.TB, addr, id string) transactor {
	t.Helper()
	s := startScript(t, confluent.start(t, confluent.script))
	s.must(t, request{Op: "open_producer", Addr: addr, TransactionalID: id})
	return confluentTransactor{s}
}

func (c confluentTransactor) Begin(t testing.TB) {
	t.Helper()
	c.must(t, request{Op: "begin"})
}

func (c confluentTransactor) TryEnd(t testing.TB, commit bool) error {
	t.Helper()
	op := "abort"
	if commit {
		op = "commit"
	}
	_, err := c.call(t, request{Op: op})
	return err
}

func (c confluentTransactor) join(t testing.TB, from source) consumer {
	t.Helper()
	c.openConsumer(t, from, "")
	return c.script
}

func (c confluentTransactor) sendOffsets(t testing.TB) {
	t.Helper()
	c.must(t, request{Op: "send_offsets"})
}

// transact writes records to each topic in one transaction.
func transact(t testing.TB, p transactor, commit bool, records []record.Record, topics ...string) {
	t.Helper()
	p.Begin(t)
	for _, topic := range topics {
		check(t, p.TrySend(t, topic, records...))
	}
	check(t, p.TryEnd(t, commit))
}

// A transactional client reads what it writes. Java uses the flow of KIP-890,
// and librdkafka the older one with AddPartitionsToTxn.
type transactional struct {
	driver
	open func(t testing.TB, addr, id string) transactor
}

func TestTransactions(t *testing.T) {
	b := startBroker(t)
	for _, c := range []struct {
		name string
		transactional
	}{
		{"java", transactional{java{}, openJavaTransactor}},
		{"confluent-kafka", transactional{confluent, openConfluentTransactor}},
	} {
		t.Run(c.name+"/commit and abort", func(t *testing.T) { c.commitAndAbort(t, b) })
		t.Run(c.name+"/open", func(t *testing.T) { c.holdBack(t, b) })
		t.Run(c.name+"/fencing", func(t *testing.T) { c.fence(t, b) })
		t.Run(c.name+"/offsets", func(t *testing.T) { c.carryOffsets(t, b) })
	}
}

func (c transactional) sees(t testing.TB, from source, want ...[]record.Record) {
	t.Helper()
	all := slices.Concat(want...)
	same(t, from.isolation()+" of "+from.topic, contents(all), contents(c.consume(t, from, len(all))))
}

func (c transactional) commitAndAbort(t *testing.T, b *broker) {
	topics := []string{b.createTopic(t, "left", 1), b.createTopic(t, "right", 1)}
	first, aborted, last := series("first", 3), series("aborted", 3), series("last", 3)
	p := c.open(t, b.addr, nameFor(t, "id"))
	transact(t, p, true, first, topics...)
	transact(t, p, false, aborted, topics...)
	transact(t, p, true, last, topics...)
	for _, topic := range topics {
		c.sees(t, source{addr: b.addr, topic: topic, committed: true}, first, last)
		c.sees(t, source{addr: b.addr, topic: topic}, first, aborted, last)
	}
}

// An open transaction holds back every record after its first, whoever wrote it.
func (c transactional) holdBack(t *testing.T, b *broker) {
	topic, id := b.createTopic(t, "topic", 1), nameFor(t, "id")
	before, inside, after := series("before", 2), series("inside", 2), series("after", 2)
	p := c.open(t, b.addr, id)
	b.fill(t, topic, 0, before...)
	p.Begin(t)
	check(t, p.TrySend(t, topic, inside...))
	b.fill(t, topic, 0, after...)

	// A fetch brings all that may be read, so any more would arrive with these.
	from := source{addr: b.addr, topic: topic, committed: true}
	c.sees(t, from, before)
	same(t, "the last stable offset", 2, b.stableOffset(t, topic, 0))
	b.run(t, id+` 1 \d+ Ongoing`, transactionsTool, "list")
	b.run(t, "1 "+id+" .* Ongoing .* "+topic+"-0", transactionsTool, "describe", "--transactional-id", id)
	b.run(t, `\d+ \d+ -?\d+ 1 \d+ 2`, transactionsTool, "describe-producers", "--topic", topic, "--partition", "0")

	check(t, p.TryEnd(t, true))
	c.sees(t, from, before, inside, after)
}

var fenced = regexp.MustCompile(`ProducerFencedException|InvalidProducerEpochException|_FENCED`)

func (c transactional) fence(t *testing.T, b *broker) {
	topic, id := b.createTopic(t, "topic", 1), nameFor(t, "id")
	lost, kept := series("lost", 3), series("kept", 3)
	for _, attempt := range []func(transactor) error{
		func(zombie transactor) error { return zombie.TryEnd(t, true) },
		func(zombie transactor) error { return zombie.TrySend(t, topic, series("late", 1)...) },
	} {
		zombie := c.open(t, b.addr, id)
		zombie.Begin(t)
		check(t, zombie.TrySend(t, topic, lost...))
		heir := c.open(t, b.addr, id)
		if err := attempt(zombie); err == nil || !fenced.MatchString(err.Error()) {
			t.Fatalf("the old producer was not fenced: %v", err)
		}
		transact(t, heir, true, kept, topic)
	}
	c.sees(t, source{addr: b.addr, topic: topic, committed: true}, kept, kept)
	c.sees(t, source{addr: b.addr, topic: topic}, lost, kept, lost, kept)
}

func (c transactional) carryOffsets(t *testing.T, b *broker) {
	input := source{addr: b.addr, topic: b.createTopic(t, "in", 1), group: nameFor(t, "group"), committed: true}
	output := source{addr: b.addr, topic: b.createTopic(t, "out", 1), committed: true}
	p := c.open(t, b.addr, nameFor(t, "id"))
	// Each round is a new member, so it starts from what the group has committed.
	copyOnce := func(want []record.Record, commit bool, wantOffset int64) {
		member := p.join(t, input)
		read := take(t, member, len(want))
		same(t, "input", contents(want), contents(read))
		p.Begin(t)
		check(t, p.TrySend(t, output.topic, read...))
		p.sendOffsets(t)
		check(t, p.TryEnd(t, commit))
		member.Close(t)
		same(t, "committed offsets", map[int32]int64{0: wantOffset}, b.committed(t, input.group, input.topic))
	}
	first, second := series("first", 4), series("second", 4)
	b.fill(t, input.topic, 0, first...)
	copyOnce(first, true, 4)
	b.fill(t, input.topic, 0, second...)
	copyOnce(second, false, 4)
	copyOnce(second, true, 8)
	c.sees(t, output, first, second)
}

func TestReadCommitted(t *testing.T) {
	b := startBroker(t)
	topic := b.createTopic(t, "topic", 1)
	winner, loser := openJavaTransactor(t, b.addr, "winner"), openJavaTransactor(t, b.addr, "loser")
	var want []record.Record
	winner.Begin(t)
	loser.Begin(t)
	for round := range 2 {
		kept := series(fmt.Sprint("kept", round), 3)
		check(t, loser.TrySend(t, topic, series("aborted", 3)...))
		check(t, winner.TrySend(t, topic, kept...))
		want = append(want, kept...)
	}
	check(t, loser.TryEnd(t, false))
	check(t, winner.TryEnd(t, true))
	last := series("last", 3)
	transact(t, loser, true, last, topic)

	for _, c := range clients {
		if c.name == "kafka-go" {
			continue // it returns aborted records, from Kafka too
		}
		t.Run(c.name, func(t *testing.T) {
			transactional{driver: c}.sees(t, source{addr: b.addr, topic: topic, committed: true}, want, last)
		})
	}
}

func (b *broker) stableOffset(t testing.TB, topic string, partition int32) int64 {
	t.Helper()
	stable, err := b.admin.ListCommittedOffsets(bounded(t), topic)
	check(t, err)
	check(t, stable.Error())
	return stable[topic][partition].Offset
}
