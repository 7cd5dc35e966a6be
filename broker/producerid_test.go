package broker_test

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

// beyondKafka is more ids than a cluster that counts from 0 ever gives out.
const beyondKafka = 1 << 40

func (c client) newProducerID() int64 {
	c.t.Helper()
	var got *kmsg.InitProducerIDResponse
	eventually(c.t, "there is a producer id", func() bool {
		got = ask[*kmsg.InitProducerIDResponse](c, kmsg.NewPtrInitProducerIDRequest())
		return got.ErrorCode == 0
	})
	return got.ProducerID
}

// plantLog leaves a log that no topic has claimed.
func plantLog(t testing.TB, disk vfs.FS, dir string, batches ...record.Batch) {
	t.Helper()
	log, err := partition.Open(dir, partition.Options{FS: disk})
	must(t, err)
	for _, batch := range batches {
		_, err := log.EnqueueBatch(batch)
		must(t, err)
	}
	must(t, log.Close())
}

// createOn makes a topic of one partition with the given replicas.
func (c client) createOn(name string, replicas []int32, settings ...string) int16 {
	c.t.Helper()
	request := creation(name, -1, settings...)
	request.Topics[0].ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}}
	return ask[*kmsg.CreateTopicsResponse](c, request).Topics[0].ErrorCode
}

// handToFollower gives t, which node 1 has alone, three replicas, and stops node 1.
func (f *fleet) handToFollower() (leader client) {
	f.t.Helper()
	moves := kadm.AlterPartitionAssignmentsReq{}
	moves.Assign("t", 0, []int32{1, 2, 3})
	moved, err := kadm.NewClient(f.client()).AlterPartitionAssignments(patient(f.t), moves)
	must(f.t, errors.Join(err, moved.Error()))
	f.awaitInSync(2, 3)
	f.stop(1)
	id := f.awaitInSync(2, 2).Leader
	f.awaitInSync(id, 2)
	return f.at(id)
}

func TestNewProducersLoseNothingToThoseOfAnAdoptedLog(t *testing.T) {
	f := startFleet(t)
	old := startRig(t)
	var theirs []record.Batch
	for range 3 {
		theirs = append(theirs, sequenced(old.newProducerID(), 0, 0, "v"))
	}
	plantLog(t, f.disk(1), "/data/t-0", theirs...)
	wantCode(t, "adopt", f.at(1).createOn("t", []int32{1}, "retention.ms=-1"), nil)
	leader := f.handToFollower()
	for i := range int64(3) {
		same(t, "the offset", leader.produce("t", sequenced(leader.newProducerID(), 0, 0, "v")), 3+i)
	}
}

func TestEveryNodeGoesPastTheIDsOfAnAdoptedLog(t *testing.T) {
	for name, ahead := range map[string]int64{"in a block that a node holds": 1, "far ahead": 1 << 47} {
		t.Run(name, func(t *testing.T) {
			f := startFleet(t)
			f.at(3).newProducerID()
			highest := f.at(2).newProducerID() + ahead
			// An id that no cluster can have given out must not use all of them up.
			plantLog(t, f.disk(1), "/data/t-0", sequenced(highest, 0, 0, "v"), sequenced(math.MaxInt64, 0, 0, "v"))
			wantCode(t, "adopt", f.at(1).createOn("t", []int32{1}, "retention.ms=-1"), nil)
			f.at(1).create("later", 1)
			for node := int32(1); node <= 3; node++ {
				c := f.at(node)
				eventually(t, "the node has caught up", func() bool { return c.metadata("later")[0].ErrorCode == 0 })
				if id := c.newProducerID(); id <= highest || id >= 1<<53 {
					t.Errorf("node %d gave out %d, and the log has %d", node, id, highest)
				}
			}
		})
	}
}

func TestNodesThatStartTogetherGiveHighIDsThatFitADouble(t *testing.T) {
	f := startFleet(t)
	ids := make([]int64, 3)
	var all sync.WaitGroup
	for i := range ids {
		c := f.at(int32(i + 1))
		all.Go(func() { ids[i] = c.newProducerID() })
	}
	all.Wait()
	slices.Sort(ids)
	if ids[0] < beyondKafka || ids[2] >= 1<<53 || ids[0] == ids[1] || ids[1] == ids[2] {
		t.Fatal(ids)
	}
}

func TestARestoredBackupDoesNotRepeatTheIDsGivenSince(t *testing.T) {
	r := startRig(t)
	r.newProducerID()
	must(t, r.broker.Close())
	backup := r.disk.Clone()
	r.start()
	running := r.newProducerID()
	r.disk = backup
	r.restart()
	if id := r.newProducerID(); id == running {
		t.Fatalf("%d was given out twice", id)
	}
}

func TestAnIDThatAClientMadeUpIsNotGivenOut(t *testing.T) {
	r := startRigWithTopic(t)
	madeUp := r.newProducerID() + 1
	r.produce("t", sequenced(madeUp, 0, 0, "v"))
	same(t, "the offset", r.produce("t", sequenced(r.newProducerID(), 0, 0, "v")), 1)
}

// A producer may have got its id from Kafka, or from a release that counted from 0.
func TestAProducerWithALowIDLosesNothingToItsNamesake(t *testing.T) {
	f := startFleet(t)
	plantLog(t, f.disk(1), "/data/t-0", sequenced(0, 0, 0, "theirs"), sequenced(0, 0, 1, "theirs"))
	wantCode(t, "adopt", f.at(1).createOn("t", []int32{1}, "retention.ms=-1"), nil)
	leader := f.handToFollower()
	for sequence := range int32(3) {
		for _, attempt := range []string{"a batch", "its retry"} {
			same(t, attempt, leader.produce("t", sequenced(0, 0, sequence, "ours")), int64(2+sequence))
		}
	}
}

// In testdata/v1 the transactional id x has the producer id 0, and next gets the epoch 3.
func TestATransactionalIDWithALowIDIsNotHinderedByItsNamesake(t *testing.T) {
	slow.Test(t)
	for _, epoch := range []int16{1, 3, 50} {
		t.Run(fmt.Sprint("epoch=", epoch), func(t *testing.T) {
			dir := copyFixture(t, "v1")
			// The partition knows the namesake, as does any that has copied an adopted log.
			must(t, os.Rename(dir+"/t-0/partition.metadata", dir+"/topic-id"))
			must(t, os.RemoveAll(dir+"/t-0"))
			namesake := record.Producer{Epoch: epoch}
			plantLog(t, nil, dir+"/t-0",
				encode(record.Options{Producer: &namesake, Transactional: true}, recordsOf("theirs")...),
				record.EncodeMarker(0, namesake, record.Marker{Commit: true, CoordinatorEpoch: 1000}, time.Time{}))
			must(t, os.Rename(dir+"/topic-id", dir+"/t-0/partition.metadata"))

			settings := settingsOf("transactional.id.expiration.ms=3155760000000")
			r := &rig{client: startAndDial(t, broker.Config{DataDir: dir, Listen: "127.0.0.1:0", Settings: settings})}
			x := r.transactor("x", true, time.Minute)
			same(t, "the producer", []int64{x.id, int64(x.epoch)}, []int64{0, 3})
			x.write(0, "k", "ours")
			x.finish(true)
			same(t, "committed records", r.committedValues(0), "theirs ours")
		})
	}
}

func TestProducerIDsAreNeverGivenTwice(t *testing.T) {
	r, last := startRig(t), int64(-1)
	for range 3 {
		for range 2 {
			got := ask[*kmsg.InitProducerIDResponse](r.client, kmsg.NewPtrInitProducerIDRequest())
			if got.ErrorCode != 0 || got.ProducerID <= last || got.ProducerEpoch != 0 {
				t.Fatalf("%+v follows %d", got, last)
			}
			last = got.ProducerID
		}
		r.cutPower()
	}
}
