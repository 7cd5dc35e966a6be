package inspect

import (
	"errors"
	"io"
	"math"
	"os"

	"github.com/kauri/kauri/segment"
)

// enter opens a segment at or before the first batch within the bounds.
func (r *Reader) enter(p *part) (err error) {
	if r.current, err = r.log.openBatches(p); err != nil {
		return err
	}
	b := r.current
	r.trusted = false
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
		// Reading from the entry before meets the damage in good order.
		b.moveTo(0, p.base)
		if n := indexes.Offsets.Search(target - 1); n > 1 {
			b.moveTo(indexes.Offsets.At(n-1).Position, indexes.Offsets.At(n-2).Offset+1)
		}
		b.useIndex(indexes.Offsets)
	}
	return nil
}

// confirm gives the current segment an index that settles its offsets: the one
// on disk if its sum holds, or else a new one, at the cost of reading it all.
func (r *Reader) confirm() (segment.Indexes, error) {
	b := r.current
	r.trusted = true
	indexes, ok := r.log.vouchedIndexes(b.part)
	if !ok {
		source := b.source
		source.File, source.Size = b.file, min(b.size, b.stored.Size)
		x := segment.NewIndexer(b.base, nil)
		err := x.Scan(source)
		if err == nil && !x.Summary().SameBatches(b.stored.Summary) {
			err = b.notStored()
		}
		if fault, damaged := asFault(err); damaged {
			if fault != r.unconfirmed && r.log.changed(b.part) {
				r.unconfirmed = fault
				return indexes, errMoved
			}
			r.doubt = &fault
			return indexes, nil
		} else if err != nil {
			return indexes, plain(err)
		}
		indexes = x.Indexes()
	}
	b.useIndex(indexes.Offsets)
	return indexes, nil
}

// followHint seeks by an index that nothing vouches for. An entry counts only
// if it leads to a sound batch that ends before the bounds. No such check can
// prove a time index right, so that one is not used.
func (r *Reader) followHint() {
	b := r.current
	if r.bounds.From <= b.base || b.beyond == unsynced {
		return
	}
	hints, err := r.log.indexOf(b.part, segment.IndexExt)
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
	r := l.NewReader(Bounds{From: math.MaxInt64 - 1, To: math.MaxInt64, Since: math.MinInt64})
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
