package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/tool/terminal"
)

func groupDescribeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "describe GROUP...",
		Short: "Show members, offsets and lag",
		Long: `Show a group's members and offsets. Lag is the number of offsets between the
committed one and the partition's end. It is unknown until there is a commit.`,
		Args: someGroups,
		RunE: withCluster(func(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
			return printDescriptions(out, args, func(name string) (*groupDescription, error) {
				g, err := c.describeGroup(ctx, name)
				if err != nil {
					return nil, err
				}
				return g, c.measureLag(ctx, g)
			}, func(g *groupDescription) { g.print(out) })
		}),
	}
}

type groupDescription struct {
	groupHeading
	Assignor   string           `json:"assignor"`
	Lag        *int64           `json:"lag"`
	Members    []*groupMember   `json:"members"`
	Partitions []groupPartition `json:"partitions"`
}

type groupMember struct {
	Member   string  `json:"member"`
	Instance *string `json:"instance,omitempty"`
	Client   string  `json:"client"`
	Host     string  `json:"host"`
	Assigned []place `json:"assigned"`
	Lag      *int64  `json:"lag"`
}

type groupPartition struct {
	place
	Committed *int64 `json:"committed_offset"`
	End       *int64 `json:"end_offset"`
	Lag       *int64 `json:"lag"`
	Member    string `json:"member,omitempty"`
}

// describeGroup finds a group's state and members. Each protocol has its own
// request, which denies that the other's groups exist.
func (c *cluster) describeGroup(ctx context.Context, name string) (g *groupDescription, err error) {
	err = settle(ctx, func() (err error) {
		if g, err = c.describeClassic(ctx, name); errors.Is(err, kerr.GroupIDNotFound) {
			g, err = c.describeConsumer(ctx, name)
		}
		return err
	})
	if errors.Is(err, kerr.GroupIDNotFound) {
		return nil, noGroupError(name)
	}
	return g, cannot(err, "describe group %q", name)
}

func (c *cluster) describeClassic(ctx context.Context, name string) (*groupDescription, error) {
	groups, err := c.admin.DescribeGroups(ctx, name)
	found, missing := groups.On(name, nil)
	if err = cmp.Or(err, missing, found.Err); err != nil {
		return nil, err
	}
	if found.State == "Dead" { // how brokers before Kafka 4 say so
		return nil, kerr.GroupIDNotFound
	}
	g := newGroupDescription(groupHeading{name, "classic", found.State, found.Coordinator.NodeID}, found.Protocol)
	for _, m := range found.Members {
		var assigned kadm.TopicsSet
		if assignment, ok := m.Assigned.AsConsumer(); ok {
			for _, topic := range assignment.Topics {
				assigned.Add(topic.Topic, topic.Partitions...)
			}
		}
		g.Members = append(g.Members, &groupMember{m.MemberID, m.InstanceID, m.ClientID, m.ClientHost, placesIn(assigned), nil})
	}
	return g, nil
}

func (c *cluster) describeConsumer(ctx context.Context, name string) (*groupDescription, error) {
	if c.lacks(ctx, kmsg.ConsumerGroupDescribe) {
		return nil, kerr.GroupIDNotFound
	}
	groups, err := c.admin.DescribeConsumerGroups(ctx, name)
	found, ok := groups[name]
	switch {
	case errors.Is(found.Err, kerr.UnsupportedVersion):
		return nil, kerr.GroupIDNotFound
	case err != nil || found.Err != nil || !ok:
		return nil, cmp.Or(err, found.Err, errUnanswered)
	}
	g := newGroupDescription(groupHeading{name, "consumer", found.State, found.Coordinator.NodeID}, found.AssignorName)
	for _, m := range found.Members {
		g.Members = append(g.Members, &groupMember{m.MemberID, m.InstanceID, m.ClientID, m.ClientHost, placesIn(m.Assignment), nil})
	}
	return g, nil
}

func newGroupDescription(heading groupHeading, assignor string) *groupDescription {
	return &groupDescription{groupHeading: heading, Assignor: assignor, Members: []*groupMember{}, Partitions: []groupPartition{}}
}

// lacks reports whether a broker is known not to serve an API.
func (c *cluster) lacks(ctx context.Context, api kmsg.Key) bool {
	brokers, _ := c.admin.ApiVersions(ctx) // without an answer nothing is known
	for _, versions := range brokers {
		if _, served := versions.KeyMaxVersion(api.Int16()); versions.Err == nil && !served {
			return true
		}
	}
	return false
}

func (c *cluster) committedOffsets(ctx context.Context, group string) (map[place]int64, error) {
	offsets := map[place]int64{}
	err := settle(ctx, func() error {
		fetched, err := c.admin.FetchOffsets(ctx, group)
		fetched.Each(func(o kadm.OffsetResponse) {
			if o.Err == nil && o.At >= 0 {
				offsets[place{o.Topic, o.Partition}] = o.At
			}
		})
		return cmp.Or(err, fetched.Error())
	})
	return offsets, cannot(err, "read the offsets of group %q", group)
}

// measureLag adds each partition that has an offset or an owner.
func (c *cluster) measureLag(ctx context.Context, g *groupDescription) error {
	committed, err := c.committedOffsets(ctx, g.Group)
	if err != nil {
		return err
	}
	owners := map[place]*groupMember{}
	for p := range committed {
		owners[p] = nil
	}
	for _, m := range g.Members {
		for _, p := range m.Assigned {
			owners[p] = m
		}
	}
	places := slices.SortedFunc(maps.Keys(owners), place.compare)
	ends, err := c.listOffsets(ctx, places, listEnd, readUncommitted)
	for _, p := range places {
		row, owner := groupPartition{place: p, Committed: known(committed, p), End: known(ends, p)}, owners[p]
		if row.Committed != nil && row.End != nil {
			row.Lag = new(max(*row.End-*row.Committed, 0))
		}
		if g.Lag = sumKnown(g.Lag, row.Lag); owner != nil {
			row.Member, owner.Lag = owner.Member, sumKnown(owner.Lag, row.Lag)
		}
		g.Partitions = append(g.Partitions, row)
	}
	return err
}

func sumKnown(a, b *int64) *int64 {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	return new(*a + *b)
}

func (g *groupDescription) print(out *terminal.Output) {
	out.Line(g.Group)
	printFact(out, "protocol", g.Protocol)
	printFact(out, "state", g.State)
	printFact(out, "assignor", g.Assignor)
	printFact(out, "coordinator", g.Coordinator)
	printFact(out, "lag", g.Lag)
	printSection(out, g.Members, "MEMBER CLIENT HOST PARTITIONS LAG", func(m *groupMember) []any {
		return []any{m.Member, m.Client, m.Host, len(m.Assigned), m.Lag}
	})
	printSection(out, g.Partitions, "TOPIC PARTITION COMMITTED END LAG MEMBER", func(p groupPartition) []any {
		return []any{p.Topic, p.Partition, p.Committed, p.End, p.Lag, p.Member}
	})
}
