//go:build linux

package speed

import (
	"context"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The section "sick" gives new nodes one fault while a trickle of records goes round their partitions.
// Both brokers have their defaults, but for three replicas of which two must be in sync. So Kafka syncs
// its metadata and not its records, unless -flush is given. The figures are:
//
//   - The pause: the longest that a record waited for its acknowledgement while the fault lasted. Once one
//     has waited for longestPause, the fault is lifted and the pause is given as "over 30 s".
//   - The time from lifting the fault until every partition acknowledges and has all nodes in its ISR.
//   - How many nodes needed a restart for that, besides those that the fault itself killed.
//
// Each turn ends by reading every record that was acknowledged, and logs what else it saw.

const (
	longestPause = 30 * time.Second
	noNode       = 0 // in place of an id
	lookInterval = 100 * time.Millisecond
)

// The names have no commas, since they end up in the paths of the nodes' directories, which Kafka splits at commas.
func sickWorks() []work {
	const theController, anotherNode = true, false
	tampering := func(how string) func(*node, *testing.T) func() {
		return func(n *node, t *testing.T) func() { return n.tamperWithSyncs(t, how) }
	}
	three, threeDisks := sickSetting{nodes: 3}, sickSetting{nodes: 3, ownDisks: true}
	return []work{
		three.work("Syncs take 200 ms and the controller is killed", slowElection(200*time.Millisecond)),
		three.work("Syncs take 500 ms and the controller is killed", slowElection(500*time.Millisecond)),
		three.work("The controller's syncs hang", oneSickNode(theController, tampering(syncsHang))),
		sickSetting{nodes: 3, java: true}.work("The controller's syncs hang under the Java producer", oneSickNode(theController, tampering(syncsHang))),
		three.work("Another node's syncs hang", oneSickNode(anotherNode, tampering(syncsHang))),
		three.work("Another node's syncs fail", oneSickNode(anotherNode, tampering(syncsFail))),
		threeDisks.work("Another node's disk is full", oneSickNode(anotherNode, (*node).fillDisk)),
		threeDisks.work("The controller's disk is full", oneSickNode(theController, (*node).fillDisk)),
		three.work("Two nodes are dead and one comes back", twoDeadNodes),
		sickSetting{nodes: 1, ownDisks: true}.work("A lone node's disk is full and then space is freed", loneFullDisk),
		sickSetting{nodes: 1, namesVoter: true}.work("The first start with one voter", firstStart),
		sickSetting{nodes: 1}.work("An idle lone node is killed", killedWhenIdle),
	}
}

// A sickSetting is what a turn starts.
type sickSetting struct {
	nodes      int
	ownDisks   bool // each node has a file system that can be filled
	namesVoter bool // a lone kauri has controller.quorum.voters, as Kafka always does
	java       bool // the producer is Kafka's, and not franz-go
}

// A trial is one turn: a running system, and the records that are sent to it.
type trial struct {
	*system
	t        *testing.T
	records  *trickle
	send     func(number int)
	stopLoad func()
	observer *kgo.Client
}

// work runs each turn as a subtest, whose end stops the nodes and unmounts their disks.
func (setting sickSetting) work(name string, turn func(*trial) figures) work {
	return work{section: "sick", name: name, noWarmUp: true, setUp: func(t *testing.T, kind *system) func() figures {
		return func() (f figures) {
			t.Run(kind.name, func(t *testing.T) {
				tr := setting.start(t, kind)
				got := turn(tr)
				tr.stopLoad()
				t.Logf("the producer's errors: %q", tr.records.errorsSeen())
				load, _ := os.ReadFile("/proc/loadavg") // it is only for the reader
				t.Logf("all %d acknowledged records are there; the load average is %.4s", tr.records.checkAcknowledged(t, tr.system), load)
				f = got
			})
			return f
		}
	}}
}

func (setting sickSetting) start(t *testing.T, kind *system) *trial {
	s, voters := newSystem(t, kind.name, setting.nodes)
	s.disposable = true
	if setting.ownDisks {
		for _, n := range s.nodes {
			n.mountOwnDisk(t)
		}
	}
	switch {
	case s.name == realKafka && *flush:
		s.configureKafka(t, voters, kafkaSyncs)
	case s.name == realKafka:
		s.configureKafka(t, voters)
	default:
		s.configureKauri(t, kind.binary, voters)
		if setting.namesVoter {
			s.nodes[0].command = append(s.nodes[0].command, "--set", "node.id=1", "--set", "controller.quorum.voters="+voters)
		}
	}
	s.launch(t).awaitInSync(t, "first") // a node that is not yet up would be given no partition to lead
	size := 100
	if setting.ownDisks {
		size = 8 << 10 // so that a node with a full disk soon uses up the space that it has reserved
	}
	tr := &trial{system: s, t: t, records: newTrickle(s.createTopic(t, tricklePartitions, true), size), observer: s.client(t)}
	t.Cleanup(tr.observer.Close)
	if setting.java {
		tr.send = tr.records.throughJava(t, s)
	} else {
		tr.send = tr.records.throughFranzGo(t, s)
	}
	tr.stopLoad = tr.records.start(t, tr.send)
	warm := time.Now().Add(2 * time.Second)
	if !within(time.Minute, func() bool {
		_, open := tr.records.waits()
		return tr.records.passed(warm) && open < 250*time.Millisecond && tr.allInSync() // a backlog would count as a pause
	}) {
		t.Fatal("the nodes do not keep up even without a fault")
	}
	return tr
}

// within tells whether a condition came to hold in time.
func within(patience time.Duration, holds func() bool) bool {
	for began := time.Now(); !holds(); time.Sleep(lookInterval) {
		if time.Since(began) > patience {
			return false
		}
	}
	return true
}

// oneSickNode gives a fault to a node that leads one partition and follows the others.
func oneSickNode(controller bool, inflict func(*node, *testing.T) (lift func())) func(*trial) figures {
	return func(tr *trial) figures {
		id := tr.controller(tr.t, tr.observer)
		if !controller {
			id = nextOfThree(id)
		}
		if !tr.leads(id) {
			tr.t.Fatalf("node %d leads no partition", id)
		}
		tr.records.startClock()
		lift := inflict(tr.nodes[id-1], tr.t)
		pause := tr.pauseUntilReplaced(id)
		lift()
		return tr.recover(pause, id)
	}
}

func nextOfThree(id int32) int32 { return id%3 + 1 }

// slowElection lets the nodes live with slow syncs for a while before it kills the controller.
func slowElection(syncTime time.Duration) func(*trial) figures {
	return func(tr *trial) figures {
		first := tr.controller(tr.t, tr.observer)
		var lifts []func()
		for _, n := range tr.nodes {
			lifts = append(lifts, n.tamperWithSyncs(tr.t, syncsTake(syncTime)))
		}
		tr.records.startClock()
		time.Sleep(5 * time.Second)
		ended, open := tr.records.waits()
		tr.t.Logf("before the kill, the longest wait was %.2f s", max(ended, open).Seconds())
		id := tr.controllerSeenBy(nextOfThree(first))
		if id == noNode {
			tr.t.Logf("no controller answers even before the kill, so node %d is killed, which was the last", first)
			id = first
		} else if id != first {
			tr.t.Logf("slow syncs alone moved the controller from node %d to node %d", first, id)
		}
		tr.records.startClock()
		tr.nodes[id-1].stop(syscall.SIGKILL)
		pause := tr.pauseUntilReplaced(id)
		for _, lift := range lifts {
			lift()
		}
		tr.nodes[id-1].start(tr.t)
		return tr.recover(pause, noNode)
	}
}

// twoDeadNodes kills the controller and another node. The pause is from the restart of the latter.
func twoDeadNodes(tr *trial) figures {
	id := tr.controller(tr.t, tr.observer)
	controller, another := tr.nodes[id-1], tr.nodes[nextOfThree(id)-1]
	must(tr.t, controller.process.Process.Kill()) // so that both end together
	another.stop(syscall.SIGKILL)
	controller.stop(syscall.SIGKILL)
	time.Sleep(5 * time.Second)
	tr.records.startClock()
	another.start(tr.t)
	pause := tr.pauseFromNow()
	controller.start(tr.t)
	return tr.recover(pause, noNode)
}

// loneFullDisk tries what else the node does once it has stopped acknowledging. The pause is from the freeing of space.
func loneFullDisk(tr *trial) figures {
	admin, doomed := kadm.NewClient(tr.observer), tr.createTopic(tr.t, 1, true)
	commit := func(ctx context.Context) error {
		var offsets kadm.Offsets
		offsets.AddOffset(tr.records.topic, 0, 1, -1)
		return admin.CommitAllOffsets(ctx, "group", offsets)
	}
	if !within(time.Minute, func() bool { return commit(bounded(tr.t)) == nil }) { // the first creates the topic of offsets
		tr.t.Fatal("no offset can be committed even with space")
	}
	tr.records.startClock()
	filled, free := time.Now(), tr.nodes[0].fillDisk(tr.t)
	const stall = 2 * time.Second
	if !within(2*time.Minute, func() bool { _, open := tr.records.waits(); return open > stall }) {
		tr.t.Fatal("the full disk did not stop the acknowledgements")
	}
	tr.t.Logf("acknowledgements stopped %.1f s after the disk was full, with %q", (time.Since(filled) - stall).Seconds(), tr.records.errorsSeen())
	tr.try("a read", func(ctx context.Context) error {
		consumer := tr.client(tr.t, kgo.ConsumeTopics(tr.records.topic))
		defer consumer.Close()
		return consumer.PollRecords(ctx, 1).Err()
	})
	tr.try("an offset commit", commit)
	tr.try("the deletion of a topic", func(ctx context.Context) error { // which is last, since it frees space
		_, err := admin.DeleteTopic(ctx, doomed)
		return err
	})
	tr.records.startClock()
	free()
	return tr.recover(tr.pauseFromNow(), 1)
}

func (tr *trial) try(what string, do func(context.Context) error) {
	ctx, cancel := context.WithTimeout(tr.t.Context(), 3*time.Second)
	defer cancel()
	if err := do(ctx); err != nil {
		tr.t.Logf("%s failed: %s", what, err)
	} else {
		tr.t.Logf("%s worked", what)
	}
}

// firstStart includes the creation of a topic, but not the formatting of Kafka's directory.
func firstStart(tr *trial) figures {
	return figures{"s to the first acknowledgement": tr.firstAck.Seconds()}
}

// killedWhenIdle gives the time from the restart until every partition has acknowledged.
func killedWhenIdle(tr *trial) figures {
	tr.stopLoad()
	time.Sleep(6 * time.Second) // kauri takes a checkpoint after five quiet seconds
	tr.nodes[0].stop(syscall.SIGKILL)
	tr.records.startClock()
	tr.nodes[0].start(tr.t)
	tr.stopLoad = tr.records.start(tr.t, tr.send)
	return figures{"s to the first acknowledgement": tr.pauseFromNow()}
}

// pause waits until resumed says so, and gives the longest wait for an acknowledgement in seconds, or endless.
func (tr *trial) pause(resumed func() bool) float64 {
	for ; ; time.Sleep(lookInterval) {
		done := resumed()
		ended, open := tr.records.waits()
		switch {
		case max(ended, open) >= longestPause:
			return endless
		case done:
			return ended.Seconds()
		case !slices.ContainsFunc(tr.nodes, func(n *node) bool { return !n.ended() }):
			return endless // there is no node left to wait for
		}
	}
}

// pauseFromNow is for acknowledgements that have already stopped.
func (tr *trial) pauseFromNow() float64 {
	now := time.Now()
	return tr.pause(func() bool { return tr.records.passed(now) })
}

// pauseUntilReplaced is for a fault that may take a while to be felt, so acknowledgements alone do not show
// that it has been overcome. They must be of records sent a second after the sick node has lost its
// partitions or, if it keeps them, after the fault has lasted for longestPause.
func (tr *trial) pauseUntilReplaced(sick int32) float64 {
	began, replaced := time.Now(), false
	proof := began.Add(longestPause)
	pause := tr.pause(func() bool {
		if !replaced && !tr.leads(sick) {
			replaced, proof = true, time.Now().Add(time.Second)
			tr.t.Logf("node %d led no partition after %.1f s", sick, time.Since(began).Seconds())
		}
		return tr.records.passed(proof)
	})
	witness := nextOfThree(sick)
	ended, _ := tr.records.waits()
	tr.t.Logf("after %.1f s of the fault on node %d, the longest wait that has ended is %.1f s", time.Since(began).Seconds(), sick, ended.Seconds())
	for _, p := range tr.partitionsSeenBy(witness) {
		tr.t.Logf("partition %d has the leader %d and the ISR %v, and a record has waited %.1f s", p.Partition, p.Leader, p.ISR, tr.records.openWait(p.Partition).Seconds())
	}
	if controller := tr.controllerSeenBy(witness); controller != noNode {
		tr.t.Logf("the controller is node %d", controller)
	} else {
		tr.t.Log("no controller answers through node", witness)
	}
	return pause
}

// recover is called once the fault is lifted. It restarts any node that has ended by itself, and
// the sick one if the system is not whole after longestPause. A node that has just been started is not sick.
func (tr *trial) recover(pause float64, sick int32) figures {
	lifted, restarts := time.Now(), 0.0
	deadline := lifted.Add(longestPause)
	restart := func(id int32, why string) {
		tr.t.Logf("node %d needs a restart: %s", id, why)
		tr.nodes[id-1].stop(syscall.SIGKILL)
		tr.nodes[id-1].start(tr.t)
		restarts++
	}
	if !within(3*time.Minute, func() bool {
		for i, n := range tr.nodes {
			if n.ended() {
				restart(int32(i+1), "its process has ended")
			}
		}
		if sick != noNode && restarts == 0 && time.Now().After(deadline) {
			restart(sick, "it has not come back by itself")
		}
		return restarts > 5 || tr.records.passed(lifted) && tr.allInSync()
	}) || restarts > 5 {
		tr.t.Fatalf("the nodes did not recover from a pause of %s; -logs may show why", format(pause))
	}
	return figures{"pause s": pause, "s until all are in sync": time.Since(lifted).Seconds(), "restarts needed": restarts}
}

// ask returns nil unless the node itself answers in time. A sick node's view may be stale.
func (tr *trial) ask(id int32, patience time.Duration, request kmsg.Request) kmsg.Response {
	ctx, cancel := context.WithTimeout(tr.t.Context(), patience)
	defer cancel()
	// A new connection does not queue behind a request that the node has left unanswered.
	client := tr.client(tr.t, kgo.SeedBrokers(tr.nodes[id-1].address))
	defer client.Close()
	response, err := client.SeedBrokers()[0].Request(ctx, request)
	if err != nil {
		return nil
	}
	return response
}

// controllerSeenBy returns noNode if the node names none.
func (tr *trial) controllerSeenBy(id int32) int32 {
	quorum, ok := tr.ask(id, 3*time.Second, describeQuorum()).(*kmsg.DescribeQuorumResponse)
	if !ok || len(quorum.Topics) == 0 || kerr.ErrorForCode(quorum.Topics[0].Partitions[0].ErrorCode) != nil {
		return noNode
	}
	return max(noNode, quorum.Topics[0].Partitions[0].LeaderID)
}

func (tr *trial) partitionsSeenBy(id int32) []kmsg.MetadataResponseTopicPartition {
	metadata, ok := tr.ask(id, time.Second, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &tr.records.topic}}}).(*kmsg.MetadataResponse)
	if !ok || len(metadata.Topics) == 0 {
		return nil
	}
	return metadata.Topics[0].Partitions
}

// leads tells whether one of three nodes still leads a partition, as far as the next node knows.
func (tr *trial) leads(id int32) bool {
	partitions := tr.partitionsSeenBy(nextOfThree(id))
	return len(partitions) == 0 || slices.ContainsFunc(partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Leader == id })
}

// allInSync tells whether every node sees every node in every ISR.
func (tr *trial) allInSync() bool {
	for i := range tr.nodes {
		partitions := tr.partitionsSeenBy(int32(i + 1))
		if len(partitions) == 0 || slices.ContainsFunc(partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return len(p.ISR) < len(tr.nodes) }) {
			return false
		}
	}
	return true
}
