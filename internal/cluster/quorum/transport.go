package quorum

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/peer"
)

// A Member is a node as raft knows it. The directory is part of its name, so
// that a node that has lost its disk cannot vote as if it remembered.
type Member struct {
	ID        int32
	Directory metadata.ID
	Address   string
	Votes     bool
}

func (m Member) raftID() raft.ServerID { return raft.ServerID(fmt.Sprintf("%d/%s", m.ID, m.Directory)) }

// raftAddress has the directory too, since raft tells its transport no more.
func (m Member) raftAddress() raft.ServerAddress {
	return raft.ServerAddress(fmt.Sprintf("%s/%s", m.Address, m.Directory))
}

func targetAt(address raft.ServerAddress) peer.Target {
	host, text, _ := strings.Cut(string(address), "/")
	var directory metadata.ID
	_ = directory.UnmarshalText([]byte(text)) // without one, no node will answer
	return peer.Target{Address: host, Directory: directory}
}

func memberOf(s raft.Server) Member {
	target := targetAt(s.Address)
	m := Member{Directory: target.Directory, Address: target.Address, Votes: s.Suffrage == raft.Voter}
	_, _ = fmt.Sscanf(string(s.ID), "%d/", &m.ID) // as raftID wrote it
	return m
}

// stream is raft's share of the port. It closes the connections itself, since
// raft would wait out its timeouts on those to a node that is silent.
type stream struct {
	net.Listener
	port *peer.Port
	// elsewhere is tried for a node that is not at its address, as when all have moved.
	elsewhere []peer.Target

	open  context.Context
	close context.CancelFunc
}

func newStream(ctx context.Context, port *peer.Port, self Member, elsewhere []peer.Target) *stream {
	s := &stream{Listener: port.Listener(peer.Raft, string(self.raftAddress())), port: port, elsewhere: elsewhere}
	s.open, s.close = context.WithCancel(ctx)
	return s
}

func (s *stream) Accept() (net.Conn, error) { return s.tie(s.Listener.Accept()) }

func (s *stream) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(s.open, timeout)
	defer cancel()
	target := targetAt(address)
	conn, err := s.port.Dial(ctx, target, peer.Raft)
	if err != nil && !slices.Contains(s.elsewhere, peer.Target{Address: target.Address}) {
		for _, other := range s.elsewhere {
			if moved, err := s.port.Dial(ctx, peer.Target{Address: other.Address, Directory: target.Directory}, peer.Raft); err == nil {
				return s.tie(moved, nil)
			}
		}
	}
	return s.tie(conn, err)
}

func (s *stream) tie(conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return tied{conn, s.open, context.AfterFunc(s.open, func() { _ = conn.Close() })}, nil
}

type tied struct {
	net.Conn
	open  context.Context
	untie func() bool
}

// Write sends nothing once the stream is closed, not even in the moment before the
// connection is. [failStopLog] relies on that.
func (c tied) Write(p []byte) (int, error) {
	if c.open.Err() != nil {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(p)
}

func (c tied) Close() error {
	c.untie()
	return c.Conn.Close()
}

// insistent repeats a leader's call until it gets through. Raft would back off
// for up to ten seconds, and a node that had returned would wait for that.
type insistent struct {
	*raft.NetworkTransport
	node *Node
}

func (t insistent) AppendEntries(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	for n := t.node; ; {
		err := t.NetworkTransport.AppendEntries(id, target, request, response)
		if directory := metadata.ID(targetAt(target).Directory); err == nil {
			n.copied.Store(directory, response.LastLog)
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			n.sessions.noteRefusal(directory)
		}
		if err == nil || !n.started.Load() || !sleep(n.running, retryPause) || !n.Leads() || n.raft.CurrentTerm() != request.Term ||
			!slices.ContainsFunc(n.Members(), func(m Member) bool { return m.raftAddress() == target }) {
			return err
		}
	}
}

// SetHeartbeatHandler keeps a heartbeat apart from the shutdown. Raft does not wait
// for this handler, which would store the term in a closed log, and panic.
func (t insistent) SetHeartbeatHandler(handle func(raft.RPC)) {
	t.NetworkTransport.SetHeartbeatHandler(func(call raft.RPC) {
		t.node.busy.RLock()
		defer t.node.busy.RUnlock()
		handle(call)
	})
}
