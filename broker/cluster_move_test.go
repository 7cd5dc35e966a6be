//go:build !race

// hashicorp/raft 1.7.3 reads a peer's id without a lock while it changes the
// peer's address. The id stays the same, so only the race detector minds.

package broker_test

import (
	"fmt"
	"testing"

	"github.com/kauri/kauri/internal/cluster/peer/peertest"
)

func TestAllNodesMayMoveAtOnce(t *testing.T) {
	f := startFleet(t)
	f.at(1).create("t", 1)
	f.stop(1, 2, 3)
	moved := fmt.Sprintf("1@%s,2@%s,3@%s", peertest.FreeAddress(t), peertest.FreeAddress(t), peertest.FreeAddress(t))
	for i := range f.configs {
		f.configs[i].Controllers, f.configs[i].Settings["listeners"] = moved, "127.0.0.1:0"
	}
	f.start(1, 2, 3)
	f.awaitInSync(1, 3)
}
