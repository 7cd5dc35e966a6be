package vfs

import "slices"

const (
	pageBytes = 4096
	// maxFileBytes makes a wild position an error before it exhausts memory.
	maxFileBytes = 64 << 30
)

// content is a file's bytes, in pages that are copied on write, so that a crash
// costs time only for what was not synced. Missing bytes below size are zeros.
type content struct {
	size   int64
	pages  []page
	shared bool // another content may use the pages slice
}

type page struct {
	bytes  []byte
	shared bool // another content may use bytes
}

// share returns a copy of c.
func (c *content) share() content {
	c.shared = true
	return *c
}

// own makes the pages slice safe to change.
func (c *content) own() {
	if !c.shared {
		return
	}
	c.pages, c.shared = slices.Clone(c.pages), false
	for i := range c.pages {
		c.pages[i].shared = true
	}
}

// read fills p, with zeros where it passes the end.
func (c *content) read(p []byte, position int64) {
	for len(p) > 0 {
		i, start := position/pageBytes, int(position%pageBytes)
		part := p[:min(len(p), pageBytes-start)]
		n := 0
		if i < int64(len(c.pages)) && start < len(c.pages[i].bytes) {
			n = copy(part, c.pages[i].bytes[start:])
		}
		clear(part[n:])
		p, position = p[len(part):], position+int64(len(part))
	}
}

func (c *content) write(p []byte, position int64) {
	if len(p) == 0 {
		return
	}
	c.own()
	end := position + int64(len(p))
	c.size = max(c.size, end)
	if missing := pagesFor(end) - len(c.pages); missing > 0 {
		c.pages = append(c.pages, make([]page, missing)...)
	}
	for len(p) > 0 {
		start := int(position % pageBytes)
		n := min(len(p), pageBytes-start)
		c.pages[position/pageBytes].write(p[:n], start)
		p, position = p[n:], position+int64(n)
	}
}

func (c *content) resize(size int64) {
	if keep := pagesFor(size); size < c.size && keep <= len(c.pages) {
		c.own()
		clear(c.pages[keep:])
		c.pages = c.pages[:keep]
		if tail := int(size % pageBytes); tail > 0 {
			last := &c.pages[keep-1]
			last.bytes = last.bytes[:min(tail, len(last.bytes))]
		}
	}
	c.size = size
}

func pagesFor(bytes int64) int { return int((bytes + pageBytes - 1) / pageBytes) }

func (g *page) write(p []byte, start int) {
	end := start + len(p)
	if g.shared {
		g.bytes, g.shared = append(make([]byte, 0, max(end, len(g.bytes))), g.bytes...), false
	}
	if missing := end - len(g.bytes); missing > 0 {
		g.bytes = append(g.bytes, make([]byte, missing)...)
	}
	copy(g.bytes[start:], p)
}
