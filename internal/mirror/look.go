package mirror

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/replica/datadir"
)

// A sourceState is all of a source that must keep still for a promotion.
type sourceState struct {
	ends               map[records.TopicPartition]int64
	commits            commits
	deleted, recreated []string // mirrored topics, in order, which have no ends
	withMembers        []string // groups
}

// look fails unless it has an answer for every mirrored partition and every group.
func (s *source) look(ctx context.Context, image *metadata.Image) (state sourceState, _ error) {
	topics := image.MirroredTopics()
	l, err := s.describe(ctx, namesOf(topics))
	if err != nil {
		return state, err
	}
	var names []string
	for _, topic := range topics {
		switch _, err := l.original(topic); {
		case errors.Is(err, errDeleted):
			state.deleted = append(state.deleted, topic.Name)
		case errors.Is(err, errRecreated):
			state.recreated = append(state.recreated, topic.Name)
		case err != nil:
			return state, fmt.Errorf("%s: %w", topic.Name, err)
		default:
			names = append(names, topic.Name)
		}
	}
	if state.ends, err = s.endsOf(ctx, l, names); err != nil {
		return state, err
	}
	listing, err := s.listAllGroups(ctx)
	if err != nil {
		return state, err
	}
	state.commits, err = s.commitsOf(ctx, image, listing.groups, true)
	state.withMembers = slices.DeleteFunc(listing.withMembers, func(id string) bool { return state.commits[id] == nil })
	return state, err
}

func (s *source) endsOf(ctx context.Context, l layout, topics []string) (map[records.TopicPartition]int64, error) {
	ends := map[records.TopicPartition]int64{}
	if topics == nil { // kadm would take that for all
		return ends, nil
	}
	listed, err := within(ctx, func(ctx context.Context) (kadm.ListedOffsets, error) { return s.admin.ListEndOffsets(ctx, topics...) })
	if err != nil {
		return nil, s.unreachable(err)
	}
	for _, topic := range topics {
		for _, p := range l.topics[topic].Partitions {
			end, found := listed.Lookup(topic, p.Partition)
			if !found || end.Err != nil {
				return nil, fmt.Errorf("the source does not say where %s-%d ends", topic, p.Partition)
			}
			ends[records.TopicPartition{Topic: topic, Index: p.Partition}] = end.Offset
		}
	}
	return ends, nil
}

// listAllGroups fails while a coordinator's partition has no leader, since no broker then lists its groups.
func (s *source) listAllGroups(ctx context.Context) (groupListing, error) {
	l, err := s.describe(ctx, []string{records.OffsetsTopic})
	if err != nil {
		return groupListing{}, err
	}
	leaderless := func(p kmsg.MetadataResponseTopicPartition) bool { return p.Leader < 0 }
	if topic := l.topics[records.OffsetsTopic]; topic != nil && slices.ContainsFunc(topic.Partitions, leaderless) {
		return groupListing{}, errors.New("some of the source's groups have no coordinator")
	}
	return s.listGroups(ctx)
}

// changesSince says what has moved since an earlier look.
func (s sourceState) changesSince(was sourceState) (changes []string) {
	var partitions, groups []string
	for at, end := range s.ends {
		if before, known := was.ends[at]; !known || before != end {
			partitions = append(partitions, datadir.PartitionName(at.Topic, at.Index))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(s.commits)) {
		if !slices.Equal(s.commits[id], was.commits[id]) {
			groups = append(groups, id)
		}
	}
	if partitions != nil {
		changes = append(changes, "producers have written to "+listed(partitions)+" at the source")
	}
	if groups != nil {
		changes = append(changes, "groups have committed new offsets at the source: "+listed(groups))
	}
	return changes
}
