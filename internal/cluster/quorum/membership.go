package quorum

// This file is how the controller changes raft's configuration.
//
// There are two lists of nodes. The metadata has the registered brokers and the voters
// that operators want, and commands change it. Raft's configuration has the members that
// get the log and the voters that count, and raft changes it one member at a time. The
// controller moves the second list towards the first:
//
//	          applies               has registered and is unfenced,
//	          at its start          and the metadata lists it as a voter
//	outside  ───────────▶ non-voter ───────────▶ voter
//	         ◀───────────           ◀───────────
//	          unregistered, or its   the metadata no longer lists it
//	          node has a new disk
//
// A member is a node id together with a data directory's id. A node that comes back with
// an empty disk is therefore a new member, and its old self is removed.
//
// These things always hold:
//
//   - Founders apart, a member gets its vote only after it has registered, which it can
//     do only once it has applied the whole log.
//   - A lost directory is removed before its successor votes. In the other order the
//     cluster would for a while need a larger majority, and count a dead voter in it.
//   - A non-voter that answers is not removed, since it may be about to register.
//   - Each step follows from the two lists alone, so a new controller simply carries on.

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/raft"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/peer"
	"github.com/kauri/kauri/internal/kafka/kerrors"
)

// A Member is a node as raft knows it.
type Member struct {
	ID        int32
	Directory metadata.ID
	Address   string
	Votes     bool
}

func (m Member) raftID() raft.ServerID { return raft.ServerID(fmt.Sprintf("%d/%s", m.ID, m.Directory)) }

// raftAddress has the directory too, since raft gives only the address to what dials.
func (m Member) raftAddress() raft.ServerAddress {
	return raft.ServerAddress(fmt.Sprintf("%s/%s", m.Address, m.Directory))
}

func (m Member) target() peer.Target { return peer.Target{Address: m.Address, Directory: m.Directory} }

// TargetOf returns where other nodes reach the broker.
func TargetOf(b metadata.Broker) peer.Target {
	return peer.Target{Address: b.Peer, Directory: b.Directory}
}

// targetAt reads what [Member.raftAddress] wrote.
func targetAt(address raft.ServerAddress) peer.Target {
	host, text, _ := strings.Cut(string(address), "/")
	var directory metadata.ID
	_ = directory.UnmarshalText([]byte(text)) // without a directory, no node's raft will answer
	return peer.Target{Address: host, Directory: directory}
}

func memberOf(s raft.Server) Member {
	target := targetAt(s.Address)
	m := Member{Directory: target.Directory, Address: target.Address, Votes: s.Suffrage == raft.Voter}
	_, _ = fmt.Sscanf(string(s.ID), "%d/", &m.ID) // as raftID wrote it
	return m
}

func allVoting(members ...Member) (c raft.Configuration) {
	for _, m := range members {
		c.Servers = append(c.Servers, raft.Server{ID: m.raftID(), Address: m.raftAddress()})
	}
	return c
}

// An Application asks the controller to have a node in raft's configuration, at an address.
type Application struct {
	Member
	Cluster metadata.ID // zero if the node has never registered
}

// membership changes raft's configuration, while this node is the controller.
type membership struct {
	*consensus
	client *controlClient
}

// admit adds an applicant as a non-voter, or notes the new address of a member.
// supports is the applicant's highest version of the metadata.
func (s membership) admit(a *Application, supports int) error {
	if err := s.barrier(); err != nil {
		return err
	}
	image := s.Image()
	if err := image.Admits(supports); err != nil {
		return err
	}
	if known := image.ClusterID; a.Cluster != (metadata.ID{}) && known != (metadata.ID{}) && a.Cluster != known {
		return kerrors.Refuse(kerr.InconsistentClusterID, "the data directory belongs to the cluster %s, and this is %s", a.Cluster, known)
	}
	if b, ok := image.Brokers[a.ID]; ok && TargetOf(b) != a.target() && a.Member != s.self && s.answers(TargetOf(b)) {
		return kerrors.Refuse(kerr.DuplicateBrokerRegistration, "node %d is already running, at %s", a.ID, b.Peer)
	}
	if slices.ContainsFunc(s.Members(), func(m Member) bool { return m.ID == a.ID && m.target() == a.target() }) {
		return nil
	}
	// For a voter, AddNonvoter changes the address and leaves the vote.
	return s.call(func() raft.Future { return s.raft.AddNonvoter(a.raftID(), a.raftAddress(), 0, patience) })
}

// answers asks a node whether it is up. Its session would not tell, since that outlasts the node.
func (s membership) answers(node peer.Target) bool {
	_, err := s.client.askWithin(s.running, patience/5, node, Request{})
	return err == nil
}

func (s membership) keepAligned() {
	for s.config.Roster.Sleep(s.running, s.config.Session/4) {
		if image, err := s.ControllersImage(); err == nil {
			_ = s.align(image) // the next round tries again
		}
	}
}

// align takes one step to make raft's configuration what the metadata asks for.
// The image has no voters until the first broker has registered.
func (s membership) align(image *metadata.Image) error {
	members := s.Members()
	for _, m := range members {
		b, registered := image.Brokers[m.ID]
		superseded := registered && b.Directory != m.Directory && (m.Votes || b.Replaced == m.Directory)
		unregistered := image.Voters != nil && !slices.Contains(image.Nodes(), m.ID)
		if (superseded || unregistered) && (m.Votes || !s.answers(m.target())) {
			return s.call(func() raft.Future { return s.raft.RemoveServer(m.raftID(), 0, patience) })
		}
	}
	for _, m := range members {
		shouldVote := slices.Contains(image.Voters, m.ID)
		if m.Votes && !shouldVote && image.Voters != nil {
			return s.call(func() raft.Future { return s.raft.DemoteVoter(m.raftID(), 0, patience) })
		}
		if !m.Votes && shouldVote && image.Brokers[m.ID].Directory == m.Directory && image.Serves(m.ID) {
			return s.call(func() raft.Future { return s.raft.AddVoter(m.raftID(), m.raftAddress(), 0, patience) })
		}
	}
	return nil
}
