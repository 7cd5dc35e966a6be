package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A NoGroupError names a group that does not exist.
type NoGroupError string

func (name NoGroupError) Error() string {
	return fmt.Sprintf("there is no group %q; see 'kauri group list'", string(name))
}

// A GroupSummary is one entry in a list of groups.
type GroupSummary struct {
	Group       string `json:"group"`
	Protocol    string `json:"protocol"` // as in the client setting group.protocol
	State       string `json:"state"`
	Coordinator int32  `json:"coordinator"`
}

// ListGroups returns the groups of the coordinators that answered, even with an error.
func (c *Client) ListGroups(ctx context.Context) (groups []GroupSummary, _ error) {
	listed, err := retrying(ctx, func() (kadm.ListedGroups, error) { return c.Kadm.ListGroups(ctx) })
	for _, g := range listed.Sorted() {
		// A broker that does not tell a group's type has only the classic protocol.
		groups = append(groups, GroupSummary{g.Group, strings.ToLower(cmp.Or(g.GroupType, "classic")), g.State, g.Coordinator})
	}
	return groups, Cannot(err, "list every group")
}

// A GroupDescription is a group's state and members. Only [Client.GroupLag] fills in Partitions
// and the lags, which are nil where unknown.
type GroupDescription struct {
	GroupSummary
	Assignor   string           `json:"assignor"`
	Lag        *int64           `json:"lag"`
	Members    []*GroupMember   `json:"members"`
	Partitions []GroupPartition `json:"partitions"`
}

// A GroupMember has as its lag the sum over the partitions assigned to it.
type GroupMember struct {
	Member   string           `json:"member"`
	Instance *string          `json:"instance,omitempty"`
	Client   string           `json:"client"`
	Host     string           `json:"host"`
	Assigned []TopicPartition `json:"assigned"`
	Lag      *int64           `json:"lag"`
}

// A GroupPartition is a group's progress in one partition. End is the high watermark.
type GroupPartition struct {
	TopicPartition
	Committed *int64 `json:"committed_offset"`
	End       *int64 `json:"end_offset"`
	Lag       *int64 `json:"lag"`
	Member    string `json:"member,omitempty"`
}

// DescribeGroup finds a group's state and members. The classic and the consumer protocol each have
// their own request, which answers GROUP_ID_NOT_FOUND for the other's groups.
func (c *Client) DescribeGroup(ctx context.Context, name string) (*GroupDescription, error) {
	g, err := retrying(ctx, func() (*GroupDescription, error) {
		if g, err := c.describeClassic(ctx, name); !errors.Is(err, kerr.GroupIDNotFound) {
			return g, err
		}
		return c.describeConsumer(ctx, name)
	})
	if errors.Is(err, kerr.GroupIDNotFound) {
		return nil, NoGroupError(name)
	}
	return g, Cannot(err, "describe group %q", name)
}

func (c *Client) describeClassic(ctx context.Context, name string) (*GroupDescription, error) {
	groups, err := c.Kadm.DescribeGroups(ctx, name)
	found, missing := groups.On(name, nil)
	if err = cmp.Or(err, missing, found.Err); err != nil {
		return nil, err
	}
	if found.State == "Dead" { // how a broker before Kafka 4 says that there is no such group
		return nil, kerr.GroupIDNotFound
	}
	g := newGroupDescription(GroupSummary{name, "classic", found.State, found.Coordinator.NodeID}, found.Protocol)
	for _, m := range found.Members {
		var assigned kadm.TopicsSet
		if assignment, ok := m.Assigned.AsConsumer(); ok {
			for _, topic := range assignment.Topics {
				assigned.Add(topic.Topic, topic.Partitions...)
			}
		}
		g.Members = append(g.Members, &GroupMember{m.MemberID, m.InstanceID, m.ClientID, m.ClientHost, PartitionsIn(assigned), nil})
	}
	return g, nil
}

func (c *Client) describeConsumer(ctx context.Context, name string) (*GroupDescription, error) {
	if c.lacks(ctx, kmsg.ConsumerGroupDescribe) {
		return nil, kerr.GroupIDNotFound
	}
	groups, err := c.Kadm.DescribeConsumerGroups(ctx, name)
	found, ok := groups[name]
	switch {
	case errors.Is(found.Err, kerr.UnsupportedVersion):
		return nil, kerr.GroupIDNotFound
	case err != nil || found.Err != nil || !ok:
		return nil, cmp.Or(err, found.Err, ErrUnanswered)
	}
	g := newGroupDescription(GroupSummary{name, "consumer", found.State, found.Coordinator.NodeID}, found.AssignorName)
	for _, m := range found.Members {
		g.Members = append(g.Members, &GroupMember{m.MemberID, m.InstanceID, m.ClientID, m.ClientHost, PartitionsIn(m.Assignment), nil})
	}
	return g, nil
}

func newGroupDescription(heading GroupSummary, assignor string) *GroupDescription {
	return &GroupDescription{GroupSummary: heading, Assignor: assignor, Members: []*GroupMember{}, Partitions: []GroupPartition{}}
}

// lacks reports whether a broker is known not to serve an API.
func (c *Client) lacks(ctx context.Context, api kmsg.Key) bool {
	brokers, _ := c.Kadm.ApiVersions(ctx) // without an answer nothing is known
	for _, versions := range brokers {
		if _, served := versions.KeyMaxVersion(api.Int16()); versions.Err == nil && !served {
			return true
		}
	}
	return false
}

// CommittedOffsets leaves out the partitions in which the group has committed nothing.
func (c *Client) CommittedOffsets(ctx context.Context, group string) (Offsets, error) {
	fetched, err := retrying(ctx, func() (kadm.OffsetResponses, error) {
		fetched, err := c.Kadm.FetchOffsets(ctx, group)
		return fetched, cmp.Or(err, fetched.Error())
	})
	offsets := Offsets{}
	fetched.Each(func(o kadm.OffsetResponse) {
		if o.Err == nil && o.At >= 0 {
			offsets[TopicPartition{o.Topic, o.Partition}] = o.At
		}
	})
	return offsets, Cannot(err, "read the offsets of group %q", group)
}

// GroupLag describes a group, with its lag in each partition that has a committed offset or is
// assigned to a member. If the group exists, it returns what it could learn even with an error.
func (c *Client) GroupLag(ctx context.Context, name string) (*GroupDescription, error) {
	g, err := c.DescribeGroup(ctx, name)
	if err != nil {
		return nil, err
	}
	committed, err := c.CommittedOffsets(ctx, name)
	if err != nil {
		return g, err
	}
	owners := map[TopicPartition]*GroupMember{}
	for p := range committed {
		owners[p] = nil
	}
	for _, m := range g.Members {
		for _, p := range m.Assigned {
			owners[p] = m
		}
	}
	partitions := slices.SortedFunc(maps.Keys(owners), TopicPartition.compare)
	ends, err := c.ListOffsets(ctx, partitions, ListEnd, ReadUncommitted)
	for _, p := range partitions {
		row, owner := GroupPartition{TopicPartition: p, Committed: committed.Of(p), End: ends.Of(p)}, owners[p]
		if row.Committed != nil && row.End != nil {
			row.Lag = new(max(*row.End-*row.Committed, 0))
		}
		g.Lag = sumKnown(g.Lag, row.Lag)
		if owner != nil {
			row.Member, owner.Lag = owner.Member, sumKnown(owner.Lag, row.Lag)
		}
		g.Partitions = append(g.Partitions, row)
	}
	return g, err
}

func sumKnown(a, b *int64) *int64 {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	return new(*a + *b)
}
