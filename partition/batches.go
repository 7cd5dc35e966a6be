package partition

import (
	"cmp"
	"errors"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/zerocopy"
)

// ReadBatches returns whole batches as they are stored, from the first that
// ends at or after the offset from. That batch may start below from. They come from
// one segment and fit in maxBytes, except that the first comes whatever its
// size. None ends at or after the offset until, so the range may be empty. next
// is the offset to go on from. After an empty range it is still from, also in a
// gap at the log's end, so stop there and do not wait for next to reach until.
//
// No record is decoded and no CRC is checked: that is left to the receiver. The
// range outlives retention and Close, and must be closed. It fails with
// [ErrTruncated] once [Log.TruncateFrom] has cut into it.
//
// Between two calls, compaction may drop a record for a newer one at or after
// until. To see every key, read on until next reaches the log's end.
func (l *Log) ReadBatches(from, until, maxBytes int64) (found *zerocopy.Range, next int64, err error) {
	var span Span
	err = l.read(func(v view) (err error) {
		discard(found)
		found, span, err = v.locate(from, until, maxBytes)
		return err
	})
	if err != nil {
		discard(found)
		return nil, -1, err
	}
	return found, span.Next, nil
}

// discard closes a range, if there is one, that will not be handed to the caller.
func discard(r *zerocopy.Range) {
	if r != nil {
		_ = r.Close() // it only lets go of the pin
	}
}

// locate is ReadBatches within one view. It reads only the batches' headers.
func (v *view) locate(from, until, maxBytes int64) (*zerocopy.Range, Span, error) {
	if from == Oldest {
		from = v.start
	}
	if from < v.start || from > v.summary.Next {
		return nil, Span{}, outOfRange(from, v.start, v.summary.Next)
	}
	for seg := range v.segmentsFrom(from) {
		summary, end := v.extent(seg)
		if from >= until {
			break
		}
		if from >= summary.Next || summary.Size == 0 {
			continue
		}
		batches, err := v.open(seg)
		if err != nil {
			return nil, Span{}, err
		}
		position, first, err := batches.skipRange(summary, from, until, maxBytes)
		if batches.Position() == position {
			batches.close()
			if err != nil {
				return nil, Span{}, err
			}
			break
		}
		// Damage after the first batch is left for the read that starts there.
		batches.Release()
		span := Span{First: first, Next: min(end, batches.NextOffset()), Bytes: batches.Position() - position, Generation: v.version}
		pin := &rangePin{cache: v.cache, handle: batches.handle, cut: v.cut, until: span.Next}
		return zerocopy.NewRange(batches.handle.file, position, span.Bytes, pin), span, nil
	}
	return zerocopy.NewRange(nil, 0, 0, nil), Span{First: from, Next: from, Generation: v.version}, nil
}

// skipRange steps over the batches of a range, and returns the position and the base
// offset of the first.
func (r *segmentReader) skipRange(summary *segment.Summary, from, until, maxBytes int64) (position, first int64, err error) {
	stop := summary.Size
	var stopErr error // damage at until leaves the batches in front of it readable
	if until < summary.Next {
		stopErr = r.SeekOffset(until)
		stop = r.Position()
	}
	err = r.SeekOffset(from)
	position = r.Position()
	if err != nil || position >= stop {
		return position, 0, cmp.Or(err, stopErr)
	}
	// The first batch may start well below from, even in an earlier segment if damage
	// has made an old batch claim newer offsets. Only its own header tells where it starts.
	header, err := r.Peek()
	if err != nil {
		return position, 0, err
	}
	first = header.BaseOffset()
	return position, first, r.SkipBytes(min(maxBytes, stop-position))
}

// A rangePin keeps a range's file open, and tells whether a cut has reached its bytes.
type rangePin struct {
	cache  *segmentCache
	handle *handle
	cut    *cut
	until  int64 // the offset after the range
}

func (p *rangePin) Release() { p.handle.release() }

func (p *rangePin) Check() error {
	if err := p.cache.views.watcher.refresh(); err != nil && !errors.Is(err, ErrClosed) {
		return err
	}
	if from, _ := p.cut.since(); from < p.until {
		return &TruncatedError{Offset: p.until, End: from}
	}
	return nil
}

// A Span describes the batches that [Log.ReadCheckedBatches] found.
type Span struct {
	First int64 // the base offset of the first batch
	Next  int64 // the offset to go on from
	Bytes int64
	// Generation changes whenever the log does, other than by appends to a segment.
	// Within one generation of an open log, an offset stays in the same bytes of one file.
	Generation uint64
}

// Checks adjust [Log.ReadCheckedBatches]. With the zero Checks it checks every batch.
type Checks struct {
	// Skip, if set, is asked about the batches that were found. If it returns true
	// they are not read, as with [Log.ReadBatches].
	Skip func(Span) bool
	// Header, if set, sees the header of each batch that is otherwise sound. Its error
	// is reported as damage in that batch.
	Header func(header record.Batch) error
	// Aborted, if set, receives what [Log.Aborted] says of the batches that are
	// returned, as of the same moment.
	Aborted *[]segment.Aborted
}

// ReadCheckedBatches is [Log.ReadBatches], but first reads the range and checks each
// batch's CRC, length, magic and offsets. That takes 256 KiB of memory whatever the
// batches' size, and leaves them in the page cache for sendfile.
//
// The range ends in front of the first damaged batch. The read that starts at that
// batch fails with a [*CorruptError].
func (l *Log) ReadCheckedBatches(from, until, maxBytes int64, checks Checks) (found *zerocopy.Range, span Span, err error) {
	find := func(v *view) (err error) {
		discard(found)
		found, span, err = v.locate(from, until, maxBytes)
		if err != nil || span.Bytes == 0 || checks.Skip != nil && checks.Skip(span) {
			return err
		}
		soundBytes, err := v.checkSpan(from, span, checks.Header)
		if err == nil || soundBytes == 0 {
			return err
		}
		discard(found)
		found, span, err = v.locate(from, until, soundBytes)
		return err
	}
	err = l.read(func(v view) error {
		err := find(&v)
		if err == nil && checks.Aborted != nil {
			*checks.Aborted, err = v.aborted(from, span.Next)
		}
		return err
	})
	if err != nil {
		discard(found)
		return nil, Span{}, err
	}
	return found, span, nil
}

// checkSpan returns how many of a span's bytes are sound, and what is wrong after those.
func (v *view) checkSpan(from int64, span Span, checkHeader func(record.Batch) error) (soundBytes int64, err error) {
	seg := v.segmentAt(span.First)
	batches, err := v.open(seg)
	if err != nil {
		return 0, err
	}
	defer batches.close()
	if err := batches.SeekOffset(from); err != nil {
		return 0, err
	}
	start := batches.Position()
	err = batches.CheckBytes(span.Bytes, checkHeader)
	end := batches.Position()

	// A reader of old batches will most likely ask for as many again, and the disk can
	// fetch the next range while this one is sent. The kernel's own readahead misses
	// that, because finding a range's end reads the file out of order.
	const nextHeaderBytes = 8 << 10
	if stored, _ := v.extent(seg); err == nil && end < stored.Size {
		prefetch(batches.handle.file, end, min(span.Bytes+nextHeaderBytes, stored.Size-end))
	}
	return end - start, err
}
