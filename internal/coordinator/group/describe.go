package group

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
)

// List answers ListGroups.
func (m *Machine) List() (listed []kmsg.ListGroupsResponseGroup) {
	for _, g := range sortedValues(m.groups) {
		entry := kmsg.ListGroupsResponseGroup{Group: g.id, GroupState: string(empty), GroupType: "classic"}
		if g.classic != nil {
			entry.ProtocolType, entry.GroupState = g.classic.protocolType, string(g.classic.state)
		} else if g.consumer != nil {
			entry.ProtocolType, entry.GroupState, entry.GroupType = consumerProtocol, string(g.consumer.state()), consumerProtocol
		}
		listed = append(listed, entry)
	}
	return listed
}

// DescribeClassic answers DescribeGroups, which knows only the classic protocol.
func (m *Machine) DescribeClassic(id string, version int16) kmsg.DescribeGroupsResponseGroup {
	d := kmsg.NewDescribeGroupsResponseGroup()
	d.Group, d.State = id, string(empty)
	g := m.groups[id]
	if g == nil || g.consumer != nil {
		d.State = string(dead)
		if version >= 6 {
			d.ErrorCode, d.ErrorMessage = kerrors.Describe(kerrors.Refuse(kerr.GroupIDNotFound, "there is no classic group %s", id))
		}
		return d
	}
	c := g.classic
	if c == nil {
		return d
	}
	d.State, d.ProtocolType = string(c.state), c.protocolType
	if c.state == stable {
		d.Protocol = c.protocol
	}
	for _, member := range c.inOrder() {
		described := kmsg.DescribeGroupsResponseGroupMember{
			MemberID: member.id, InstanceID: nullable(member.instance), ClientID: member.client.ID, ClientHost: member.client.Host,
			MemberAssignment: member.assignment,
		}
		if c.state == stable {
			described.ProtocolMetadata = member.metadata(c.protocol)
		}
		d.Members = append(d.Members, described)
	}
	return d
}

// DescribeConsumer answers ConsumerGroupDescribe.
func (m *Machine) DescribeConsumer(id string) kmsg.ConsumerGroupDescribeResponseGroup {
	d := kmsg.NewConsumerGroupDescribeResponseGroup()
	d.Group = id
	g := m.groups[id]
	if id == "" {
		d.ErrorCode = kerr.InvalidGroupID.Code
		return d
	}
	if g == nil || g.consumer == nil {
		d.ErrorCode, d.ErrorMessage = kerrors.Describe(kerrors.Refuse(kerr.GroupIDNotFound, "there is no consumer group %s", id))
		return d
	}
	c := g.consumer
	d.State, d.Epoch, d.AssignmentEpoch, d.AssignorName = string(c.state()), c.epoch.Epoch, c.targetEpoch, c.assignor()
	for _, member := range sortedValues(c.members) {
		const ofConsumerProtocol = 1
		d.Members = append(d.Members, kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID: member.id, InstanceID: member.InstanceID, RackID: member.Rack, MemberEpoch: member.Epoch,
			ClientID: member.ClientID, ClientHost: member.ClientHost, SubscribedTopics: member.Topics, SubscribedTopicRegex: new(text(member.Regex)),
			Assignment: m.named(member.Assigned), TargetAssignment: m.named(member.target), MemberType: ofConsumerProtocol,
		})
	}
	return d
}

// named adds the topics' names to an assignment, and leaves out topics that were deleted.
func (m *Machine) named(a records.Assignment) (named kmsg.Assignment) {
	for _, t := range a.ByTopic() {
		if topic := m.config.Image().TopicByID(t.Topic); topic != nil {
			named.TopicPartitions = append(named.TopicPartitions, kmsg.AssignmentTopicPartition{TopicID: t.Topic, Topic: topic.Name, Partitions: t.Indexes})
		}
	}
	return named
}

// Committed is one group's committed offset in one partition.
type Committed struct {
	Group string
	records.TopicPartition
	Offset int64
}

// AllOffsets lists the committed offsets of every group.
func (m *Machine) AllOffsets() (all []Committed) {
	for id, g := range m.groups {
		for at, o := range g.offsets {
			all = append(all, Committed{id, at, o.offset})
		}
	}
	return all
}
