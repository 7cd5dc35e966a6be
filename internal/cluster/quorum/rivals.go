package quorum

// This file finds a split: two clusters that are both up, of which one was recovered from the other, or both from
// a third. Each takes writes that the other never sees. Only the operator knows which to keep, so both run on.
//
// A node asks at intervals wherever such a rival may be, and says who is asking. So both learn of the split
// although only one has the other's address. Each forgets a rival that it has not heard from for a few rounds.

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/peer"
)

const (
	rivalInterval = patience
	// rivalLifetime lets two rounds fail, so that a split does not seem to come and go.
	rivalLifetime = 4 * rivalInterval
)

// An Identity is a node, its cluster, and the clusters that this was recovered from.
type Identity struct {
	Member  Member
	Cluster metadata.ID
	Former  []metadata.ID `json:",omitempty"`
}

func (a *Answer) identity() Identity { return Identity{a.Self, a.Cluster, a.Former} }

func (c *consensus) identity() Identity {
	image := c.Image()
	return Identity{c.self, cmp.Or(image.ClusterID, c.config.Cluster), image.FormerClusters}
}

// isRivalOf is false for an unrelated cluster, which may well have been given an old node's address.
func (i Identity) isRivalOf(other Identity) bool {
	isOthers := func(id metadata.ID) bool { return id == other.Cluster || slices.Contains(other.Former, id) }
	return i.Cluster != other.Cluster && (isOthers(i.Cluster) || slices.ContainsFunc(i.Former, isOthers))
}

// rivals has the nodes of other clusters that have lately answered or asked, by their addresses.
type rivals struct {
	mu    sync.Mutex
	heard map[string]heardRival
}

type heardRival struct {
	Identity
	at time.Time
}

// note disregards a node that is no rival.
func (r *rivals) note(own, other Identity) {
	if !other.isRivalOf(own) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.heard == nil {
		r.heard = map[string]heardRival{}
	}
	r.heard[other.Member.Address] = heardRival{other, time.Now()}
}

// Rivals returns, in the order of their addresses, the nodes that are up in a cluster which a recovery
// has split from this one. It waits for nothing.
func (n *Node) Rivals() (up []Identity) {
	r := &n.server.rivals
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.heard, func(_ string, h heardRival) bool { return time.Since(h.at) >= rivalLifetime })
	for _, address := range slices.Sorted(maps.Keys(r.heard)) {
		up = append(up, r.heard[address].Identity)
	}
	return up
}

// watchForRivals runs until the node closes.
func (n *Node) watchForRivals() {
	for n.config.Roster.Sleep(n.running, rivalInterval) {
		own := n.identity()
		for _, a := range n.askWhoIsAt(n.running, n.whereRivalsMayBe(), Request{Asker: &own}) {
			n.server.rivals.note(own, a.identity())
		}
	}
}

// whereRivalsMayBe returns the addresses of the members that seem to be down, and after a
// recovery those that the operator has named. So a cluster that is whole asks nobody.
func (n *Node) whereRivalsMayBe() []peer.Target {
	image, members := n.Image(), n.Members()
	targets := n.addressesOf(members)
	if image.FormerClusters != nil {
		targets = append(targets, n.config.Others()...)
	}
	controller, _ := n.Leader()
	return slices.DeleteFunc(targets, func(t peer.Target) bool {
		return controller != metadata.NoLeader && slices.ContainsFunc(members, func(m Member) bool { return m.Address == t.Address && image.Serves(m.ID) })
	})
}
