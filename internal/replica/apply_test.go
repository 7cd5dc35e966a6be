package replica

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

// apply commits a command, and has the node apply it without waiting for its file work.
func (n *node) apply(command metadata.Command) {
	n.commit(command)
	n.manager.Apply(n.image)
	synctest.Wait()
}

func creation(name string, id byte) metadata.Command {
	return metadata.CreateTopic{Name: name, ID: metadata.ID{id}, Placement: metadata.Placement{Assignment: [][]int32{{0}}, Limit: 9}}
}

// block holds up every call on the directories of a topic, until release has let the file work finish.
func (n *node) block(topic string) (release func()) {
	goOn := make(chan struct{})
	n.disk.Intercept(func(op vfs.Op) error {
		if strings.HasPrefix(op.Path, "/data/"+topic+"-") {
			<-goOn
		}
		return nil
	})
	return func() { close(goOn); synctest.Wait() }
}

func TestADirectoryIsNotRecordedBeforeItExists(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, a, _, _ := three(t)
		release := a.block("slow")
		a.apply(creation("slow", 2))
		slow := all.image.Index
		a.apply(creation("quick", 3))
		all.want("whether the slow one is recorded", a.data.Node().Settled >= slow, false)
		release()
		all.want("what is recorded afterwards", a.data.Node().Settled, all.image.Index)
	})
}

func TestAWriteToARecreatedTopicWaitsForTheOldOnesRemoval(t *testing.T) {
	for _, name := range []string{"t", "T"} {
		synctest.Test(t, func(t *testing.T) {
			all, a, _, _ := three(t)
			a.write("old")
			release := a.block("t")
			a.apply(metadata.DeleteTopic{ID: topicID})
			a.apply(creation(name, 2))
			written := make(chan []any, 1)
			go func() {
				p, err := a.manager.Replica(metadata.ID{2}, 0).Append(Append{Batch: batchOf(nil, record.Record{}), LeaderEpoch: AnyEpoch})
				written <- []any{p.Offset, err}
			}()
			synctest.Wait()
			all.want("writes meanwhile", len(written), 0)
			release()
			all.want("the write", <-written, []any{0, nil})
		})
	}
}

func TestALogFromElsewhereOutlivesATopicThatNeverOpenedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, a, _, _ := three(t)
		log, err := partition.Open("/data/T-0", partition.Options{FS: a.disk})
		all.must(err)
		_, err = log.Append(record.Record{})
		all.must(errors.Join(err, log.Close()))
		release := a.block("t")
		a.apply(metadata.DeleteTopic{ID: topicID})
		a.apply(creation("T", 2))
		a.apply(metadata.DeleteTopic{ID: metadata.ID{2}})
		release()
		_, err = a.disk.Stat("/data/T-0/00000000000000000000.log")
		all.must(err)
	})
}

func TestACleaningThatOverlapsAChangeOfSettingsDeletesNothingByTheOldOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, a, _, _ := three(t, "retention.ms=1")
		a.write("x")
		all.converge()
		time.Sleep(time.Second)
		synctest.Wait()
		isCurrent := make(chan struct{})
		a.manager.config.MayDelete = func() bool { <-isCurrent; return true }
		cleaned := make(chan error, 1)
		go func() { cleaned <- a.replica().log.Clean() }()
		synctest.Wait()
		a.apply(metadata.SetTopicSettings{ID: topicID, Was: all.image.Topic("t").Settings, Now: map[string]string{"retention.ms": "-1"}})
		close(isCurrent)
		all.must(<-cleaned)
		all.want("the log", a.log(everything), []string{"0:x"})
	})
}

// Apply would wait for ever if it looked at a replica that the test has locked.
func TestApplyingAnImageTouchesOnlyTheReplicasThatChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, a, _, _ := three(t)
		wide := metadata.Ref{Topic: metadata.ID{2}, Index: 1}
		a.apply(metadata.CreateTopic{Name: "wide", ID: wide.Topic, Placement: metadata.Placement{Count: 3, Replicas: 3, Limit: 9}})
		changed := a.manager.Replica(wide.Topic, wide.Index)
		for r := range a.manager.replicas() {
			if r != changed {
				r.mu.Lock()
				defer r.mu.Unlock()
			}
		}
		for _, command := range []metadata.Command{
			metadata.ChangeISRs{Changes: []metadata.ISRChange{{Ref: wide, Remove: []int32{0}}}},
			metadata.AddPartitions{ID: wide.Topic, Total: 4, Limit: 9},
			creation("new", 3), metadata.SetTopicSettings{ID: metadata.ID{3}, Now: map[string]string{"retention.ms": "-1"}}, metadata.DeleteTopic{ID: metadata.ID{3}},
		} {
			all.commit(command)
			a.manager.Apply(all.image)
		}
		changed.mu.Lock()
		defer changed.mu.Unlock()
		all.want("whether it is in sync", changed.isr.InSync(), false)
		all.want("whether the added partition is here", a.manager.Replica(wide.Topic, 3) != nil, true)
	})
}
