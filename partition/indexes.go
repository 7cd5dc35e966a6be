package partition

// An index is never trusted on its own. The segment list has a checksum of each, and
// an index that is missing or does not match is rebuilt from the segment's batches
// when the segment is opened. So a wrong index costs time, and never a wrong answer.

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/kauri/kauri/index"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/store/mapped"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/timeindex"
)

// smallIndexBytes is the size up to which an index file is cheaper to read than to map.
const smallIndexBytes = 8 << 10

// errStaleIndex reports index files that their sums do not vouch for.
var errStaleIndex = errors.New("an index is missing or does not match its sum")

// RecheckIndexes has each segment's indexes checked against their sums again at its
// next use, and rebuilt if they differ. An index is otherwise checked only when its
// segment is opened, although the kernel may read the mapping from the disk again.
func (l *Log) RecheckIndexes() {
	v := l.views.load()
	for seg := range v.segmentsFrom(0) {
		if !seg.live {
			v.cache.open.evict(seg)
		}
	}
}

// openFiles opens a segment's batches and indexes. The caller holds its load lock.
func (c *segmentCache) openFiles(seg *logSegment) (*handle, error) {
	h := &handle{path: seg.path(c.dir)}
	if seg.Size == 0 && !seg.live {
		// There is nothing to read, and a reset shows its segment before the file exists.
		return h, nil
	}
	var err error
	if h.file, err = c.dir.openLog(h.path, seg.Base); err != nil {
		return nil, err
	}
	h.file = seg.overlay(h.file)
	if seg.live {
		return h, nil
	}
	err = c.loadIndexes(h, seg.Segment)
	if errors.Is(err, errStaleIndex) {
		err = c.rebuildIndexes(h, seg.Segment)
	}
	if err != nil {
		h.close()
		return nil, err
	}
	return h, nil
}

func (c *segmentCache) loadIndexes(h *handle, want manifest.Segment) (err error) {
	var files segment.Files
	if files.Index, err = c.loadIndex(h, want, segment.IndexExt); err != nil {
		return err
	}
	if files.TimeIndex, err = c.loadIndex(h, want, segment.TimeIndexExt); err != nil {
		return err
	}
	if want.Aborts > 0 {
		// An abort marker that ends no records gets no entry, so the file may rightly be
		// absent. The sum tells.
		files.TxnIndex, err = c.loadIndex(h, want, segment.TxnIndexExt)
		if err != nil && !errors.Is(err, errStaleIndex) {
			return err
		}
	}
	var vouched bool
	if mapped.Guard(func() { vouched = want.Vouches(files) }) != nil || !vouched {
		return errStaleIndex
	}
	for _, mapping := range h.mappings {
		mapping.DropPages() // the sums touched every page, and lookups need few
	}
	h.indexes = segment.Indexes{
		Offsets: index.View(want.Base, files.Index), Times: timeindex.View(want.Base, files.TimeIndex), Aborts: files.TxnIndex,
	}
	return nil
}

func (c *segmentCache) loadIndex(h *handle, want manifest.Segment, ext string) ([]byte, error) {
	file, err := c.dir.FS.Open(c.dir.Segment(want.Base, ext))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil, errStaleIndex
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Size()
	switch {
	case err != nil || size == 0:
		return nil, err
	case size > want.Size:
		return nil, errStaleIndex // an entry is smaller than a batch, so no index outgrows its segment
	case c.copyIndexes || size <= smallIndexBytes:
		h.heapBytes += int(size)
		data := make([]byte, size)
		if _, err := file.ReadAt(data, 0); err != nil {
			return nil, errStaleIndex
		}
		return data, nil
	}
	mapping, err := file.Map()
	if err != nil {
		return nil, err
	}
	h.mappings = append(h.mappings, mapping)
	return mapping.Bytes(), nil
}

func (c *segmentCache) rebuildIndexes(h *handle, want manifest.Segment) error {
	v := c.views.load()
	x, err := v.reindex(h, want)
	if err != nil {
		return err
	}
	h.indexes = x.Indexes()
	h.heapBytes = len(h.indexes.Offsets.Bytes()) + len(h.indexes.Times.Bytes()) + len(h.indexes.Aborts)
	c.indexRebuilds.Add(1)
	c.dir.logger().Warn("rebuilt a segment's indexes", "file", h.path)
	// Until a swap is carried out, the segment's usual name holds other batches.
	if c.dir.writable() == nil && h.path == c.dir.logPath(want.Base) {
		c.dir.saveIndexes(x)
	}
	return nil
}

// saveIndexes writes a segment's index files. It returns no error, because an absent
// index costs only time, and a full disk must not stop a roll or a recovery here.
func (d *directory) saveIndexes(x *segment.Indexer) {
	base, files := x.Summary().Base, x.Files()
	d.usage.noteIndexes(base, int64(len(files.Index)+len(files.TimeIndex)+len(files.TxnIndex)))
	err := d.WriteIndexes(base, files)
	if err != nil && !errors.Is(err, manifest.ErrUnsure) {
		err = errors.Join(err, d.RemoveIndexes(base))
		d.usage.forgetIndexes(base)
		d.logger().Warn("could not write a segment's indexes", "error", err)
	}
	_ = d.failIfUnsure(err) // the next change reports it
}

// reindex derives a segment's indexes from its batches, and checks that those are
// the batches that it was listed with.
func (v *view) reindex(h *handle, want manifest.Segment) (*segment.Indexer, error) {
	open, err := v.cache.dir.openTransactions(v.sealedBefore(want.Base))
	if err != nil {
		return nil, err
	}
	x := segment.NewIndexer(want.Base, open)
	return x, scanUpTo(x, v.cache.dir.source(h.file, h.path, want.Base, want.Size), want)
}

// scanUpTo scans until x holds as many bytes as want, and compares the two.
func scanUpTo(x *segment.Indexer, source segment.Source, want manifest.Segment) error {
	source.Size = want.Size
	if err := x.Scan(source); err != nil {
		return err
	}
	if !want.Holds(x.Summary()) {
		return &CorruptError{File: source.Path, Offset: want.Base, Err: fmt.Errorf(
			"the batches are not those that were stored for offsets %d to %d", want.Base, want.Next-1)}
	}
	return nil
}
