package metadata

import (
	"fmt"
	"maps"
	"math"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/kauri/kauri/internal/testing/slow"
)

func numbered(n int) ID { return ID{1, byte(n), byte(n >> 8), byte(n >> 16)} }

func creation(n int, partitions int32) CreateTopic {
	return CreateTopic{Name: fmt.Sprintf("orders.%d", n), ID: numbered(n), Placement: Placement{Count: partitions, Replicas: 2, Limit: math.MaxInt}}
}

func (m *Image) incarnation(id int32) Incarnation { return Incarnation{id, m.Brokers[id].Epoch} }

// twoServing returns metadata of version 1 with two brokers that serve, and no topic.
func twoServing(t *testing.T) *Image {
	m := applied(t, version1(t), DeleteTopic{ID{2}})
	return applied(t, m, Unfence{m.incarnation(1)}, Unfence{m.incarnation(2)})
}

// anyTopicCommand draws a command about two brokers and three topics, some of which have two pages.
func anyTopicCommand(t *rapid.T, m *Image) Command {
	n, broker := rapid.IntRange(0, 2).Draw(t, "topic"), rapid.Int32Range(1, 2).Draw(t, "broker")
	index := rapid.SampledFrom([]int32{0, 1, pageSize - 1, pageSize}).Draw(t, "index")
	ref, version := Ref{numbered(n), index}, int32(0)
	if p := m.Partition(ref); p != nil {
		version = p.Version
	}
	who := m.incarnation(broker)
	return rapid.SampledFrom([]Command{
		creation(n, index+1), DeleteTopic{ref.Topic}, AddPartitions{ID: ref.Topic, Total: index + 1, Limit: math.MaxInt},
		Fence{who}, Unfence{who}, RegisterBroker{Broker: Broker{ID: broker}}, RaiseEpoch{ref.Topic, index, 5},
		ChangeISRs{[]ISRChange{{Ref: ref, Version: version, Remove: []int32{broker}, MinISR: 2}}},
		ChangeISRs{[]ISRChange{{Ref: ref, Version: version, Add: map[int32]uint64{broker: who.Epoch}}}},
		ReportReplicas{Incarnation: who, Down: []Ref{ref}}, ReportReplicas{Incarnation: who, Up: []Ref{ref}},
		Elect{[]Ref{ref}, broker == 1}, Reassign{[]Move{{ref, []int32{broker}}}}, Reassign{[]Move{{ref, []int32{2, 1}}}},
	}).Draw(t, "command")
}

type partitionsByTopic map[ID][]Partition

func TestTheChangesLeadFromAnyImageToAnyLaterOne(t *testing.T) {
	slow.Test(t)
	first := twoServing(t)
	rapid.Check(t, func(t *rapid.T) {
		image, copied := first, partitionsByTopic{}
		var copiedFrom *Image
		t.Repeat(map[string]func(*rapid.T){
			"apply": func(t *rapid.T) {
				for range 4 {
					image, _ = image.Apply(image.Index+1, anyTopicCommand(t, image))
				}
			},
			"restore": func(t *rapid.T) {
				var err error
				image, err = DecodeImage([]byte(text(t, image)))
				must(t, err)
			},
			"copy": func(t *rapid.T) {
				copied.follow(image.ChangesSince(copiedFrom))
				copiedFrom = image
				want := partitionsByTopic{}
				for topic := range image.Topics() {
					for _, index := range topic.Partitions.Indexes() {
						want[topic.ID] = append(want[topic.ID], *topic.Partitions.At(index))
					}
				}
				if !reflect.DeepEqual(copied, want) {
					t.Fatalf("the changes gave %v, and the image has %v", copied, want)
				}
			},
		})
	})
}

func (copied partitionsByTopic) follow(changes []TopicChange) {
	for _, c := range changes {
		if c.Now == nil {
			delete(copied, c.Was.ID)
			continue
		}
		partitions := make([]Partition, c.Now.Partitions.Len())
		copy(partitions, copied[c.Now.ID])
		for index, p := range c.Partitions() {
			partitions[index] = *p
		}
		copied[c.Now.ID] = partitions
	}
}

// A stored command restores the invariants of every partition of a topic that it edits.
// It may pass over a partition only if that would change nothing.
func TestAnEditPassesOverOnlyPartitionsThatNeedNothing(t *testing.T) {
	first := twoServing(t)
	rapid.Check(t, func(t *rapid.T) {
		image := first
		for range 60 {
			image, _ = image.Apply(image.Index+1, anyTopicCommand(t, image))
			for topic := range image.Topics() {
				for index, p := range topic.Partitions.All() {
					restored := *p
					image.restoreInvariants(&restored)
					if restored.equal(p) == slices.Contains(topic.moved, index) {
						t.Fatalf("partition %d is %+v, would become %+v, and moved is %v", index, p, restored, topic.moved)
					}
				}
			}
		}
	})
}

func TestAMoveThatAnElectionCompletedEndsAtTheTopicsNextEdit(t *testing.T) {
	m := applied(t, twoServing(t), creation(0, 2))
	ref := Ref{numbered(0), 0}
	m = applied(t, m, Fence{m.incarnation(2)}, Fence{m.incarnation(1)}, Reassign{[]Move{{ref, []int32{1}}}}, Unfence{m.incarnation(1)})
	restored, err := DecodeImage([]byte(text(t, m)))
	must(t, err)
	for _, m := range []*Image{m, restored} {
		before, after := m.Partition(ref), applied(t, m, RaiseEpoch{ID: ref.Topic, Partition: 1}).Partition(ref)
		if before.Target == nil || after.Target != nil {
			t.Errorf("%+v became %+v", before, after)
		}
	}
}

func TestTheListOfChangesHasABound(t *testing.T) {
	first := applied(t, twoServing(t), creation(0, 1), creation(1, 1))
	m := applied(t, first, DeleteTopic{numbered(1)})
	for epoch := range int32(2 * leastListLength) {
		m, _ = m.Apply(m.Index+1, RaiseEpoch{ID: numbered(0), Above: epoch})
	}
	if changes := m.ChangesSince(first); len(changes) != 2 || m.changes.length > leastListLength {
		t.Fatalf("%d changes, in a list of %d", len(changes), m.changes.length)
	}
}

func TestNamesThatDifferInDotsCollideAndThoseThatDifferInCaseDoNot(t *testing.T) {
	named := func(n int, name string) CreateTopic {
		c := creation(n, 1)
		c.Name = name
		return c
	}
	m := applied(t, twoServing(t), named(0, "a.b"), named(1, "A_b"), named(2, "a.bc"))
	if like := slices.Collect(m.NamesLike("a_B")); !slices.Equal(like, []string{"A_b", "a.b"}) {
		t.Errorf("the names like a_B are %v", like)
	}
	if named(3, "a_b").Check(m) == nil {
		t.Error("a_b is accepted beside a.b")
	}
	applied(t, m, DeleteTopic{numbered(0)}, named(3, "a_b"))
}

func TestACommandAllocatesLittleHoweverMuchExists(t *testing.T) {
	const topics, partitions, mostBytes = 10_000, 50_000, 32 << 10
	m := applied(t, twoServing(t), creation(0, partitions))
	for n := 1; n <= topics; n++ {
		m, _ = m.Apply(m.Index+1, creation(n, 1))
	}
	m.changes = new(changeList)
	for _, c := range []Command{
		creation(topics+1, 1), DeleteTopic{numbered(7)}, SetTopicSettings{ID: numbered(0), Now: map[string]string{"a": "1"}},
		ChangeISRs{[]ISRChange{{Ref: Ref{numbered(0), 777}, Remove: []int32{2}}}}, AddPartitions{ID: numbered(0), Total: partitions + 1, Limit: math.MaxInt},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		next, err := m.Apply(m.Index+1, c)
		must(t, err)
		changes := next.ChangesSince(m)
		runtime.ReadMemStats(&after)
		if bytes := after.TotalAlloc - before.TotalAlloc; len(changes) != 1 || bytes > mostBytes {
			t.Errorf("%T changed %d topics, and allocated %d bytes", c, len(changes), bytes)
		}
		if c := changes[0]; c.Now != nil && len(maps.Collect(c.Partitions())) > 1 {
			t.Errorf("%s has several changed partitions", c.Now.Name)
		}
	}
}
