package broker

import (
	"strconv"

	"github.com/kauri/kauri/internal/replication"
	"github.com/kauri/kauri/internal/state"
)

// adoptNodeID gives a start that names no node the number that its data directory has.
func (b *Broker) adoptNodeID(dataDir string) {
	if b.static["node.id"] != "" || b.static["broker.id"] != "" {
		return
	}
	if id, found := replication.StoredNodeID(state.Dir{FS: b.fs, Path: dataDir}); found && int(id) != b.settings.NodeID {
		b.settings.NodeID = int(id)
		b.static["node.id"] = strconv.Itoa(int(id))
	}
}
