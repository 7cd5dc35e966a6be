package partition

import (
	"container/list"
	"errors"
	"sync"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// maxOpenParts bounds the segments that stay open without a reader. Each holds
// one file and up to three mappings.
const maxOpenParts = 64

// errRetired tells a reader to start over from the current view.
var errRetired = errors.New("the segment was replaced")

// A part is one segment as readers know it. It stands for one content of one
// file: whatever seals, rewrites or removes the file retires the part first, so
// that no reader opens the name and finds something else.
type part struct {
	manifest.Segment        // of a live part only Base counts; the view has the rest
	live             bool   // still growing, with its indexes in the view
	name             string // of the file, if not the usual one
	kept             []byte // stands in for the file's last batch, during another process's cut

	load    sync.Mutex // held while the files are opened, and to retire
	retired bool       // guarded by load

	handle *handle // guarded by handles.mu
}

// A handle is a part's open files. It lives until its last user lets go.
type handle struct {
	file     vfs.File // nil for an empty segment
	path     string
	indexes  segment.Indexes
	mappings []vfs.Mapping
	users    int           // the part counts as one while it points here
	place    *list.Element // in handles.recent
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

// handles keeps the most recently read parts open.
type handles struct {
	mu     sync.Mutex
	recent list.List // of *part, newest first
}

func (s *handles) share(p *part) *handle {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.handle != nil {
		p.handle.users++
		s.recent.MoveToFront(p.handle.place)
	}
	return p.handle
}

func (s *handles) add(p *part, h *handle) {
	s.mu.Lock()
	p.handle, h.users, h.place = h, 2, s.recent.PushFront(p)
	var oldest *part
	if s.recent.Len() > maxOpenParts {
		oldest, _ = s.recent.Back().Value.(*part)
	}
	s.mu.Unlock()
	if oldest != nil {
		s.drop(oldest)
	}
}

func (s *handles) drop(p *part) {
	s.mu.Lock()
	h := p.handle
	if h != nil {
		p.handle = nil
		s.recent.Remove(h.place)
	}
	s.mu.Unlock()
	if h != nil {
		s.release(h)
	}
}

func (s *handles) release(h *handle) {
	s.mu.Lock()
	h.users--
	unused := h.users == 0
	s.mu.Unlock()
	if unused {
		h.close()
	}
}

// pin opens a part, or shares it if it is open. Release the handle afterwards.
func (l *Log) pin(p *part) (*handle, error) {
	if h := l.handles.share(p); h != nil {
		return h, nil
	}
	p.load.Lock()
	defer p.load.Unlock()
	if p.retired {
		return nil, errRetired
	}
	if h := l.handles.share(p); h != nil {
		return h, nil
	}
	h, err := l.openPart(p)
	if err != nil {
		return nil, err
	}
	l.handles.add(p, h)
	return h, nil
}

// retire stops a part from being opened again. Publish a view without it first.
func (l *Log) retire(p *part) {
	p.load.Lock()
	defer p.load.Unlock()
	p.retired = true
	l.handles.drop(p)
}

func (l *Log) pathOf(p *part) string {
	if p.name != "" {
		return l.dir.File(p.name)
	}
	return l.dir.Segment(p.Base, segment.LogExt)
}

func (l *Log) source(file vfs.File, path string, summary *segment.Summary) segment.Source {
	return segment.Source{File: file, Path: path, Base: summary.Base, Size: summary.Size, Limit: l.opts.readLimit()}
}

// A pass is a reader over one pinned segment.
type pass struct {
	segment.Reader
	log     *Log
	handle  *handle
	indexes segment.Indexes
}

// openPass reads what v shows of p. Close the pass afterwards.
func (l *Log) openPass(v *view, p *part) (pass, error) {
	h, err := l.pin(p)
	if err != nil {
		return pass{}, err
	}
	summary, _ := v.extent(p)
	opened := pass{Reader: *segment.NewReader(l.source(h.file, h.path, summary)), log: l, handle: h, indexes: h.indexes}
	if p.live {
		opened.indexes = v.indexes
	}
	opened.UseIndex(opened.indexes.Offsets)
	return opened, nil
}

func (p *pass) close() {
	p.Release()
	p.log.handles.release(p.handle)
}
