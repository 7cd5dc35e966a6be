package api

import (
	"container/list"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/replica"
)

const (
	// A session used within sessionGrace is not evicted for a new one. Otherwise too many
	// clients would keep evicting each other, and all would send full requests.
	sessionGrace = 2 * time.Minute
	// sessionsPerPartition times max.partitions bounds the entries of all sessions.
	sessionsPerPartition = 4

	noSession, newSession = -1, 0 // as a request's epoch
)

// fetchSessions are the incremental fetch sessions of KIP-227. They remember what each client
// fetches, so that a request and its response need name only what has changed. A client that gets
// no session, since there is no room, sends full requests.
type fetchSessions struct {
	mu    sync.Mutex
	byID  map[int32]*fetchSession
	byUse list.List // of *fetchSession, the longest unused first
	slots int       // how many sessions there may be
	room  int       // how much more weight they may have together
}

func newFetchSessions(slots, room int) *fetchSessions {
	return &fetchSessions{byID: map[int32]*fetchSession{}, slots: slots, room: room}
}

type fetchSession struct {
	id, epoch int32
	owner     string // a principal
	byTopicID bool
	used      time.Time
	place     *list.Element // in byUse
	weight    int

	order   list.List // of *sessionEntry, in the order of serving
	entries map[partitionRef]*list.Element
}

type sessionEntry struct {
	fetchPosition
	told replica.Marks // the offsets in the last response, which need not be sent again
}

// untold differs from any real offsets, so the partition is in the next response.
var untold = replica.Marks{HighWatermark: -1}

// weight is an entry's share of the sessions' memory. A long topic name counts as several entries.
func (ref partitionRef) weight() int { return 1 + len(ref.name)/128 }

// resolve returns the partitions to serve, and the session if there is one.
func (s *fetchSessions) resolve(owner string, request *kmsg.FetchRequest, now time.Time) ([]fetchedPartition, *fetchSession, error) {
	named := namedPartitions(request)
	if request.Version < 7 || request.SessionEpoch == noSession && request.SessionID == 0 {
		return named, nil, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	session := s.byID[request.SessionID]
	if session != nil && session.owner != owner {
		session = nil
	}
	switch {
	case request.SessionEpoch == noSession || request.SessionEpoch == newSession:
		s.drop(session)
		if request.SessionEpoch == noSession {
			return named, nil, nil
		}
		return named, s.open(owner, named, request.Version >= 13, now), nil
	case session == nil:
		return nil, nil, kerr.FetchSessionIDNotFound
	case session.epoch != request.SessionEpoch:
		return nil, nil, kerr.InvalidFetchSessionEpoch
	case session.byTopicID != (request.Version >= 13):
		return nil, nil, kerr.FetchSessionTopicIDError
	}

	s.update(session, named, now)
	for _, topic := range request.ForgottenTopics {
		for _, index := range topic.Partitions {
			s.forget(session, partitionRef{topicRef{topic.Topic, topic.TopicID, session.byTopicID}, index})
		}
	}
	if s.room < 0 {
		s.drop(session)
		return nil, nil, kerr.FetchSessionIDNotFound
	}
	if len(session.entries) == 0 {
		s.drop(session)
		return nil, nil, nil
	}
	partitions := make([]fetchedPartition, 0, len(session.entries))
	for e := session.order.Front(); e != nil; e = e.Next() {
		partitions = append(partitions, fetchedPartition{fetchPosition: e.Value.(*sessionEntry).fetchPosition})
	}
	return partitions, session, nil
}

// namedPartitions lists a request's partitions. For a partition that is named twice, the last
// mention counts.
func namedPartitions(request *kmsg.FetchRequest) []fetchedPartition {
	var partitions []fetchedPartition
	places := map[partitionRef]int{}
	for _, topic := range request.Topics {
		for _, p := range topic.Partitions {
			ref := partitionRef{topicRef{topic.Topic, topic.TopicID, request.Version >= 13}, p.Partition}
			if _, ok := places[ref]; !ok {
				places[ref], partitions = len(partitions), append(partitions, fetchedPartition{})
			}
			partitions[places[ref]].fetchPosition = fetchPosition{
				ref, p.FetchOffset, p.LogStartOffset, p.PartitionMaxBytes, max(p.CurrentLeaderEpoch, replica.AnyEpoch), max(p.LastFetchedEpoch, replica.AnyEpoch),
			}
		}
	}
	return partitions
}

// open starts a session, or returns nil if there is no room.
func (s *fetchSessions) open(owner string, partitions []fetchedPartition, byTopicID bool, now time.Time) *fetchSession {
	var weight int
	for _, p := range partitions {
		weight += p.weight()
	}
	for len(s.byID) >= s.slots || weight > s.room {
		oldest := s.byUse.Front()
		if oldest == nil || now.Sub(oldest.Value.(*fetchSession).used) < sessionGrace {
			return nil
		}
		s.drop(oldest.Value.(*fetchSession))
	}
	if len(partitions) == 0 {
		return nil
	}
	session := &fetchSession{owner: owner, byTopicID: byTopicID, entries: map[partitionRef]*list.Element{}}
	for session.id == 0 || s.byID[session.id] != nil {
		session.id = rand.Int32()
	}
	s.byID[session.id], session.place = session, s.byUse.PushBack(session)
	s.update(session, partitions, now)
	return session
}

func (s *fetchSessions) update(session *fetchSession, partitions []fetchedPartition, now time.Time) {
	session.epoch, session.used = session.epoch%math.MaxInt32+1, now
	s.byUse.MoveToBack(session.place)
	for _, p := range partitions {
		if e := session.entries[p.partitionRef]; e != nil {
			e.Value.(*sessionEntry).fetchPosition = p.fetchPosition
			continue
		}
		session.entries[p.partitionRef] = session.order.PushBack(&sessionEntry{p.fetchPosition, untold})
		session.weight += p.weight()
		s.room -= p.weight()
	}
}

func (s *fetchSessions) forget(session *fetchSession, ref partitionRef) {
	if e := session.entries[ref]; e != nil {
		session.order.Remove(e)
		delete(session.entries, ref)
		session.weight -= ref.weight()
		s.room += ref.weight()
	}
}

func (s *fetchSessions) drop(session *fetchSession) {
	if session != nil {
		delete(s.byID, session.id)
		s.byUse.Remove(session.place)
		s.room += session.weight
	}
}

// answered returns the partitions that a response must name, and notes what the client is told of
// them. A partition that gave records moves to the back, so that a busy one starves no other.
func (s *fetchSessions) answered(session *fetchSession, partitions []fetchedPartition, incremental bool) []fetchedPartition {
	s.mu.Lock()
	defer s.mu.Unlock()
	told := partitions[:0]
	for _, p := range partitions {
		hasRecords := p.got.Records != nil && p.got.Records.Len() > 0
		news := !incremental || p.got.Records != nil || p.got.Diverging != nil || p.err != nil
		if e := session.entries[p.partitionRef]; e != nil {
			entry := e.Value.(*sessionEntry)
			news = news || entry.told != p.got.Marks
			entry.told = p.got.Marks
			if p.err != nil {
				entry.told = untold
			}
			if hasRecords {
				session.order.MoveToBack(e)
			}
		}
		if news {
			told = append(told, p)
		}
	}
	return told
}
