package broker

import (
	"strconv"

	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/store/manifest"
)

// adoptNodeID gives a start that names no node the number that its data directory has.
func (b *Broker) adoptNodeID(dataDir string) {
	if b.static["node.id"] != "" || b.static["broker.id"] != "" {
		return
	}
	if id, found := datadir.StoredNodeID(manifest.Dir{FS: b.fs, Path: dataDir}); found && int(id) != b.settings.NodeID {
		b.settings.NodeID = int(id)
		b.static["node.id"] = strconv.Itoa(int(id))
	}
}
