// Package controller keeps the cluster's metadata: brokers, topics, leaders and
// settings. An [Image] is that metadata at one moment and never changes. A
// [Command] makes the next from it, as a pure function, and a [Node] agrees on
// the order of commands with hashicorp/raft.
package controller

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/google/btree"
)

// NoLeader is the leader of a partition that has none.
const NoLeader = -1

// An Image must not be changed, nor anything that it points to.
type Image struct {
	facts
	byName, byID *btree.BTreeG[*Topic]
	// deleted lets a broker tell a directory that it may remove from one whose
	// topic is missing for any other reason.
	deleted    *btree.BTreeG[ID]
	partitions int
}

// facts is the part of an image that is small enough to copy.
type facts struct {
	Index     uint64 `json:"index"` // of the last command applied
	ClusterID ID     `json:"cluster"`

	Brokers map[int32]Broker `json:"brokers"`
	// BrokerSettings are by node id, and under "" for every broker.
	BrokerSettings map[string]map[string]string `json:"brokerSettings,omitempty"`
	// SettingsIndex rises whenever BrokerSettings change.
	SettingsIndex  uint64 `json:"settingsIndex"`
	NextProducerID int64  `json:"nextProducerID"`
}

// A Broker is a node as it last registered.
type Broker struct {
	ID        int32      `json:"id"`
	Epoch     uint64     `json:"epoch"` // rises with each start
	Rack      string     `json:"rack,omitempty"`
	Endpoints []Endpoint `json:"endpoints"`
}

// An Endpoint is where the clients of one listener reach a broker.
type Endpoint struct {
	Listener string `json:"listener"`
	Host     string `json:"host"`
	Port     int32  `json:"port"`
}

// Endpoint returns the broker's address for a listener.
func (b Broker) Endpoint(listener string) (Endpoint, bool) {
	i := slices.IndexFunc(b.Endpoints, func(e Endpoint) bool { return e.Listener == listener })
	if i < 0 {
		return Endpoint{}, false
	}
	return b.Endpoints[i], true
}

// A Topic is replaced whenever anything in it changes, so two images that point
// to the same one agree on it.
type Topic struct {
	Name       string            `json:"name"`
	ID         ID                `json:"id"`
	Settings   map[string]string `json:"settings,omitempty"`
	Partitions []Partition       `json:"partitions"`
}

// A Partition says who holds a partition and who leads it.
type Partition struct {
	Replicas    []int32 `json:"replicas"`
	ISR         []int32 `json:"isr"`
	Leader      int32   `json:"leader"`
	LeaderEpoch int32   `json:"leaderEpoch"`
	// Since is the index of the command that made it.
	Since uint64 `json:"since"`
}

// NewImage returns the image before any command.
func NewImage() *Image {
	const degree = 16
	return &Image{
		byName:  btree.NewG(degree, func(a, b *Topic) bool { return a.Name < b.Name }),
		byID:    btree.NewG(degree, func(a, b *Topic) bool { return a.ID.less(b.ID) }),
		deleted: btree.NewG(degree, ID.less),
	}
}

// Topic returns the topic with a name, or nil.
func (m *Image) Topic(name string) *Topic {
	found, _ := m.byName.Get(&Topic{Name: name})
	return found
}

// TopicByID returns the topic with an id, or nil.
func (m *Image) TopicByID(id ID) *Topic {
	found, _ := m.byID.Get(&Topic{ID: id})
	return found
}

// Topics yields every topic, by name.
func (m *Image) Topics() iter.Seq[*Topic] {
	return func(yield func(*Topic) bool) { m.byName.Ascend(yield) }
}

// WasDeleted reports whether a topic with this id has been deleted.
func (m *Image) WasDeleted(id ID) bool { return m.deleted.Has(id) }

// Deletions counts the topics that have ever been deleted.
func (m *Image) Deletions() int { return m.deleted.Len() }

// SortedBrokers returns the brokers by id.
func (m *Image) SortedBrokers() []Broker {
	return slices.SortedFunc(maps.Values(m.Brokers), func(a, b Broker) int { return cmp.Compare(a.ID, b.ID) })
}

// collision returns a topic whose name differs from name only in '.' and '_',
// which Kafka refuses because their metrics would share a name.
func (m *Image) collision(name string) (found *Topic) {
	if !strings.ContainsAny(name, "._") {
		return nil
	}
	flat, prefix := strings.ReplaceAll(name, ".", "_"), name[:strings.IndexAny(name, "._")]
	for _, separator := range []string{".", "_"} {
		m.byName.AscendGreaterOrEqual(&Topic{Name: prefix + separator}, func(t *Topic) bool {
			if len(t.Name) == len(name) && strings.ReplaceAll(t.Name, ".", "_") == flat {
				found = t
			}
			return found == nil && strings.HasPrefix(t.Name, prefix+separator)
		})
	}
	return found
}

// clone returns an image that a command may edit, but for its maps and topics.
// Only the one goroutine that applies commands may clone a shared image.
func (m *Image) clone() *Image {
	return &Image{facts: m.facts, byName: m.byName.Clone(), byID: m.byID.Clone(), deleted: m.deleted.Clone(), partitions: m.partitions}
}

func (m *Image) put(t *Topic) {
	m.byID.ReplaceOrInsert(t)
	if old, replaced := m.byName.ReplaceOrInsert(t); replaced {
		m.partitions -= len(old.Partitions)
	}
	m.partitions += len(t.Partitions)
}

// editPartitions replaces a topic if edit, which gets a copy of each partition,
// reports that it changed any.
func (m *Image) editPartitions(t *Topic, edit func(index int32, p *Partition) bool) {
	edited := t
	for i, p := range t.Partitions {
		if !edit(int32(i), &p) {
			continue
		}
		if edited == t {
			edited = new(*t)
			edited.Partitions = slices.Clone(t.Partitions)
		}
		edited.Partitions[i] = p
	}
	if edited != t {
		m.put(edited)
	}
}
