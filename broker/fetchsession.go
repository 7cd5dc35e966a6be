package broker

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
	// A session in use is not dropped for a new one, or a crowd would take turns
	// at sending full requests.
	sessionGrace = 2 * time.Minute
	// sessionsPerPartition times max.partitions bounds the entries of all sessions.
	sessionsPerPartition = 4

	noSession, newSession = -1, 0 // as a request's epoch
)

// fetchSessions remember what each client fetches, so that a request and its
// response need name only what has changed.
type fetchSessions struct {
	mu          sync.Mutex
	byID        map[int32]*fetchSession
	byUse       list.List // of *fetchSession, the longest unused first
	slots, room int       // room is what is left
}

type fetchSession struct {
	id, epoch int32
	owner     string // a principal
	byTopicID bool
	used      time.Time
	place     *list.Element
	weight    int

	order   list.List // of *sessionEntry, in the order of serving
	entries map[partitionRef]*list.Element
}

type sessionEntry struct {
	wanted
	told replica.Marks
}

var untold = replica.Marks{HighWatermark: -1}

// weight counts a long name as several entries.
func (ref partitionRef) weight() int { return 1 + len(ref.name)/128 }

// resolve returns the partitions to serve, and the session if there is one.
func (s *fetchSessions) resolve(owner string, request *kmsg.FetchRequest, now time.Time) ([]fetchPart, *fetchSession, error) {
	named := namedParts(request)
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
		if s.drop(session); request.SessionEpoch == noSession {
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
	parts := make([]fetchPart, 0, len(session.entries))
	for e := session.order.Front(); e != nil; e = e.Next() {
		parts = append(parts, fetchPart{wanted: e.Value.(*sessionEntry).wanted})
	}
	return parts, session, nil
}

// namedParts lists a request's partitions. Of one named twice, the last counts.
func namedParts(request *kmsg.FetchRequest) []fetchPart {
	var parts []fetchPart
	places := map[partitionRef]int{}
	for _, topic := range request.Topics {
		for _, p := range topic.Partitions {
			ref := partitionRef{topicRef{topic.Topic, topic.TopicID, request.Version >= 13}, p.Partition}
			if _, ok := places[ref]; !ok {
				places[ref], parts = len(parts), append(parts, fetchPart{})
			}
			parts[places[ref]].wanted = wanted{
				ref, p.FetchOffset, p.LogStartOffset, p.PartitionMaxBytes, max(p.CurrentLeaderEpoch, replica.AnyEpoch), max(p.LastFetchedEpoch, replica.AnyEpoch),
			}
		}
	}
	return parts
}

// open returns nil if there is no room. The client then sends full requests.
func (s *fetchSessions) open(owner string, parts []fetchPart, byTopicID bool, now time.Time) *fetchSession {
	var weight int
	for _, p := range parts {
		weight += p.weight()
	}
	for len(s.byID) >= s.slots || weight > s.room {
		oldest := s.byUse.Front()
		if oldest == nil || now.Sub(oldest.Value.(*fetchSession).used) < sessionGrace {
			return nil
		}
		s.drop(oldest.Value.(*fetchSession))
	}
	if len(parts) == 0 {
		return nil
	}
	session := &fetchSession{owner: owner, byTopicID: byTopicID, entries: map[partitionRef]*list.Element{}}
	for session.id == 0 || s.byID[session.id] != nil {
		session.id = rand.Int32()
	}
	if s.byID == nil {
		s.byID = map[int32]*fetchSession{}
	}
	s.byID[session.id], session.place = session, s.byUse.PushBack(session)
	s.update(session, parts, now)
	return session
}

func (s *fetchSessions) update(session *fetchSession, parts []fetchPart, now time.Time) {
	session.epoch, session.used = session.epoch%math.MaxInt32+1, now
	s.byUse.MoveToBack(session.place)
	for _, p := range parts {
		if e := session.entries[p.partitionRef]; e != nil {
			e.Value.(*sessionEntry).wanted = p.wanted
			continue
		}
		session.entries[p.partitionRef] = session.order.PushBack(&sessionEntry{p.wanted, untold})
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

// answered notes what the client is told, and returns the parts to tell of. A
// partition that gave records goes last, so that a busy one starves no other.
func (s *fetchSessions) answered(session *fetchSession, parts []fetchPart, incremental bool) []fetchPart {
	s.mu.Lock()
	defer s.mu.Unlock()
	told := parts[:0]
	for _, p := range parts {
		hasRecords := p.got.Records != nil && p.got.Records.Len() > 0
		news := !incremental || p.got.Records != nil || p.got.Diverging != nil || p.err != nil
		if e := session.entries[p.partitionRef]; e != nil {
			entry := e.Value.(*sessionEntry)
			news = news || entry.told != p.got.Marks
			if entry.told = p.got.Marks; p.err != nil {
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
