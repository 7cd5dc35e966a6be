package vfs

import (
	"maps"
	"path"
	"slices"
	"time"
)

// node is a file or a directory of a Memory.
type node struct {
	parent  *node  // nil for the root
	name    string // kept after removal
	removed bool
	handles int
	modTime time.Time
	dir     *directory // nil for a file
	data    fileData
}

type directory struct {
	entries map[string]*node
	pending []move // since the last SyncDir, oldest first
	locked  bool
}

// move is a change to a directory: a creation if from is empty, a removal if to
// is, and otherwise a rename.
type move struct {
	from, to       string
	node, replaced *node
}

func newDirectory() *directory { return &directory{entries: map[string]*node{}} }

func (n *node) path() string {
	if n.parent == nil {
		return "/"
	}
	return path.Join(n.parent.path(), n.name)
}

// move gives a child of n a new name, or none.
func (n *node) move(child *node, to string) {
	d := n.dir
	d.pending = append(d.pending, move{from: child.name, to: to, node: child, replaced: d.entries[to]})
	delete(d.entries, child.name)
	if to != "" {
		child.name, d.entries[to] = to, child
	}
	n.modTime = time.Now()
}

// durable returns the entries as they were at the last SyncDir.
func (d *directory) durable() map[string]*node {
	entries := maps.Clone(d.entries)
	for _, mv := range slices.Backward(d.pending) {
		delete(entries, mv.to)
		if mv.replaced != nil {
			entries[mv.to] = mv.replaced
		}
		if mv.from != "" {
			entries[mv.from] = mv.node
		}
	}
	return entries
}
