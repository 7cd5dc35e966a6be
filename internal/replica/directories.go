package replica

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/vfs"
)

// sweep finishes the deletions that a crash cut short. It removes nothing that
// the metadata does not name as deleted.
func (m *Manager) sweep(image *metadata.Image) {
	data := m.config.Data
	names, err := data.dir.FS.List(data.dir.Path)
	if err != nil {
		m.config.Logger.Warn("could not look for leftovers", "error", err)
	}
	for _, name := range names {
		topicName, index, ok := parseDirName(name)
		if !ok || name == quorum.DirName {
			continue
		}
		var id metadata.ID
		text, _ := kafkadir.ReadTopicID(data.sub(name)) // without an id it stays
		if id.UnmarshalText([]byte(text)) == nil && (image.WasDeleted(id) || m.movedAway(image.Partition(metadata.Ref{Topic: id, Index: index}))) {
			if err := data.removePartition(name, id); err != nil {
				m.config.Logger.Error("could not remove a deleted topic's directory", "error", err)
			}
		} else if topic := image.Topic(topicName); topic == nil || int(index) >= len(topic.Partitions) {
			m.config.Logger.Warn("a directory belongs to no topic, and is left alone", "directory", data.sub(name).Path)
		}
	}
}

func (m *Manager) movedAway(p *metadata.Partition) bool {
	return p != nil && !slices.Contains(p.Replicas, m.config.Self.ID)
}

// removePartition deletes a directory, unless it is another topic's or in use.
func (d *DataDir) removePartition(name string, topic metadata.ID) error {
	err := d.emptyPartition(name, topic)
	if err == nil {
		err = d.dir.Remove(name)
	}
	switch {
	case errors.Is(err, errNotOurs):
		return nil
	case err != nil:
		return err
	}
	return d.dir.Sync()
}

var errNotOurs = errors.New("the directory is another topic's")

// emptyPartition removes all that a topic's directory holds. The topic id goes last, so
// that the next start knows what is left.
func (d *DataDir) emptyPartition(name string, topic metadata.ID) error {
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
		return cmp.Or(err, errNotOurs)
	}
	names, err := dir.FS.List(dir.Path)
	if err != nil {
		return err
	}
	// A subfolder that cannot be removed must not keep the log, and with it the name, in use.
	var files []string
	var subfolderErr error
	for _, name := range names {
		if info, err := dir.FS.Stat(dir.File(name)); err == nil && info.IsDir {
			subfolderErr = errors.Join(subfolderErr, removeTree(dir.FS, dir.File(name)))
		} else if name != kafkadir.TopicIDName {
			files = append(files, name)
		}
	}
	if err := dir.RemoveAll(files); err != nil {
		return err
	}
	if err := dir.Sync(); err != nil {
		return err
	}
	return errors.Join(dir.Remove(kafkadir.TopicIDName), dir.Sync(), subfolderErr)
}

// removeTree removes a file, a link, or a directory with all that is in it. It never
// follows a link, since it looks into a path only once that has refused to go as not empty.
func removeTree(fsys vfs.FS, path string) error {
	err := fsys.Remove(path)
	if !errors.Is(err, fs.ErrExist) { // which matches ENOTEMPTY
		return err
	}
	names, err := fsys.List(path)
	for _, name := range names {
		err = cmp.Or(err, removeTree(fsys, filepath.Join(path, name)))
	}
	if err != nil {
		return err
	}
	return fsys.Remove(path)
}

// NewPartitions are those that a request would give a topic.
type NewPartitions struct {
	Topic    string
	From, To int32
	// Assignment is that of the new partitions, if they are given one.
	Assignment [][]int32
	// Adoption is what [CheckAdoption] says of the topic's settings.
	Adoption error
}

// CheckVacant refuses new partitions where directories stand in their way. A log that no
// topic has claimed, as the library writes, may be adopted.
func (d *DataDir) CheckVacant(image *metadata.Image, p NewPartitions) error {
	for index := p.From; index < p.To; index++ {
		dir := d.sub(DirName(p.Topic, index))
		names, err := dir.FS.List(dir.Path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		var text string
		if err == nil {
			text, err = kafkadir.ReadTopicID(dir)
		}
		var id metadata.ID
		_ = id.UnmarshalText([]byte(text)) // one that does not parse is no topic's
		owner := image.TopicByID(id)
		hereAlone := int(index-p.From) < len(p.Assignment) && slices.Equal(p.Assignment[index-p.From], []int32{d.Node().ID})
		switch {
		case err != nil:
			return storageError(err)
		case text == "" && !slices.ContainsFunc(names, isSegment): // there is no log
		case image.WasDeleted(id): // and about to be removed
		case owner != nil && owner.Name != p.Topic:
			return kerrors.Refuse(kerr.InvalidTopicException, "%s is a directory of the topic %s, under a second name", dir.Path, owner.Name)
		case owner != nil: // being created, which the controller will say
		case text != "":
			return kerrors.Refuse(kerr.PolicyViolation, "%s holds another cluster's topic. Move it away, or remove its %s to adopt it",
				dir.Path, kafkadir.TopicIDName)
		case len(image.Nodes()) > 1 && !hereAlone:
			return kerrors.Refuse(kerr.PolicyViolation, "%s %v", dir.Path, errForeign)
		case p.Adoption != nil:
			return kerrors.Refuse(kerr.PolicyViolation, "%s %v", dir.Path, p.Adoption)
		}
	}
	return nil
}

// IgnoresCase reports whether the file system takes names that differ in case for one.
func (d *DataDir) IgnoresCase() bool {
	_, err := d.dir.FS.Stat(d.dir.File(strings.ToUpper(nodeName)))
	return err == nil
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
	return m.config.Data.Update(func(n *Node) { n.Used = append(slices.Clip(n.Used), r.name()) })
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
		if err := m.config.Data.Update(func(n *Node) { n.Settled = image.Index }); err != nil {
			m.warnSeldom(m.config.Logger, "could not note the new partitions", err)
		}
	}
}
