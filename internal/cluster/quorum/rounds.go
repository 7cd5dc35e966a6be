package quorum

import (
	"context"
	"slices"
	"time"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/retry"
)

const (
	roundsPerSession = 10
	// slowSync is the time of a sync from which the other nodes must allow for it.
	slowSync = 50 * time.Millisecond
)

// makeRounds runs until the node closes, and never waits for the disk or for another node.
//
// A node with news of its disk swaps bulletins with every other node, directly, since the
// controller may be the one that is sick. While all is well, nothing is sent.
func (n *Node) makeRounds() {
	var lastNews time.Time
	for n.config.Roster.Sleep(n.running, n.config.Session/roundsPerSession) {
		now := time.Now()
		n.withdrawal.reconsider(n.bulletin(), now)
		own := n.bulletin() // with that decision, or the controller would fence a node that is back
		n.bulletins.note(n.self.Directory, own)
		if own.Ailment != (Ailment{}) || own.Unfit || own.SyncTime >= slowSync {
			lastNews = now
		}
		for _, m := range n.Members() {
			// The rounds go on for a while, so that the others hear that the news is over.
			if m.Directory != n.self.Directory && (now.Sub(lastNews) < n.config.Session || n.misses(m)) {
				n.background.Go(func() { n.swapBulletins(m, own) })
			}
		}
		n.followDisks()
		if n.config.Roster != nil {
			n.config.Roster.findController()
		}
	}
}

// misses reports whether this voter should knock at a member that may be down. If that one has lost
// its disk and is about to found a cluster alone, the knock stops it; see [Node.findFounders].
func (n *Node) misses(m Member) bool {
	if leader, _ := n.Leader(); leader == metadata.NoLeader {
		return slices.Contains(n.Voters(), n.self.ID)
	}
	return n.Leads() && !n.Image().Serves(m.ID)
}

func (n *Node) swapBulletins(with Member, own Bulletin) {
	ctx, cancel := context.WithTimeout(n.running, n.config.Session)
	defer cancel()
	a, err := n.client.ask(ctx, with.target(), Request{Bulletin: &SignedBulletin{own, n.self}})
	if err != nil {
		return
	}
	n.bulletins.note(with.Directory, a.Bulletin)
	if own.Withdrawn && a.Fenced {
		n.withdrawal.fenced.Store(true)
	}
}

// stayMember applies again whenever raft has not reached this node for a while. The controller drops a
// member that it takes for gone, and a node that was only cut off or withdrawn would never hear of that.
func (n *Node) stayMember() {
	for retry.Sleep(n.running, patience) {
		if n.Leads() || n.withdrawn.Load() || n.halted.Err() != nil || time.Since(n.raft.LastContact()) < patience {
			continue
		}
		for a, err := range n.client.askEach(n.running, n.memberTargets(), Request{Join: &Application{n.self, n.Image().ClusterID}}) {
			if err == nil && !a.NotLeader {
				break
			}
		}
	}
}
