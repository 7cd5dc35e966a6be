package quorum

import (
	"sync"
	"time"

	"github.com/kauri/kauri/internal/cluster/metadata"
)

// sessions is when the controller last had a heartbeat from each broker. It is not
// stored, so a new controller gives each broker a whole broker.session.timeout.ms.
type sessions struct {
	mu       sync.Mutex
	byBroker map[int32]*session
}

// A session begins anew whenever its broker is fenced or unfenced.
type session struct {
	broker  metadata.Broker // as it was then
	heard   time.Time
	refused bool // since it was heard, its host has refused a connection to its port
}

func (s *sessions) renew(who metadata.Incarnation, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.byBroker[who.ID]; known != nil && known.broker.Epoch == who.Epoch {
		known.heard, known.refused = now, false
	}
}

func (s *sessions) noteRefusal(directory metadata.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, known := range s.byBroker {
		if known.broker.Directory == directory {
			known.refused = true
		}
	}
}

// callRoll takes a roster's word in place of the heartbeats.
func (s *sessions) callRoll(roster *Roster, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, known := range s.byBroker {
		known.refused = !roster.has(known.broker.Directory)
		if !known.refused {
			known.heard = now
		}
	}
}

func (s *sessions) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byBroker = map[int32]*session{}
}

// An absence is a broker whose session has expired, and that is not fenced yet.
type absence struct {
	metadata.Incarnation
	portClosed, withdrawn bool
}

// expired starts the sessions that image calls for, and returns the brokers that have been
// silent for timeout. A quarter of that will do if the port is closed: the process has ended.
// A broker that says it has withdrawn is not waited for.
func (s *sessions) expired(image *metadata.Image, ailing map[int32]Ailment, now time.Time, timeout time.Duration) (brokers []absence) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range image.SortedBrokers() {
		known := s.byBroker[b.ID]
		if known == nil || known.broker.ServingSince != b.ServingSince {
			s.byBroker[b.ID] = &session{broker: b, heard: now}
			continue
		}
		silence, withdrawn := now.Sub(known.heard), ailing[b.ID].Withdrawn
		if b.ServingSince > 0 && (silence >= timeout || known.refused && silence >= timeout/4 || withdrawn) {
			brokers = append(brokers, absence{metadata.Incarnation{ID: b.ID, Epoch: b.Epoch}, known.refused, withdrawn})
		}
	}
	return brokers
}

// fenceExpired runs until the node closes, and acts while the node is the controller.
func (s *sessions) fenceExpired(c *consensus) {
	var term uint64 // no leader has the term 0, so the first round resets the sessions
	timeout, last := c.config.Session, time.Now()
	for c.config.Roster.Sleep(c.running, timeout/20) {
		now := time.Now()
		// If this process was paused, the heartbeats that it missed are not the brokers' fault.
		wasPaused := now.Sub(last) > timeout/4
		if !c.Leads() || term != c.raft.CurrentTerm() || wasPaused {
			s.reset()
			term, last = c.raft.CurrentTerm(), now
			continue
		}
		if c.config.Roster != nil {
			s.callRoll(c.config.Roster, now)
		}
		for _, who := range s.expired(c.Image(), c.Ailing(), now, timeout) {
			fence, err := metadata.EncodeCommand(metadata.Fence{Incarnation: who.Incarnation})
			switch {
			case who.ID == c.self.ID || err != nil || c.commit(fence).err != nil:
			case who.withdrawn:
				c.config.Logger.Warn("fenced a broker whose disk is sick", "broker", who.ID)
			default:
				c.config.Logger.Warn("fenced a broker that has gone silent", "broker", who.ID, "port_closed", who.portClosed)
			}
		}
		last = time.Now()
	}
}
