package replication

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/controller"
	"github.com/kauri/kauri/internal/kafkadir"
	"github.com/kauri/kauri/internal/wire"
)

// sweep finishes the deletions that a crash cut short. It removes nothing that
// the metadata does not name as deleted.
func (m *Manager) sweep(image *controller.Image) {
	data := m.config.Data
	names, err := data.dir.FS.List(data.dir.Path)
	if err != nil {
		m.config.Logger.Warn("could not look for leftovers", "error", err)
	}
	for _, name := range names {
		topicName, index, ok := parseDirName(name)
		if !ok || name == controller.DirName {
			continue
		}
		var id controller.ID
		text, _ := kafkadir.ReadTopicID(data.sub(name)) // without an id it stays
		if id.UnmarshalText([]byte(text)) == nil && (image.WasDeleted(id) || m.movedAway(image.Partition(controller.Ref{Topic: id, Index: index}))) {
			if err := data.removePartition(name, id); err != nil {
				m.config.Logger.Error("could not remove a deleted topic's directory", "error", err)
			}
		} else if topic := image.Topic(topicName); topic == nil || int(index) >= len(topic.Partitions) {
			m.config.Logger.Warn("a directory belongs to no topic, and is left alone", "directory", data.sub(name).Path)
		}
	}
}

func (m *Manager) movedAway(p *controller.Partition) bool {
	return p != nil && !slices.Contains(p.Replicas, m.config.Self.ID)
}

// removePartition deletes a directory, unless it is another topic's or in use.
// The topic id goes last, so that the next start knows what is left.
func (d *DataDir) removePartition(name string, topic controller.ID) error {
	dir := d.sub(name)
	lock, err := dir.FS.Lock(dir.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if slices.Contains(d.Node().Used, name) {
		// Left as it is, it only makes a replica that comes back here start as lost.
		_ = d.Update(func(n *Node) {
			n.Used = slices.DeleteFunc(slices.Clone(n.Used), func(used string) bool { return used == name })
		})
	}
	if err != nil {
		return nil
	}
	defer lock.Close()
	if id, err := kafkadir.ReadTopicID(dir); err != nil || id != "" && id != topic.String() {
		return err
	}
	names, err := dir.FS.List(dir.Path)
	if err != nil {
		return err
	}
	if err := dir.RemoveAll(slices.DeleteFunc(names, func(name string) bool { return name == kafkadir.TopicIDName })); err != nil {
		return err
	}
	if err := dir.Sync(); err != nil {
		return err
	}
	if err := errors.Join(dir.Remove(kafkadir.TopicIDName), dir.Sync(), d.dir.Remove(name)); err != nil {
		return err
	}
	return d.dir.Sync()
}

// CheckVacant refuses a new topic's partitions where directories stand in their
// way. A log that no topic has claimed, as the library writes, may be adopted.
// assignment is that of the new partitions, if they are given one.
func (d *DataDir) CheckVacant(image *controller.Image, topic string, from, to int32, assignment [][]int32, adopt bool) error {
	for index := from; index < to; index++ {
		dir := d.sub(dirName(topic, index))
		names, err := dir.FS.List(dir.Path)
		if errors.Is(err, fs.ErrNotExist) || err == nil && len(names) == 0 {
			continue
		}
		var text string
		if err == nil {
			text, err = kafkadir.ReadTopicID(dir)
		}
		var id controller.ID
		switch _ = id.UnmarshalText([]byte(text)); {
		case err != nil:
			return storageError(err)
		case image.WasDeleted(id): // and about to be removed
		case image.TopicByID(id) != nil: // being created, which the controller will say
		case text != "":
			return wire.Refuse(kerr.PolicyViolation, "%s holds another cluster's topic. Move it away, or remove its %s to adopt it",
				dir.Path, kafkadir.TopicIDName)
		case len(image.Nodes()) > 1 && (int(index-from) >= len(assignment) || !slices.Equal(assignment[index-from], []int32{d.Node().ID})):
			return wire.Refuse(kerr.PolicyViolation, "%s %v", dir.Path, errForeign)
		case !adopt:
			return wire.Refuse(kerr.PolicyViolation, "%s already holds a log. To serve it, give the topic a retention.ms or "+
				"cleanup.policy, since the default would delete its old records", dir.Path)
		}
	}
	return nil
}

// wasCreated reports whether a replica has had a directory.
func (m *Manager) wasCreated(r *Replica) bool {
	r.mu.Lock()
	since := r.role.AssignedAt(m.config.Self.ID)
	r.mu.Unlock()
	node := m.config.Data.Node()
	if m.config.Lazy(r.topic) {
		return slices.Contains(node.Used, r.name())
	}
	return since <= node.Settled
}

func (m *Manager) noteOpened(r *Replica) error {
	if !m.config.Lazy(r.topic) || m.wasCreated(r) {
		return nil
	}
	return m.config.Data.Update(func(n *Node) { n.Used = append(slices.Clip(n.Used), r.name()) })
}

// settle notes that every partition up to this image has its directory, so that
// a missing one is from now on a loss.
func (m *Manager) settle(image *controller.Image, changed []*hosted) {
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
		if err := m.config.Data.Update(func(n *Node) { n.Settled = image.Index }); err != nil {
			m.warnSeldom(m.config.Logger, "could not note the new partitions", err)
		}
	}
}
