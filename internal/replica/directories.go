package replica

import (
	"slices"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/store/kafkadir"
)

// sweep finishes the deletions that a crash cut short. It removes nothing that
// the metadata does not name as deleted.
func (m *Manager) sweep(image *metadata.Image) {
	data := m.config.Data
	names, err := data.Root().FS.List(data.Root().Path)
	if err != nil {
		m.config.Logger.Warn("could not look for leftovers", "error", err)
	}
	for _, name := range names {
		topicName, index, ok := datadir.ParsePartitionName(name)
		if !ok || name == quorum.DirName {
			continue
		}
		var id metadata.ID
		text, _ := kafkadir.ReadTopicID(data.Partition(name)) // without an id it stays
		if id.UnmarshalText([]byte(text)) == nil && (image.WasDeleted(id) || m.movedAway(image.Partition(metadata.Ref{Topic: id, Index: index}))) {
			if err := data.RemovePartition(name, id); err != nil {
				m.config.Logger.Error("could not remove a deleted topic's directory", "error", err)
			}
		} else if topic := image.Topic(topicName); topic == nil || int(index) >= len(topic.Partitions) {
			m.config.Logger.Warn("a directory belongs to no topic, and is left alone", "directory", data.Partition(name).Path)
		}
	}
}

func (m *Manager) movedAway(p *metadata.Partition) bool {
	return p != nil && !slices.Contains(p.Replicas, m.config.Self.ID)
}

// isAnothersDirectory reports whether a directory that has the given topic id is in use
// by a replica of that topic, whose name leads to it as well.
func (m *Manager) isAnothersDirectory(r *Replica, topicID string) bool {
	var id metadata.ID
	return id.UnmarshalText([]byte(topicID)) == nil && m.find(id, r.index) != nil
}

// wasCreated reports whether a replica has had a directory.
func (m *Manager) wasCreated(r *Replica) bool {
	node := m.config.Data.Node()
	if m.config.Lazy(r.topic) {
		return slices.Contains(node.Used, r.name())
	}
	return r.assignedAt() <= node.Settled
}

func (m *Manager) noteOpened(r *Replica) error {
	if !m.config.Lazy(r.topic) || m.wasCreated(r) {
		return nil
	}
	return m.config.Data.Update(func(n *datadir.Node) { n.Used = append(slices.Clip(n.Used), r.name()) })
}

// settle notes that every partition up to this image has its directory, so that
// a missing one is from now on a loss.
func (m *Manager) settle(image *metadata.Image, changed []*hosted) {
	settled, due := m.config.Data.Node().Settled, false
	isNew := func(h *hosted, r *Replica) bool {
		return h.topic.Partitions[r.index].AssignedAt(m.config.Self.ID) > settled && !m.config.Lazy(r.topic)
	}
	for _, h := range changed {
		h.each(func(r *Replica) { due = due || isNew(h, r) })
	}
	if !due {
		return
	}
	for _, h := range m.hostedTopics() {
		h.each(func(r *Replica) { due = due && (!isNew(h, r) || !r.Offline()) })
	}
	if due {
		if err := m.config.Data.Update(func(n *datadir.Node) { n.Settled = image.Index }); err != nil {
			m.warnSeldom(m.config.Logger, "could not note the new partitions", err)
		}
	}
}
