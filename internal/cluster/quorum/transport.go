package quorum

import (
	"context"
	"errors"
	"net"
	"slices"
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

	open  context.Context
	close context.CancelFunc
}

func (s *stream) Accept() (net.Conn, error) { return s.track(s.Listener.Accept()) }

func (s *stream) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(s.open, timeout)
	defer cancel()
	target := targetAt(address)
	conn, err := s.port.Dial(ctx, target, peer.Raft)
	if err != nil && !slices.Contains(s.elsewhere, peer.Target{Address: target.Address}) {
		for _, other := range s.elsewhere {
			if moved, err := s.port.Dial(ctx, peer.Target{Address: other.Address, Directory: target.Directory}, peer.Raft); err == nil {
				return s.track(moved, nil)
			}
		}
	}
	return s.track(conn, err)
}

func (s *stream) track(conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return streamConn{conn, s.open, context.AfterFunc(s.open, func() { _ = conn.Close() })}, nil
}

// A streamConn is closed with its stream.
type streamConn struct {
	net.Conn
	open    context.Context
	untrack func() bool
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

// transport is raft's own, with two of its calls changed.
type transport struct {
	*raft.NetworkTransport
	owner     *consensus
	onRefusal func(directory metadata.ID)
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
		if !c.started.Load() || !retry.Sleep(c.running, retryPause) ||
			!c.Leads() || c.raft.CurrentTerm() != request.Term || !slices.ContainsFunc(c.Members(), isTarget) {
			return err
		}
	}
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
