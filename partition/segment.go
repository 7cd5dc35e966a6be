package partition

import (
	"container/list"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// maxOpenSegments bounds the segments that stay open without a reader. Each holds
// one file and up to three mappings.
const maxOpenSegments = 64

// errRetired tells a reader to start over from the current view.
var errRetired = errors.New("the segment was replaced")

// A logSegment is a segment as readers know it. It stands for one content of one
// file: whatever seals, rewrites or removes the file retires the logSegment first,
// so that no reader opens the name and finds something else.
type logSegment struct {
	manifest.Segment               // of a live segment only Base counts; the view has the rest
	live             bool          // it is the awake tail, whose indexes are in the view
	name             string        // of the file, if that is not yet the usual one
	kept             []byte        // stands in for the file's last batch, during another process's cut
	owed             *journal.Owed // what the file lacks after a power cut, for a ReadOnly log; or nil

	load    iolock.Mutex // held to open the files, to rename them, and to retire
	retired bool         // guarded by load

	handle *handle // guarded by the cache's mutex
}

func (s *logSegment) path(dir *directory) string {
	if s.name != "" {
		return dir.File(s.name)
	}
	return dir.logPath(s.Base)
}

// A handle is a segment's open files. It lives until its last user lets go.
type handle struct {
	file     vfs.File // nil for an empty segment
	path     string
	indexes  segment.Indexes
	mappings []vfs.Mapping
	users    int           // the segment counts as a user while it points here
	element  *list.Element // in the cache's list
}

func (h *handle) close() {
	// These were only read, so closing them has nothing to report.
	for _, mapping := range h.mappings {
		_ = mapping.Close()
	}
	if h.file != nil {
		_ = h.file.Close()
	}
}

// A segmentCache opens segments for readers, and keeps the most recently read open.
type segmentCache struct {
	dir   *directory
	views *views
	// copyIndexes reads index files instead of mapping them. It is for files that
	// another process may cut short, which would make a mapping fault.
	copyIndexes   bool
	indexRebuilds atomic.Int64

	mu     sync.Mutex
	recent list.List // of *logSegment, newest first
}

// pin opens a segment, or shares it if it is open. Release the handle afterwards.
func (c *segmentCache) pin(seg *logSegment) (*handle, error) {
	if h := c.share(seg); h != nil {
		return h, nil
	}
	seg.load.Lock()
	defer seg.load.Unlock()
	if seg.retired {
		return nil, errRetired
	}
	if h := c.share(seg); h != nil {
		return h, nil
	}
	h, err := c.openFiles(seg)
	if err != nil {
		return nil, err
	}
	if oldest := c.add(seg, h); oldest != nil {
		c.evict(oldest)
	}
	return h, nil
}

func (c *segmentCache) share(seg *logSegment) *handle {
	c.mu.Lock()
	defer c.mu.Unlock()
	if seg.handle != nil {
		seg.handle.users++
		c.recent.MoveToFront(seg.handle.element)
	}
	return seg.handle
}

// add caches a handle that the caller is using, and returns any segment to evict.
func (c *segmentCache) add(seg *logSegment, h *handle) (oldest *logSegment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	seg.handle, h.users, h.element = h, 2, c.recent.PushFront(seg)
	if c.recent.Len() > maxOpenSegments {
		oldest, _ = c.recent.Back().Value.(*logSegment)
	}
	return oldest
}

// evict has a segment's files closed once no reader is using them.
func (c *segmentCache) evict(seg *logSegment) {
	c.mu.Lock()
	h := seg.handle
	if h != nil {
		seg.handle = nil
		c.recent.Remove(h.element)
	}
	c.mu.Unlock()
	if h != nil {
		c.release(h)
	}
}

func (c *segmentCache) release(h *handle) {
	c.mu.Lock()
	h.users--
	unused := h.users == 0
	c.mu.Unlock()
	if unused {
		h.close()
	}
}

// retire stops a segment from being opened again. Publish a view without it first.
func (c *segmentCache) retire(seg *logSegment) {
	seg.load.Lock()
	defer seg.load.Unlock()
	seg.retired = true
	c.evict(seg)
}

// A segmentReader reads the batches of one pinned segment.
type segmentReader struct {
	segment.Reader
	cache   *segmentCache
	handle  *handle
	indexes segment.Indexes
	watched *watchedFile // nil unless the log is ReadOnly
}

// open reads what v shows of a segment. Close the reader afterwards.
func (v *view) open(seg *logSegment) (segmentReader, error) {
	h, err := v.cache.pin(seg)
	if err != nil {
		return segmentReader{}, err
	}
	summary, _ := v.extent(seg)
	source := v.cache.dir.source(h.file, h.path, summary.Base, summary.Size)
	r := segmentReader{cache: v.cache, handle: h, indexes: h.indexes}
	if v.cache.views.watcher != nil {
		r.watched = &watchedFile{file: h.file}
		source.File = r.watched
	}
	r.Reader = *segment.NewReader(source)
	if seg.live {
		r.indexes = v.indexes
	}
	r.UseIndex(r.indexes.Offsets)
	return r, nil
}

func (r *segmentReader) close() {
	r.Release()
	r.cache.release(r.handle)
}

// undecodable gives its file and position to an error from inside the batch just read.
func (r *segmentReader) undecodable(batch record.Batch, cause error) error {
	position := r.Position() - int64(len(batch))
	if errors.Is(cause, ErrTooLarge) {
		return fmt.Errorf("%s: byte %d: %w", r.handle.path, position, cause)
	}
	return &CorruptError{File: r.handle.path, Position: position, Offset: batch.BaseOffset(), Err: cause}
}
