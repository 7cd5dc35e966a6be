package replica

import (
	"slices"
	"sync"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/store/kafkadir"
)

// createdDirs records in kauri.node which replicas have had a directory. A missing directory that
// is recorded has been lost, and its replica goes offline. One that is not recorded is simply new.
//
// Partitions of the internal topics get their directories one by one, at their first write, and
// [datadir.Node.Used] names them. For all others there is one number, [datadir.Node.Settled]: every
// replica that was assigned up to that metadata index has had its directory. Directories are created
// in any order, so that number stays below the oldest assignment that still lacks one.
type createdDirs struct {
	manager *Manager

	mu      sync.Mutex
	applied uint64                           // every replica assigned up to this index has been expected
	lacking map[uint64]map[*Replica]struct{} // by the index of the assignment
	order   []uint64                         // the keys of lacking, sorted, and after the first perhaps keys that it once had
}

// has reports whether a replica is recorded as having had a directory.
func (c *createdDirs) has(r *Replica) bool {
	node := c.manager.config.Data.Node()
	if records.IsInternal(r.topic) {
		return slices.Contains(node.Used, r.name)
	}
	return r.assignedAt <= node.Settled
}

// expect takes the replicas that are new in the image of an index, before any of them can be opened.
func (c *createdDirs) expect(index uint64, replicas []*Replica) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.applied = index
	known := len(c.order)
	for _, r := range replicas {
		if records.IsInternal(r.topic) || c.has(r) {
			continue
		}
		if c.lacking[r.assignedAt] == nil {
			c.lacking[r.assignedAt] = map[*Replica]struct{}{}
			c.order = append(c.order, r.assignedAt)
		}
		c.lacking[r.assignedAt][r] = struct{}{}
	}
	slices.Sort(c.order[known:]) // they were all assigned after the previous image
}

// add records that a replica has its directory.
func (c *createdDirs) add(r *Replica) error {
	if records.IsInternal(r.topic) && !c.has(r) {
		return c.manager.config.Data.Update(func(n *datadir.Node) { n.Used = append(slices.Clip(n.Used), r.name) })
	}
	c.forget(r)
	return nil
}

// forget stops waiting for a replica's directory, which exists or will never be needed.
func (c *createdDirs) forget(r *Replica) {
	m := c.manager
	index := c.completeWithout(r)
	if index <= m.config.Data.Node().Settled {
		return
	}
	if err := m.config.Data.Update(func(n *datadir.Node) { n.Settled = max(n.Settled, index) }); err != nil {
		m.warnSeldom(m.config.Logger, "could not note the new partitions", err)
	}
}

// completeWithout returns the index up to which no directory is lacking, or 0 if r makes no difference to that.
func (c *createdDirs) completeWithout(r *Replica) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	others, expected := c.lacking[r.assignedAt]
	delete(others, r)
	if !expected || len(others) > 0 {
		return 0
	}
	delete(c.lacking, r.assignedAt)
	for len(c.order) > 0 && c.lacking[c.order[0]] == nil {
		c.order = c.order[1:]
	}
	if len(c.order) == 0 {
		return c.applied
	}
	return c.order[0] - 1
}

// sweep removes, at a start, the directories of the topics that were deleted and the replicas that moved away
// while the broker was down or crashing. It removes nothing just for being absent from the metadata.
func (m *Manager) sweep(image *metadata.Image) {
	data := m.config.Data
	names, err := data.Root().FS.List(data.Root().Path)
	if err != nil {
		m.config.Logger.Warn("could not look for leftovers", "error", err)
	}
	SideBySide(len(names), concurrentReads, func(i int) { m.sweepDirectory(image, names[i]) })
}

func (m *Manager) sweepDirectory(image *metadata.Image, name string) {
	data := m.config.Data
	topicName, index, ok := datadir.ParsePartitionName(name)
	if !ok || name == quorum.DirName {
		return
	}
	var id metadata.ID
	text, _ := kafkadir.ReadTopicID(data.Partition(name)) // without an id it stays
	hasID := id.UnmarshalText([]byte(text)) == nil
	role := image.Partition(metadata.Ref{Topic: id, Index: index})
	movedAway := role != nil && !slices.Contains(role.Replicas, m.config.Self.ID)
	if hasID && (image.WasDeleted(id) || movedAway) {
		if err := data.RemovePartition(name, id); err != nil {
			m.config.Logger.Error("could not remove a deleted topic's directory", "error", err)
		}
	} else if topic := image.Topic(topicName); topic == nil || !topic.Partitions.Has(index) {
		m.config.Logger.Warn("a directory belongs to no topic, and is left alone", "directory", data.Partition(name).Path)
	}
}
