package differential

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func elect(v int16, kind int8, name string, partitions ...int32) *kmsg.ElectLeadersRequest {
	return &kmsg.ElectLeadersRequest{Version: v, ElectionType: kind, TimeoutMillis: timeoutMillis, Topics: []kmsg.ElectLeadersRequestTopic{
		{Topic: name, Partitions: partitions},
	}}
}

func elections(s *script) {
	const preferred, unclean = 0, 1
	t := s.create("elected", 2)
	all := func(v int16, kind int8) {
		q := &kmsg.ElectLeadersRequest{Version: v, ElectionType: kind, TimeoutMillis: timeoutMillis}
		r := s.quietly(q).(*kmsg.ElectLeadersResponse)
		r.Topics = slices.DeleteFunc(r.Topics, func(other kmsg.ElectLeadersResponseTopic) bool { return other.Topic != t.name })
		s.note("all partitions", q, r)
	}
	for _, v := range versions(0, 2) {
		all(v, preferred)
		s.ask("it leads already", elect(v, preferred, t.name, 0, 1))
		s.ask("unknown partitions", elect(v, preferred, t.name, 0, 2, -1))
		s.ask("an unknown topic", elect(v, preferred, absent.name, 0))
	}
	all(2, unclean)
	s.ask("unclean, with a leader", elect(2, unclean, t.name, 0))
	s.ask("an unknown kind", elect(2, 9, t.name, 0))
	s.ask("no partition", elect(2, preferred, t.name))
	s.ask("no topic", with(elect(2, preferred, ""), func(q *kmsg.ElectLeadersRequest) { q.Topics = q.Topics[:0] }))
	s.ask("twice", elect(2, preferred, t.name, 0, 0))
	s.ask("unchanged", askMetadata(12, false, t.name))
}

// move cancels if replicas is nil.
func move(v int16, name string, partition int32, replicas []int32) *kmsg.AlterPartitionAssignmentsRequest {
	return &kmsg.AlterPartitionAssignmentsRequest{
		Version: v, TimeoutMillis: timeoutMillis, AllowReplicationFactorChange: true,
		Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{
			{Topic: name, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: replicas}}},
		},
	}
}

func reassignments(s *script) {
	type request = *kmsg.AlterPartitionAssignmentsRequest
	t, here := s.create("moved", 2), []int32{1}
	for _, v := range versions(0, 1) {
		s.ask("to where it is", move(v, t.name, 0, here))
		s.ask("cancel nothing", move(v, t.name, 0, nil))
		s.ask("an unknown partition", move(v, t.name, 2, here))
		s.ask("an unknown topic", move(v, absent.name, 0, here))
		s.ask("cancel for an unknown topic", move(v, absent.name, 0, nil))
		for _, replicas := range [][]int32{{2}, {1, 2}, {1, 1}, {-1}, {}} {
			s.ask("bad replicas", move(v, t.name, 0, replicas))
		}
	}
	keepFactor := func(q request) { q.AllowReplicationFactorChange = false }
	s.ask("the same factor", with(move(1, t.name, 0, here), keepFactor))
	s.ask("another factor, on an unknown broker", with(move(1, t.name, 0, []int32{1, 2}), keepFactor))
	s.ask("one sound and one not", with(move(1, t.name, 0, here), func(q request) {
		q.Topics[0].Partitions = append(q.Topics[0].Partitions, move(1, t.name, 1, []int32{2}).Topics[0].Partitions...)
	}))
	s.ask("nothing", with(move(1, "", 0, nil), func(q request) { q.Topics = nil }))

	s.ask("list all", kmsg.NewPtrListPartitionReassignmentsRequest())
	s.ask("list some", &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: timeoutMillis, Topics: []kmsg.ListPartitionReassignmentsRequestTopic{
		{Topic: t.name, Partitions: []int32{0, 2}}, {Topic: absent.name, Partitions: []int32{0}},
	}})
	s.awaitQuiet()
	s.ask("unchanged", askMetadata(12, false, t.name))
}

func describeQuorum(v int16, name string, partitions ...int32) *kmsg.DescribeQuorumRequest {
	t := kmsg.DescribeQuorumRequestTopic{Topic: name}
	for _, p := range partitions {
		t.Partitions = append(t.Partitions, kmsg.DescribeQuorumRequestTopicPartition{Partition: p})
	}
	return &kmsg.DescribeQuorumRequest{Version: v, Topics: []kmsg.DescribeQuorumRequestTopic{t}}
}

func addVoter(id int32) *kmsg.AddRaftVoterRequest {
	return &kmsg.AddRaftVoterRequest{
		TimeoutMillis: timeoutMillis, VoterID: id, VoterDirectoryID: [16]byte{1, 2, 3},
		Listeners: []kmsg.AddRaftVoterRequestListener{{Name: "CONTROLLER", Host: "127.0.0.1"}},
	}
}

func quorum(s *script) {
	const log = "__cluster_metadata"
	type request = *kmsg.AddRaftVoterRequest
	for _, v := range versions(0, 2) {
		s.ask("describe", describeQuorum(v, log, 0))
		s.ask("another topic", describeQuorum(v, absent.name, 0))
		s.ask("another partition", describeQuorum(v, log, 1))
	}
	s.ask("two partitions", describeQuorum(2, log, 0, 1))
	s.ask("no partition", describeQuorum(2, log))
	s.ask("no topic", &kmsg.DescribeQuorumRequest{Version: 2})

	s.ask("add a voter again", addVoter(1))
	s.ask("add an unknown node", addVoter(2))
	s.ask("add to another cluster", with(addVoter(2), func(q request) { q.ClusterID = new("another") }))
	s.ask("remove from another cluster", &kmsg.RemoveRaftVoterRequest{ClusterID: new("another"), VoterID: 2, VoterDirectoryID: [16]byte{1, 2, 3}})
	s.ask("add by the id alone", &kmsg.AddRaftVoterRequest{TimeoutMillis: timeoutMillis, VoterID: 1})
}

func unregistering(s *script) {
	s.ask("an unknown node", &kmsg.UnregisterBrokerRequest{BrokerID: 2})
	s.ask("a negative id", &kmsg.UnregisterBrokerRequest{BrokerID: -1})
	s.ask("a node that is up", &kmsg.UnregisterBrokerRequest{BrokerID: 1})
}
