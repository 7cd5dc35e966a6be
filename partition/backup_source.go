package partition

// This file has the log's side of a backup. backup.go has the overview.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"runtime"
	"slices"

	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/store/mapped"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// A snapshot is a view, with the mark that goes with it.
type snapshot struct {
	view     view
	mark     manifest.Mark
	marked   bool       // otherwise the directory is Kafka's
	segments []original // oldest first; the last is the tail
}

// An original is as much of a segment as a snapshot has.
type original struct {
	manifest.Segment
	seg *logSegment // nil if the segment is empty and its file may not exist yet
}

// snapshot describes the log as it is now. With anew, a ReadOnly log looks at every file again.
func (l *Log) snapshot(ctx context.Context, anew bool) (s *snapshot, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if w := l.views.watcher; w != nil {
		s, err = w.snapshot(ctx, anew)
	} else {
		s, err = l.ownSnapshot()
	}
	if err != nil {
		return nil, err
	}
	s.listSegments()
	return s, nil
}

func (l *Log) ownSnapshot() (*snapshot, error) {
	for {
		if _, err := l.readable(); err != nil {
			return nil, err
		}
		l.ledger.lock.Lock()
		s := &snapshot{view: l.views.load(), mark: l.ledger.file.Mark(), marked: true}
		l.ledger.lock.Unlock()
		if s.view.cutting == nil && s.view.err == nil {
			return s, nil
		}
	}
}

func (w *watcher) snapshot(ctx context.Context, anew bool) (*snapshot, error) {
	holds := (*manifest.Layout).CatchUp
	if anew {
		holds = neverHolds
	}
	// A writer can delete segments faster than thousands are surveyed. Unlike damage, that fails at another file each time.
	var earlier error
	for err := w.look(holds); err != nil; earlier, err = err, w.look(neverHolds) {
		if earlier != nil && earlier.Error() == err.Error() || ctx.Err() != nil {
			return nil, cmp.Or(ctx.Err(), err)
		}
	}
	w.lock.Lock()
	defer w.lock.Unlock()
	s := &snapshot{view: w.views.load(), mark: w.seen.mark(), marked: w.seen.layout.Marked}
	return s, s.view.err
}

func (s *snapshot) listSegments() {
	if s.mark.Intent == manifest.Reset { // which the view may not show yet
		s.segments = []original{{Segment: s.mark.Tail}}
		return
	}
	for seg := range s.view.segmentsFrom(0) {
		o := original{seg.Segment, seg}
		if seg.live {
			o.Summary = s.view.summary
		}
		_, o.Until = s.view.extent(seg)
		s.segments = append(s.segments, o)
	}
	// If another process's unfinished cut falls in a gap, only an empty segment can say where the log ends.
	if last := s.tail(); last.Next < last.Until {
		empty := manifest.Empty(last.Until)
		empty.Until, empty.OpenSince = last.Until, last.OpenSince
		s.segments = append(s.segments, original{Segment: empty})
	}
}

func (s *snapshot) tail() original { return s.segments[len(s.segments)-1] }
func (s *snapshot) end() int64     { return s.tail().Next }

func (s *snapshot) find(base int64) (original, bool) {
	i, found := slices.BinarySearchFunc(s.segments, base, func(o original, base int64) int { return cmp.Compare(o.Base, base) })
	if !found {
		return original{}, false
	}
	return s.segments[i], true
}

// has reports whether one of the segments has just these batches, unless a cut has replaced them by their like.
func (s *snapshot) has(batches segment.Summary) bool {
	o, found := s.find(batches.Base)
	return found && o.Holds(batches)
}

// An unreadError is a failure to read a segment. It is final only if the log still has that segment.
type unreadError struct {
	segment original
	cause   error
}

func (e *unreadError) Error() string { return e.cause.Error() }

func (o original) unread(cause error) error { return &unreadError{o, cause} }

// explainsNothing reports whether the segment that an earlier round could not read is still in the log, and has at most grown.
func (s *snapshot) explainsNothing(e *unreadError) bool {
	// A ReadOnly log has a new logSegment once a swap has given the same batches their final name.
	if now, _ := s.find(e.segment.Base); now.seg != e.segment.seg || errors.Is(e.cause, errRetired) {
		return false
	}
	return s.has(e.segment.Summary) || s.tail().Base == e.segment.Base
}

// readyForBackup has a log that takes writes do what keeps later backups from being refused, and returns its id.
func (l *Log) readyForBackup(s *snapshot) (id uint64, err error) {
	// Under NoSync a power cut could otherwise take records from the log that its backup has. A log
	// whose sync fails needs the backup all the more.
	if l.dir.writable() != nil || l.Sync() != nil || s.mark.LogID != 0 {
		return s.mark.LogID, nil
	}
	err = l.upkeep.run(func() error {
		return l.ledger.commit(func(mark *manifest.Mark) {
			mark.LogID = cmp.Or(mark.LogID, l.ledger.logID, journal.NewID())
			id = mark.LogID
		})
	})
	return id, err
}

const (
	// maxOpenPins is how many segments besides the tail a backup pins by a descriptor.
	maxOpenPins = 32
	// maxPins is a quarter of the mappings that Linux allows a process by default.
	maxPins = 16 << 10
)

// A pin keeps a segment readable after its name has gone.
type pin struct {
	original
	path    string
	info    vfs.Info // for the file's mode and owner
	aborts  []byte   // as in the .txnindex file
	batches interface {
		io.ReaderAt
		io.Closer
	} // nil if the segment is empty
}

// pins are those of one backup.
//
// At first only the next few segments are pinned, each by a descriptor. Once the log has overtaken a
// round, all that are lacking are pinned before a byte is copied. That takes far less time than a
// compaction, so the round ends however fast the log changes. The further pins are mappings, which need no
// descriptor and no memory.
type pins struct {
	dir           *directory
	limit         int
	byBase        map[int64]*pin
	open, maxOpen int // descriptors
}

func newPins(dir *directory) pins {
	return pins{dir: dir, limit: maxOpenPins, maxOpen: maxOpenPins, byBase: map[int64]*pin{}}
}

func (ps *pins) widen() {
	if runtime.GOOS != "windows" { // where a mapping would make the writer's truncation fail
		ps.limit = maxPins
	}
}

// preferMappings is for pins that are held beside those of many other logs.
func (ps *pins) preferMappings() {
	ps.widen()
	if ps.limit == maxPins {
		ps.maxOpen = 0
	}
}

func (ps *pins) pinAhead(s *snapshot, lacking []original) error {
	for _, o := range lacking[:min(len(lacking), ps.limit)] {
		if _, err := ps.pin(s, o); err != nil {
			return err
		}
	}
	return nil
}

// pin opens a segment by its name, so it may get a later file of that name. Checking the copy shows that.
func (ps *pins) pin(s *snapshot, o original) (*pin, error) {
	p := ps.byBase[o.Base]
	if p == nil {
		p = &pin{original: o, path: ps.dir.logPath(o.Base)}
		if err := ps.acquire(s, p); err != nil {
			ps.releaseOne(p)
			return nil, o.unread(err)
		}
		ps.byBase[o.Base] = p
	}
	return p, nil
}

func (ps *pins) acquire(s *snapshot, p *pin) (err error) {
	if p.Size == 0 {
		p.info, err = ps.dir.FS.Stat(p.path)
		if errors.Is(err, fs.ErrNotExist) {
			p.info, err = ps.dir.FS.Stat(s.modelFile(ps.dir))
		}
		return err
	}
	if p.aborts, err = s.readAborts(p.seg); err != nil {
		return err
	}
	file, path, err := ps.dir.openListed(p.Summary)
	if err != nil {
		return err
	}
	p.path, p.batches = path, p.seg.overlay(file)
	ps.open++
	p.info, err = ps.dir.FS.Stat(path)
	if errors.Is(err, fs.ErrNotExist) { // a swap may just have renamed it
		p.info, err = ps.dir.FS.Stat(ps.dir.logPath(p.Base))
	}
	if err != nil || p.seg == s.view.tail {
		return err
	}
	// The size shows most replaced files at once, and not only when their turn comes.
	size, err := file.Size()
	if err == nil && size != p.Size {
		err = &CorruptError{File: path, Position: min(size, p.Size), Offset: p.Base, Err: fmt.Errorf("the file has %d bytes, but %d were stored", size, p.Size)}
	}
	if err != nil || ps.open <= ps.maxOpen {
		return err
	}
	mapping, err := file.Map()
	if err != nil {
		return err
	}
	p.batches = mappedBatches{mapping}
	ps.open--
	return file.Close()
}

// modelFile returns the file whose mode and owner a backup's side files get.
func (s *snapshot) modelFile(dir *directory) string {
	if s.marked {
		return dir.File(manifest.MarkName)
	}
	return dir.logPath(s.tail().Base)
}

// readAborts returns a segment's transaction index. Unlike the other two, it depends on
// earlier segments that may be gone, so it is copied and not derived.
func (s *snapshot) readAborts(seg *logSegment) (aborts []byte, _ error) {
	if seg.live {
		return s.view.indexes.Aborts, nil
	}
	if seg.Aborts == 0 {
		return nil, nil
	}
	h, err := s.view.cache.pin(seg)
	if err != nil {
		return nil, err
	}
	defer h.release()
	err = mapped.Guard(func() { aborts = slices.Clone(h.indexes.Aborts) })
	return aborts, err
}

func (ps *pins) releaseOne(p *pin) {
	delete(ps.byBase, p.Base)
	if _, isOpen := p.batches.(vfs.File); isOpen {
		ps.open--
	}
	if p.batches != nil {
		_ = p.batches.Close() // it was only read
	}
}

func (ps *pins) release(outdated func(segment.Summary) bool) {
	for _, p := range ps.byBase {
		if outdated(p.Summary) {
			ps.releaseOne(p)
		}
	}
}

func (ps *pins) releaseAll() { ps.release(func(segment.Summary) bool { return true }) }

// mappedBatches reads a mapping as a file, and keeps none of it resident.
type mappedBatches struct{ vfs.Mapping }

func (m mappedBatches) ReadAt(p []byte, position int64) (n int, err error) {
	defer m.DropPages()
	if fault := mapped.Guard(func() { n, err = bytes.NewReader(m.Bytes()).ReadAt(p, position) }); fault != nil {
		return 0, fault
	}
	return n, err
}
