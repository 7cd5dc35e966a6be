package group

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/settings"
)

// A consumerClient speaks the consumer protocol, and may be slow to act on what it is told.
type consumerClient struct {
	*world
	id       string
	instance *string
	assignor string
	topics   []string
	regex    *string

	epoch      int32
	told, owns records.Assignment
	inDoubt    bool // an answer was lost, so it sends everything again
	reported   records.Assignment
}

func (w *world) consumer(id string, topics ...string) *consumerClient {
	return &consumerClient{world: w, id: id, topics: append([]string{}, topics...), assignor: "uniform"}
}

func (c *consumerClient) send(epoch int32) (response *kmsg.ConsumerGroupHeartbeatResponse) {
	q := &kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: "g", MemberID: c.id, InstanceID: c.instance, MemberEpoch: epoch, RebalanceTimeoutMillis: -1}
	full := epoch == joinEpoch || c.inDoubt
	if full {
		q.RebalanceTimeoutMillis, q.SubscribedTopicNames, q.SubscribedTopicRegex, q.ServerAssignor = int32(rebalanceTimeout.Milliseconds()), c.topics, c.regex, &c.assignor
	}
	if full || !slices.Equal(c.reported, c.owns) {
		q.Topics, c.reported = []kmsg.ConsumerGroupHeartbeatRequestTopic{}, c.owns
		for _, t := range c.owns.ByTopic() {
			q.Topics = append(q.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.Topic, Partitions: t.Indexes})
		}
	}
	c.Do(func(m *Machine) { response = m.ConsumerHeartbeat(c.Now, Client{}, q) })
	return response
}

func (c *consumerClient) beat() *kmsg.ConsumerGroupHeartbeatResponse {
	response := c.send(c.epoch)
	c.inDoubt = false
	if response.ErrorCode != 0 {
		c.epoch, c.told, c.owns = joinEpoch, nil, nil
		return response
	}
	c.epoch = response.MemberEpoch
	if response.Assignment != nil {
		c.told = nil
		for _, t := range response.Assignment.Topics {
			for _, index := range t.Partitions {
				c.told = append(c.told, records.TopicIDPartition{Topic: t.TopicID, Index: index})
			}
		}
		// It takes at once, and lets go only when it acts.
		c.owns = records.Sorted(slices.Concat(c.owns, c.told))
	}
	return response
}

func (c *consumerClient) act() { c.owns = c.told }

func converge(consumers ...*consumerClient) {
	for range 5 {
		for _, c := range consumers {
			c.beat()
			c.act()
		}
	}
}

// mayCommit is what makes an owner: a member that has been removed is fenced.
func (c *consumerClient) mayCommit() bool {
	g := c.Machine.groups["g"]
	return g != nil && g.consumer != nil && g.consumer.members[c.id] != nil
}

func TestNoPartitionHasTwoOwnersUnderTheConsumerProtocol(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, nil)
		w.create("u", 3)
		var live []*consumerClient
		var births int
		pick := func(t *rapid.T) *consumerClient {
			if len(live) == 0 {
				t.Skip()
			}
			return live[rapid.IntRange(0, len(live)-1).Draw(t, "consumer")]
		}
		die := func(c *consumerClient) {
			live = slices.DeleteFunc(live, func(other *consumerClient) bool { return other == c })
		}
		topics := rapid.SampledFrom([][]string{{"t"}, {"t", "u"}, {"u", "absent"}})
		beat := func(t *rapid.T) { pick(t).beat() }
		t.Repeat(map[string]func(*rapid.T){
			"join": func(t *rapid.T) {
				births++
				c := w.consumer(fmt.Sprint("m", births), topics.Draw(t, "topics")...)
				c.assignor = rapid.SampledFrom([]string{"uniform", "range", "roundrobin"}).Draw(t, "assignor")
				instance := rapid.SampledFrom([]string{"", "", "x", "y"}).Draw(t, "instance")
				if !slices.ContainsFunc(live, func(other *consumerClient) bool { return text(other.instance) == instance }) {
					c.instance = nullable(instance)
				}
				live = append(live, c)
				c.beat()
			},
			"beat": beat, "beat again": beat,
			"act":         func(t *rapid.T) { pick(t).act() },
			"lose answer": func(t *rapid.T) { c := pick(t); c.send(c.epoch); c.inDoubt = true },
			"resubscribe": func(t *rapid.T) { c := pick(t); c.topics, c.inDoubt = topics.Draw(t, "topics"), true },
			"die":         func(t *rapid.T) { die(pick(t)) },
			"leave": func(t *rapid.T) {
				c := pick(t)
				die(c)
				if c.instance != nil {
					c.send(staticLeaveEpoch)
				} else {
					c.send(leaveEpoch)
				}
			},
			"stall":   func(t *rapid.T) { w.Advance(time.Duration(rapid.IntRange(1, 30).Draw(t, "seconds")) * time.Second) },
			"restart": func(t *rapid.T) { w.Restart(rapid.Bool().Draw(t, "compacted")) },
			"grow": func(*rapid.T) {
				u := w.image.Topic("u")
				w.apply(metadata.AddPartitions{ID: u.ID, Total: int32(u.Partitions.Len() + 1), Limit: 1000})
			},
			"": func(t *rapid.T) {
				owners := map[records.TopicIDPartition]string{}
				for _, c := range live {
					for _, p := range c.owns {
						if c.mayCommit() && owners[p] != "" {
							t.Fatalf("%v belongs to %s and %s", p, owners[p], c.id)
						} else if c.mayCommit() {
							owners[p] = c.id
						}
					}
				}
			},
		})

		for range 4 { // the dead time out, and those whose instance they held get in
			converge(live...)
			w.Advance(session / 2)
		}
		converge(live...)
		owned, wanted := 0, map[string]bool{}
		for _, c := range live {
			owned += len(c.owns)
			for _, topic := range c.topics {
				wanted[topic] = true
			}
		}
		for topic := range w.image.Topics() {
			if wanted[topic.Name] {
				owned -= topic.Partitions.Len()
			}
		}
		if owned != 0 || len(live) > 0 && w.state() != "Stable" {
			t.Fatalf("the group is %s, with %d partitions too many", w.state(), owned)
		}
	})
}

// step does what a classic client would do next.
func (c *classicClient) step() {
	rejoin := func(code int16) {
		if code == kerr.UnknownMemberID.Code {
			c.request.MemberID = ""
		}
		c.synced = &kmsg.SyncGroupResponse{ErrorCode: -1}
		c.join()
	}
	switch {
	case c.joined == nil || c.joined.ErrorCode == 0 && c.synced == nil: // it waits
	case c.joined.ErrorCode != 0:
		rejoin(c.joined.ErrorCode)
	case c.synced.ErrorCode == -1:
		c.sync()
	case c.synced.ErrorCode != 0:
		rejoin(c.synced.ErrorCode)
	default:
		if code := c.heartbeat(); code != 0 {
			rejoin(code)
		}
	}
}

func (c *classicClient) owns() []byte {
	if c.synced == nil || c.synced.ErrorCode != 0 {
		return nil
	}
	if _, refusal := c.Machine.classicOf("g").findIn(c.generation, c.request.MemberID, c.request.InstanceID); refusal != nil {
		return nil
	}
	return c.synced.MemberAssignment
}

func TestNoPartitionHasTwoOwnersUnderTheClassicProtocol(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, settings.Values{"group.initial.rebalance.delay.ms": rapid.SampledFrom([]string{"0", "3000"}).Draw(t, "delay")})
		var live []*classicClient
		pick := func(t *rapid.T) *classicClient {
			if len(live) == 0 {
				t.Skip()
			}
			return live[rapid.IntRange(0, len(live)-1).Draw(t, "client")]
		}
		die := func(c *classicClient) {
			live = slices.DeleteFunc(live, func(other *classicClient) bool { return other == c })
		}
		allOwned := func() (all []byte) {
			for _, c := range live {
				all = append(all, c.owns()...)
			}
			slices.Sort(all)
			return all
		}
		stepAll := func(*rapid.T) {
			for _, c := range live {
				c.step()
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"join": func(t *rapid.T) {
				c := w.classic()
				c.request.Version = rapid.SampledFrom([]int16{1, 5, 9}).Draw(t, "version")
				instance := rapid.SampledFrom([]string{"", "", "x", "y"}).Draw(t, "instance")
				if c.request.Version >= 5 && !slices.ContainsFunc(live, func(other *classicClient) bool { return text(other.request.InstanceID) == instance }) {
					c.request.InstanceID = nullable(instance)
				}
				c.joined, live = joinRefusal("", kerr.NotCoordinator), append(live, c)
				c.step()
			},
			"step": func(t *rapid.T) { pick(t).step() }, "all step": stepAll,
			"die":   func(t *rapid.T) { die(pick(t)) },
			"leave": func(t *rapid.T) { c := pick(t); die(c); c.leave() },
			"stall": func(t *rapid.T) { w.Advance(time.Duration(rapid.IntRange(1, 30).Draw(t, "seconds")) * time.Second) },
			"restart": func(t *rapid.T) {
				w.Restart(rapid.Bool().Draw(t, "compacted"))
				for _, c := range live {
					if c.joined == nil || c.synced == nil {
						c.joined, c.synced = joinRefusal("", kerr.NotCoordinator), new(kmsg.SyncGroupResponse)
						c.synced.ErrorCode = kerrors.Code(kerr.NotCoordinator)
					}
				}
			},
			"": func(t *rapid.T) {
				if all := allOwned(); len(slices.Compact(slices.Clone(all))) != len(all) {
					t.Fatalf("owned: %v", all)
				}
			},
		})
		for range 60 {
			stepAll(t)
			w.Advance(3 * time.Second)
		}
		if len(live) > 0 && (w.state() != "Stable" || len(allOwned()) != 7) {
			t.Fatalf("the group is %s, and owns %v", w.state(), allOwned())
		}
	})
}
