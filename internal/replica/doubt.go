package replica

import (
	"slices"

	"github.com/kauri/kauri/internal/cluster/metadata"
)

// Recovery may end a log at a bad batch that sound ones follow, and set those aside. They
// may have been acknowledged, so if that replica were elected, the others would cut the
// only copies that can be served. It therefore tells the controller that it is offline,
// which leaves it eligible only if no other replica is, and then that it is back.

// isTrustedWithOthers reports whether the controller might elect this replica in place of another.
func isTrustedWithOthers(role *metadata.Partition, self int32) bool {
	return len(role.Replicas) > 1 && role.Trusts(self) && !slices.Contains(role.Offline, self)
}

// awaitsDoubt reports whether the controller has yet to hear that the replica may lack records.
func (r *Replica) awaitsDoubt() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.mayLackRecords
}
