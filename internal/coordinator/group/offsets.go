package group

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/coordinator"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
)

// maxCommitBytes keeps the records of one commit within one batch.
const maxCommitBytes = 8 << 20

type topicPartition struct {
	topic string
	index int32
}

func (a topicPartition) compare(b topicPartition) int {
	return cmp.Or(cmp.Compare(a.topic, b.topic), cmp.Compare(a.index, b.index))
}

type offset struct {
	offset      int64
	leaderEpoch int32
	metadata    string
	topicID     metadata.ID
	committed   int64 // Unix milliseconds
	expires     int64 // likewise, if an old client chose it
	record      int64 // where it is in the log
}

func (g *group) applyOffset(at topicPartition, v *kmsg.OffsetCommitValue, record, producer int64) {
	if v == nil {
		delete(g.offsets, at)
		for _, offsets := range g.pending {
			delete(offsets, at)
		}
		return
	}
	o := offset{v.Offset, v.LeaderEpoch, v.Metadata, v.TopicID, v.CommitTimestamp, v.ExpireTimestamp, record}
	if v.Version < 3 {
		o.leaderEpoch = -1
	}
	// Older formats have no topic id, without which the offset would outlive its topic.
	if o.topicID == (metadata.ID{}) {
		if topic := g.config.Image().Topic(at.topic); topic != nil {
			o.topicID = topic.ID
		}
	}
	if producer == coordinator.NoProducer {
		g.offsets[at] = o
		return
	}
	if g.pending == nil {
		g.pending = map[int64]map[topicPartition]offset{}
	}
	if g.pending[producer] == nil {
		g.pending[producer] = map[topicPartition]offset{}
		g.inTransaction[producer] = append(g.inTransaction[producer], g)
	}
	g.pending[producer][at] = o
}

// EndTransaction shows or drops a producer's offsets. One that a later record
// has overtaken stays so, as it would after compaction.
func (m *Machine) EndTransaction(producer int64, commit bool) {
	for _, g := range m.inTransaction[producer] {
		for at, o := range g.pending[producer] {
			if old, ok := g.offsets[at]; commit && (!ok || old.record < o.record) {
				g.offsets[at] = o
			}
		}
		delete(g.pending, producer)
		g.tidy()
	}
	delete(m.inTransaction, producer)
}

// Commit stores offsets, within a transaction if one is given.
func (m *Machine) Commit(now time.Time, q *kmsg.OffsetCommitRequest, transaction *coordinator.Transaction) *kmsg.OffsetCommitResponse {
	refusal := cmp.Or(m.admit(q.Group), m.checkCommitter(now, q, transaction != nil), checkCommitSize(q))
	response, image := new(kmsg.OffsetCommitResponse), m.config.Image()
	m.config.Journal.Transaction = transaction
	for _, topic := range q.Topics {
		answer, known := kmsg.OffsetCommitResponseTopic{Topic: topic.Topic}, image.Topic(topic.Topic)
		for _, p := range topic.Partitions {
			err := refusal
			if known == nil || p.Partition < 0 || int(p.Partition) >= len(known.Partitions) {
				err = kerr.UnknownTopicOrPartition
			} else if err == nil && len(text(p.Metadata)) > m.config.MaxOffsetMetadata {
				err = kerr.OffsetMetadataTooLarge
			}
			if answer.Partitions = append(answer.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: kerrors.Code(err)}); err != nil {
				continue
			}
			value := kmsg.OffsetCommitValue{
				Version: 4, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: text(p.Metadata), CommitTimestamp: now.UnixMilli(), TopicID: known.ID,
			}
			if q.Version <= 4 && q.RetentionTimeMillis != -1 {
				value.Version, value.ExpireTimestamp = 1, now.UnixMilli()+min(q.RetentionTimeMillis, 1<<62)
			}
			m.config.Journal.Propose(offsetKey(q.Group, topicPartition{topic.Topic, p.Partition}), value.AppendTo(nil))
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

func offsetKey(group string, at topicPartition) []byte {
	return records.Key{Kind: records.KindOffset, Group: group, Topic: at.topic, Partition: at.index}.Encode()
}

func checkCommitSize(q *kmsg.OffsetCommitRequest) error {
	var size int
	for _, topic := range q.Topics {
		size += len(topic.Partitions) * (len(q.Group) + len(topic.Topic))
	}
	if size > maxCommitBytes {
		return kerr.InvalidCommitOffsetSize
	}
	return nil
}

// checkCommitter fences a member that has lost its place. Someone who is no
// member may commit to a group that has none, or in a transaction.
func (m *Machine) checkCommitter(now time.Time, q *kmsg.OffsetCommitRequest, transactional bool) error {
	g := m.groups[q.Group]
	outsider := q.Generation < 0 && q.MemberID == "" && q.InstanceID == nil
	switch {
	case q.Generation < 0 && (g == nil || !g.hasMembers()), outsider && transactional:
		return nil
	case g == nil && q.Version >= 9 && !transactional:
		return kerr.GroupIDNotFound
	case g == nil:
		return kerr.IllegalGeneration
	case g.modern != nil:
		return g.modern.checkCommitter(q, transactional)
	}
	member, refusal := g.classic.findIn(q.Generation, q.MemberID, q.InstanceID)
	switch {
	case refusal != nil:
		return refusal
	case g.classic.state == completing && !transactional:
		return kerr.RebalanceInProgress
	}
	g.classic.renew(member, now)
	return nil
}

// live returns a committed offset, unless it is of a topic that has been deleted.
func (g *group) live(at topicPartition, image *metadata.Image) (offset, bool) {
	o, ok := g.offsets[at]
	return o, ok && !image.WasDeleted(o.topicID)
}

func (g *group) isPending(at topicPartition) bool {
	for _, offsets := range g.pending {
		if _, ok := offsets[at]; ok {
			return true
		}
	}
	return false
}

// FetchOffsets returns the offsets that are named, or all for a null list.
func (m *Machine) FetchOffsets(q *kmsg.OffsetFetchRequestGroup, requireStable bool) kmsg.OffsetFetchResponseGroup {
	response, image := kmsg.OffsetFetchResponseGroup{Group: q.Group}, m.config.Image()
	g := cmp.Or(m.groups[q.Group], new(group))
	if g.modern != nil && (q.MemberID != nil || q.MemberEpoch >= 0) {
		if response.ErrorCode = kerrors.Code(g.modern.checkEpoch(text(q.MemberID), q.MemberEpoch)); response.ErrorCode != 0 {
			return response
		}
	}
	var asked []topicPartition
	if q.Topics == nil {
		asked = slices.DeleteFunc(slices.SortedFunc(maps.Keys(g.offsets), topicPartition.compare), func(at topicPartition) bool {
			_, live := g.live(at, image)
			return !live
		})
	}
	seen := map[topicPartition]bool{}
	for _, topic := range q.Topics {
		for _, index := range topic.Partitions {
			if at := (topicPartition{topic.Topic, index}); !seen[at] {
				seen[at], asked = true, append(asked, at)
			}
		}
	}
	for i, at := range asked {
		if i == 0 || at.topic != asked[i-1].topic {
			response.Topics = append(response.Topics, kmsg.OffsetFetchResponseGroupTopic{Topic: at.topic})
		}
		// The metadata is never null, on which sarama would fail.
		answer := kmsg.OffsetFetchResponseGroupTopicPartition{Partition: at.index, Offset: -1, LeaderEpoch: -1, Metadata: new("")}
		if o, ok := g.live(at, image); requireStable && g.isPending(at) {
			answer.ErrorCode = kerr.UnstableOffsetCommit.Code
		} else if ok {
			answer.Offset, answer.LeaderEpoch, answer.Metadata = o.offset, o.leaderEpoch, &o.metadata
		}
		topic := &response.Topics[len(response.Topics)-1]
		topic.Partitions = append(topic.Partitions, answer)
	}
	return response
}

// subscriptions returns the members' topics, or false if those cannot be known.
func (g *group) subscriptions() (topics map[string]bool, known bool) {
	switch {
	case g.classic != nil:
		return g.classic.subscriptions()
	case g.modern != nil:
		return g.modern.subscribedTopics(), true
	}
	return nil, true
}

func (g *group) deleteOffset(at topicPartition) { g.config.Journal.Propose(offsetKey(g.id, at), nil) }

// DeleteOffsets removes offsets of topics that no member reads.
func (m *Machine) DeleteOffsets(q *kmsg.OffsetDeleteRequest) *kmsg.OffsetDeleteResponse {
	g := m.groups[q.Group]
	if q.Group == "" {
		return &kmsg.OffsetDeleteResponse{ErrorCode: kerr.InvalidGroupID.Code}
	}
	if g == nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: kerr.GroupIDNotFound.Code}
	}
	subscribed, known := g.subscriptions()
	if !known {
		return &kmsg.OffsetDeleteResponse{ErrorCode: kerr.NonEmptyGroup.Code}
	}
	response, deleted := new(kmsg.OffsetDeleteResponse), map[topicPartition]bool{}
	for _, topic := range q.Topics {
		answer, exists := kmsg.OffsetDeleteResponseTopic{Topic: topic.Topic}, m.config.Image().Topic(topic.Topic)
		for _, p := range topic.Partitions {
			at, code := topicPartition{topic.Topic, p.Partition}, int16(0)
			switch _, stored := g.offsets[at]; {
			case exists == nil || p.Partition < 0 || int(p.Partition) >= len(exists.Partitions):
				code = kerr.UnknownTopicOrPartition.Code
			case subscribed[topic.Topic]:
				code = kerr.GroupSubscribedToTopic.Code
			case (stored || g.isPending(at)) && !deleted[at]:
				deleted[at] = true
				g.deleteOffset(at)
			}
			answer.Partitions = append(answer.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

// SweepSoon says that a topic has been deleted, and its offsets can go.
func (m *Machine) SweepSoon(now time.Time) { m.nextSweep = now }

// sweep drops the offsets that have expired, and the groups that are left with nothing.
func (m *Machine) sweep(now time.Time) {
	m.nextSweep = now.Add(m.config.RetentionCheck)
	image := m.config.Image()
	for _, g := range sortedValues(m.groups) {
		subscribed, known := g.subscriptions()
		kept := len(g.offsets)
		for _, at := range slices.SortedFunc(maps.Keys(g.offsets), topicPartition.compare) {
			if o := g.offsets[at]; image.WasDeleted(o.topicID) || known && !subscribed[at.topic] && !g.isPending(at) && g.expired(o, now) {
				g.deleteOffset(at)
				kept--
			}
		}
		if kept == 0 && !g.hasMembers() && len(g.pending) == 0 && (g.classic == nil || g.classic.vacant()) {
			g.proposeEnd()
		}
	}
}

// expired counts from the commit, or from when the last member left if that is later.
func (g *group) expired(o offset, now time.Time) bool {
	if o.expires > 0 {
		return now.UnixMilli() >= o.expires
	}
	retention := g.config.OffsetRetention()
	return now.Sub(time.UnixMilli(o.committed)) >= retention && (g.hasMembers() || now.Sub(g.emptySince) >= retention)
}

// proposeEnd deletes the records of a group that has no members.
func (g *group) proposeEnd() {
	var kinds []records.Kind
	if g.classic != nil {
		kinds = []records.Kind{records.KindClassic}
	} else if g.modern != nil {
		kinds = []records.Kind{records.KindTargetEpoch, records.KindGroupEpoch}
	}
	for _, kind := range kinds {
		g.config.Journal.Propose(records.Key{Kind: kind, Group: g.id}.Encode(), nil)
	}
}

// DeleteGroup removes a group that has no members, with its offsets.
func (m *Machine) DeleteGroup(id string) error {
	g := m.groups[id]
	switch {
	case g == nil:
		return kerr.GroupIDNotFound
	case g.hasMembers():
		return kerr.NonEmptyGroup
	}
	all := slices.Collect(maps.Keys(g.offsets))
	for _, offsets := range g.pending {
		all = slices.AppendSeq(all, maps.Keys(offsets))
	}
	slices.SortFunc(all, topicPartition.compare)
	for _, at := range slices.Compact(all) {
		g.deleteOffset(at)
	}
	g.proposeEnd()
	return nil
}
