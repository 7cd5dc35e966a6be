package vfs

import (
	"bytes"
	"math"
	"slices"
)

// fileData is a file as reads see it in the page cache, as the disk has it, and the
// unsynced changes that lie between the two.
type fileData struct {
	cache, disk content
	// pending, applied in order to disk, gives cache. Clones share it, so its
	// elements are never changed.
	pending []change
	// allocated is the space taken: the size, or more if some is reserved.
	allocated, allocatedOnDisk int64
}

// change is a write, a change of size, or a write that made the file grow.
type change struct {
	position      int64
	bytes         []byte
	before, after int64 // sizes; equal if the size did not change
	abandoned     bool  // a failed Sync marked it clean, so no later Sync saves it
}

func (c change) end() int64 { return c.position + int64(len(c.bytes)) }

func (d *fileData) write(p []byte, position int64) {
	before := d.cache.size
	d.cache.write(p, position)
	d.pending = append(d.pending, change{position: position, bytes: bytes.Clone(p), before: before, after: d.cache.size})
}

func (d *fileData) resize(size int64) {
	if size != d.cache.size {
		d.pending = append(d.pending, change{before: d.cache.size, after: size})
		d.cache.resize(size)
	}
}

func (d *fileData) sync() {
	var abandoned []change
	for _, c := range d.pending {
		if c.abandoned {
			abandoned = append(abandoned, c)
			continue
		}
		if c.after != c.before {
			d.disk.resize(c.after)
		}
		if c.after < c.before {
			abandoned = without(abandoned, c.after, math.MaxInt64)
		}
		d.disk.write(c.bytes, c.position)
		abandoned = without(abandoned, c.position, c.end())
	}
	d.pending, d.allocatedOnDisk = abandoned, d.allocated
}

// failSync abandons the pending writes. Their changes of size stay pending by themselves.
func (d *fileData) failSync() {
	var pending []change
	for _, c := range d.pending {
		if c.after != c.before {
			pending = append(pending, change{before: c.before, after: c.after})
		}
		if len(c.bytes) > 0 {
			pending = append(pending, change{position: c.position, bytes: c.bytes, abandoned: true})
		}
	}
	d.pending = pending
}

// without cuts a range out of abandoned writes, so that a crash cannot lay them over
// something newer that is durable.
func without(abandoned []change, start, end int64) []change {
	if start == end {
		return abandoned
	}
	var rest []change
	for _, c := range abandoned {
		if c.position < start {
			rest = append(rest, change{position: c.position, bytes: c.bytes[:min(c.end(), start)-c.position], abandoned: true})
		}
		if c.end() > end {
			from := max(c.position, end)
			rest = append(rest, change{position: from, bytes: c.bytes[from-c.position:], abandoned: true})
		}
	}
	return rest
}

func (d *fileData) clone() fileData {
	c := *d
	c.cache, c.disk, c.pending = d.cache.share(), d.disk.share(), slices.Clip(d.pending)
	return c
}
