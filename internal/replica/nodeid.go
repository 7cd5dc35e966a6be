package replica

import (
	"encoding/json"

	"github.com/kauri/kauri/internal/store/manifest"
)

// StoredNodeID returns the number of the node that a data directory belongs to. It finds
// none in a new directory, nor in a damaged one, which [OpenDataDir] then reports.
func StoredNodeID(dir manifest.Dir) (id int32, found bool) {
	block, err := dir.Read(nodeName, maxNodeBytes)
	if err != nil {
		return 0, false
	}
	var node Node
	body, err := dir.UnsealUpTo(securedNodeVersion, nodeName, nodeMagic, block)
	if err != nil || json.Unmarshal(body, &node) != nil {
		return 0, false
	}
	return node.ID, true
}
