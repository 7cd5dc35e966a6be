package vfs

// Clone returns a new file system as a killed process would leave m: all that
// was written reads back, and what was not synced is still at the mercy of a
// [Memory.Crash]. It has m's capacity, but no locks, open files or hook.
func (m *Memory) Clone() *Memory {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := cloner{fs: &Memory{capacity: m.capacity}, copies: map[*node]*node{}}
	c.fs.root = c.node(m.root, nil)
	return c.fs
}

type cloner struct {
	fs *Memory
	// copies keeps a node that several moves name from being copied twice.
	copies map[*node]*node
}

func (c cloner) node(old, parent *node) *node {
	if old == nil {
		return nil
	}
	if n := c.copies[old]; n != nil {
		return n
	}
	n := &node{parent: parent, name: old.name, removed: old.removed, modTime: old.modTime, data: old.data.clone()}
	c.copies[old] = n
	if !n.removed {
		c.fs.used += n.data.allocated
	}
	if old.dir == nil {
		return n
	}
	n.dir = &directory{entries: make(map[string]*node, len(old.dir.entries))}
	for name, child := range old.dir.entries {
		n.dir.entries[name] = c.node(child, n)
	}
	for _, mv := range old.dir.pending {
		mv.node, mv.replaced = c.node(mv.node, n), c.node(mv.replaced, n)
		n.dir.pending = append(n.dir.pending, mv)
	}
	return n
}
