package quorum

// This file keeps a recovered cluster, the successor, apart from the nodes of the one that it was
// recovered from. Those may come back with their disks and their old flags, even as a majority.
//
// Raft and replication never cross between the two, because each connection names a data directory,
// and the survivor's has a new id. What is left are the addresses that the operator has named:
//
//   - An old node that finds the successor at its start does not start, and says why.
//   - An old node that is already running runs on. Its majority may have records that the survivor
//     lacked, so the operator decides which of the two clusters to keep. rivals.go has both say so.
//   - A node of the successor takes no refusal from an old node, and the survivor needs no other to admit it.
//   - A node with an empty directory joins the successor, if it finds both.

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/peer"
	"github.com/kauri/kauri/internal/kafka/kerrors"
)

// succeeds reports whether the cluster of the node that answers was recovered from another.
func (a *Answer) succeeds(cluster metadata.ID) bool { return slices.Contains(a.Former, cluster) }

// superseded is what an old node is told. Every release gives up its start at this code.
func (a *Answer) superseded() error {
	return kerrors.Refuse(kerr.InconsistentClusterID, "this node's cluster lost its majority, and 'kauri cluster recover' has replaced it by the cluster %s, "+
		"which node %d at %s belongs to. To keep that cluster, move this node's data directory away, since it may have records that the new cluster lacks, "+
		"and start the node with an empty one and --join %[3]s. To keep the old one, stop the new one's nodes first, "+
		"as 'Two clusters after a recovery' in docs/cluster.md shows", a.Cluster, a.Self.ID, a.Self.Address)
}

// findSuccessors asks, at a start, the nodes that the operator has named and the members of raft. It fails
// if this node's cluster has been replaced. A node that is in no cluster gets those of a recovered one.
func (n *Node) findSuccessors(ctx context.Context) (successors []peer.Target, _ error) {
	own := cmp.Or(n.config.Cluster, n.Image().ClusterID)
	for _, a := range n.askWhoIsAt(ctx, append(n.config.Others(), n.addressesOf(n.Members())...), Request{}) {
		switch {
		case a.succeeds(own):
			return nil, a.superseded()
		case own == metadata.ID{} && a.Former != nil:
			successors = append(successors, a.Self.target())
		default:
			n.server.rivals.note(n.identity(), a.identity())
		}
	}
	return successors, nil
}

// contactsAfterRecovery is [Node.contacts], but for the nodes that a recovery has left with outdated flags.
func (n *Node) contactsAfterRecovery(successors []peer.Target) []peer.Target {
	switch {
	case successors != nil:
		return successors
	case n.Image().FormerClusters != nil && n.isOnlyVoter():
		return []peer.Target{n.self.target()}
	}
	return n.contacts()
}

// addressesOf returns whoever is at the other members' addresses, with whichever data directory.
func (n *Node) addressesOf(members []Member) (targets []peer.Target) {
	for _, m := range members {
		if m.ID != n.self.ID && m.Address != "" {
			targets = append(targets, peer.Target{Address: m.Address})
		}
	}
	return targets
}

// askWhoIsAt returns the answers that come promptly, so that a node which is silent delays no start for long.
func (n *Node) askWhoIsAt(ctx context.Context, targets []peer.Target, request Request) []Answer {
	slices.SortFunc(targets, func(a, b peer.Target) int { return cmp.Compare(a.Address, b.Address) })
	targets = slices.Compact(targets)
	answers := make([]Answer, len(targets))
	var asking sync.WaitGroup
	// A call that times out closes its connection, which must not be one that other calls share.
	client := newControlClient(n.config, n.server.answer)
	defer client.close()
	for i, target := range targets {
		asking.Go(func() { answers[i], _ = client.askWithin(ctx, min(n.config.Session/4, patience/5), target, request) })
	}
	asking.Wait()
	return slices.DeleteFunc(answers, func(a Answer) bool { return a.Self == Member{} })
}
