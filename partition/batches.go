package partition

import (
	"cmp"
	"errors"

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
	err = l.read(func(v view) (err error) {
		discard(found)
		found, next, err = v.locate(from, until, maxBytes)
		return err
	})
	if err != nil {
		discard(found)
		return nil, -1, err
	}
	return found, next, nil
}

// discard closes a range, if there is one, that will not be handed to the caller.
func discard(r *zerocopy.Range) {
	if r != nil {
		_ = r.Close() // it only lets go of the pin
	}
}

// locate is ReadBatches within one view. It reads only the batches' headers.
func (v *view) locate(from, until, maxBytes int64) (*zerocopy.Range, int64, error) {
	if from == Oldest {
		from = v.start
	}
	if from < v.start || from > v.summary.Next {
		return nil, -1, outOfRange(from, v.start, v.summary.Next)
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
			return nil, -1, err
		}
		position, err := batches.skipRange(summary, from, until, maxBytes)
		if batches.Position() == position {
			batches.close()
			if err != nil {
				return nil, -1, err
			}
			break
		}
		// Damage after the first batch is left for the read that starts there.
		batches.Release()
		pin := &rangePin{cache: v.cache, handle: batches.handle, cut: v.cut, until: min(end, batches.NextOffset())}
		return zerocopy.NewRange(batches.handle.file, position, batches.Position()-position, pin), pin.until, nil
	}
	return zerocopy.NewRange(nil, 0, 0, nil), from, nil
}

// skipRange steps over the batches of a range, and returns where they start.
func (r *segmentReader) skipRange(summary *segment.Summary, from, until, maxBytes int64) (position int64, err error) {
	stop := summary.Size
	var stopErr error // damage at until leaves the batches in front of it readable
	if until < summary.Next {
		stopErr = r.SeekOffset(until)
		stop = r.Position()
	}
	err = r.SeekOffset(from)
	position = r.Position()
	if err != nil || position >= stop {
		return position, cmp.Or(err, stopErr)
	}
	return position, r.SkipBytes(min(maxBytes, stop-position))
}

// A rangePin keeps a range's file open, and tells whether a cut has reached its bytes.
type rangePin struct {
	cache  *segmentCache
	handle *handle
	cut    *cut
	until  int64 // the offset after the range
}

func (p *rangePin) Release() { p.cache.release(p.handle) }

func (p *rangePin) Check() error {
	if err := p.cache.views.watcher.refresh(); err != nil && !errors.Is(err, ErrClosed) {
		return err
	}
	if from, _ := p.cut.since(); from < p.until {
		return ErrTruncated
	}
	return nil
}
