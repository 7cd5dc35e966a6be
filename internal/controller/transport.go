package controller

import (
	"context"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/internal/peer"
)

// A Member is a node as raft knows it. The directory is part of its name, so
// that a node that has lost its disk cannot vote as if it remembered.
type Member struct {
	ID        int32
	Directory ID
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
	var directory ID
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

	open  context.Context
	close context.CancelFunc
}

func newStream(port *peer.Port, self Member) *stream {
	s := &stream{Listener: port.Listener(peer.Raft, string(self.raftAddress())), port: port}
	s.open, s.close = context.WithCancel(context.Background())
	return s
}

func (s *stream) Accept() (net.Conn, error) { return s.tie(s.Listener.Accept()) }

func (s *stream) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(s.open, timeout)
	defer cancel()
	return s.tie(s.port.Dial(ctx, targetAt(address), peer.Raft))
}

func (s *stream) tie(conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return tied{conn, context.AfterFunc(s.open, func() { _ = conn.Close() })}, nil
}

type tied struct {
	net.Conn
	untie func() bool
}

func (c tied) Close() error {
	c.untie()
	return c.Conn.Close()
}
