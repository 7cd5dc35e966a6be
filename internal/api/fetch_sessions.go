package api

import (
	"container/list"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
)

const (
	// A session used within sessionGrace is not evicted for a new one. Otherwise too many
	// clients would keep evicting each other, and all would send full requests.
	sessionGrace = 2 * time.Minute
	// After sessionExpiry without a request, a session makes way for a new one even if there is room.
	sessionExpiry = 15 * time.Minute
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

// A sessionOwner is a consumer's principal, or one run of a follower.
type sessionOwner struct {
	principal  string
	isFollower bool
	broker     metadata.Incarnation
}

// A sessionSlot is what [fetchSessions] knows of a session. Its mu guards the fields.
type sessionSlot struct {
	id, epoch int32 // id is 0 unless the session is kept for another request
	owner     sessionOwner
	used      time.Time
	place     *list.Element // in byUse
	charged   int           // the weight that room has been charged
	resting   bool          // no request is using the session
}

// acquire returns a request's session, with the request's changes made. The caller must release it.
func (s *fetchSessions) acquire(owner sessionOwner, request *kmsg.FetchRequest, now time.Time) (*fetchSession, error) {
	if request.Version < 7 || request.SessionEpoch == noSession && request.SessionID == 0 {
		return newFetchSession(owner, request), nil
	}
	if request.SessionEpoch == noSession || request.SessionEpoch == newSession {
		session := newFetchSession(owner, request)
		s.mu.Lock()
		defer s.mu.Unlock()
		if old := s.byID[request.SessionID]; old != nil && old.owner == owner {
			s.drop(old)
		}
		if request.SessionEpoch == newSession {
			s.keep(session, now)
		}
		return session, nil
	}
	session, err := s.resume(owner, request, now)
	if err != nil {
		return nil, err
	}
	session.add(request.Topics)
	session.forget(request.ForgottenTopics)
	if !s.recharge(session) {
		s.release(session)
		return nil, kerr.FetchSessionIDNotFound
	}
	return session, nil
}

func (s *fetchSessions) resume(owner sessionOwner, request *kmsg.FetchRequest, now time.Time) (*fetchSession, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	session := s.byID[request.SessionID]
	switch {
	case session == nil || session.owner != owner:
		return nil, kerr.FetchSessionIDNotFound
	case session.epoch != request.SessionEpoch || !session.resting: // a client moves to the next epoch only with a response
		return nil, kerr.InvalidFetchSessionEpoch
	case session.byTopicID != (request.Version >= 13):
		return nil, kerr.FetchSessionTopicIDError
	}
	session.epoch, session.used, session.resting = session.epoch%math.MaxInt32+1, now, false
	s.byUse.MoveToBack(session.place)
	return session, nil
}

// recharge accounts for a session's new weight, and reports false if there is no room for it.
func (s *fetchSessions) recharge(session *fetchSession) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if session.id == 0 {
		return false
	}
	s.room -= session.weight - session.charged
	session.charged = session.weight
	fits := s.room >= 0
	if !fits || session.weight == 0 {
		s.drop(session)
	}
	return fits
}

// keep gives a new session an id, if there is room. It needs mu.
func (s *fetchSessions) keep(session *fetchSession, now time.Time) {
	full := func() bool { return len(s.byID) >= s.slots || session.weight > s.room }
	for s.byUse.Len() > 0 {
		oldest := s.byUse.Front().Value.(*fetchSession)
		if unused := now.Sub(oldest.used); unused < sessionGrace || unused < sessionExpiry && !full() {
			break
		}
		s.drop(oldest)
	}
	if full() || session.weight == 0 {
		return
	}
	for session.id == 0 || s.byID[session.id] != nil {
		session.id = rand.Int32()
	}
	session.epoch, session.used, session.charged = 1, now, session.weight
	s.byID[session.id], session.place = session, s.byUse.PushBack(session)
	s.room -= session.charged
}

// drop leaves a session that is in use for its request to end. It needs mu.
func (s *fetchSessions) drop(session *fetchSession) {
	delete(s.byID, session.id)
	s.byUse.Remove(session.place)
	s.room += session.charged
	session.id = 0
	if session.resting {
		session.end()
	}
}

// release ends a request's use of a session. It returns the session's id, or 0 if it is not kept.
func (s *fetchSessions) release(session *fetchSession) (id int32) {
	s.mu.Lock()
	id, session.resting = session.id, true
	s.mu.Unlock()
	if id == 0 {
		session.end()
	}
	return id
}
