package partition

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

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

	handle atomic.Pointer[handle] // nil unless it is open; set by [openSegments]
}

func (s *logSegment) path(dir *directory) string {
	if s.name != "" {
		return dir.File(s.name)
	}
	return dir.logPath(s.Base)
}

// overlay returns the segment's file as recovery will leave it.
func (s *logSegment) overlay(file vfs.File) vfs.File {
	if s.owed != nil {
		file = s.owed.Overlay(file)
	}
	if s.kept != nil {
		file = manifest.AfterCut(file, s.Size-int64(len(s.kept)), s.kept)
	}
	return file
}

// A segmentCache opens one log's segments for readers.
type segmentCache struct {
	dir   *directory
	views *views
	open  *openSegments
	// copyIndexes reads index files instead of mapping them. It is for files that
	// another process may cut short, which would make a mapping fault.
	copyIndexes   bool
	indexRebuilds atomic.Int64
}

// pin opens a segment, or shares it if it is open. Release the handle afterwards.
func (c *segmentCache) pin(seg *logSegment) (*handle, error) {
	if h := seg.share(); h != nil {
		return h, nil
	}
	seg.load.Lock()
	defer seg.load.Unlock()
	if seg.retired {
		return nil, errRetired
	}
	if h := seg.share(); h != nil {
		return h, nil
	}
	h, err := c.openFiles(seg)
	if err != nil {
		return nil, err
	}
	c.open.add(seg, h)
	return h, nil
}

// retire stops a segment from being opened again. Publish a view without it first.
func (c *segmentCache) retire(seg *logSegment) {
	seg.load.Lock()
	defer seg.load.Unlock()
	seg.retired = true
	c.open.evict(seg)
}

// A segmentReader reads the batches of one pinned segment.
type segmentReader struct {
	segment.Reader
	handle  *handle
	indexes segment.Indexes
	watched *watchedFile // nil unless the log is ReadOnly
}

// open reads what v shows of a segment. Close the reader afterwards.
func (v *view) open(seg *logSegment) (r segmentReader, err error) {
	h, err := v.cache.pin(seg)
	if err != nil {
		return segmentReader{}, err
	}
	summary, _ := v.extent(seg)
	source := v.cache.dir.source(h.file, h.path, summary.Base, summary.Size)
	r.handle, r.indexes = h, h.indexes
	if v.cache.views.watcher != nil {
		r.watched = &watchedFile{file: h.file, path: h.path, size: summary.Size}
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
	r.handle.release()
}

// undecodable gives its file and position to an error from inside the batch just read.
func (r *segmentReader) undecodable(batch record.Batch, cause error) error {
	return r.undecodableAt(r.Position()-int64(len(batch)), batch, cause)
}

func (r *segmentReader) undecodableAt(position int64, batch record.Batch, cause error) error {
	if errors.Is(cause, ErrTooLarge) {
		return fmt.Errorf("%s: byte %d: %w", r.handle.path, position, cause)
	}
	return &CorruptError{File: r.handle.path, Position: position, Offset: batch.BaseOffset(), Err: cause}
}
