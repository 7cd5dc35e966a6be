package partition

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/zerocopy"
)

// EnqueueBatch is [Log.Enqueue] for one encoded v2 batch, as a producer sends
// it. The batch is checked in full and stored as it is, but for its base offset.
// If that is already the next offset, the log may write it without a copy.
func (l *Log) EnqueueBatch(batch record.Batch) (first int64, err error) {
	if err := l.checkBatch(batch); err != nil {
		return -1, err
	}
	if batch.Magic() < 2 {
		return -1, fmt.Errorf("a batch of format v%d cannot be given new offsets", batch.Magic())
	}
	if l.needsKeys.Load() && !batch.Control() && !l.opts.NoRecordCheck {
		for r, err := range batch.Records(l.opts.MaxBatchBytes) {
			if err != nil {
				return -1, err
			}
			if r.Key == nil {
				return -1, errKeyless
			}
		}
	}
	return l.enqueueEncoded(batch, anyEnd)
}

// EnqueueCopy is [Log.EnqueueBatch] for a batch from another log, which keeps
// its offsets. They may leave a gap, as a compacted log's do. Offsets that the
// log has already used are [ErrConflict].
func (l *Log) EnqueueCopy(batch record.Batch) error {
	if err := l.checkBatch(batch); err != nil {
		return err
	}
	first, err := firstOffset(batch, l.opts.MaxBatchBytes)
	if err != nil {
		return err
	}
	if first < 0 || batch.LastOffset() < first {
		return fmt.Errorf("%w: the batch has offsets %d to %d", ErrOutOfRange, first, batch.LastOffset())
	}
	_, err = l.enqueueEncoded(batch, first)
	return err
}

// firstOffset looks inside a compressed v0 or v1 entry, whose header has only
// the last.
func firstOffset(batch record.Batch, limit int) (int64, error) {
	if batch.Magic() < 2 {
		for r, err := range batch.Records(limit) {
			return r.Offset, err
		}
	}
	return batch.BaseOffset(), nil
}

func (l *Log) checkBatch(batch record.Batch) error {
	if err := l.writable(); err != nil {
		return err
	}
	if len(batch) > l.opts.MaxBatchBytes {
		return l.tooLarge(int64(len(batch)))
	}
	if l.opts.NoRecordCheck {
		size, err := record.SizeOf(batch)
		if err == nil && size != len(batch) {
			err = fmt.Errorf("%w: the batch claims %d bytes, and has %d", ErrCorrupt, size, len(batch))
		}
		return err
	}
	return batch.Validate(l.opts.MaxBatchBytes)
}

func (l *Log) enqueueEncoded(batch record.Batch, keepFirst int64) (int64, error) {
	a := arrival{end: anyEnd, first: keepFirst, bytes: int64(len(batch)), newest: batch.MaxTimestamp()}
	if a.span = batch.LastOffset() - batch.BaseOffset() + 1; keepFirst != anyEnd {
		a.span = batch.LastOffset() - keepFirst + 1
	}
	if a.span <= 0 || a.span-1 > segment.MaxSpan {
		return -1, fmt.Errorf("%w: the batch spans %d offsets", ErrOutOfRange, a.span)
	}

	q := &l.queue
	q.mu.Lock()
	first, err := l.admit(&a)
	if err == nil {
		if err = q.closeBatch(); err != nil {
			err = l.fail(err)
		}
	}
	if err != nil {
		q.mu.Unlock()
		return -1, err
	}
	if !q.flushing && first == q.next && batch.BaseOffset() == first && (l.opts.NoSync || len(batch) >= directBytes) {
		q.size, q.next = q.size+a.bytes, first+a.span
		l.writeAndUnlock(batch)
		return first, nil
	}
	data := q.pending.buffer()
	*data = append(*data, batch...)
	stored := record.Batch((*data)[len(*data)-len(batch):])
	if keepFirst == anyEnd {
		stored.SetBaseOffset(first)
	}
	q.pending.gap = q.pending.gap || stored.BaseOffset() != q.next
	q.size += a.bytes
	q.next = first + a.span
	q.pending.end = q.next
	l.flushLaterAndUnlock()
	return first, nil
}

// ReadBatches returns whole batches as they are stored, from the first that
// ends at or after the offset from. That one may start below it. They come from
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
	discard := func() {
		if found != nil {
			_ = found.Close() // it only lets go of the pin
		}
	}
	err = l.read(func(v view) (err error) {
		discard()
		found, next, err = l.locate(&v, from, until, maxBytes)
		return err
	})
	if err != nil {
		discard()
		return nil, -1, err
	}
	return found, next, nil
}

func (l *Log) locate(v *view, from, until, maxBytes int64) (*zerocopy.Range, int64, error) {
	if from == Oldest {
		from = v.start
	}
	if from < v.start || from > v.summary.Next {
		return nil, -1, outOfRange(from, v.start, v.summary.Next)
	}
	for p := range v.parts(from) {
		summary, end := v.extent(p)
		if from >= until {
			break
		}
		if from >= summary.Next || summary.Size == 0 {
			continue
		}
		batches, err := l.openPass(v, p)
		if err != nil {
			return nil, -1, err
		}
		position, err := batches.span(summary, from, until, maxBytes)
		if batches.Position() == position {
			batches.close()
			if err != nil {
				return nil, -1, err
			}
			break
		}
		// Damage after the first batch is left for the read that starts there.
		batches.Release()
		pin := &rangePin{log: l, handle: batches.handle, cut: v.cut, until: min(end, batches.NextOffset())}
		return zerocopy.NewRange(batches.handle.file, position, batches.Position()-position, pin), pin.until, nil
	}
	return zerocopy.NewRange(nil, 0, 0, nil), from, nil
}

// span steps over the batches of a range, and returns where they start.
func (p *pass) span(summary *segment.Summary, from, until, maxBytes int64) (position int64, err error) {
	stop := summary.Size
	var stopErr error // the batches in front of it can still be read
	if until < summary.Next {
		stopErr = p.SeekOffset(until)
		stop = p.Position()
	}
	err = p.SeekOffset(from)
	if position = p.Position(); err != nil || position >= stop {
		return position, cmp.Or(err, stopErr)
	}
	return position, p.SkipBytes(min(maxBytes, stop-position))
}

type rangePin struct {
	log    *Log
	handle *handle
	cut    *cut
	until  int64 // the offset after the range
}

func (p *rangePin) Release() { p.log.handles.release(p.handle) }

func (p *rangePin) Check() error {
	if p.log.opts.ReadOnly {
		if err := p.log.refresh(); err != nil && !errors.Is(err, ErrClosed) {
			return err
		}
	}
	if from, _ := p.cut.since(); from < p.until {
		return ErrTruncated
	}
	return nil
}
