package group

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
)

// ConsumerHeartbeat answers ConsumerGroupHeartbeat, with which a member of the consumer
// protocol joins, leaves, subscribes, reports its partitions and learns its assignment.
// Both request and response leave out the fields that have not changed.
func (m *Machine) ConsumerHeartbeat(now time.Time, client Client, q *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	response := new(kmsg.ConsumerGroupHeartbeatResponse)
	completeRejoin(q)
	var refusal error
	switch c, err := m.consumerGroupFor(q); {
	case errors.Is(err, kerr.GroupIDNotFound) && q.MemberEpoch > joinEpoch && m.expectsRedirected(now, q.Group):
		refusal = m.revokeRedirected(q, response)
	case err != nil:
		refusal = err
	case q.MemberEpoch < joinEpoch:
		refusal = c.leave(now, q, response)
	default:
		refusal = c.heartbeat(now, client, q, response)
	}
	response.ErrorCode, response.ErrorMessage = kerrors.Describe(refusal)
	return response
}

// completeRejoin fills in the join that librdkafka sends when it subscribes again after
// unsubscribing during a revocation. That request has only the subscription. Kafka refuses
// it with INVALID_REQUEST, which is fatal to the consumer.
func completeRejoin(q *kmsg.ConsumerGroupHeartbeatRequest) {
	const defaultMaxPollMillis = 300_000 // the clients' max.poll.interval.ms, which they send as this timeout
	if q.MemberEpoch == joinEpoch && q.RebalanceTimeoutMillis == -1 && q.Topics == nil {
		q.RebalanceTimeoutMillis, q.Topics = defaultMaxPollMillis, []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	}
}

func (m *Machine) checkHeartbeat(q *kmsg.ConsumerGroupHeartbeatRequest) error {
	blank := func(s *string) bool { return s != nil && strings.TrimSpace(*s) == "" }
	var complaint string
	switch joins := q.MemberEpoch == joinEpoch; {
	case blank(&q.Group), blank(q.InstanceID), blank(q.RackID):
		complaint = "the group, instance or rack id is empty"
	case blank(&q.MemberID) && (q.Version >= 1 || !joins):
		complaint = "the member id is empty"
	case max(len(q.MemberID), len(text(q.InstanceID))) > maxNameBytes:
		complaint = "the member or instance id is too long"
	case q.MemberEpoch < staticLeaveEpoch, q.MemberEpoch == staticLeaveEpoch && q.InstanceID == nil:
		complaint = "the member epoch is not valid"
	case joins && (q.RebalanceTimeoutMillis < 0 || q.Topics == nil || len(q.Topics) > 0):
		complaint = "to join, give a rebalance timeout and an empty list of partitions"
	case joins && q.SubscribedTopicNames == nil && q.SubscribedTopicRegex == nil:
		complaint = "to join, give topics or a regular expression"
	case q.ServerAssignor != nil && !slices.Contains(m.config.Assignors, *q.ServerAssignor):
		return kerrors.Refuse(kerr.UnsupportedAssignor, "the assignors are %s", strings.Join(m.config.Assignors, ", "))
	}
	if complaint != "" {
		return kerrors.Refuse(kerr.InvalidRequest, "%s", complaint)
	}
	if _, err := compile(text(q.SubscribedTopicRegex)); err != nil {
		return kerrors.Refuse(kerr.InvalidRegularExpression, "%v", err)
	}
	return m.admit(q.Group)
}

// consumerGroupFor checks a request and returns its group, which a join creates if need be.
func (m *Machine) consumerGroupFor(q *kmsg.ConsumerGroupHeartbeatRequest) (*consumerGroup, error) {
	if err := m.checkHeartbeat(q); err != nil {
		return nil, err
	}
	switch g := m.groups[q.Group]; {
	case g != nil && g.consumer != nil:
		return g.consumer, nil
	case g != nil && g.hasMembers():
		return nil, kerrors.Refuse(kerr.GroupIDNotFound, "%s has members of the classic protocol, and can change only while it is empty", q.Group)
	case q.MemberEpoch != joinEpoch:
		return nil, kerrors.Refuse(kerr.GroupIDNotFound, "there is no consumer group %s", q.Group)
	}
	g := m.ensure(q.Group)
	g.dropProtocol()
	g.consumer = newConsumerGroup(g)
	return g.consumer, nil
}

func (c *consumerGroup) leave(now time.Time, q *kmsg.ConsumerGroupHeartbeatRequest, response *kmsg.ConsumerGroupHeartbeatResponse) error {
	m, err := c.find(q.MemberID, q.InstanceID)
	if err != nil {
		return err
	}
	if q.MemberEpoch == staticLeaveEpoch {
		c.setAssignment(m, records.Current{Epoch: staticLeaveEpoch, PreviousEpoch: m.PreviousEpoch, Assigned: m.Assigned})
		c.setRevokeDeadline(m, now)
		c.note(records.KindCurrent, m.id, &m.Current)
	} else {
		c.expel(m, now)
	}
	response.MemberID, response.MemberEpoch = &q.MemberID, q.MemberEpoch
	return nil
}

// dismiss removes the members that the answers to a LeaveGroup name, and fills in their error codes.
func (c *consumerGroup) dismiss(now time.Time, answers []kmsg.LeaveGroupResponseMember) {
	for i, named := range answers {
		if static := c.byInstance[text(named.InstanceID)]; static != nil && named.MemberID == "" {
			named.MemberID = static.id
		}
		m, err := c.find(named.MemberID, named.InstanceID)
		answers[i].ErrorCode = kerrors.Code(err)
		if err == nil {
			c.expel(m, now)
		}
	}
}

func (c *consumerGroup) heartbeat(now time.Time, client Client, q *kmsg.ConsumerGroupHeartbeatRequest, response *kmsg.ConsumerGroupHeartbeatResponse) error {
	owned := ownedIn(q)
	m, err := c.identify(q, owned)
	if err != nil {
		return err
	}
	described := updatedMetadata(q, client, m.Member)
	isNew, was := c.members[m.id] != m, m.Member.AppendTo(nil)
	encoded := described.AppendTo(nil)
	if isNew && len(c.members) >= c.config.MaxConsumerSize || len(encoded) > len(was) && c.bytes+len(encoded) > maxGroupBytes {
		return kerrors.Refuse(kerr.GroupMaxSizeReached, "the group has %d members, whose subscriptions take %d bytes", len(c.members), c.bytes)
	}
	if !isNew && m.id != q.MemberID {
		c.replaceStatic(m, q.MemberID)
	}

	changed := isNew // in a way that needs a new target assignment
	c.members[m.id] = m
	if isNew || !bytes.Equal(encoded, was) {
		subscription, assignor := m.subscription, text(m.Assignor)
		c.setMetadata(m, described)
		c.note(records.KindMember, m.id, &described)
		changed = changed || m.subscription != subscription || text(m.Assignor) != assignor
	}
	if m.viewer != client.Viewer {
		m.viewer = client.Viewer
		c.setMetadata(m, m.Member)
	}
	if hash := c.topicsHash(c.config.Image()); changed || hash != c.epoch.TopicsHash {
		c.bumpEpoch()
	}
	if c.epoch.Epoch > c.targetEpoch {
		c.computeTarget()
	}
	had := m.Assigned
	c.reconcile(m, owned, now)
	c.renewSession(m, now)

	response.MemberID, response.MemberEpoch = new(m.id), m.Epoch
	// A member that waits for partitions gets no shorter interval than the others, since
	// librdkafka also uses it as the timeout of the heartbeat that brings them.
	response.HeartbeatIntervalMillis = int32(c.config.ConsumerHeartbeat.Milliseconds())
	// A client that missed an answer sends every field, and needs its assignment again.
	full := q.RebalanceTimeoutMillis != -1 && (q.SubscribedTopicNames != nil || q.SubscribedTopicRegex != nil) && owned != nil
	if full || !slices.Equal(had, m.Assigned) {
		response.Assignment = new(kmsg.ConsumerGroupHeartbeatResponseAssignment)
		for _, t := range m.Assigned.ByTopic() {
			response.Assignment.Topics = append(response.Assignment.Topics, kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: t.Topic, Partitions: t.Indexes})
		}
	}
	return nil
}

// identify returns the member that a heartbeat is from: a member of the group, a static
// member that has left and whose place the sender takes, or a new member. It does not
// change the group.
func (c *consumerGroup) identify(q *kmsg.ConsumerGroupHeartbeatRequest, owned records.Assignment) (*consumerMember, error) {
	if q.MemberID == "" { // under version 0 the coordinator chooses the id
		q.MemberID = c.config.NewID()
	}
	m, err := c.find(q.MemberID, q.InstanceID)
	if q.MemberEpoch == joinEpoch {
		switch {
		case err == nil:
			return m, nil
		case c.members[q.MemberID] != nil:
			return nil, errFencedInstance
		case m == nil:
			return &consumerMember{id: q.MemberID}, nil
		case m.Epoch != staticLeaveEpoch:
			return nil, kerrors.Refuse(kerr.UnreleasedInstanceID, "the instance id is in use by %s", m.id)
		}
		return m, nil
	}
	if err != nil {
		return nil, err
	}
	// The previous epoch is accepted if the answer that raised it may have been lost, and
	// the member owns nothing beyond its current assignment.
	missedAnswer := q.MemberEpoch == m.PreviousEpoch && m.Epoch > q.MemberEpoch && owned != nil &&
		!slices.ContainsFunc(owned, func(p records.TopicIDPartition) bool { return !m.Assigned.Has(p) })
	if q.MemberEpoch != m.Epoch && !missedAnswer {
		return nil, kerrors.Refuse(kerr.FencedMemberEpoch, "the member's epoch is %d, not %d; give up all partitions and join again", m.Epoch, q.MemberEpoch)
	}
	return m, nil
}

// replaceStatic gives a static member's place, and its partitions, to its next process.
func (c *consumerGroup) replaceStatic(m *consumerMember, id string) {
	c.noteRemoval(m.id)
	delete(c.members, m.id)
	m.id = id
	c.note(records.KindMember, id, &m.Member)
	c.note(records.KindTarget, id, &records.Target{Partitions: m.target})
}

// ownedIn returns the partitions that a request reports, or nil if it leaves them out.
func ownedIn(q *kmsg.ConsumerGroupHeartbeatRequest) records.Assignment {
	if q.Topics == nil {
		return nil
	}
	owned := records.Assignment{}
	for _, topic := range q.Topics {
		for _, index := range topic.Partitions {
			owned = append(owned, records.TopicIDPartition{Topic: topic.TopicID, Index: index})
		}
	}
	return records.Sorted(owned)
}

// updatedMetadata returns a member's metadata with the fields that a request changes.
func updatedMetadata(q *kmsg.ConsumerGroupHeartbeatRequest, client Client, d records.Member) records.Member {
	d.ClientID, d.ClientHost = client.ID, client.Host
	d.InstanceID, d.Rack = cmp.Or(d.InstanceID, q.InstanceID), cmp.Or(q.RackID, d.Rack)
	d.Regex, d.Assignor = cmp.Or(q.SubscribedTopicRegex, d.Regex), cmp.Or(q.ServerAssignor, d.Assignor)
	if q.RebalanceTimeoutMillis >= 0 {
		d.RebalanceTimeoutMillis = q.RebalanceTimeoutMillis
	}
	if q.SubscribedTopicNames != nil {
		d.Topics = slices.Compact(slices.Sorted(slices.Values(q.SubscribedTopicNames)))
	}
	return d
}
