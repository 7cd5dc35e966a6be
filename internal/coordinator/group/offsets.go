package group

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/coordinator/statemachine"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/tagged"
	"github.com/kauri/kauri/internal/settings"
)

// Offsets change only in Apply. An offset that is committed in a transaction stays
// pending until the transaction's marker arrives. An offset goes away in three ways:
// a client deletes it or its group, its topic is deleted, or it outlives
// offsets.retention.minutes while no member subscribes to its topic.

// maxCommitBytes keeps the records of one commit within one batch.
const maxCommitBytes = 8 << 20

type offset struct {
	offset      int64
	leaderEpoch int32
	metadata    string
	topicID     metadata.ID
	committed   int64 // Unix milliseconds
	expires     int64 // likewise; 0 unless an old client gave its own retention time
	record      int64 // the offset of its record in __consumer_offsets
	copied      bool  // by a mirror, from its source
}

func (g *group) applyOffset(at records.TopicPartition, v *kmsg.OffsetCommitValue, record, producer int64) {
	if v == nil {
		delete(g.offsets, at)
		for _, offsets := range g.pendingOffsets {
			delete(offsets, at)
		}
		return
	}
	o := offset{v.Offset, v.LeaderEpoch, v.Metadata, v.TopicID, v.CommitTimestamp, v.ExpireTimestamp, record, tagged.Has(&v.UnknownTags, tagged.Mirror)}
	if v.Version < 3 {
		o.leaderEpoch = -1
	}
	// Older formats have no topic id, without which the offset would outlive its topic.
	if o.topicID == (metadata.ID{}) {
		if topic := g.config.Image().Topic(at.Topic); topic != nil {
			o.topicID = topic.ID
		}
	}
	g.committedTo[o.topicID] = true
	if producer == statemachine.NoProducer {
		g.offsets[at] = o
		return
	}
	if g.pendingOffsets == nil {
		g.pendingOffsets = map[int64]map[records.TopicPartition]offset{}
	}
	if g.pendingOffsets[producer] == nil {
		g.pendingOffsets[producer] = map[records.TopicPartition]offset{}
		g.inTransaction[producer] = append(g.inTransaction[producer], g)
	}
	g.pendingOffsets[producer][at] = o
}

// EndTransaction commits or drops a producer's pending offsets. An offset with a later
// record stays, because compaction would keep that record too.
func (m *Machine) EndTransaction(producer int64, commit bool) {
	for _, g := range m.inTransaction[producer] {
		for at, o := range g.pendingOffsets[producer] {
			if old, ok := g.offsets[at]; commit && (!ok || old.record < o.record) {
				g.offsets[at] = o
			}
		}
		delete(g.pendingOffsets, producer)
		g.dropIfUnused()
	}
	delete(m.inTransaction, producer)
}

// Commit answers OffsetCommit, or TxnOffsetCommit if a transaction is given.
func (m *Machine) Commit(now time.Time, q *kmsg.OffsetCommitRequest, transaction *statemachine.Transaction) *kmsg.OffsetCommitResponse {
	refusal := cmp.Or(m.admit(q.Group), m.checkCommitter(now, q, transaction != nil), checkCommitSize(q))
	response, image := new(kmsg.OffsetCommitResponse), m.config.Image()
	m.config.Effects.Transaction = transaction
	for _, topic := range q.Topics {
		answer, known := kmsg.OffsetCommitResponseTopic{Topic: topic.Topic}, image.Topic(topic.Topic)
		for _, p := range topic.Partitions {
			err := refusal
			if known == nil || !known.Partitions.Has(p.Partition) {
				err = kerr.UnknownTopicOrPartition
			} else if err == nil && len(text(p.Metadata)) > m.config.MaxOffsetMetadata {
				err = kerr.OffsetMetadataTooLarge
			}
			answer.Partitions = append(answer.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: kerrors.Code(err)})
			if err != nil {
				continue
			}
			value := kmsg.OffsetCommitValue{
				Version: 4, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: text(p.Metadata), CommitTimestamp: now.UnixMilli(), TopicID: known.ID,
			}
			if q.Version <= 4 && q.RetentionTimeMillis != -1 { // only version 1 of the value has an expiry time
				value.Version, value.ExpireTimestamp = 1, now.UnixMilli()+min(q.RetentionTimeMillis, 1<<62)
			}
			m.config.Effects.Propose(offsetKey(q.Group, records.TopicPartition{Topic: topic.Topic, Index: p.Partition}), value.AppendTo(nil))
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

func offsetKey(group string, at records.TopicPartition) []byte {
	return records.Key{Kind: records.KindOffset, Group: group, TopicPartition: at}.Encode()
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

// checkCommitter fences a member that has been removed or is behind. A client that is no
// member may commit to a group without members. It may also commit in a transaction,
// since producers from before KIP-447 name no member.
func (m *Machine) checkCommitter(now time.Time, q *kmsg.OffsetCommitRequest, transactional bool) error {
	g := m.groups[q.Group]
	outsider := q.Generation < 0 && q.MemberID == "" && q.InstanceID == nil
	switch {
	case q.Generation < 0 && (g == nil || !g.hasMembers()), outsider && transactional:
		return nil
	case q.Generation > 0 && !transactional && m.expectsRedirected(now, q.Group):
		return nil
	case g == nil && q.Version >= 9 && !transactional:
		return kerr.GroupIDNotFound
	case g == nil:
		return kerr.IllegalGeneration
	case g.consumer != nil:
		return g.consumer.checkCommitter(q, transactional)
	}
	member, refusal := g.classic.findIn(q.Generation, q.MemberID, q.InstanceID)
	switch {
	case refusal != nil:
		return refusal
	case g.classic.state == completing && !transactional:
		return kerr.RebalanceInProgress
	}
	g.classic.renewSession(member, now)
	return nil
}

// live returns a committed offset, unless it is of a topic that has been deleted.
func (g *group) live(at records.TopicPartition, image *metadata.Image) (offset, bool) {
	o, ok := g.offsets[at]
	return o, ok && !o.topicIsGone(image)
}

// topicIsGone errs towards true, since an offset of a deleted topic would have a consumer
// skip the records of a new topic with that name.
func (o offset) topicIsGone(image *metadata.Image) bool {
	return o.topicID != metadata.ID{} && image.MayHaveBeenDeleted(o.topicID)
}

func (g *group) isPending(at records.TopicPartition) bool {
	for _, offsets := range g.pendingOffsets {
		if _, ok := offsets[at]; ok {
			return true
		}
	}
	return false
}

// FetchOffsets answers OffsetFetch for one group. A null list of topics asks for all. With
// requireStable, a partition with a pending offset gets UNSTABLE_OFFSET_COMMIT.
func (m *Machine) FetchOffsets(q *kmsg.OffsetFetchRequestGroup, requireStable bool) kmsg.OffsetFetchResponseGroup {
	response, image := kmsg.OffsetFetchResponseGroup{Group: q.Group}, m.config.Image()
	g := cmp.Or(m.groups[q.Group], new(group))
	if g.consumer != nil && (q.MemberID != nil || q.MemberEpoch >= 0) {
		if response.ErrorCode = kerrors.Code(g.consumer.checkEpoch(text(q.MemberID), q.MemberEpoch)); response.ErrorCode != 0 {
			return response
		}
	}
	var asked []records.TopicPartition
	if q.Topics == nil {
		asked = slices.DeleteFunc(slices.SortedFunc(maps.Keys(g.offsets), records.TopicPartition.Compare), func(at records.TopicPartition) bool {
			_, live := g.live(at, image)
			return !live
		})
	}
	seen := map[records.TopicPartition]bool{}
	for _, topic := range q.Topics {
		for _, index := range topic.Partitions {
			if at := (records.TopicPartition{Topic: topic.Topic, Index: index}); !seen[at] {
				seen[at], asked = true, append(asked, at)
			}
		}
	}
	for i, at := range asked {
		if i == 0 || at.Topic != asked[i-1].Topic {
			response.Topics = append(response.Topics, kmsg.OffsetFetchResponseGroupTopic{Topic: at.Topic})
		}
		// The metadata is never null, because sarama fails on that.
		answer := kmsg.OffsetFetchResponseGroupTopicPartition{Partition: at.Index, Offset: -1, LeaderEpoch: -1, Metadata: new("")}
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
	case g.consumer != nil:
		return g.consumer.subscribedTopics(), true
	}
	return nil, true
}

func (g *group) deleteOffset(at records.TopicPartition) {
	g.config.Effects.Propose(offsetKey(g.id, at), nil)
}

// DeleteOffsets answers OffsetDelete, which may not touch a topic that a member subscribes to.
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
	response, deleted := new(kmsg.OffsetDeleteResponse), map[records.TopicPartition]bool{}
	for _, topic := range q.Topics {
		answer, exists := kmsg.OffsetDeleteResponseTopic{Topic: topic.Topic}, m.config.Image().Topic(topic.Topic)
		for _, p := range topic.Partitions {
			at, code := records.TopicPartition{Topic: topic.Topic, Index: p.Partition}, int16(0)
			switch _, stored := g.offsets[at]; {
			case exists == nil || !exists.Partitions.Has(p.Partition):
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

// DropOffsetsOf brings the next sweep forward if there may be offsets of some deleted topics.
func (m *Machine) DropOffsetsOf(now time.Time, deleted []metadata.ID) {
	for _, id := range deleted {
		if m.committedTo[id] {
			delete(m.committedTo, id)
			m.nextSweep = now
		}
	}
}

// sweep drops the offsets that have expired or whose topic was deleted, and the groups
// that are left with nothing.
func (m *Machine) sweep(now time.Time) {
	m.nextSweep = now.Add(m.config.RetentionCheck)
	image := m.config.Image()
	for _, g := range sortedValues(m.groups) {
		subscribed, known := g.subscriptions()
		kept := len(g.offsets)
		for _, at := range slices.SortedFunc(maps.Keys(g.offsets), records.TopicPartition.Compare) {
			if o := g.offsets[at]; o.topicIsGone(image) || known && !subscribed[at.Topic] && !g.isPending(at) && g.expired(o, now) {
				g.deleteOffset(at)
				kept--
			}
		}
		if kept == 0 && !g.hasMembers() && len(g.pendingOffsets) == 0 && (g.classic == nil || g.classic.vacant()) {
			g.proposeDeletion()
		}
	}
}

// expired counts the retention from the commit, or from when the group became empty if
// that is later.
func (g *group) expired(o offset, now time.Time) bool {
	retention := g.config.OffsetRetention()
	if o.awaitsItsGroup(g.config.Image(), now, retention) {
		return false
	}
	if o.expires > 0 { // log.cleaning.paused makes the retention endless, and holds these too
		return retention != settings.Forever && now.UnixMilli() >= o.expires
	}
	return now.Sub(time.UnixMilli(o.committed)) >= retention && (g.hasMembers() || now.Sub(g.emptySince) >= retention)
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
	for _, offsets := range g.pendingOffsets {
		all = slices.AppendSeq(all, maps.Keys(offsets))
	}
	slices.SortFunc(all, records.TopicPartition.Compare)
	for _, at := range slices.Compact(all) {
		g.deleteOffset(at)
	}
	g.proposeDeletion()
	return nil
}
