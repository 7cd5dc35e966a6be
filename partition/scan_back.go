package partition

import (
	"errors"
	"io"
	"iter"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// ScanBack is [Log.Scan] in reverse: it yields the records before the offset until, newest
// first, down to the log's start. An until past the log's end, such as [Newest], is where the
// log ends when the loop starts. Its memory depends on the largest batch, and not on the log.
//
// The first record that it yields of a key is that key's newest before until. If it began at
// the log's end and ends without an error, it has seen every key that had a value throughout.
// With a lower until, compaction may have left a key only its records at or after until.
//
// On failure it yields one record with offset -1 beside the error, and stops:
//
//   - [ErrTruncated], if the log's end moves back below where the scan began.
//   - [ErrOutOfRange], once it has yielded all that is left, if the log's start has moved
//     past records that it had yet to read. An until below the start is that error too.
//   - [ErrCompacted], if records that it had yet to read may have been dropped for newer ones
//     at or after until. Compaction waits for a scan, so this takes a ReadOnly log, or
//     compaction that is turned on meanwhile. Scan again.
func (l *Log) ScanBack(until int64) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		s := backScan{log: l, yield: yield, until: until, floating: true}
		if err := s.run(); err != nil && !errors.Is(err, errStopped) {
			yield(noRecord, err)
		}
	}
}

// A backScan is one run of ScanBack. Like a [scan], it keeps only its place from one view to
// the next, and checks before each record that its view is current.
type backScan struct {
	log   *Log
	yield func(record.Record, error) bool
	until int64 // as the caller gave it

	first    view  // in which the scan began
	top      int64 // where it began: until, or the end of first
	place    int64 // the lowest offset passed
	floating bool  // nothing is passed yet, so the scan may begin again in a newer view
	cut      *cut  // the latest that the scan has been checked against
	held     bool  // the scan holds compaction back

	records reverser
}

func (s *backScan) run() error {
	l := s.log
	if err := l.views.watcher.refresh(); err != nil {
		return err
	}
	if holds := &l.cleaner.holds; holds.needed.Load() {
		// A tombstone comes before its key's values here, so none need be kept for later.
		defer holds.release(holds.add(&l.views, noOffset, s.topIn))
		s.held = true
	}
	for {
		v, err := l.readable()
		if err != nil {
			return err
		}
		if done, err := s.checkPlace(&v); done || err != nil {
			return err
		}
		err = s.readSegment(&v)
		if err != nil && (errors.Is(err, errStopped) || !l.overtaken(&v, err)) {
			return err
		}
	}
}

func (s *backScan) topIn(v *view) int64 { return min(s.until, v.summary.Next) }

// checkPlace reports whether all has been read, and fails if a truncation at either end has reached the scan.
func (s *backScan) checkPlace(v *view) (done bool, err error) {
	if s.floating {
		if s.until < v.start {
			return false, outOfRange(s.until, v.start, v.summary.Next)
		}
		s.first, s.cut = *v, v.cut
		s.top = s.topIn(v)
		s.place = s.top
	}
	from, latest := s.cut.since()
	s.cut = latest
	switch {
	case from < s.top:
		return false, &TruncatedError{Offset: s.top, End: from}
	case s.place <= s.first.start:
		return true, nil
	case s.place <= v.start:
		return false, outOfRange(s.place-1, v.start, v.summary.Next)
	}
	return false, nil
}

// readSegment yields from the segment before the place. It returns nil at the
// segment's start or the log's, and early if the view is out of date.
func (s *backScan) readSegment(v *view) error {
	seg := v.segmentAt(s.place - 1)
	batches, err := v.open(seg)
	if err != nil {
		return err
	}
	defer batches.close()
	summary, _ := v.extent(seg)
	if err := batches.seekAfter(s.place-1, summary); err != nil {
		return err
	}
	batches.GiveAway()
	gapsHideKeys := s.mayHaveLostKeys(v, seg)
	for floor := max(seg.Base, v.start); s.place > floor; {
		batch, err := batches.Previous()
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if !s.log.stillCurrent(v, &batches) {
			return nil
		}
		if gapsHideKeys && (batch == nil || batch.LastOffset() < s.place-1 || hasGaps(batch)) {
			return ErrCompacted
		}
		if batch == nil { // a gap at the segment's start
			s.pass(floor)
			return nil
		}
		if done, err := s.yieldBatch(v, &batches, batch); !done {
			return err
		}
	}
	return nil
}

// seekAfter moves past the last batch that may hold offset or an earlier one.
func (r *segmentReader) seekAfter(offset int64, summary *segment.Summary) error {
	if offset >= summary.Next-1 {
		r.MoveTo(summary.Size, summary.Next)
		return nil
	}
	if err := r.SeekOffset(offset); err != nil {
		return err
	}
	// Even a batch that claims only later offsets counts, since an old wrapper states just its last.
	if _, err := r.Skip(); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// mayHaveLostKeys reports whether, since the scan began, records of seg may have been dropped for
// newer ones that the scan does not see. Compaction looks for those only in sealed segments.
func (s *backScan) mayHaveLostKeys(v *view, seg *logSegment) bool {
	if s.held || !s.log.mayBeCompacted() || v.tail.Base <= s.top || seg == v.tail {
		return false
	}
	// A segment that has the same batches may still have taken over the range of one that was emptied.
	before, until := s.first.extent(s.first.segmentAt(seg.Base))
	return *before != seg.Summary || until != seg.Until
}

// yieldBatch yields the records of a batch that lie before the place, and reports whether
// the place has passed the batch.
func (s *backScan) yieldBatch(v *view, batches *segmentReader, batch record.Batch) (bool, error) {
	if !batch.Control() {
		err := s.records.reset(batch, v.cache.dir.readLimit, v.start, s.place)
		if err != nil {
			return false, batches.undecodableAt(batches.Position(), batch, err)
		}
		for r := s.records.previous(); r != nil; r = s.records.previous() {
			if s.log.views.version.Load() != v.version {
				return false, nil
			}
			s.pass(r.Offset)
			if !s.yield(*r, nil) {
				return false, errStopped
			}
		}
	}
	s.pass(max(batch.BaseOffset(), v.start))
	return true, nil
}

func (s *backScan) pass(offset int64) { s.place, s.floating = min(s.place, offset), false }

// runLength is how many decoded records a reverser holds at once.
const runLength = 256

// A reverser gives a batch's records from the last to the first. They can be decoded only
// forwards, and a decoded record may take many times its stored size. So it keeps just the
// last run of them, and for each earlier run a cursor from which to decode that run again.
type reverser struct {
	run     []record.Record
	left    int // how many of run are yet to be given
	earlier []record.Cursor
}

// reset takes the records of a batch that lie in [from, until).
func (b *reverser) reset(batch record.Batch, limit int, from, until int64) error {
	b.earlier = nil
	var records record.Cursor
	if err := records.Reset(batch, limit); err != nil {
		return err
	}
	if from > batch.BaseOffset() || batch.Magic() < 2 {
		records.SkipTo(from)
	}
	for {
		start := records
		b.decodeRun(&records, until)
		if len(b.run) < runLength {
			return records.Err()
		}
		b.earlier = append(b.earlier, start)
	}
}

// decodeRun replaces the run by the next records, as far as they lie before until.
func (b *reverser) decodeRun(records *record.Cursor, until int64) {
	clear(b.run) // or a short run would keep the batches of longer ones in memory
	b.run = b.run[:0]
	for r := (record.Record{}); len(b.run) < runLength && records.Next(&r) && r.Offset < until; {
		b.run = append(b.run, r)
	}
	b.left = len(b.run)
}

// previous returns nil after the first record. Its result is valid until the next call.
func (b *reverser) previous() *record.Record {
	if b.left == 0 {
		if len(b.earlier) == 0 {
			return nil
		}
		last := len(b.earlier) - 1
		b.decodeRun(&b.earlier[last], noOffset) // reset has found it sound and whole
		b.earlier = b.earlier[:last]
	}
	b.left--
	return &b.run[b.left]
}
