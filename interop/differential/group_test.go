package differential

import (
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const ofGroup, ofTransaction = 0, 1

func findCoordinator(v int16, kind int8, keys ...string) *kmsg.FindCoordinatorRequest {
	return &kmsg.FindCoordinatorRequest{Version: v, CoordinatorType: kind, CoordinatorKey: keys[0], CoordinatorKeys: keys}
}

func fresh(s *script) {
	m := member{group: "early", id: "m", generation: 1}
	s.ask("join", join(5, outsider(m.group)))
	s.ask("sync", syncGroup(3, m))
	s.ask("heartbeat", heartbeat(3, m))
	s.ask("leave", leave(3, m))
	s.ask("commit", commit(8, m, barrierTopic, 1))
	for _, v := range []int16{1, 2, 8} {
		s.ask("offsets", fetchOffsets(v, m.group, barrierTopic))
	}
	s.ask("describe", describeGroups(5, m.group))
	s.ask("describe", describeConsumers(1, m.group))
	s.ask("delete", deleteGroups(2, m.group))
	s.ask("list", &kmsg.ListGroupsRequest{Version: 4})
	s.ask("consumer heartbeat", enter(1, m, barrierTopic))
	s.ask("transactions", describeTransactions("early"))
	s.ask("shape an internal topic", with(createTopic(5, transactionsTopic, 7), func(q *kmsg.CreateTopicsRequest) { q.ValidateOnly = true }))
	s.ask("the first coordinator", findCoordinator(3, ofGroup, m.group))
}

func coordinators(s *script) {
	s.needCoordinators()
	for _, v := range versions(0, 6) {
		s.ask("a group's", findCoordinator(v, ofGroup, "a", "b", ""))
		s.ask("a transaction's", findCoordinator(v, ofTransaction, "a", "b"))
	}
	s.ask("an empty key", findCoordinator(3, ofGroup, ""))
	s.ask("a share group's too early", findCoordinator(5, 2, "a"))
}

// A member is who a request claims to be. generation is the epoch under KIP-848.
type member struct {
	group, id  string
	instance   *string
	generation int32
}

func outsider(group string) member { return member{group: group, generation: -1} }

func (m member) in(generation int32) member { m.generation = generation; return m }
func (m member) as(id string) member        { m.id = id; return m }
func (m member) of(group string) member     { m.group = group; return m }
func (m member) static(instance string) member {
	m.instance = &instance
	return m
}

const groupTopic = "subscribed"

func join(v int16, m member, protocols ...string) *kmsg.JoinGroupRequest {
	q := &kmsg.JoinGroupRequest{
		Version: v, Group: m.group, MemberID: m.id, InstanceID: m.instance, ProtocolType: "consumer",
		SessionTimeoutMillis: timeoutMillis, RebalanceTimeoutMillis: timeoutMillis,
	}
	if protocols == nil {
		protocols = []string{"range"}
	}
	for _, name := range protocols {
		subscription := kmsg.ConsumerMemberMetadata{Topics: []string{groupTopic}, UserData: []byte(name)}
		q.Protocols = append(q.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: subscription.AppendTo(nil)})
	}
	return q
}

func (m member) after(response kmsg.Response) member {
	joined := response.(*kmsg.JoinGroupResponse)
	return m.as(joined.MemberID).in(joined.Generation)
}

// invited gets a new member its id.
func (s *script) invited(group string, protocols ...string) member {
	return outsider(group).after(s.ask("ask for an id", join(9, outsider(group), protocols...)))
}

// alone makes a stable group of one.
func (s *script) alone(group string) member {
	m := s.invited(group)
	m = m.after(s.ask("join alone", join(9, m)))
	s.ask("sync alone", syncGroup(5, m, m))
	return m
}

func syncGroup(v int16, m member, plan ...member) *kmsg.SyncGroupRequest {
	q := &kmsg.SyncGroupRequest{Version: v, Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation}
	if v >= 5 {
		q.ProtocolType, q.Protocol = new("consumer"), new("range")
	}
	for i, to := range plan {
		part := kmsg.ConsumerMemberAssignment{UserData: []byte{byte(i)}}
		q.GroupAssignment = append(q.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: to.id, MemberAssignment: part.AppendTo(nil)})
	}
	return q
}

func heartbeat(v int16, m member) *kmsg.HeartbeatRequest {
	return &kmsg.HeartbeatRequest{Version: v, Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation}
}

func leave(v int16, members ...member) *kmsg.LeaveGroupRequest {
	q := &kmsg.LeaveGroupRequest{Version: v, Group: members[0].group, MemberID: members[0].id}
	for _, m := range members {
		q.Members = append(q.Members, kmsg.LeaveGroupRequestMember{MemberID: m.id, InstanceID: m.instance})
	}
	return q
}

func describeGroups(v int16, groups ...string) *kmsg.DescribeGroupsRequest {
	return &kmsg.DescribeGroupsRequest{Version: v, Groups: groups}
}

func deleteGroups(v int16, groups ...string) *kmsg.DeleteGroupsRequest {
	return &kmsg.DeleteGroupsRequest{Version: v, Groups: groups}
}

func (s *script) awaitGroup(group, state string) {
	s.t.Helper()
	s.await(describeGroups(5, group), "State", strconv.Quote(state))
}

func classicVersions(s *script) {
	s.needCoordinators()
	for _, v := range versions(0, 9) {
		m := outsider(named("classic", v))
		m = m.after(s.ask("join", join(v, m)))
		if v >= 4 {
			m = m.after(s.ask("join with the id", join(v, m)))
		}
		s.ask("describe before the sync", describeGroups(min(v, 6), m.group))
		s.ask("sync", syncGroup(min(v, 5), m, m))
		s.ask("heartbeat", heartbeat(min(v, 4), m))
		s.ask("describe", with(describeGroups(min(v, 6), m.group), func(q *kmsg.DescribeGroupsRequest) { q.IncludeAuthorizedOperations = true }))
		s.ask("a stranger joins", join(v, m.as("stranger")))
		s.ask("a stranger syncs", syncGroup(min(v, 5), m.as("stranger")))
		s.ask("a stranger leaves", leave(min(v, 5), m.as("stranger")))
		s.ask("leave", leave(min(v, 5), m))
		s.ask("describe when empty", describeGroups(min(v, 6), m.group))
		s.ask("describe no group", describeGroups(min(v, 6), "nobody"))
		s.ask("leave no group", leave(min(v, 5), m.of("nobody")))
	}
}

func classicRefusals(s *script) {
	type request = *kmsg.JoinGroupRequest
	s.needCoordinators()
	m := s.alone("refusing")
	newcomer := outsider(m.group)
	for _, v := range []int16{3, 9} {
		s.ask("no group id", join(v, outsider("")))
		for _, session := range []int32{99, 1_800_001} {
			s.ask("a bad session", with(join(v, newcomer), func(q request) { q.SessionTimeoutMillis = session }))
		}
		s.ask("another type", with(join(v, newcomer), func(q request) { q.ProtocolType = "connect" }))
		s.ask("no shared protocol", join(v, newcomer, "sticky"))
		s.ask("no protocol", with(join(v, outsider("unborn")), func(q request) { q.Protocols = nil }))
		s.ask("no type", with(join(v, outsider("unborn")), func(q request) { q.ProtocolType = "" }))
		s.ask("a member of no group", join(v, m.of("nobody")))
	}
	for _, wrong := range []member{m.in(0), m.in(2), m.as("stranger"), m.as(""), m.of("nobody"), m.of(""), m.static("unknown")} {
		s.ask("a wrong heartbeat", heartbeat(4, wrong))
		s.ask("a wrong sync", syncGroup(5, wrong))
	}
	s.ask("sync another protocol", with(syncGroup(5, m), func(q *kmsg.SyncGroupRequest) { q.Protocol = new("sticky") }))
	s.ask("sync another type", with(syncGroup(5, m), func(q *kmsg.SyncGroupRequest) { q.ProtocolType = new("connect") }))
	s.ask("sync without a protocol", with(syncGroup(5, m), func(q *kmsg.SyncGroupRequest) { q.ProtocolType, q.Protocol = nil, nil }))
	s.ask("leave without a group id", leave(5, m.of("")))
	s.ask("nobody leaves", with(leave(5, m), func(q *kmsg.LeaveGroupRequest) { q.Members = nil }))
	s.ask("the group is as it was", heartbeat(4, m))
	s.ask("an invited member leaves", leave(5, s.invited(m.group)))
	s.ask("the group after an invited member has left", heartbeat(4, m))
	s.ask("the only member changes its protocol", join(9, s.alone("fickle"), "sticky"))
	s.ask("a long group id", join(9, outsider(strings.Repeat("g", 2000))))
}

func rebalance(s *script) {
	s.needCoordinators()
	t := s.create("rebalanced", 1)
	a := s.invited("rebalancing")
	a = a.after(s.ask("a joins", join(9, a, "range", "sticky")))
	s.ask("a joins again before the sync", join(9, a, "range", "sticky"))
	s.ask("a syncs", syncGroup(5, a, a))

	b := s.invited(a.group)
	bJoins := s.park("b joins", join(9, b, "sticky", "range"))
	s.awaitGroup(a.group, "PreparingRebalance")
	s.ask("describe while preparing", describeGroups(5, a.group))
	s.ask("heartbeat while preparing", heartbeat(4, a))
	s.ask("sync while preparing", syncGroup(5, a))
	s.ask("commit while preparing", commit(8, a, t.name, 1))
	a = a.after(s.ask("a follows, with one protocol", join(9, a)))
	b = b.after(bJoins())
	s.ask("describe while completing", describeGroups(5, a.group))
	s.ask("heartbeat while completing", heartbeat(4, b))
	s.ask("commit while completing", commit(8, a, t.name, 2))
	bSyncs := s.park("b is left out of the plan", syncGroup(5, b))
	s.ask("a syncs", syncGroup(5, a, a, a.as("stranger")))
	bSyncs()
	s.ask("b joins unchanged", join(9, b, "sticky", "range"))
	s.ask("commit in the last generation", commit(8, a.in(1), t.name, 3))
	s.ask("describe two", describeGroups(5, a.group))

	aJoins := s.park("the leader joins unchanged", join(9, a))
	s.awaitGroup(a.group, "PreparingRebalance")
	c := s.invited(a.group)
	cJoins := s.park("c joins", join(9, c))
	b = b.after(s.ask("b follows", join(9, b)))
	a, c = a.after(aJoins()), c.after(cJoins())
	s.ask("a syncs", syncGroup(5, a, a, b, c))
	s.ask("b syncs late", syncGroup(5, b))
	s.ask("one too many", join(9, outsider(a.group)))
	s.ask("one too many", join(3, outsider(a.group)))

	s.ask("two leave, and a stranger", leave(5, a, c, a.as("stranger")))
	s.ask("b hears of it", heartbeat(4, b))
	s.ask("b leads", join(9, b))
}

func staticMembers(s *script) {
	s.needCoordinators()
	t := s.create("statically", 1)
	for _, v := range []int16{5, 9} {
		start := outsider(named("static", v)).static("one")
		old := start.after(s.ask("join", join(v, start)))
		s.ask("sync", syncGroup(5, old, old))
		m := start.after(s.ask("the leader comes back", join(v, start)))
		s.ask("it has its assignment", syncGroup(5, m))
		s.ask("the old one joins", join(v, old))
		s.ask("the old one syncs", syncGroup(5, old))
		s.ask("the old one heartbeats", heartbeat(4, old))
		s.ask("the old one commits", commit(8, old, t.name, 1))
		s.ask("the old one leaves", leave(5, old))
		s.ask("under another instance id", join(v, m.static("other")))

		second := start.static("two")
		fenced := s.park("a waiting join is fenced", join(v, second))
		s.awaitGroup(m.group, "PreparingRebalance")
		joins := s.park("its successor joins", join(v, second))
		fenced()
		m = m.after(s.ask("the leader follows", join(v, m)))
		joined := second.after(joins())
		s.ask("sync", syncGroup(5, m, m, joined))
		s.ask("a follower comes back", join(v, second))
		s.ask("describe", describeGroups(5, m.group))
		s.ask("remove by instance id", leave(5, second))
		s.ask("remove an unknown instance", leave(5, start.static("other")))
		s.ask("that rebalances", heartbeat(4, m))
	}
}

// No step here has to come before a deadline; each only waits for one.
func groupTimeouts(s *script) {
	type request = *kmsg.JoinGroupRequest
	s.needCoordinators()
	m := outsider("silent")
	m = m.after(s.ask("join with a short session", with(join(3, m), func(q request) { q.SessionTimeoutMillis = 100 })))
	s.awaitGroup(m.group, "Empty")
	s.ask("it has expired", heartbeat(4, m))
	s.ask("the generation has moved on", join(3, outsider(m.group)))

	m = outsider("unsynced")
	m = m.after(s.ask("join with a short rebalance", with(join(3, m), func(q request) { q.RebalanceTimeoutMillis = 100 })))
	s.await(heartbeat(4, m), "ErrorCode", kerr.UnknownMemberID.Message)
	s.awaitGroup(m.group, "Empty")
	s.ask("heartbeats did not stand in for the sync", syncGroup(5, m))
}

func commit(v int16, m member, name string, offsets ...int64) *kmsg.OffsetCommitRequest {
	t := kmsg.OffsetCommitRequestTopic{Topic: name}
	for i, offset := range offsets {
		t.Partitions = append(t.Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: int32(i), Offset: offset, Metadata: new("note")})
	}
	return &kmsg.OffsetCommitRequest{
		Version: v, Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation, RetentionTimeMillis: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{t},
	}
}

// fetchOffsets asks for a topic's first two partitions, or without a name for all offsets.
func fetchOffsets(v int16, group, name string) *kmsg.OffsetFetchRequest {
	q := &kmsg.OffsetFetchRequest{Version: v, Group: group, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}}
	if name != "" {
		q.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: name, Partitions: []int32{0, 1}}}
		q.Groups[0].Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: name, Partitions: []int32{0, 1}}}
	}
	return q
}

func committedOffsets(s *script) {
	type request = *kmsg.OffsetCommitRequest
	s.needCoordinators()
	t, simple, m := s.create("committed", 2), outsider("simple"), s.alone("committing")
	for _, v := range versions(2, 9) {
		s.ask("commit", commit(v, simple, t.name, int64(v)))
		s.ask("all offsets", fetchOffsets(v, simple.group, ""))
		s.ask("a member commits", commit(v, m, t.name, 1, 2, 3))
		s.ask("to no group", commit(v, m.of("nobody"), t.name, 1))
	}
	for _, v := range versions(1, 9) {
		s.ask("offsets", fetchOffsets(v, simple.group, t.name))
		s.ask("offsets of no group", fetchOffsets(v, "nobody", t.name))
		s.ask("offsets of no topic", fetchOffsets(v, simple.group, absent.name))
	}
	s.ask("two groups", with(fetchOffsets(8, simple.group, t.name), func(q *kmsg.OffsetFetchRequest) {
		q.Groups = append(q.Groups, kmsg.OffsetFetchRequestGroup{Group: m.group})
	}))
	for _, wrong := range []member{outsider(m.group), m.in(-1), m.in(2), m.as("stranger"), m.as(""), m.of(simple.group), simple.in(0)} {
		s.ask("a wrong committer", commit(9, wrong, t.name, 1))
	}
	s.ask("a stranger without a generation", commit(9, simple.as("stranger"), t.name, 1))
	s.ask("no topic", commit(9, simple, absent.name, 1))
	s.ask("no topic and no group", commit(9, m.of("nobody"), absent.name, 1))
	s.ask("no group id", commit(9, outsider(""), t.name, 4))
	s.ask("offsets of no group id", fetchOffsets(9, "", t.name))
	s.ask("delete no group id", deleteGroups(2, ""))
	s.ask("a negative offset", commit(9, simple, t.name, 1, -5))
	for _, note := range []*string{nil, new(strings.Repeat("x", 4096)), new(strings.Repeat("y", 4097))} {
		s.ask("metadata", with(commit(9, simple, t.name, 7), func(q request) { q.Topics[0].Partitions[0].Metadata = note }))
		s.ask("metadata kept", fetchOffsets(9, simple.group, t.name))
	}
	s.ask("a retention time", with(commit(4, simple, t.name, 8), func(q request) { q.RetentionTimeMillis = 86_400_000 }))
	s.ask("delete the topic", deleteTopic(6, t.name))
	s.ask("its offsets are gone", fetchOffsets(9, simple.group, t.name))
	s.ask("none is left", fetchOffsets(9, simple.group, ""))
}

func deleteOffsets(group, name string, partitions ...int32) *kmsg.OffsetDeleteRequest {
	t := kmsg.OffsetDeleteRequestTopic{Topic: name}
	for _, index := range partitions {
		t.Partitions = append(t.Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: index})
	}
	return &kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{t}}
}

func groupAdmin(s *script) {
	s.needCoordinators()
	read, other := s.create(groupTopic, 2), s.create("unsubscribed", 2)
	m, simple, worker := s.alone("admin-live"), outsider("admin-simple"), outsider("admin-connect")
	s.ask("a worker joins", with(join(3, worker), func(q *kmsg.JoinGroupRequest) { q.ProtocolType = "connect" }))
	s.ask("a consumer joins", enter(1, outsider("admin-consumer").as("a"), read.name))
	for _, t := range []topic{read, other} {
		s.ask("commit", commit(9, m, t.name, 1, 2))
		s.ask("commit", commit(9, simple, t.name, 1, 2))
		for _, group := range []string{m.group, simple.group, worker.group, "admin-consumer", "nobody", ""} {
			s.ask("delete offsets", deleteOffsets(group, t.name, 0, 2))
		}
	}
	s.ask("delete offsets of no topic", deleteOffsets(simple.group, absent.name, 0))
	s.ask("delete an offset", deleteOffsets(m.group, other.name, 1))
	s.ask("what is left", fetchOffsets(9, m.group, ""))
	s.ask("describe a group of offsets", describeGroups(6, simple.group))
	s.ask("describe no id", describeGroups(5, ""))
	s.ask("describe no id", describeGroups(6, ""))
	s.ask("describe twice", describeGroups(6, m.group, m.group))

	list := func(v int16, states, types []string) {
		q := &kmsg.ListGroupsRequest{Version: v, StatesFilter: states, TypesFilter: types}
		r := s.quietly(q).(*kmsg.ListGroupsResponse)
		r.Groups = slices.DeleteFunc(r.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return !strings.HasPrefix(g.Group, "admin-") })
		s.note("list", q, r)
	}
	for _, v := range versions(0, 5) {
		list(v, nil, nil)
	}
	list(4, []string{"stable", "Empty"}, nil)
	list(4, []string{"Dancing"}, nil)
	list(5, nil, []string{"Consumer"})
	list(5, []string{"Stable"}, []string{"classic", "other"})

	for _, v := range versions(0, 2) {
		s.ask("commit", commit(9, simple, read.name, 1))
		s.ask("delete", deleteGroups(v, simple.group))
		s.ask("its offsets are gone", fetchOffsets(9, simple.group, read.name))
		s.ask("delete what cannot be", deleteGroups(v, simple.group, m.group, "admin-consumer"))
	}
	s.ask("delete twice", deleteGroups(2, "nobody", "nobody"))
	s.ask("leave", leave(5, m))
	s.ask("delete an emptied group", deleteGroups(2, m.group))
	list(5, nil, nil)
}
