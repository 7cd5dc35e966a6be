package group

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
)

// ConsumerHeartbeat is the one request of a member under KIP-848: it joins,
// leaves, subscribes, and reports and learns its partitions.
func (m *Machine) ConsumerHeartbeat(now time.Time, client Client, q *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	response := new(kmsg.ConsumerGroupHeartbeatResponse)
	completeRejoin(q)
	c, err := m.modernFor(q)
	if err == nil && q.MemberEpoch < joinEpoch {
		err = c.leave(now, q, response)
	} else if err == nil {
		err = c.heartbeat(now, client, q, response)
	}
	response.ErrorCode, response.ErrorMessage = kerrors.Describe(err)
	return response
}

// completeRejoin fills in the join that librdkafka sends when it subscribes again after
// it has unsubscribed during a revocation. That one has only the subscription, and a
// refusal, which is what Kafka gives, is fatal to the consumer.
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

func (m *Machine) modernFor(q *kmsg.ConsumerGroupHeartbeatRequest) (*modern, error) {
	if err := m.checkHeartbeat(q); err != nil {
		return nil, err
	}
	switch g := m.groups[q.Group]; {
	case g != nil && g.modern != nil:
		return g.modern, nil
	case g != nil && g.hasMembers():
		return nil, kerrors.Refuse(kerr.GroupIDNotFound, "%s has members of the classic protocol, and can change only while it is empty", q.Group)
	case q.MemberEpoch != joinEpoch:
		return nil, kerrors.Refuse(kerr.GroupIDNotFound, "there is no consumer group %s", q.Group)
	}
	g := m.ensure(q.Group)
	g.dropProtocol()
	g.modern = newModern(g)
	return g.modern, nil
}

var (
	errUnknownMember  = kerrors.Refuse(kerr.UnknownMemberID, "the group has no such member")
	errFencedInstance = kerrors.Refuse(kerr.FencedInstanceID, "another member has taken this instance id")
)

// find returns the member that a request claims to be.
func (c *modern) find(q *kmsg.ConsumerGroupHeartbeatRequest) (*member, error) {
	m := c.members[q.MemberID]
	if q.InstanceID != nil {
		if m = c.byInstance[*q.InstanceID]; m != nil && m.id != q.MemberID {
			return m, errFencedInstance
		}
	}
	if m == nil {
		return nil, errUnknownMember
	}
	return m, nil
}

func (c *modern) leave(now time.Time, q *kmsg.ConsumerGroupHeartbeatRequest, response *kmsg.ConsumerGroupHeartbeatResponse) error {
	m, err := c.find(q)
	if err != nil {
		return err
	}
	if q.MemberEpoch == staticLeaveEpoch {
		c.hold(m, records.Current{Epoch: staticLeaveEpoch, PreviousEpoch: m.PreviousEpoch, Assigned: m.Assigned})
		c.startRevoking(m, now)
		c.note(records.KindCurrent, m.id, &m.Current)
	} else {
		c.expel(m, now)
	}
	response.MemberID, response.MemberEpoch = &q.MemberID, q.MemberEpoch
	return nil
}

// dismiss serves LeaveGroup, with which operators remove members of either protocol.
func (c *modern) dismiss(now time.Time, answers []kmsg.LeaveGroupResponseMember) {
	for i, named := range answers {
		if static := c.byInstance[text(named.InstanceID)]; static != nil && named.MemberID == "" {
			named.MemberID = static.id
		}
		m, err := c.find(&kmsg.ConsumerGroupHeartbeatRequest{MemberID: named.MemberID, InstanceID: named.InstanceID})
		if answers[i].ErrorCode = kerrors.Code(err); err == nil {
			c.expel(m, now)
		}
	}
}

func (c *modern) heartbeat(now time.Time, client Client, q *kmsg.ConsumerGroupHeartbeatRequest, response *kmsg.ConsumerGroupHeartbeatResponse) error {
	owned := ownedIn(q)
	m, err := c.identify(q, owned)
	if err != nil {
		return err
	}
	described := describedBy(q, client, m.Member)
	isNew, was := c.members[m.id] != m, m.Member.AppendTo(nil)
	encoded := described.AppendTo(nil)
	if isNew && len(c.members) >= c.config.MaxConsumerSize || len(encoded) > len(was) && c.bytes+len(encoded) > maxGroupBytes {
		return kerrors.Refuse(kerr.GroupMaxSizeReached, "the group has %d members, whose subscriptions take %d bytes", len(c.members), c.bytes)
	}
	if !isNew && m.id != q.MemberID {
		c.rename(m, q.MemberID)
	}

	changed := isNew
	if c.members[m.id] = m; isNew || !bytes.Equal(encoded, was) {
		subscription, assignor := m.subscription, text(m.Assignor)
		c.describeAs(m, described)
		c.note(records.KindMember, m.id, &described)
		changed = changed || m.subscription != subscription || text(m.Assignor) != assignor
	}
	if m.viewer != client.Viewer {
		m.viewer = client.Viewer
		c.describeAs(m, m.Member)
	}
	if hash := c.topicsHash(c.config.Image()); changed || hash != c.epoch.TopicsHash {
		c.raiseEpoch()
	}
	if c.epoch.Epoch > c.targetEpoch {
		c.retarget()
	}
	had := m.Assigned
	c.reconcile(m, owned, now)
	c.renew(m, now)

	response.MemberID, response.MemberEpoch = new(m.id), m.Epoch
	// A member that waits for partitions gets no shorter interval than the others, since
	// librdkafka also uses it as the timeout of the heartbeat that brings them.
	response.HeartbeatIntervalMillis = int32(c.config.ConsumerHeartbeat.Milliseconds())
	// A client that missed an answer sends everything again.
	full := q.RebalanceTimeoutMillis != -1 && (q.SubscribedTopicNames != nil || q.SubscribedTopicRegex != nil) && owned != nil
	if full || !slices.Equal(had, m.Assigned) {
		response.Assignment = new(kmsg.ConsumerGroupHeartbeatResponseAssignment)
		for _, t := range m.Assigned.ByTopic() {
			response.Assignment.Topics = append(response.Assignment.Topics, kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: t.Topic, Partitions: t.Indexes})
		}
	}
	return nil
}

// identify returns the member that is heartbeating: one of the group, a static
// one whose place it takes, or a new one. It changes nothing.
func (c *modern) identify(q *kmsg.ConsumerGroupHeartbeatRequest, owned records.Assignment) (*member, error) {
	if q.MemberID == "" {
		q.MemberID = c.config.NewID()
	}
	m, err := c.find(q)
	if q.MemberEpoch == joinEpoch {
		switch {
		case err == nil:
			return m, nil
		case c.members[q.MemberID] != nil:
			return nil, errFencedInstance
		case m == nil:
			return &member{id: q.MemberID}, nil
		case m.Epoch != staticLeaveEpoch:
			return nil, kerrors.Refuse(kerr.UnreleasedInstanceID, "the instance id is in use by %s", m.id)
		}
		return m, nil
	}
	if err != nil {
		return nil, err
	}
	missedAnswer := q.MemberEpoch == m.PreviousEpoch && m.Epoch > q.MemberEpoch && owned != nil &&
		!slices.ContainsFunc(owned, func(p records.Partition) bool { return !m.Assigned.Has(p) })
	if q.MemberEpoch != m.Epoch && !missedAnswer {
		return nil, kerrors.Refuse(kerr.FencedMemberEpoch, "the member's epoch is %d, not %d; give up all partitions and join again", m.Epoch, q.MemberEpoch)
	}
	return m, nil
}

// rename hands a static member's place to its next process.
func (c *modern) rename(m *member, id string) {
	c.noteGone(m.id)
	delete(c.members, m.id)
	m.id = id
	c.note(records.KindMember, id, &m.Member)
	c.note(records.KindTarget, id, &records.Target{Partitions: m.target})
}

func ownedIn(q *kmsg.ConsumerGroupHeartbeatRequest) records.Assignment {
	if q.Topics == nil {
		return nil
	}
	owned := records.Assignment{}
	for _, topic := range q.Topics {
		for _, index := range topic.Partitions {
			owned = append(owned, records.Partition{Topic: topic.TopicID, Index: index})
		}
	}
	return records.Sorted(owned)
}

// describedBy returns a member's description, with what a request changes.
func describedBy(q *kmsg.ConsumerGroupHeartbeatRequest, client Client, d records.Member) records.Member {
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
