package metadata

import (
	"iter"
	"maps"
)

// A changeList names the topics that commands have changed, the latest first. Each image extends
// the list of the one before, so what lies between two images' lists is what has changed between them.
//
// The list is not stored. It starts anew at a snapshot, and when it is longer than there are topics.
// Images on either side of such a start are compared topic by topic, which then costs no more than the
// changes did.
type changeList struct {
	topic   ID
	earlier *changeList // nil at the start, which names no topic
	length  int
}

// leastListLength keeps the list of a cluster with few topics from starting anew all the time.
const leastListLength = 1024

func (m *Image) noteChange(topic ID) {
	if m.changes.length >= max(m.byID.Len(), leastListLength) {
		m.changes = new(changeList)
	}
	m.changes = &changeList{topic, m.changes, m.changes.length + 1}
}

// A TopicChange is one topic in two images. Was is nil if it has been created, and Now if it has been deleted.
type TopicChange struct{ Was, Now *Topic }

// ChangesSince returns the topics that differ from those of an earlier image. If was is nil, every topic is new.
func (m *Image) ChangesSince(was *Image) (changes []TopicChange) {
	if was == nil {
		was = NewImage()
	}
	seen := map[ID]bool{}
	for _, id := range m.mayDiffer(was) {
		if seen[id] {
			continue
		}
		seen[id] = true
		if c := (TopicChange{was.TopicByID(id), m.TopicByID(id)}); c.Was != c.Now {
			changes = append(changes, c)
		}
	}
	return changes
}

// mayDiffer returns the id of every topic that differs between two images, and perhaps others.
func (m *Image) mayDiffer(was *Image) (ids []ID) {
	c := m.changes
	for ; c.length > was.changes.length; c = c.earlier {
		ids = append(ids, c.topic)
	}
	if c == was.changes {
		return ids
	}
	ids = nil
	for _, image := range []*Image{was, m} {
		for t := range image.Topics() {
			ids = append(ids, t.ID)
		}
	}
	return ids
}

// SharesACLs reports whether no command has changed the ACLs since an earlier image.
func (m *Image) SharesACLs(was *Image) bool {
	return m.ACLs.Is(was.ACLs)
}

// Partitions yields the partitions that are new or have changed, of a topic that exists.
func (c TopicChange) Partitions() iter.Seq2[int32, *Partition] {
	if c.Was == nil {
		return c.Now.Partitions.All()
	}
	return c.Now.Partitions.ChangedSince(c.Was.Partitions)
}

// SettingsDiffer reports, of a topic that exists, whether it is new or has other settings of its own.
// The replication factor counts, since the default of min.insync.replicas depends on it. So does
// the end of being mirrored, which lets retention act.
func (c TopicChange) SettingsDiffer() bool {
	return c.Was == nil || !maps.Equal(c.Was.Settings, c.Now.Settings) || c.Was.Factor() != c.Now.Factor() ||
		c.Was.Mirrored != nil && c.Now.Mirrored == nil
}
