package group

// A mirror copies the offsets that groups have committed at its source. A copied offset's record has a tag
// that says so. By that the coordinator tells, also after a failover, whether a group has committed here.

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/tagged"
)

// ErrInUse keeps a mirror from overwriting a group that consumes here.
var ErrInUse = errors.New("the group is in use here")

// A SourceOffset is one that a group has committed at a mirror's source.
type SourceOffset struct {
	records.TopicPartition
	Offset      int64
	LeaderEpoch int32
	Metadata    string
}

// CopyOffsets stores those of a group's offsets that have changed, as long as their topics follow the source. It returns
// [ErrInUse] if the group has members, or has committed here to a mirrored topic.
func (m *Machine) CopyOffsets(now time.Time, id string, offsets []SourceOffset) error {
	image, g := m.config.Image(), m.groups[id]
	if g == nil {
		g = new(group)
	}
	if g.hasMembers() || len(g.pendingOffsets) > 0 || g.hasCommittedToMirrored(image) {
		return ErrInUse
	}
	if err := m.admit(id); err != nil {
		return err
	}
	for _, o := range offsets {
		topic := image.Topic(o.Topic)
		was, stored := g.live(o.TopicPartition, image)
		unchanged := stored && was.offset == o.Offset && was.leaderEpoch == o.LeaderEpoch && was.metadata == o.Metadata
		if topic == nil || !topic.Copies() || unchanged {
			continue
		}
		value := kmsg.OffsetCommitValue{Version: 4, Offset: o.Offset, LeaderEpoch: o.LeaderEpoch, Metadata: o.Metadata, CommitTimestamp: now.UnixMilli(), TopicID: topic.ID}
		value.UnknownTags.Set(tagged.Mirror, []byte{})
		m.config.Effects.Propose(offsetKey(id, o.TopicPartition), value.AppendTo(nil))
	}
	return nil
}

func (g *group) hasCommittedToMirrored(image *metadata.Image) bool {
	for _, o := range g.offsets {
		if !o.copied && o.topicIsMirrored(image) {
			return true
		}
	}
	return false
}

func (o offset) topicIsMirrored(image *metadata.Image) bool {
	topic := image.TopicByID(o.topicID)
	return topic != nil && topic.Mirrored != nil
}

// awaitsItsGroup reports whether a copied offset must stay however old it is. Its group is at the
// source until the promotion, and from then on has the whole of offsets.retention.minutes to come here.
func (o offset) awaitsItsGroup(image *metadata.Image, now time.Time, retention time.Duration) bool {
	return o.copied && (o.topicIsMirrored(image) || now.Sub(time.UnixMilli(image.PromotedAt)) < retention)
}
