package partition

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"runtime/debug"

	"github.com/kauri/kauri/index"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/timeindex"
	"github.com/kauri/kauri/vfs"
)

// errStaleIndex reports index files that their sums do not vouch for.
var errStaleIndex = errors.New("an index is missing or does not match its sum")

// openPart opens a part's files. The caller holds its load lock.
func (l *Log) openPart(p *part) (*handle, error) {
	h := &handle{path: l.pathOf(p)}
	if p.Size == 0 && !p.live {
		// There is nothing to read, and a reset shows its segment before the file exists.
		return h, nil
	}
	var err error
	if h.file, err = l.openLog(h.path, p.Base); err != nil {
		return nil, err
	}
	if p.kept != nil {
		h.file = overlaid{h.file, p.Size - int64(len(p.kept)), p.kept}
	}
	if p.live {
		return h, nil
	}
	if err = l.loadIndexes(h, p.Segment); errors.Is(err, errStaleIndex) {
		err = l.rebuildIndexes(h, p.Segment)
	}
	if err != nil {
		h.close()
		return nil, err
	}
	return h, nil
}

// openLog opens a .log file that must be there.
func (l *Log) openLog(path string, base int64) (vfs.File, error) {
	file, err := l.dir.FS.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, &CorruptError{File: path, Offset: base, Err: errors.New("the segment is missing")}
	}
	return file, err
}

func (l *Log) loadIndexes(h *handle, want manifest.Segment) (err error) {
	var files segment.Files
	if files.Index, err = l.loadIndex(h, want, segment.IndexExt); err != nil {
		return err
	}
	if files.TimeIndex, err = l.loadIndex(h, want, segment.TimeIndexExt); err != nil {
		return err
	}
	if want.Aborts > 0 {
		// An abort of nothing has no entry, so only the sum says if the file is needed.
		if files.TxnIndex, err = l.loadIndex(h, want, segment.TxnIndexExt); err != nil && !errors.Is(err, errStaleIndex) {
			return err
		}
	}
	if !vouchesUnlessFault(want, files) {
		return errStaleIndex
	}
	h.indexes = segment.Indexes{
		Offsets: index.View(want.Base, files.Index), Times: timeindex.View(want.Base, files.TimeIndex), Aborts: files.TxnIndex,
	}
	return nil
}

func (l *Log) loadIndex(h *handle, want manifest.Segment, ext string) ([]byte, error) {
	file, err := l.dir.FS.Open(l.dir.Segment(want.Base, ext))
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
		return nil, errStaleIndex // an entry is smaller than any batch
	case l.opts.ReadOnly:
		// Another program may cut the file, and a mapping would then fault.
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

// vouchesUnlessFault is the first to touch a mapping, so it is where a bad
// sector shows, as a fault.
func vouchesUnlessFault(want manifest.Segment, files segment.Files) (vouches bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }()
	return want.Vouches(files)
}

func (l *Log) rebuildIndexes(h *handle, want manifest.Segment) error {
	v := l.views.load()
	x, err := l.scanListed(h.file, h.path, want, v.sealedBefore(want.Base))
	if err != nil {
		return err
	}
	h.indexes = x.Indexes()
	l.counters.indexRebuilds.Add(1)
	l.logger.Warn("rebuilt a segment's indexes", "file", h.path)
	// Until a swap is carried out, the segment's usual name holds other batches.
	if !l.opts.ReadOnly && l.failed() == nil && h.path == l.dir.Segment(want.Base, segment.LogExt) {
		l.writeIndexes(x)
	}
	return nil
}

// sealedBefore returns the segments below base, oldest first.
func (v *view) sealedBefore(base int64) []manifest.Segment {
	var earlier []manifest.Segment
	v.sealed.AscendLessThan(placed{base: base}, func(p placed) bool {
		earlier = append(earlier, p.Segment)
		return true
	})
	return earlier
}

// writeIndexes may fail, as on a full disk: an absent index costs only time.
func (l *Log) writeIndexes(x *segment.Indexer) {
	base := x.Summary().Base
	err := l.dir.WriteIndexes(base, x.Files())
	if err != nil && !errors.Is(err, manifest.ErrUnsure) {
		err = errors.Join(err, l.dir.RemoveIndexes(base))
		l.logger.Warn("could not write a segment's indexes", "error", err)
	}
	_ = l.failIfUnsure(err) // the next change reports it
}

// scanListed indexes a segment that follows earlier, and checks that it holds
// the batches it was listed with.
func (l *Log) scanListed(file vfs.File, path string, want manifest.Segment, earlier []manifest.Segment) (*segment.Indexer, error) {
	open, err := l.openAfter(earlier)
	if err != nil {
		return nil, err
	}
	x := segment.NewIndexer(want.Base, open)
	return x, scanUpTo(x, l.source(file, path, &want.Summary), want.Summary)
}

// scanUpTo scans until x holds as many bytes as want, and compares the two.
func scanUpTo(x *segment.Indexer, source segment.Source, want segment.Summary) error {
	source.Size = want.Size
	if err := x.Scan(source); err != nil {
		return err
	}
	if !x.Summary().SameBatches(want) {
		return &CorruptError{File: source.Path, Offset: want.Base, Err: fmt.Errorf(
			"the batches are not those that were stored for offsets %d to %d", want.Base, want.Next-1)}
	}
	return nil
}

// openAfter returns the transactions that a run of segments leaves open.
func (l *Log) openAfter(segments []manifest.Segment) (segment.Transactions, error) {
	open := segment.Transactions{}
	if len(segments) == 0 || segments[len(segments)-1].OpenSince < 0 {
		return open, nil
	}
	since := segments[len(segments)-1].OpenSince
	for _, s := range segments {
		if s.Next > since {
			if err := l.replayTransactions(s.Summary, open, func(segment.Aborted) {}); err != nil {
				return nil, err
			}
		}
	}
	return open, nil
}

// openListed opens a segment's batches. Between the commit of a swap and its
// rename they are in compaction's output, and the usual name holds the old ones.
func (l *Log) openListed(s segment.Summary) (vfs.File, string, error) {
	path := l.dir.Segment(s.Base, manifest.CleanedExt)
	info, err := l.dir.FS.Stat(path)
	if err == nil && info.Size == s.Size {
		var slots manifest.Slots
		if slots, err = l.dir.ReadMark(); slots.Mark.Intent == manifest.Swap && slots.Mark.Target == s.Base {
			var file vfs.File
			if file, err = l.dir.FS.Open(path); err == nil {
				return file, path, nil
			}
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, path, err
	}
	path = l.dir.Segment(s.Base, segment.LogExt)
	file, err := l.openLog(path, s.Base)
	return file, path, err
}

// replayTransactions runs a segment's batches through open.
func (l *Log) replayTransactions(s segment.Summary, open segment.Transactions, onAbort func(segment.Aborted)) error {
	file, path, err := l.openListed(s)
	if err != nil {
		return err
	}
	defer file.Close()
	r := segment.NewReader(l.source(file, path, &s))
	defer r.Release()
	for {
		batch, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if aborted, ok := open.Add(batch); ok {
			onAbort(aborted)
		}
	}
}
