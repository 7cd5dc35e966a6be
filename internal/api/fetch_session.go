package api

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/internal/security/acl"
)

// A fetchSession is the partitions that one client fetches. A request without a session gets one that ends with it.
// One request at a time uses a session, and so needs no lock.
//
// A request looks only at the partitions that are due. A partition is due from when a request names it or its
// replica changes, until a response finds it [replica.Fetched.Idle]. So each partition is always due, in
// changes, or watched.
type fetchSession struct {
	sessionSlot
	byTopicID bool
	follower  *replica.Follower // nil for a consumer

	partitions map[partitionRef]*fetchedPartition
	weight     int // of those
	due        []*fetchedPartition
	changes    replica.Changes[*fetchedPartition]
	lastTurn   uint64

	// The partitions that are not due were authorized for this host, by these ACLs.
	host string
	acls acl.Set
}

// A fetchPosition is what a client asks of one partition.
type fetchPosition struct {
	offset, logStart       int64 // logStart is a follower's own log start offset
	maxBytes               int32
	leaderEpoch, lastEpoch int32
}

// A fetchedPartition is one partition of a session.
type fetchedPartition struct {
	partitionRef
	fetchPosition
	told           replica.Marks // the offsets in the last response, which need not be sent again
	turn           uint64        // the lowest is served first
	watch          replica.Watch
	due, forgotten bool

	// The rest is of the request that is being served.
	replica *replica.Replica
	got     replica.Fetched
	err     error
}

// untold differs from any real offsets, so the partition is in the next response.
var untold = replica.Marks{HighWatermark: -1}

// weight is a partition's share of the sessions' memory. A long topic name counts as several partitions.
func (ref partitionRef) weight() int { return 1 + len(ref.name)/128 }

func newFetchSession(owner sessionOwner, request *kmsg.FetchRequest) *fetchSession {
	s := &fetchSession{byTopicID: request.Version >= 13, partitions: map[partitionRef]*fetchedPartition{}}
	s.owner = owner
	if owner.isFollower {
		s.follower = &replica.Follower{Incarnation: owner.broker}
	}
	s.add(request.Topics)
	return s
}

// add takes the positions that a request names. For a partition that is named twice, the last mention counts.
func (s *fetchSession) add(topics []kmsg.FetchRequestTopic) {
	for _, topic := range topics {
		for i := range topic.Partitions {
			named := &topic.Partitions[i]
			p := s.partition(partitionRef{topicRef{topic.Topic, topic.TopicID, s.byTopicID}, named.Partition})
			p.watch.Stop() // this request does not repeat the old position
			p.fetchPosition = fetchPosition{
				named.FetchOffset, named.LogStartOffset, named.PartitionMaxBytes,
				max(named.CurrentLeaderEpoch, replica.AnyEpoch), max(named.LastFetchedEpoch, replica.AnyEpoch),
			}
			s.markDue(p)
		}
	}
}

// partition adds the partition if it is new.
func (s *fetchSession) partition(ref partitionRef) *fetchedPartition {
	if known := s.partitions[ref]; known != nil {
		return known
	}
	p := &fetchedPartition{partitionRef: ref, told: untold}
	p.watch.OnChange = func() { s.changes.Add(p) }
	s.moveToBack(p)
	s.partitions[ref] = p
	s.weight += ref.weight()
	return p
}

func (s *fetchSession) forget(topics []kmsg.FetchRequestForgottenTopic) {
	for _, topic := range topics {
		for _, index := range topic.Partitions {
			ref := partitionRef{topicRef{topic.Topic, topic.TopicID, s.byTopicID}, index}
			if p := s.partitions[ref]; p != nil {
				p.watch.Stop()
				p.forgotten = true
				delete(s.partitions, ref)
				s.weight -= ref.weight()
			}
		}
	}
	s.due = slices.DeleteFunc(s.due, func(p *fetchedPartition) bool { return p.forgotten })
}

func (s *fetchSession) moveToBack(p *fetchedPartition) {
	s.lastTurn++
	p.turn = s.lastTurn
}

func (s *fetchSession) markDue(p *fetchedPartition) {
	if !p.due && !p.forgotten {
		p.due, s.due = true, append(s.due, p)
	}
}

// reauthorize makes every partition due if the client's rights may have changed.
func (s *fetchSession) reauthorize(host string, acls acl.Set) {
	if host == s.host && acls.Is(s.acls) {
		return
	}
	s.host, s.acls = host, acls
	for _, p := range s.partitions {
		s.markDue(p)
	}
}

// takeChanges makes the partitions that have changed due, and returns them.
func (s *fetchSession) takeChanges() []*fetchedPartition {
	changed := slices.DeleteFunc(s.changes.Take(), func(p *fetchedPartition) bool { return p.forgotten })
	for _, p := range changed {
		s.markDue(p)
	}
	return changed
}

// inTurn sorts partitions into the order of serving, without repeats.
func inTurn(partitions []*fetchedPartition) []*fetchedPartition {
	slices.SortFunc(partitions, func(a, b *fetchedPartition) int { return cmp.Compare(a.turn, b.turn) })
	return slices.Compact(partitions)
}

// hasNews reports whether the response must name the partition.
func (p *fetchedPartition) hasNews() bool {
	return p.got.Records != nil || p.got.Diverging != nil || p.err != nil || p.got.Marks != p.told
}

// answered notes what the response has told the client. A partition that gave records moves to the
// back, so that a busy one starves no other.
func (s *fetchSession) answered() {
	s.due = slices.DeleteFunc(s.due, func(p *fetchedPartition) bool {
		p.told, p.due = p.got.Marks, !p.got.Idle
		if p.err != nil {
			p.told, p.due = untold, true
		}
		if p.got.Records != nil && p.got.Records.Len() > 0 {
			s.moveToBack(p)
		}
		p.replica, p.got, p.err = nil, replica.Fetched{}, nil
		return !p.due
	})
}

// end takes the session's watches off the replicas.
func (s *fetchSession) end() {
	for _, p := range s.partitions {
		p.watch.Stop()
	}
}
