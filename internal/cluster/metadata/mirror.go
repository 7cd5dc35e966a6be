package metadata

// This file has what the cluster stores of its mirror, which package mirror carries out.
//
//	                StartMirror              BeginPromotion             FinishPromotion
//	no mirror  ------------------> following --------------> promoting ----------------> no mirror
//	                                 |    ^                      ^
//	                      StopMirror v    | StartMirror          | BeginPromotion
//	                                 stopped --------------------+
//
// A topic is mirrored from [MirrorTopic] until [FinishPromotion], and takes no producer's records
// meanwhile. Once its promotion has begun it may get batches of this cluster's own, so it can never follow again.

import (
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/security/acl"
	"github.com/kauri/kauri/internal/security/auth"
)

// A source may go on without the mirror, and its clients remember the numbers that it gives out.
// So ours stay far above the last that are known.
const (
	// MirrorEpochGap is for leader epochs. A client disregards metadata with a lower one than it has seen.
	MirrorEpochGap = 1_000_000
	// That leaves a kauri room for hundreds of starts, each of which skips some ids.
	mirrorProducerIDGap = 1 << 40
)

// A MirrorState is stored, and users' scripts match it.
type MirrorState string

// The states of a mirror.
const (
	MirrorFollowing MirrorState = "following"
	MirrorStopped   MirrorState = "stopped"
	MirrorPromoting MirrorState = "promoting"
)

// A MirrorSource is the cluster that a mirror follows.
type MirrorSource struct {
	Addresses []string `json:"addresses"`
	Cluster   string   `json:"cluster"` // its cluster id
	// Topics is a regular expression for the whole names of the topics to copy. Empty is all.
	Topics string `json:"topics,omitempty"`
	// Login is kept only while the mirror follows.
	Login auth.Login `json:"login,omitzero"`
}

// A Mirror is replaced whenever anything in it changes.
type Mirror struct {
	Source MirrorSource `json:"source"`
	State  MirrorState  `json:"state"`
	// Run is the index of the latest [StartMirror]. A command of an earlier run is refused.
	Run uint64 `json:"run"`
	// ACLs are the rules that the mirror has added, and so may remove.
	ACLs acl.Set `json:"acls,omitempty"`
}

// Follows reports whether there is a mirror, and it is following its source.
func (m *Mirror) Follows() bool { return m != nil && m.State == MirrorFollowing }

func (m *Mirror) withoutLogin(state MirrorState) *Mirror {
	next := new(*m)
	next.State, next.Source.Login = state, auth.Login{}
	return next
}

// Mirrored is what a topic has while it is mirrored. Its times are Unix milliseconds.
type Mirrored struct {
	// SourceID is the topic's id at the source, or zero if the source has no topic ids.
	SourceID  ID   `json:"sourceID,omitzero"`
	Promoting bool `json:"promoting,omitempty"`
	// Created is when the topic was made here.
	Created int64 `json:"created"`
	// TombstonesSince has what [NoteTombstones] has said of each partition.
	TombstonesSince map[int32]int64 `json:"tombstonesSince,omitempty"`
	// Halted has, by partition, why it follows the source no further.
	Halted map[int32]string `json:"halted,omitempty"`
}

// Copies reports whether a topic takes its batches from the mirror's source, and none from this cluster.
func (t *Topic) Copies() bool { return t.Mirrored != nil && !t.Mirrored.Promoting }

// MirroredTopics returns the mirrored topics, by name.
func (m *Image) MirroredTopics() (topics []*Topic) {
	for t := range m.Topics() {
		if t.Mirrored != nil {
			topics = append(topics, t)
		}
	}
	return topics
}

func (m *Image) editMirrored(t *Topic, edit func(*Mirrored)) {
	edited := *t
	edited.Mirrored = new(*t.Mirrored)
	edit(edited.Mirrored)
	m.put(&edited)
}

// ErrNoMirror refuses what needs a mirror.
var ErrNoMirror = kerrors.Refuse(kerr.InvalidRequest, "this cluster has no mirror; begin one with 'kauri mirror start'")

var errPromoting = kerrors.Refuse(kerr.InvalidRequest, "the mirror's promotion has begun; finish it with 'kauri mirror promote'")

func (m *Image) checkMirrorRun(run uint64) error {
	if !m.Mirror.Follows() || m.Mirror.Run != run {
		return kerrors.Refuse(kerr.InvalidRequest, "the mirror has meanwhile been stopped, promoted or started again")
	}
	return nil
}

// StartMirror begins to follow a source. For the source that the cluster already mirrors,
// it replaces the addresses, the login and the pattern.
type StartMirror struct {
	Source MirrorSource `json:"source"`
}

// Check returns the error that the command would give on m.
func (c StartMirror) Check(m *Image) error {
	switch was := m.Mirror; {
	case c.Source.Cluster == m.ClusterID.String():
		return kerrors.Refuse(kerr.InvalidRequest, "the source is this very cluster, or has its cluster id")
	case was == nil:
	case was.State == MirrorPromoting && m.MirroredTopics() != nil:
		return errPromoting
	case was.Source.Cluster != c.Source.Cluster && (was.Follows() || m.MirroredTopics() != nil):
		return kerrors.Refuse(kerr.InvalidRequest, "this cluster mirrors the cluster %q, and the source given is %q. "+
			"To change sources, promote the mirror, or stop it and delete its topics", was.Source.Cluster, c.Source.Cluster)
	}
	return nil
}

func (c StartMirror) apply(m *Image) error {
	if err := c.Check(m); err != nil {
		return err
	}
	next := &Mirror{Source: c.Source, State: MirrorFollowing, Run: m.Index}
	if m.Mirror != nil && m.Mirror.Source.Cluster == c.Source.Cluster {
		next.ACLs = m.Mirror.ACLs
	}
	m.Mirror = next
	return nil
}

// StopMirror ends the following. The topics stay mirrored, so that a later start can go on with them.
type StopMirror struct{}

func (StopMirror) apply(m *Image) error {
	switch {
	case m.Mirror == nil:
		return ErrNoMirror
	case m.MirroredTopics() == nil:
		m.Mirror = nil
	case m.Mirror.State == MirrorPromoting:
		return errPromoting
	default:
		m.Mirror = m.Mirror.withoutLogin(MirrorStopped)
	}
	return nil
}

// MirrorTopic creates a mirrored topic, or with a nil Create raises the leader epochs of one.
type MirrorTopic struct {
	Run    uint64       `json:"run"`
	ID     ID           `json:"id"`
	Create *CreateTopic `json:"create,omitempty"`
	// SourceID and Created go with Create, and are as in [Mirrored].
	SourceID ID    `json:"sourceID,omitzero"`
	Created  int64 `json:"created,omitempty"`
	// SourceEpoch is the highest leader epoch among the topic's partitions at the source.
	SourceEpoch int32 `json:"sourceEpoch"`
}

func (c MirrorTopic) apply(m *Image) error {
	if err := m.checkMirrorRun(c.Run); err != nil {
		return err
	}
	if c.SourceEpoch > math.MaxInt32/2 {
		return kerrors.Refuse(kerr.InvalidRequest, "the leader epoch %d leaves no room for elections", c.SourceEpoch)
	}
	if c.Create != nil {
		if err := c.Create.apply(m); err != nil {
			return err
		}
		made := *m.TopicByID(c.Create.ID)
		made.Mirrored = &Mirrored{SourceID: c.SourceID, Created: c.Created}
		m.put(&made)
	}
	t, err := m.existingTopic(c.ID)
	if err == nil {
		m.editPartitions(t, t.Partitions.Indexes(), func(_ int32, p *Partition) { p.LeaderEpoch = max(p.LeaderEpoch, c.SourceEpoch+MirrorEpochGap) })
	}
	return err
}

// MirrorACLs is [ChangeACLs] for a source's rules. It never removes a rule that it has not added.
type MirrorACLs struct {
	Run uint64 `json:"run"`
	ChangeACLs
}

func (c MirrorACLs) apply(m *Image) error {
	if err := m.checkMirrorRun(c.Run); err != nil {
		return err
	}
	own := ChangeACLs{Add: slices.DeleteFunc(slices.Clone(c.Add), m.ACLs.Has)}
	for _, rule := range c.Remove {
		if m.Mirror.ACLs.Has(rule) {
			own.Remove = append(own.Remove, rule)
		}
	}
	m.Mirror = new(*m.Mirror)
	m.Mirror.ACLs = m.Mirror.ACLs.With(own.Add, own.Remove)
	return own.apply(m)
}

// HaltMirrored ends the following of one partition for good.
type HaltMirrored struct {
	Ref
	Reason string `json:"reason"`
}

func (c HaltMirrored) apply(m *Image) error {
	if t := m.TopicByID(c.Topic); t != nil && t.Copies() && t.Mirrored.Halted[c.Index] == "" {
		m.editMirrored(t, func(mirrored *Mirrored) { mirrored.Halted = with(mirrored.Halted, c.Index, c.Reason) })
	}
	return nil
}

// NoteTombstones stores a time for some mirrored partitions, by topic and index: the source cannot have begun
// to count delete.retention.ms before then, for any tombstone that the copy still needs.
type NoteTombstones struct {
	Since map[ID]map[int32]int64 `json:"since"`
}

func (c NoteTombstones) apply(m *Image) error {
	for id, since := range c.Since { // in any order, since topics do not affect each other
		if t := m.TopicByID(id); t != nil && t.Copies() {
			m.editMirrored(t, func(mirrored *Mirrored) {
				merged := map[int32]int64{}
				maps.Copy(merged, mirrored.TombstonesSince)
				maps.Copy(merged, since)
				mirrored.TombstonesSince = merged
			})
		}
	}
	return nil
}

// BeginPromotion ends the copying for good, and raises the leader epochs of the mirrored topics.
type BeginPromotion struct{}

func (BeginPromotion) apply(m *Image) error {
	if m.Mirror == nil {
		return ErrNoMirror
	}
	m.Mirror = m.Mirror.withoutLogin(MirrorPromoting)
	for _, t := range m.MirroredTopics() {
		if t.Copies() {
			m.editMirrored(t, func(mirrored *Mirrored) { mirrored.Promoting = true })
			m.editPartitions(m.TopicByID(t.ID), t.Partitions.Indexes(), func(_ int32, p *Partition) { p.LeaderEpoch += MirrorEpochGap })
		}
	}
	return nil
}

// FinishPromotion makes topics writable, and ends the mirror once it has none left.
type FinishPromotion struct {
	Topics []ID `json:"topics"`
	// HighestProducerID is the highest that the source is known to have given out.
	HighestProducerID int64 `json:"highestProducerID"`
	At                int64 `json:"at"` // Unix milliseconds
}

func (c FinishPromotion) apply(m *Image) error {
	if m.Mirror == nil || m.Mirror.State != MirrorPromoting {
		return kerrors.Refuse(kerr.InvalidRequest, "another command has finished the promotion")
	}
	for _, id := range c.Topics {
		if t := m.TopicByID(id); t != nil {
			promoted := *t
			promoted.Mirrored = nil
			m.put(&promoted)
		}
	}
	m.NextProducerID = max(m.NextProducerID, c.HighestProducerID+1) + mirrorProducerIDGap
	m.PromotedAt = c.At
	if m.MirroredTopics() == nil {
		m.Mirror = nil
	}
	return nil
}
