package group

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/security/acl"
	"github.com/kauri/kauri/internal/testing/slow"
)

// A countingViewer sees every topic while there are no ACLs.
type countingViewer struct{ asked int }

func (v *countingViewer) String() string { return "counting" }

func (v *countingViewer) Sees(image *metadata.Image, _ string) bool {
	v.asked++
	return len(image.ACLs) == 0
}

func TestAPatternIsResolvedAgainOnlyAfterAChangeThatConcernsIt(t *testing.T) {
	var c cluster
	viewer := new(countingViewer)
	s := new(subscriptions).subscribe(nil, nil, "a.*", viewer)
	after := func(what string, topics, asked int) {
		t.Helper()
		viewer.asked = 0
		s.resolve(c.image)
		same(t, "the topics and the checks after "+what, []int{len(s.topics), viewer.asked}, []int{topics, asked})
	}
	c.create("a1", 1)
	after("the start", 1, 1)
	c.create("b", 1)
	after("another topic", 1, 0)
	c.create("a2", 1)
	after("a topic that matches", 2, 2)
	c.apply(metadata.DeleteTopic{ID: c.image.Topic("a1").ID})
	after("a deletion", 1, 1)
	c.apply(metadata.ChangeACLs{Add: make([]acl.Rule, 1)})
	after("an ACL", 0, 1)
}

func (w *world) commitToT() {
	q := &kmsg.OffsetCommitRequest{Version: 9, Group: "g", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: "t", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 5}}},
	}}
	w.Do(func(m *Machine) { m.Commit(w.Now, q, nil) })
}

func TestOnlyTheDeletionOfATopicWithOffsetsBringsASweep(t *testing.T) {
	w := newWorld(t, nil)
	w.commitToT()
	w.create("other", 1)
	for name, want := range map[string]bool{"other": false, "t": true} {
		w.Machine.nextSweep = w.Now.Add(time.Hour)
		w.Machine.DropOffsetsOf(w.Now, []metadata.ID{w.image.Topic(name).ID})
		same(t, "whether a sweep is due for "+name, w.Machine.nextSweep.Equal(w.Now), want)
	}
}

func TestAnOffsetDoesNotReturnOnceItsTopicsDeletionIsForgotten(t *testing.T) {
	slow.Test(t)
	w := newWorld(t, nil)
	w.apply(metadata.RaiseVersion{Epochs: map[int32]uint64{0: 1}})
	w.apply(metadata.Unfence{Incarnation: metadata.Incarnation{Epoch: 1}})
	w.commitToT()
	offsets := func() int {
		return len(w.Machine.FetchOffsets(&kmsg.OffsetFetchRequestGroup{Group: "g"}, false).Topics)
	}
	same(t, "the offsets at first", offsets(), 1)
	old := w.image.Topic("t").ID
	w.apply(metadata.DeleteTopic{ID: old})
	for w.image.WasDeleted(old) {
		id := metadata.NewID()
		w.apply(metadata.CreateTopic{Name: "brief", ID: id, Placement: metadata.Placement{Count: 1, Replicas: 1, Limit: 1}})
		w.apply(metadata.DeleteTopic{ID: id})
	}
	w.create("t", 1)
	same(t, "the offsets of the new topic", offsets(), 0)
}
