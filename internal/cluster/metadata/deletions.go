package metadata

import (
	"slices"

	"github.com/google/btree"
)

// A broker removes a partition's directory because the metadata remembers that its topic was deleted,
// and never because the topic is merely missing, as it is from an old image. So a deletion must be
// remembered until every broker has acted on it, which one that is down does at its next start.
//
// From [StoredSettingsVersion] on, the oldest deletions beyond these limits are forgotten. A directory
// that outlasts the memory of its deletion is left to the operator. It has the old topic's id, so it
// is never served, not even as a new topic of the same name.
const (
	keptDeletions          = 10_000
	keptDeletionsWhileDown = 100_000 // while any broker is fenced
)

// deletions are the ids of deleted topics.
type deletions struct {
	byID  *btree.BTreeG[ID]
	byAge *btree.BTreeG[deletion]
}

type deletion struct {
	// number counts from 1. It is 0 in metadata of version 1, whose snapshots are sorted by id:
	// a node that replays the log must come to the same order as one that reads a snapshot.
	number int
	topic  ID
}

func newDeletions() deletions {
	return deletions{btree.NewG(treeDegree, ID.less), btree.NewG(treeDegree, func(a, b deletion) bool {
		return a.number < b.number || a.number == b.number && a.topic.less(b.topic)
	})}
}

func (d deletions) clone() deletions { return deletions{d.byID.Clone(), d.byAge.Clone()} }

func (d deletions) oldestFirst() (ids []ID) {
	d.byAge.Ascend(func(each deletion) bool {
		ids = append(ids, each.topic)
		return true
	})
	return ids
}

// WasDeleted reports whether a topic with this id is remembered to have been deleted.
func (m *Image) WasDeleted(id ID) bool { return m.deleted.byID.Has(id) }

// MayHaveBeenDeleted is [Image.WasDeleted], but holds for every unknown id once any deletion has been forgotten.
func (m *Image) MayHaveBeenDeleted(id ID) bool {
	return m.WasDeleted(id) || m.ForgottenDeletions > 0 && m.TopicByID(id) == nil
}

// Deletions counts the topics that have ever been deleted.
func (m *Image) Deletions() int { return m.ForgottenDeletions + m.deleted.byID.Len() }

func (m *Image) rememberDeletion(topic ID) {
	d := deletion{topic: topic}
	if m.Version() >= StoredSettingsVersion {
		d.number = m.Deletions() + 1
	}
	m.deleted.byID.ReplaceOrInsert(topic)
	m.deleted.byAge.ReplaceOrInsert(d)
}

func (m *Image) forgetOldDeletions() {
	if m.Version() < StoredSettingsVersion {
		return
	}
	kept := keptDeletions
	if slices.ContainsFunc(m.Nodes(), func(id int32) bool { return !m.Serves(id) }) {
		kept = keptDeletionsWhileDown
	}
	for m.deleted.byAge.Len() > kept {
		oldest, _ := m.deleted.byAge.DeleteMin()
		m.deleted.byID.Delete(oldest.topic)
		m.ForgottenDeletions++
	}
}
