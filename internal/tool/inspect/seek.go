package inspect

import (
	"errors"
	"io"
	"math"
	"os"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// enter opens a segment at or before the first batch within the bounds. It starts from the
// bookmark if that is in this file. Otherwise it seeks by an exact index if the mark or the
// list covers the segment, and by Kafka's unchecked index if not.
func (r *Reader) enter(p *segmentFile) (err error) {
	if r.current, err = r.log.openSegment(p); err != nil {
		return err
	}
	b := r.current
	r.confirmed = false
	if os.SameFile(p.info, r.resume.file) && r.resume.next > p.base && r.resume.position <= p.size {
		b.moveTo(r.resume.position, r.resume.next)
		return nil
	}
	if p.stored.Size == 0 {
		r.followHint()
		return nil
	}
	indexes, err := r.confirm()
	if err != nil || !b.exact {
		return err
	}
	target := r.bounds.From
	if r.bounds.Since > 0 {
		target = max(target, indexes.TimeFloor(r.bounds.Since))
	}
	if err := b.reader.SeekOffset(target); err != nil {
		if _, damaged := asFault(err); !damaged {
			return plain(err)
		}
		// Start at the index entry before the damage, so that Next meets and reports it.
		b.moveTo(0, p.base)
		if n := indexes.Offsets.Search(target - 1); n > 1 {
			b.moveTo(indexes.Offsets.At(n-1).Position, indexes.Offsets.At(n-2).Offset+1)
		}
		b.useIndex(indexes.Offsets)
	}
	return nil
}

// confirm gives the current segment an index by which every offset can be checked: the one
// on disk if its checksum holds, or else a new one, at the cost of reading the segment. If
// the segment is damaged it gets no index, and r.unconfirmed says why.
func (r *Reader) confirm() (indexes segment.Indexes, err error) {
	b := r.current
	r.confirmed = true
	indexes, ok := r.log.vouchedIndexes(b.segmentFile)
	if !ok {
		indexes, err = b.rebuildIndexes()
	}
	fault, damaged := asFault(err)
	switch {
	case err == nil:
		b.useIndex(indexes.Offsets)
	case !damaged:
		return indexes, plain(err)
	case fault != r.lastUnconfirmed && r.log.changed(b.segmentFile):
		r.lastUnconfirmed = fault
		return indexes, errMoved
	default:
		r.unconfirmed = &fault
	}
	return indexes, nil
}

// rebuildIndexes indexes the stored bytes, and checks them against the stored summary.
func (b *segmentReader) rebuildIndexes() (segment.Indexes, error) {
	x := segment.NewIndexer(b.base, nil)
	err := x.Scan(segment.Source{File: b.file, Path: b.path, Base: b.base, Size: min(b.size, b.stored.Size)})
	if err == nil && !b.stored.Holds(x.Summary()) {
		err = b.notStored()
	}
	return x.Indexes(), err
}

// followHint seeks by an offset index that no checksum covers. It believes an entry only if
// that leads to a sound batch which ends before the bounds. No such check can prove a time
// index entry right, so the time index is not used.
func (r *Reader) followHint() {
	b := r.current
	if r.bounds.From <= b.base || b.beyond == manifest.Unsynced {
		return
	}
	hints, err := r.log.indexOf(b.segmentFile, segment.IndexExt)
	if err != nil || hints == nil {
		return
	}
	n := hints.Offsets.Search(r.bounds.From - 1)
	if n == 0 {
		return
	}
	entry := hints.Offsets.At(n - 1)
	b.moveTo(entry.Position, b.base)
	if batch, err := b.reader.Next(); err == nil && batch.LastOffset() <= entry.Offset {
		b.moveTo(entry.Position, b.base)
	} else {
		b.moveTo(0, b.base)
	}
}

// End returns the offset after the last sound batch, and reads little to find it.
func (l *Log) End() (int64, error) {
	r := l.NewReader(From(math.MaxInt64 - 1))
	defer r.Close()
	if n := len(l.segments); n > 0 {
		r.bounds.From = l.segments[n-1].until - 1
	}
	for {
		_, err := r.Next()
		if errors.Is(err, io.EOF) {
			return r.end, nil
		}
		if _, damaged := asFault(err); err != nil && !damaged {
			return 0, err
		}
	}
}
