package partition

import (
	"errors"
	"io/fs"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/store/mapped"
	"github.com/kauri/kauri/internal/store/txnindex"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// Aborted returns the aborted transactions that may have records from the offset
// from up to until, in the order of their markers. A transaction that is still open
// is not among them, so until should not pass the last stable offset.
//
// Compaction forgets a transaction along with its records, while a range from
// [Log.ReadBatches] keeps the records. So in a compacted log call Aborted first, or get
// both at once with [Checks.Aborted].
func (l *Log) Aborted(from, until int64) (found []segment.Aborted, err error) {
	err = l.read(func(v view) (err error) {
		found, err = v.aborted(from, until)
		return err
	})
	if err != nil {
		return nil, err
	}
	return found, nil
}

func (v *view) aborted(from, until int64) (found []segment.Aborted, err error) {
	for seg := range v.segmentsFrom(from) {
		summary, _ := v.extent(seg)
		if summary.Aborts > 0 {
			if complete, err := v.collectAborted(seg, from, until, &found); complete || err != nil {
				return found, err
			}
		}
		if summary.Next >= until && (summary.OpenSince < 0 || summary.OpenSince >= until) {
			break
		}
	}
	return found, nil
}

// collectAborted adds what a segment's transaction index has to found. It reports
// whether every transaction that began below until is known to have ended.
func (v *view) collectAborted(seg *logSegment, from, until int64, found *[]segment.Aborted) (complete bool, err error) {
	batches, err := v.open(seg)
	if err != nil {
		return false, err
	}
	defer batches.close()
	err = mapped.Guard(func() {
		for aborted := range txnindex.From(batches.indexes.Aborts, from) {
			if aborted.FirstOffset < until {
				*found = append(*found, segment.Aborted(aborted))
			}
			if aborted.LastStableOffset >= until {
				complete = true
				return
			}
		}
	})
	return complete, err
}

// An abortFilter tells which of a run of transactional batches below until were aborted. It
// reads the transaction indexes only when it is first asked, and from that batch on.
type abortFilter struct {
	log     *Log
	until   int64
	loaded  bool
	aborted txnindex.Set
}

func (a *abortFilter) isAborted(batch record.Batch) (bool, error) {
	if !a.loaded {
		all, err := a.log.Aborted(batch.BaseOffset(), a.until)
		if err != nil {
			return false, err
		}
		for _, aborted := range all {
			a.aborted.Add(aborted.ProducerID, aborted.FirstOffset, aborted.LastOffset)
		}
		a.loaded = true
	}
	return a.aborted.Contains(batch.Producer().ID, batch.BaseOffset()), nil
}

// openTransactions returns the transactions that are open after a run of sealed
// segments. It reads only the segments since the oldest of those began.
func (d *directory) openTransactions(segments []manifest.Segment) (segment.Transactions, error) {
	open := segment.Transactions{}
	if len(segments) == 0 || segments[len(segments)-1].OpenSince < 0 {
		return open, nil
	}
	since := segments[len(segments)-1].OpenSince
	for _, s := range segments {
		if s.Next > since {
			x := segment.NewIndexer(s.Base, open)
			if err := d.scanListed(x, s.Summary); err != nil {
				return nil, err
			}
			open = x.Open()
		}
	}
	return open, nil
}

// scanListed adds a sealed segment's batches to x.
func (d *directory) scanListed(x *segment.Indexer, s segment.Summary) error {
	file, path, err := d.openListed(s)
	if err != nil {
		return err
	}
	defer file.Close()
	return x.Scan(d.source(file, path, s.Base, s.Size))
}

// openListed opens a segment's batches. Between the commit of a swap and its
// rename they are in compaction's output, and the usual name holds the old ones.
func (d *directory) openListed(s segment.Summary) (vfs.File, string, error) {
	path := d.Segment(s.Base, manifest.CleanedExt)
	info, err := d.FS.Stat(path)
	if err == nil && info.Size == s.Size {
		var slots manifest.Slots
		slots, err = d.ReadMark()
		if slots.Mark.Stages(s.Base) {
			var file vfs.File
			if file, err = d.FS.Open(path); err == nil {
				return file, path, nil
			}
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, path, err
	}
	path = d.logPath(s.Base)
	file, err := d.openLog(path, s.Base)
	return file, path, err
}
