package quorum

import (
	"context"
	"fmt"
	"slices"

	"github.com/kauri/kauri/internal/cluster/metadata"
)

// Upgrade raises the metadata to [metadata.LatestVersion] if every node is up and supports
// that version. Otherwise its error names a node that is down or older.
func (n *Node) Upgrade(ctx context.Context) error {
	image := n.Image()
	if image.Version() >= metadata.LatestVersion {
		return nil
	}
	starts, err := n.gatherStarts(ctx, image)
	if err != nil {
		return err
	}
	raise := metadata.RaiseVersion{Epochs: map[int32]uint64{}, Settings: image.PlanFirstSettings(starts)}
	for id, b := range image.Brokers {
		raise.Epochs[id] = b.Epoch
	}
	_, err = n.Propose(ctx, raise)
	return err
}

// gatherStarts asks every member of raft what it was started with. A member that has
// not registered counts too, since it applies commands like any other.
func (n *Node) gatherStarts(ctx context.Context, image *metadata.Image) (map[int32]metadata.Start, error) {
	ctx, cancel := context.WithTimeout(ctx, n.config.Session/2)
	defer cancel()
	members := n.Members()
	if !slices.ContainsFunc(members, func(m Member) bool { return m.Directory == n.self.Directory }) {
		return nil, fmt.Errorf("raft has yet to reach node %d", n.self.ID)
	}
	starts := map[int32]metadata.Start{}
	for _, m := range members {
		a, err := n.client.ask(ctx, m.target(), Request{})
		if err != nil {
			return nil, fmt.Errorf("node %d does not answer: %w", m.ID, err)
		}
		if a.Supports < metadata.LatestVersion {
			return nil, fmt.Errorf("node %d runs an older release", m.ID)
		}
		starts[m.ID] = a.Start
	}
	for _, id := range image.Nodes() {
		if _, answered := starts[id]; !answered {
			return nil, fmt.Errorf("node %d is down", id)
		}
	}
	return starts, nil
}
