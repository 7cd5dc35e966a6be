// Package metadata is the cluster's metadata: brokers, topics, leaders, ISRs, settings, users
// and ACLs. An [Image] is that metadata at one index of raft's log, and a [Command] makes the
// next image from it. Package quorum has the nodes agree on the order of the commands.
//
// These things always hold:
//
//   - Applying a command is a pure function of the image, the index and the command. It reads
//     no clock and draws no random number, so every node comes to the same image. A sender
//     puts whatever it has chosen, such as a new topic's id, into the command.
//   - An image never changes, so any goroutine may read it without a lock. The next image
//     shares all that the command left alone, and copies the maps and slices that it edits.
//   - The JSON of commands and images is stored, and sent between nodes of different releases.
//     Anything new needs a new version of the metadata, as version.go describes.
//
// partition.go has the rules for leaders and the ISR, and start.go those for the settings
// that nodes are started with.
package metadata

import (
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/google/btree"

	"github.com/kauri/kauri/internal/security/acl"
	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/internal/store/manifest"
)

// NoLeader is the leader of a partition that has none.
const NoLeader = -1

// An Image is the metadata after one command. Neither it nor anything that it points to may be changed.
type Image struct {
	facts
	byName, byID *btree.BTreeG[*Topic]
	// deleted has the id of every topic ever deleted. A broker removes a partition's directory
	// for these, and never because its topic is merely missing, as it is from an old image.
	deleted    *btree.BTreeG[ID]
	partitions int // of all topics
}

// facts is the part of an image that each command copies. Its maps and slices stay shared.
type facts struct {
	Index     uint64 `json:"index"` // of the last command applied
	ClusterID ID     `json:"cluster"`

	Brokers map[int32]Broker `json:"brokers"`
	// Voters are the nodes that should vote in raft, sorted. A founder is among them before it has registered.
	Voters []int32 `json:"voters"`
	// BrokerSettings are the dynamic settings, by node id and under [EveryBroker].
	BrokerSettings map[string]map[string]string `json:"brokerSettings,omitempty"`
	// SettingsIndex rises whenever the settings of any broker may have changed.
	SettingsIndex  uint64 `json:"settingsIndex"`
	NextProducerID int64  `json:"nextProducerID"`

	ACLs  acl.Set    `json:"acls,omitempty"`
	Users auth.Users `json:"users,omitzero"`

	// The rest is absent from version 1, whose snapshots must stay as they were.

	// RaisedTo is the version of the metadata, once that is above 1.
	RaisedTo int `json:"version,omitempty"`
	// StoredSettings stand in for the brokers' static settings. They are the cluster's
	// defaults that starts have given, and whatever an import has carried over.
	StoredSettings map[string]string `json:"storedSettings,omitempty"`
	// Starts is by node id. The entry of a removed node stays, so that what it enforced is still required.
	Starts map[int32]Start `json:"starts,omitempty"`
	// RefusedTopics has, by name, the index of each [NoteRefusedTopic].
	RefusedTopics map[string]uint64 `json:"refusedTopics,omitempty"`
}

// A Broker is a node as it last registered.
type Broker struct {
	ID        int32      `json:"id"`
	Epoch     uint64     `json:"epoch"` // the broker epoch: the index of its registration
	Rack      string     `json:"rack,omitempty"`
	Endpoints []Endpoint `json:"endpoints"`

	// Peer is the address at which other nodes reach the broker. It is empty for a lone node.
	Peer      string `json:"peer,omitempty"`
	Directory ID     `json:"directory"` // the random id of its data directory
	// Replaced is the id of the previous data directory, if the node has come back with a new one.
	Replaced ID `json:"replaced,omitzero"`
	// ServedAs is the broker epoch under which the broker was last unfenced.
	ServedAs uint64 `json:"servedAs,omitempty"`
	// ServingSince is the index at which the broker was unfenced, or 0 while it is fenced.
	ServingSince uint64 `json:"servingSince,omitempty"`
}

// Serves reports whether a broker is registered and not fenced.
func (m *Image) Serves(id int32) bool { return m.Brokers[id].ServingSince > 0 }

// Nodes returns the ids of the brokers and of the voters that have yet to register.
func (m *Image) Nodes() []int32 {
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(m.Voters), maps.Keys(m.Brokers)))))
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

// A Topic is replaced whenever anything in it changes. So a reader finds what has changed
// between two images by comparing pointers.
type Topic struct {
	Name       string            `json:"name"`
	ID         ID                `json:"id"`
	Settings   map[string]string `json:"settings,omitempty"`
	Partitions []Partition       `json:"partitions"`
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

// cloneAt returns an image that a command may edit. Its maps, slices and topics are still
// shared, and must be replaced and not written to. Cloning a btree writes to it, so only
// the one goroutine that applies commands may call this on a shared image.
func (m *Image) cloneAt(index uint64) *Image {
	next := &Image{facts: m.facts, byName: m.byName.Clone(), byID: m.byID.Clone(), deleted: m.deleted.Clone(), partitions: m.partitions}
	next.Index = index
	return next
}

func (m *Image) put(t *Topic) {
	m.byID.ReplaceOrInsert(t)
	if old, replaced := m.byName.ReplaceOrInsert(t); replaced {
		m.partitions -= len(old.Partitions)
	}
	m.partitions += len(t.Partitions)
}

// editPartitions gives edit a copy of each partition of a topic, and then restores that
// partition's invariants. It replaces the topic if anything has changed. The copy shares
// its slices, so edit must replace a slice and never write to it.
func (m *Image) editPartitions(t *Topic, edit func(index int32, p *Partition)) {
	edited := t
	for i, p := range t.Partitions {
		edit(int32(i), &p)
		m.restoreInvariants(&p)
		if p.equal(&t.Partitions[i]) {
			continue
		}
		if edited == t {
			edited = new(*t)
			edited.Partitions = slices.Clone(t.Partitions)
		}
		p.Version++
		edited.Partitions[i] = p
	}
	if edited != t {
		m.put(edited)
	}
}

func (m *Image) editAllPartitions(edit func(p *Partition)) {
	for _, t := range slices.Collect(m.Topics()) {
		m.editPartitions(t, func(_ int32, p *Partition) { edit(p) })
	}
}

// A Ref names a partition by its topic's id, and so never one of a later topic with the same name.
type Ref struct {
	Topic ID    `json:"topic"`
	Index int32 `json:"index"`
}

// ref is promoted to the types that embed a Ref, for editEach.
func (r Ref) ref() Ref { return r }

// Ref names a partition by its topic's id, as commands do. For an unknown topic it names none.
func (m *Image) Ref(topic string, index int32) Ref {
	if t := m.Topic(topic); t != nil {
		return Ref{Topic: t.ID, Index: index}
	}
	return Ref{Index: -1}
}

// Partition returns the partition that ref names, or nil.
func (m *Image) Partition(ref Ref) *Partition {
	if t := m.TopicByID(ref.Topic); t != nil && ref.Index >= 0 && int(ref.Index) < len(t.Partitions) {
		return &t.Partitions[ref.Index]
	}
	return nil
}

// editEach edits the partitions that items name, and passes over those that are gone.
func editEach[T interface{ ref() Ref }](m *Image, items []T, edit func(T, *Partition)) {
	byTopic := map[ID]map[int32]T{}
	for _, item := range items {
		r := item.ref()
		if byTopic[r.Topic] == nil {
			byTopic[r.Topic] = map[int32]T{}
		}
		byTopic[r.Topic][r.Index] = item
	}
	for id, byIndex := range byTopic { // in any order, since topics do not affect each other
		if t := m.TopicByID(id); t != nil {
			m.editPartitions(t, func(index int32, p *Partition) {
				if item, ok := byIndex[index]; ok {
					edit(item, p)
				}
			})
		}
	}
}

type storedImage struct {
	facts
	Topics  []*Topic `json:"topics"`
	Deleted []ID     `json:"deleted"`
}

// MarshalJSON writes the image as a snapshot holds it.
func (m *Image) MarshalJSON() ([]byte, error) {
	deleted := func(yield func(ID) bool) { m.deleted.Ascend(yield) }
	return json.Marshal(storedImage{m.facts, slices.Collect(m.Topics()), slices.Collect(deleted)})
}

// DecodeImage reads a snapshot. It gives [manifest.ErrVersion] for that of a later release.
func DecodeImage(data []byte) (*Image, error) {
	var stored storedImage
	if err := decodeStrictly(data, &stored); err != nil {
		return nil, err
	}
	if stored.RaisedTo > LatestVersion {
		return nil, fmt.Errorf("%w: metadata of version %d, and this release reads %d", manifest.ErrVersion, stored.RaisedTo, LatestVersion)
	}
	m := NewImage()
	m.facts = stored.facts
	for _, t := range stored.Topics {
		m.put(t)
	}
	for _, id := range stored.Deleted {
		m.deleted.ReplaceOrInsert(id)
	}
	return m, nil
}
