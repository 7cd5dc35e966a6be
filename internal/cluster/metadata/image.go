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
//   - A command about one topic or partition takes no longer for all the others, and neither
//     does finding what it changed, with [Image.ChangesSince].
//   - The JSON of commands and images is stored, and sent between nodes of different releases.
//     Anything new needs a new version of the metadata, as version.go describes.
//
// partition.go has the rules for leaders and the ISR, start.go those for the settings
// that nodes are started with, and mirror.go those for following another cluster.
package metadata

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/google/btree"

	"github.com/kauri/kauri/internal/security/acl"
	"github.com/kauri/kauri/internal/security/auth"
)

// NoLeader is the leader of a partition that has none.
const NoLeader = -1

// An Image is the metadata after one command. Neither it nor anything that it points to may be changed.
type Image struct {
	facts
	byName, byID *btree.BTreeG[*Topic]
	names        *btree.BTreeG[foldedName]
	deleted      deletions
	changes      *changeList
	partitions   int // of all topics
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
	// ForgottenDeletions counts the deleted topics whose ids are no longer kept.
	ForgottenDeletions int `json:"forgottenDeletions,omitempty"`
	// FormerClusters are the ids that the cluster had before each [Recovery], the oldest first.
	FormerClusters []ID `json:"formerClusters,omitempty"`
	// Mirror is nil unless the cluster has one.
	Mirror *Mirror `json:"mirror,omitempty"`
	// PromotedAt is when mirrored topics last became writable, in Unix milliseconds.
	PromotedAt int64 `json:"promotedAt,omitempty"`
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

// A Topic is replaced whenever anything in it changes, and so is a [Partition].
type Topic struct {
	Name       string
	ID         ID
	Settings   map[string]string
	Partitions Partitions
	Mirrored   *Mirrored // nil for a topic of the cluster's own

	// moved has the indexes of the partitions for which [Partition.targetIsInSync] holds. An election
	// can leave a partition so, and the next edit of any partition of the topic ends its reassignment.
	moved []int32
}

// Factor returns the topic's replication factor, which is that of its first partition.
func (t *Topic) Factor() int { return t.Partitions.At(0).Factor() }

const treeDegree = 16

// NewImage returns the image before any command.
func NewImage() *Image {
	return &Image{
		byName:  btree.NewG(treeDegree, func(a, b *Topic) bool { return a.Name < b.Name }),
		byID:    btree.NewG(treeDegree, func(a, b *Topic) bool { return a.ID.less(b.ID) }),
		names:   btree.NewG(treeDegree, foldedName.less),
		deleted: newDeletions(),
		changes: new(changeList),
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

// SortedBrokers returns the brokers by id.
func (m *Image) SortedBrokers() []Broker {
	return slices.SortedFunc(maps.Values(m.Brokers), func(a, b Broker) int { return cmp.Compare(a.ID, b.ID) })
}

// A foldedName sorts a topic's name beside those that differ from it only in case, or in '.' and '_'.
type foldedName struct{ folded, name string }

func fold(name string) foldedName { return foldedName{strings.ToLower(withoutDots(name)), name} }

func withoutDots(name string) string { return strings.ReplaceAll(name, ".", "_") }

func (a foldedName) less(b foldedName) bool {
	return a.folded < b.folded || a.folded == b.folded && a.name < b.name
}

// NamesLike yields the topics' names that equal name, but for case and for '.' and '_'.
func (m *Image) NamesLike(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		first := foldedName{folded: fold(name).folded}
		m.names.AscendGreaterOrEqual(first, func(n foldedName) bool { return n.folded == first.folded && yield(n.name) })
	}
}

// cloneAt returns an image that a command may edit. Its maps, slices and topics are still
// shared, and must be replaced and not written to. Cloning a btree writes to it, so only
// the one goroutine that applies commands may call this on a shared image.
func (m *Image) cloneAt(index uint64) *Image {
	next := new(*m)
	next.byName, next.byID, next.names, next.deleted = m.byName.Clone(), m.byID.Clone(), m.names.Clone(), m.deleted.clone()
	next.Index = index
	return next
}

func (m *Image) put(t *Topic) {
	m.byID.ReplaceOrInsert(t)
	if old, replaced := m.byName.ReplaceOrInsert(t); replaced {
		m.partitions -= old.Partitions.Len()
	} else {
		m.names.ReplaceOrInsert(fold(t.Name))
	}
	m.partitions += t.Partitions.Len()
	m.noteChange(t.ID)
}

func (m *Image) remove(t *Topic) {
	m.byID.Delete(t)
	m.byName.Delete(t)
	m.names.Delete(fold(t.Name))
	m.partitions -= t.Partitions.Len()
	m.noteChange(t.ID)
}

// editPartitions gives edit a copy of each partition that indexes or [Topic.moved] names, and then restores
// that partition's invariants. It replaces the topic if anything has changed. The copy shares
// its slices, so edit must replace a slice and never write to it.
func (m *Image) editPartitions(t *Topic, indexes []int32, edit func(index int32, p *Partition)) {
	changed := map[int32]*Partition{}
	var moved []int32
	var p Partition
	for _, index := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(indexes, t.moved)))) {
		if !t.Partitions.Has(index) {
			continue
		}
		p = *t.Partitions.At(index)
		edit(index, &p)
		m.restoreInvariants(&p)
		if !p.equal(t.Partitions.At(index)) {
			p.Version++
			changed[index] = new(p)
		}
		if p.targetIsInSync() {
			moved = append(moved, index)
		}
	}
	if len(changed) > 0 {
		edited := *t
		edited.Partitions, edited.moved = t.Partitions.replacing(changed), moved
		m.put(&edited)
	}
}

func (m *Image) editAllPartitions(edit func(p *Partition)) {
	for _, t := range slices.Collect(m.Topics()) {
		m.editPartitions(t, t.Partitions.Indexes(), func(_ int32, p *Partition) { edit(p) })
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
	if t := m.TopicByID(ref.Topic); t != nil && t.Partitions.Has(ref.Index) {
		return t.Partitions.At(ref.Index)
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
			m.editPartitions(t, slices.Collect(maps.Keys(byIndex)), func(index int32, p *Partition) {
				if item, ok := byIndex[index]; ok {
					edit(item, p)
				}
			})
		}
	}
}
