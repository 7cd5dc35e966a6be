package quorum

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/internal/cluster/metadata"
)

// sessions is when the leader last heard from each broker. It is not stored, so
// a new leader gives each a whole session.
type sessions struct {
	mu    sync.Mutex
	heard map[int32]hearing
}

type hearing struct {
	epoch, servingSince uint64
	at                  time.Time
	directory           metadata.ID
	refused             bool // since then, its host has said that nothing listens at its port
}

func (s *sessions) renew(who metadata.Incarnation, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h, ok := s.heard[who.ID]; ok && h.epoch == who.Epoch {
		h.at, h.refused = now, false
		s.heard[who.ID] = h
	}
}

func (s *sessions) noteRefusal(directory metadata.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, h := range s.heard {
		if h.directory == directory {
			h.refused = true
			s.heard[id] = h
		}
	}
}

func (s *sessions) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard = map[int32]hearing{}
}

// An absence is a broker that serves, and is to be fenced.
type absence struct {
	metadata.Incarnation
	portClosed bool
}

// silent returns those that have not been heard for a session. A quarter of one
// will do if the port is closed, since the process has then ended.
func (s *sessions) silent(image *metadata.Image, now time.Time, session time.Duration) (brokers []absence) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range image.SortedBrokers() {
		if h, ok := s.heard[b.ID]; !ok || h.servingSince != b.ServingSince {
			s.heard[b.ID] = hearing{epoch: b.Epoch, servingSince: b.ServingSince, at: now, directory: b.Directory}
		} else if silence := now.Sub(h.at); b.ServingSince > 0 && (silence >= session || h.refused && silence >= session/4) {
			brokers = append(brokers, absence{metadata.Incarnation{ID: b.ID, Epoch: b.Epoch}, h.refused})
		}
	}
	return brokers
}

// watchSessions fences silent brokers, while this node leads.
func (n *Node) watchSessions() {
	var term uint64
	n.sessions.reset()
	for last := time.Now(); sleep(n.running, n.config.Session/20); {
		now := time.Now()
		// After a pause of our own, the heartbeats that we missed are our fault.
		if leads := n.Leads(); !leads || term != n.raft.CurrentTerm() || now.Sub(last) > n.config.Session/4 {
			n.sessions.reset()
			term, last = n.raft.CurrentTerm(), now
			continue
		}
		for _, who := range n.sessions.silent(n.Image(), now, n.config.Session) {
			if data, err := metadata.EncodeCommand(metadata.Fence{Incarnation: who.Incarnation}); who.ID != n.self.ID && err == nil && n.apply(data).err == nil {
				n.config.Logger.Warn("fenced a broker that has gone silent", "broker", who.ID, "port_closed", who.portClosed)
			}
		}
		last = time.Now()
	}
}

func (n *Node) watchMembers() {
	for sleep(n.running, n.config.Session/4) {
		if n.Leads() {
			_ = n.alignMembers(n.Image()) // the next round tries again
		}
	}
}

// Leads reports whether this node is the controller now.
func (n *Node) Leads() bool { return n.raft.State() == raft.Leader }

// Heartbeat tells the controller that a broker is up. A node that raft does not
// reach keeps silent, since it would not learn what it is to do.
func (n *Node) Heartbeat(ctx context.Context, who metadata.Incarnation) {
	ctx, cancel := context.WithTimeout(ctx, n.config.Session/2)
	defer cancel()
	if n.Leads() || time.Since(n.raft.LastContact()) < n.config.Session {
		_, _ = n.askIndex(ctx, &Request{Heartbeat: &who}) // the next one may get through
	}
}

// A confirmation says that the controller's metadata ended at index, no earlier than asked.
type confirmation struct {
	index uint64
	asked time.Time
}

// askIndex sends a request that the controller answers with the index of its metadata.
func (n *Node) askIndex(ctx context.Context, request *Request) (Answer, error) {
	asked := time.Now()
	a, err := n.askLeader(ctx, request)
	if err == nil {
		n.confirmed.Store(&confirmation{a.Index, asked})
	}
	return a, err
}

// IsCurrent reports whether an image has all that the controller had a session ago.
// A node that is cut off, or was paused, may have missed a longer retention.
func (n *Node) IsCurrent(image *metadata.Image) bool {
	if n.self.Address == "" {
		return true // a lone node is its own controller
	}
	confirmed := n.confirmed.Load()
	return confirmed != nil && time.Since(confirmed.asked) < n.config.Session && image.Index >= confirmed.index
}
