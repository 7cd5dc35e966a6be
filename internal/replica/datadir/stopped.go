package datadir

import "github.com/kauri/kauri/internal/store/manifest"

// RecoveryName is the file that marks a data directory from the moment that a recovery from a
// lost majority is decided until it has been carried out.
const RecoveryName = "kauri.recovery"

// ReadNode reads kauri.node, for a tool that works on a stopped node's directory.
func ReadNode(dir manifest.Dir) (Node, error) { return readNode(dir) }
