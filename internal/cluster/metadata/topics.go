package metadata

import (
	"cmp"
	"maps"
	"math"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/kafka/kerrors"
)

// MetadataTopic is the name under which the raft log lies in a data directory.
const MetadataTopic = "__kauri_metadata"

const maxTopicName = 249

var topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]+$`)

// CheckTopicName refuses the names that Kafka refuses. A name that passes is safe to use
// as one element of a path.
func CheckTopicName(name string) error {
	switch {
	case len(name) > maxTopicName:
		return kerrors.Refuse(kerr.InvalidTopicException, "a topic's name can have at most %d characters, not %d", maxTopicName, len(name))
	case !topicName.MatchString(name) || name == "." || name == "..":
		return kerrors.Refuse(kerr.InvalidTopicException, "%q is not a topic's name: use ASCII letters, digits, '.', '_' and '-', and not only dots", name)
	}
	return nil
}

// A Placement asks for new partitions: Count of them with Replicas replicas each, or else
// exactly those of Assignment.
type Placement struct {
	Count      int32     `json:"count,omitempty"`
	Replicas   int       `json:"replicas,omitempty"`
	Assignment [][]int32 `json:"assignment,omitempty"`
	MinISR     int       `json:"minISR,omitempty"`
	// Limit is the sender's max.partitions. It is in the command so that every node applies the same.
	Limit int `json:"limit"`
}

// Shape returns the number of partitions and the replication factor of a valid placement.
func (p Placement) Shape() (count int32, replicas int) {
	if len(p.Assignment) > 0 {
		return int32(len(p.Assignment)), len(p.Assignment[0])
	}
	return p.Count, p.Replicas
}

// plan returns the replicas of each new partition.
func (p Placement) plan(m *Image) ([][]int32, error) {
	count := max(int(p.Count), len(p.Assignment))
	switch {
	case count <= 0:
		return nil, kerrors.Refuse(kerr.InvalidPartitions, "a topic needs at least one partition")
	case m.partitions+count > p.Limit:
		return nil, kerrors.Refuse(kerr.PolicyViolation, "the cluster would have %d partitions, and max.partitions is %d", m.partitions+count, p.Limit)
	case p.Assignment != nil:
		return p.Assignment, p.checkAssignment(m)
	case p.Replicas <= 0:
		return nil, kerrors.Refuse(kerr.InvalidReplicationFactor, "a topic needs at least one replica")
	case p.Replicas > len(m.Nodes()):
		return nil, kerrors.Refuse(kerr.InvalidReplicationFactor, "the replication factor is %d, and the cluster has %d broker(s)", p.Replicas, len(m.Nodes()))
	}
	return spread(m.candidates(p.Replicas), m.partitions, count, p.Replicas), nil
}

func (p Placement) checkAssignment(m *Image) error {
	for _, replicas := range p.Assignment {
		if want := cmp.Or(p.Replicas, len(p.Assignment[0])); len(replicas) == 0 || len(replicas) != want {
			return kerrors.Refuse(kerr.InvalidReplicaAssignment, "every partition needs the same number of replicas, and at least one")
		}
		if err := m.checkReplicas(replicas); err != nil {
			return err
		}
	}
	return nil
}

func (m *Image) checkReplicas(replicas []int32) error {
	for i, id := range replicas {
		if _, known := m.Brokers[id]; !known && !slices.Contains(m.Voters, id) || slices.Contains(replicas[:i], id) {
			return kerrors.Refuse(kerr.InvalidReplicaAssignment, "broker %d is unknown, or named twice for one partition", id)
		}
	}
	return nil
}

// candidates returns the brokers for new partitions: the unfenced ones if they are enough, and otherwise all.
func (m *Image) candidates(replicas int) (brokers []Broker) {
	ids := m.Nodes()
	if serving := filter(ids, m.Serves); len(serving) >= replicas {
		ids = serving
	}
	for _, id := range ids {
		brokers = append(brokers, Broker{ID: id, Rack: m.Brokers[id].Rack})
	}
	return brokers
}

func (m *Image) newPartitions(plan [][]int32, minISR int) []*Partition {
	made := make([]*Partition, len(plan))
	for i, replicas := range plan {
		p := &Partition{Replicas: replicas, Since: slices.Repeat([]uint64{m.Index}, len(replicas)), MinISR: max(minISR, 1), Leader: NoLeader}
		for _, id := range replicas { // with nothing written, even a fenced replica has every record
			if m.Serves(id) {
				p.ISR = append(p.ISR, id)
			} else {
				p.Eligible = append(p.Eligible, id)
			}
		}
		m.restoreInvariants(p)
		p.LeaderEpoch = 0
		made[i] = p
	}
	return made
}

// CreateTopic makes a topic. The sender has checked its settings.
type CreateTopic struct {
	Name      string            `json:"name"`
	ID        ID                `json:"id"`
	Settings  map[string]string `json:"settings,omitempty"`
	Placement Placement         `json:"placement"`
}

// Check returns the error that the command would give on m.
func (c CreateTopic) Check(m *Image) error {
	_, err := c.plan(m)
	return err
}

func (c CreateTopic) plan(m *Image) ([][]int32, error) {
	if err := CheckTopicName(c.Name); err != nil {
		return nil, err
	}
	if c.Name == MetadataTopic || c.Name == "__cluster_metadata" {
		return nil, kerrors.Refuse(kerr.InvalidRequest, "the name %s is reserved", c.Name)
	}
	if m.Topic(c.Name) != nil || m.TopicByID(c.ID) != nil || m.WasDeleted(c.ID) {
		return nil, kerrors.Refuse(kerr.TopicAlreadyExists, "Topic '%s' already exists.", c.Name)
	}
	for other := range m.NamesLike(c.Name) {
		if withoutDots(other) == withoutDots(c.Name) { // Kafka refuses these, because their metrics would share a name
			return nil, kerrors.Refuse(kerr.InvalidTopicException, "%s differs from the topic %s only in '.' and '_'", c.Name, other)
		}
	}
	return c.Placement.plan(m)
}

func (c CreateTopic) apply(m *Image) error {
	plan, err := c.plan(m)
	if err != nil {
		return err
	}
	m.put(&Topic{Name: c.Name, ID: c.ID, Settings: c.Settings, Partitions: Partitions{}.plus(m.newPartitions(plan, c.Placement.MinISR))})
	if m.WasRefused(c.Name) {
		m.RefusedTopics = without(m.RefusedTopics, c.Name)
	}
	return nil
}

func (m *Image) existingTopic(id ID) (*Topic, error) {
	if t := m.TopicByID(id); t != nil {
		return t, nil
	}
	return nil, kerrors.Refuse(kerr.UnknownTopicOrPartition, "the topic has been deleted")
}

// DeleteTopic removes a topic, and lets brokers remove its directories.
type DeleteTopic struct {
	ID ID `json:"id"`
}

func (c DeleteTopic) apply(m *Image) error {
	t, err := m.existingTopic(c.ID)
	if err != nil {
		return err
	}
	m.remove(t)
	m.rememberDeletion(t.ID)
	m.forgetOldDeletions()
	return nil
}

// AddPartitions brings a topic up to Total partitions.
type AddPartitions struct {
	ID         ID        `json:"id"`
	Total      int32     `json:"total"`
	Assignment [][]int32 `json:"assignment,omitempty"` // of the new ones
	Limit      int       `json:"limit"`
}

// Check returns the error that the command would give on m.
func (c AddPartitions) Check(m *Image) error {
	_, _, err := c.plan(m)
	return err
}

func (c AddPartitions) plan(m *Image) (*Topic, [][]int32, error) {
	t, err := m.existingTopic(c.ID)
	if err != nil {
		return nil, nil, err
	}
	have := int32(t.Partitions.Len())
	switch {
	case c.Total <= have:
		return nil, nil, kerrors.Refuse(kerr.InvalidPartitions, "%s has %d partition(s), and the number can only rise", t.Name, have)
	case c.Assignment != nil && len(c.Assignment) != int(c.Total-have):
		return nil, nil, kerrors.Refuse(kerr.InvalidReplicaAssignment, "%d partition(s) are added, and %d assigned", c.Total-have, len(c.Assignment))
	}
	plan, err := Placement{Count: c.Total - have, Replicas: t.Factor(), Assignment: c.Assignment, Limit: c.Limit}.plan(m)
	return t, plan, err
}

func (c AddPartitions) apply(m *Image) error {
	t, plan, err := c.plan(m)
	if err == nil {
		grown := *t
		grown.Partitions = t.Partitions.plus(m.newPartitions(plan, t.Partitions.At(0).MinISR))
		m.put(&grown)
	}
	return err
}

// SetTopicSettings replaces a topic's own settings with Now, if they still equal Was.
type SetTopicSettings struct {
	ID  ID                `json:"id"`
	Was map[string]string `json:"was"`
	Now map[string]string `json:"now"`
}

func (c SetTopicSettings) apply(m *Image) error {
	t, err := m.existingTopic(c.ID)
	if err != nil {
		return err
	}
	if !maps.Equal(t.Settings, c.Was) {
		return ErrOutdated
	}
	changed := *t
	changed.Settings = c.Now
	m.put(&changed)
	return nil
}

// RaiseEpoch takes a partition's leader epoch above the last one in its log. A log that
// came from another cluster may have higher epochs than this cluster has given out.
type RaiseEpoch struct {
	ID        ID    `json:"id"`
	Partition int32 `json:"partition"`
	Above     int32 `json:"above"`
}

func (c RaiseEpoch) apply(m *Image) error {
	t, err := m.existingTopic(c.ID)
	if err != nil {
		return err
	}
	if c.Above > math.MaxInt32/2 {
		return kerrors.Refuse(kerr.InvalidRequest, "the leader epoch %d leaves no room for elections", c.Above)
	}
	m.editPartitions(t, []int32{c.Partition}, func(index int32, p *Partition) {
		if index == c.Partition {
			p.LeaderEpoch = max(p.LeaderEpoch, c.Above+1)
		}
	})
	return nil
}

// maxRefusedTopics bounds the metadata. Beyond it, the oldest refusal is forgotten.
const maxRefusedTopics = 10_000

// NoteRefusedTopic records that a topic could not be created with the settings that a
// client asked for. A client such as MirrorMaker goes on to produce to the topic all the same,
// through any node. If that created it automatically, the default retention would delete
// records that the refused settings were to keep. The note goes when the topic is created.
type NoteRefusedTopic struct {
	Name string `json:"name"`
}

func (c NoteRefusedTopic) apply(m *Image) error {
	if err := CheckTopicName(c.Name); err != nil || m.Topic(c.Name) != nil {
		return err
	}
	m.RefusedTopics = with(m.RefusedTopics, c.Name, m.Index)
	if len(m.RefusedTopics) > maxRefusedTopics {
		byAge := func(a, b string) int { return cmp.Compare(m.RefusedTopics[a], m.RefusedTopics[b]) }
		delete(m.RefusedTopics, slices.MinFunc(slices.Collect(maps.Keys(m.RefusedTopics)), byAge))
	}
	return nil
}

// WasRefused reports whether a topic has such a note, and so must not be created automatically.
func (m *Image) WasRefused(name string) bool { return m.RefusedTopics[name] > 0 }
