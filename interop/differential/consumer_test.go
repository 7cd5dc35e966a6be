package differential

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/interop/kafka"
)

type beatRequest = *kmsg.ConsumerGroupHeartbeatRequest

// beat is a heartbeat that changes nothing.
func beat(v int16, m member) beatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Version: v, Group: m.group, MemberID: m.id, InstanceID: m.instance, MemberEpoch: m.generation, RebalanceTimeoutMillis: -1,
	}
}

func enter(v int16, m member, topics ...string) beatRequest {
	q := owning(beat(v, m.in(0)), topic{})
	q.RebalanceTimeoutMillis, q.SubscribedTopicNames = timeoutMillis, topics
	return q
}

func owning(q beatRequest, t topic, partitions ...int32) beatRequest {
	q.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	if partitions != nil {
		q.Topics = append(q.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.id, Partitions: partitions})
	}
	return q
}

// beat asks, and moves the member to the epoch that it is told.
func (s *script) beat(label string, m *member, q beatRequest) {
	s.t.Helper()
	if r := s.ask(label, q).(*kmsg.ConsumerGroupHeartbeatResponse); r.ErrorCode == 0 {
		*m = m.as(*r.MemberID).in(r.MemberEpoch)
	}
}

func describeConsumers(v int16, groups ...string) *kmsg.ConsumerGroupDescribeRequest {
	return &kmsg.ConsumerGroupDescribeRequest{Version: v, Groups: groups, IncludeAuthorizedOperations: true}
}

func ranged(q beatRequest) beatRequest {
	q.ServerAssignor = new("range")
	return q
}

func consumerProtocol(s *script) {
	s.needCoordinators()
	t, other := s.create("consumed", 4), s.create("also-consumed", 1)
	for _, v := range versions(0, 1) {
		m := outsider(named("consumer", v)).as([]string{"", "a"}[v])
		s.beat("join", &m, enter(v, m, t.name, absent.name))
		s.beat("acknowledge", &m, owning(beat(v, m), t, 0, 1, 2, 3))
		s.beat("heartbeat", &m, beat(v, m))
		s.ask("describe", describeConsumers(v, m.group))
		s.beat("say everything again", &m, with(owning(enter(v, m, t.name, absent.name), t, 0, 1, 2, 3), func(q beatRequest) { q.MemberEpoch = m.generation }))
		s.beat("subscribe to more", &m, with(beat(v, m), func(q beatRequest) { q.SubscribedTopicNames = []string{t.name, other.name} }))
		s.ask("leave", beat(v, m.in(-1)))
		s.ask("describe when empty", describeConsumers(v, m.group))
	}

	// Instance ids fix the order in which the range assignor takes the members.
	a := outsider("handover").as("a").static("1")
	b := a.as("b").static("2")
	s.beat("a joins", &a, ranged(enter(1, a, t.name)))
	s.beat("b joins, and must wait", &b, ranged(enter(1, b, t.name)))
	s.beat("a is told to revoke", &a, beat(1, a))
	s.beat("silence is no acknowledgement", &a, beat(1, a))
	s.beat("nor is owning them still", &a, owning(beat(1, a), t, 0, 1, 2, 3))
	s.ask("describe while reconciling", describeConsumers(1, a.group))
	s.ask("commit while revoking", commit(9, a, t.name, 1, 1, 1, 1))
	s.beat("b still waits", &b, beat(1, b))
	before := a
	s.beat("a lets go", &a, owning(beat(1, a), t, 0, 1))
	s.ask("a missed that answer", owning(beat(1, before), t, 0, 1))
	s.ask("an old epoch that owns too much", owning(beat(1, before), t, 0, 1, 2))
	s.ask("an old epoch that does not say", beat(1, before))
	s.beat("b gets them", &b, beat(1, b))
	s.ask("describe when stable", describeConsumers(1, a.group))
	s.ask("b leaves", beat(1, b.in(-1)))
	s.ask("describe while assigning", describeConsumers(1, a.group))
	s.beat("a gets them back", &a, beat(1, a))
	s.ask("grow the topic", grow(3, t.name, 5))
	s.beat("a gets the new partition", &a, beat(1, a))
	s.ask("a joins again under its id", ranged(enter(1, a, t.name)))

	again := outsider("rejoining").as("a")
	s.beat("join", &again, enter(1, again, t.name))
	s.beat("subscribe to another", &again, with(owning(beat(1, again), t), func(q beatRequest) { q.SubscribedTopicNames = []string{other.name} }))
	s.ask("join again under the same id", enter(1, again, other.name))

	// Kafka resolves a pattern in the background, so the epochs are left out.
	m := outsider("pattern").as("a")
	s.quietly(with(enter(1, m), func(q beatRequest) { q.SubscribedTopicRegex = new("also-c.*|onsume") }))
	s.awaitAssigned(&m)
	r := s.quietly(describeConsumers(1, m.group)).(*kmsg.ConsumerGroupDescribeResponse)
	r.Groups[0].Epoch, r.Groups[0].AssignmentEpoch, r.Groups[0].Members[0].MemberEpoch = 0, 0, 0
	s.note("a pattern matches whole names", describeConsumers(1, m.group), r)
}

func (s *script) awaitAssigned(m *member) {
	kafka.Await(s.t, "an assignment", func() bool {
		described := s.quietly(describeConsumers(1, m.group)).(*kmsg.ConsumerGroupDescribeResponse).Groups[0].Members[0]
		s.quietly(beat(1, m.in(described.MemberEpoch)))
		return len(described.Assignment.TopicPartitions) > 0
	})
}

func consumerRefusals(s *script) {
	s.needCoordinators()
	t := s.create("refused", 1)
	m := outsider("consumer-refusing").as("a")
	s.beat("join", &m, enter(1, m, t.name))
	for _, c := range []struct {
		label string
		spoil func(beatRequest)
	}{
		{"no group id", func(q beatRequest) { q.Group = "" }},
		{"no member id", func(q beatRequest) { q.MemberID = "" }},
		{"an empty instance id", func(q beatRequest) { q.InstanceID = new("") }},
		{"an empty rack", func(q beatRequest) { q.RackID = new("") }},
		{"no rebalance timeout", func(q beatRequest) { q.RebalanceTimeoutMillis = -1 }},
		{"no subscription", func(q beatRequest) { q.SubscribedTopicNames = nil }},
		{"null partitions", func(q beatRequest) { q.Topics = nil }},
		{"owned partitions", func(q beatRequest) { owning(q, t, 0) }},
		{"an unknown assignor", func(q beatRequest) { q.ServerAssignor = new("fair") }},
		{"a bad pattern", func(q beatRequest) { q.SubscribedTopicRegex = new("(") }},
		{"leave for now without an instance id", func(q beatRequest) { q.MemberEpoch = -2 }},
		{"an epoch of -3", func(q beatRequest) { q.MemberEpoch = -3 }},
		{"roundrobin", func(q beatRequest) { q.Group, q.ServerAssignor = "dealt", new("roundrobin") }},
		{"only a subscription", func(q beatRequest) { q.Group, q.RebalanceTimeoutMillis, q.Topics = "terse", -1, nil }},
	} {
		s.ask(c.label, with(enter(1, m.as("b"), t.name), c.spoil))
	}
	for _, wrong := range []member{m.in(m.generation + 1), m.as("stranger"), m.as("stranger").in(-1), m.of("nobody"), m.of("nobody").in(-1)} {
		s.ask("a wrong heartbeat", beat(1, wrong))
	}
	for _, who := range []member{m, m.in(m.generation + 1), m.in(0), m.as("stranger"), outsider(m.group)} {
		s.ask("commit", commit(9, who, t.name, 1))
		s.ask("commit too old", commit(8, who, t.name, 1))
		s.ask("offsets", with(fetchOffsets(9, m.group, t.name), func(q *kmsg.OffsetFetchRequest) {
			q.Groups[0].MemberEpoch = who.generation
			if who.id != "" {
				q.Groups[0].MemberID = &who.id
			}
		}))
	}
	s.ask("describe what is none", describeConsumers(1, "nobody", s.alone("consumer-not").group))
	s.ask("describe no id", describeConsumers(1, ""))
	s.ask("describe as classic", describeGroups(5, m.group))
	s.ask("describe as classic", describeGroups(6, m.group))
	s.ask("a classic heartbeat", heartbeat(4, m.as("stranger")))
	s.ask("a classic sync", syncGroup(5, m.as("stranger")))
	s.ask("a classic leave", leave(5, m.as("stranger")))
	for _, id := range []string{"b", "c", "one too many"} {
		s.ask("fill the group", with(enter(1, m.as(id)), func(q beatRequest) { q.SubscribedTopicNames = []string{absent.name} }))
	}
	s.ask("join with an empty subscription", with(enter(1, m.of("idle")), func(q beatRequest) { q.SubscribedTopicNames = []string{} }))
}

func consumerStatic(s *script) {
	s.needCoordinators()
	t := s.create("held", 2)
	old := outsider("consumer-static").as("old").static("one")
	m := old.as("new")
	s.beat("join", &old, enter(1, old, t.name))
	s.ask("the instance id is in use", enter(1, m, t.name))
	s.ask("leave for now", beat(1, old.in(-2)))
	s.ask("describe while away", describeConsumers(1, m.group))
	s.beat("come back", &m, enter(1, m, t.name))
	s.ask("the old one heartbeats", beat(1, old))
	s.ask("the old one leaves", beat(1, old.in(-2)))
	s.ask("an unknown instance", beat(1, m.static("other")))
	s.ask("describe", describeConsumers(1, m.group))
	s.ask("an operator removes it", leave(5, m.as("")))
	s.ask("it is gone", beat(1, m))
	dynamic := outsider(m.group).as("dynamic")
	s.beat("a dynamic one joins", &dynamic, enter(1, dynamic, t.name))
	s.ask("an operator removes that", leave(5, dynamic, m))
	s.ask("describe when empty", describeConsumers(1, m.group))

	slow := outsider("consumer-slow").as("slow").static("1")
	s.beat("join with a short rebalance", &slow, with(ranged(enter(1, slow, t.name)), func(q beatRequest) { q.RebalanceTimeoutMillis = 100 }))
	s.quietly(ranged(enter(1, slow.as("next").static("2"), t.name)))
	s.await(beat(1, slow), "ErrorCode", kerr.UnknownMemberID.Message)
	s.ask("it did not revoke in time", describeConsumers(1, slow.group))
}

func conversion(s *script) {
	s.needCoordinators()
	t := s.create("converted", 1)
	old := s.alone("converting")
	s.ask("commit", commit(9, old, t.name, 5))
	s.ask("leave", leave(5, old))
	m := old.as("a")
	s.beat("an empty classic group converts", &m, enter(1, m, t.name))
	s.ask("and keeps its offsets", fetchOffsets(9, m.group, t.name))
	s.ask("leave", beat(1, m.in(-1)))
	s.ask("an outsider commits", commit(8, outsider(m.group), t.name, 6))
	// With no plan, since Kafka converts no live group whose plan has user data.
	s.ask("sync", syncGroup(5, old.after(s.ask("an empty consumer group converts", join(3, outsider(m.group))))))
	s.ask("it keeps them on the way back", fetchOffsets(9, m.group, t.name))

	s.ask("a live classic group", enter(1, m, t.name))
	s.ask("join", enter(1, m.of("converting-back"), t.name))
	s.ask("a live consumer group", join(9, outsider("converting-back")))
}
