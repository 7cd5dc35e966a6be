package quorum

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/peer"
	"github.com/kauri/kauri/internal/kafka/retry"
)

// stream is raft's channel of the port. Closing it closes every connection at once,
// where raft would wait out its timeouts on those to a node that is silent.
type stream struct {
	net.Listener
	port *peer.Port
	// elsewhere has the addresses that the operator named. They are tried for a member that
	// is not where raft's configuration says, as when all nodes have moved at once.
	elsewhere []peer.Target

	log      *failStopLog
	timeouts *timeouts

	open  context.Context
	close context.CancelFunc
	voice atomic.Pointer[voice]
}

// A voice is the time from a stream's resume until it is silenced or closed. Connections end with it.
type voice struct {
	context.Context
	end context.CancelFunc
}

// silence closes every connection, and admits none until resume.
func (s *stream) silence() { s.voice.Load().end() }

func (s *stream) resume() {
	ctx, end := context.WithCancel(s.open)
	s.voice.Store(&voice{ctx, end})
}

func (s *stream) Accept() (net.Conn, error) {
	for {
		conn, err := s.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if voice := s.voice.Load(); voice.Err() == nil {
			return answeringConn{s.track(conn, voice), s.log}, nil
		}
		_ = conn.Close() // raft has not seen it
	}
}

func (s *stream) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	voice := s.voice.Load()
	if voice.Err() != nil {
		return nil, net.ErrClosed
	}
	ctx, cancel := context.WithTimeout(voice, timeout)
	defer cancel()
	target := targetAt(address)
	conn, err := s.port.Dial(ctx, target, peer.Raft)
	if err != nil && !slices.Contains(s.elsewhere, peer.Target{Address: target.Address}) {
		for _, other := range s.elsewhere {
			if moved, err := s.port.Dial(ctx, peer.Target{Address: other.Address, Directory: target.Directory}, peer.Raft); err == nil {
				return s.track(moved, voice), nil
			}
		}
	}
	if err != nil {
		return nil, err
	}
	return s.track(conn, voice), nil
}

func (s *stream) track(conn net.Conn, open context.Context) streamConn {
	return streamConn{conn, open, context.AfterFunc(open, func() { _ = conn.Close() }), s.timeouts}
}

// A streamConn is closed when its stream is closed or silenced.
type streamConn struct {
	net.Conn
	open     context.Context
	untrack  func() bool
	timeouts *timeouts
}

// SetDeadline gives a call more time on slow disks. Raft's own timeout is fixed when it starts.
func (c streamConn) SetDeadline(deadline time.Time) error {
	return c.Conn.SetDeadline(deadline.Add(c.timeouts.allowance()))
}

// Write sends nothing once the stream is closed, not even in the moment before the
// connection is closed too. [failStopLog] relies on that.
func (c streamConn) Write(p []byte) (int, error) {
	if c.open.Err() != nil {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(p)
}

func (c streamConn) Close() error {
	c.untrack()
	return c.Conn.Close()
}

// An answeringConn carries this node's answers, none of which may show a term that is not stored.
type answeringConn struct {
	streamConn
	log *failStopLog
}

func (c answeringConn) Write(p []byte) (int, error) {
	if err := c.log.storeBallot(); err != nil {
		return 0, err
	}
	return c.streamConn.Write(p)
}

// transport is raft's own, with four of its calls changed.
type transport struct {
	*raft.NetworkTransport
	owner     *consensus
	onRefusal func(directory metadata.ID)
}

// Consumer lets a roster's prompts in among the calls of other nodes.
func (t transport) Consumer() <-chan raft.RPC {
	if t.owner.incoming != nil {
		return t.owner.incoming
	}
	return t.owner.fromOthers
}

// AppendEntries repeats a call for as long as this node leads in that term and the target is
// a member. Raft would back off for up to ten seconds, and keep a restarted node waiting.
func (t transport) AppendEntries(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	c, directory := t.owner, metadata.ID(targetAt(target).Directory)
	isTarget := func(m Member) bool { return m.raftAddress() == target }
	for {
		err := t.NetworkTransport.AppendEntries(id, target, request, response)
		if err == nil {
			c.lastIndexes.Store(directory, response.LastLog)
			return nil
		}
		if errors.Is(err, syscall.ECONNREFUSED) {
			t.onRefusal(directory)
		}
		if !c.started.Load() || !c.config.Roster.Sleep(c.running, retryPause) ||
			c.raft.State() != raft.Leader || c.raft.CurrentTerm() != request.Term || !slices.ContainsFunc(c.Members(), isTarget) {
			return err
		}
	}
}

// RequestPreVote gives the candidate that this node has voted for the time to store its own ballot.
// A voter with a quicker disk would otherwise stand itself, and unseat that candidate again and again.
func (t transport) RequestPreVote(id raft.ServerID, target raft.ServerAddress, request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse) error {
	c := t.owner
	if !retry.Sleep(c.running, time.Until(c.log.ballot.lastCast().Add(c.timeouts.allowance()))) {
		return raft.ErrTransportShutdown
	}
	return t.NetworkTransport.RequestPreVote(id, target, request, response)
}

// SetHeartbeatHandler keeps raft's shutdown from overtaking a heartbeat. Raft does not wait
// for this handler, which could then store a new term in a log that has been closed.
func (t transport) SetHeartbeatHandler(handle func(raft.RPC)) {
	t.NetworkTransport.SetHeartbeatHandler(func(call raft.RPC) {
		_ = t.owner.calls.Acquire(context.Background(), 1) // it fails only with its context
		defer t.owner.calls.Release(1)
		handle(call)
	})
}
