package partition

import (
	"context"
	"errors"
	"io"
	"iter"
	"math"

	"github.com/kauri/kauri/record"
)

// Oldest, as the place to read from, means wherever the log starts now.
const Oldest int64 = -2

// Newest, as the offset to read until or to follow from, means wherever the log ends now.
const Newest int64 = math.MaxInt64

// Scan yields the records from an offset up to where the log ends when the loop
// starts. It steps over compacted offsets and control records, and includes the
// records of aborted transactions.
//
// A scan that ends without an error has seen every key that had a value
// throughout, because compaction leaves what a running scan needs. A ReadOnly log
// cannot hold its writer back. If the writer compacts what the scan has yet to read,
// the scan goes on past the first end, to the newer records of those keys.
//
// On failure it yields one record with offset -1 beside the error, and stops.
// If the log's end moves back past its place that is [ErrTruncated]; if the
// start moves past it, [ErrOutOfRange]. A ReadOnly log knows only where the latest
// truncation was, so several between two of its reads are always ErrTruncated.
//
// Neighbouring records share memory, so use [record.Record.Clone] to keep a few for long.
func (l *Log) Scan(from int64) iter.Seq2[record.Record, error] {
	return l.iterate(scan{ctx: context.Background(), next: from})
}

// Follow is Scan, but waits at the end for more. It stops with ctx's error,
// with [ErrClosed], or at the end of a log whose writes have failed for good.
func (l *Log) Follow(ctx context.Context, from int64) iter.Seq2[record.Record, error] {
	return l.iterate(scan{ctx: ctx, next: from, follow: true})
}

// ScanCommitted is Scan as a consumer with read_committed sees the log. It leaves
// out aborted transactions, and stops where the oldest open one begins.
func (l *Log) ScanCommitted(from int64) iter.Seq2[record.Record, error] {
	return l.iterate(scan{ctx: context.Background(), next: from, committed: true})
}

// FollowCommitted is ScanCommitted, but waits there as Follow does.
func (l *Log) FollowCommitted(ctx context.Context, from int64) iter.Seq2[record.Record, error] {
	return l.iterate(scan{ctx: ctx, next: from, follow: true, committed: true})
}

// Visit is Scan without an allocation for each record. It calls visit with the records
// from the offset from up to until, and returns the first error, be it the log's or visit's.
// The record and its bytes are only lent until visit returns; [record.Record.Clone] keeps them.
//
// from may be [Oldest]. An until past the log's end, such as [Newest], is where Scan would stop,
// and Visit then promises all that Scan does. It never passes until. So in a compacted log,
// a visit with a lower until may miss a key that has a newer record at or after until.
func (l *Log) Visit(from, until int64, visit func(*record.Record) error) error {
	if until < 0 {
		return outOfRange(until, l.StartOffset(), l.EndOffset())
	}
	s := scan{log: l, ctx: context.Background(), visit: visit, lent: new(record.Record), next: from, until: until}
	s.records.Lend()
	defer s.records.Release()
	if err := s.run(); !errors.Is(err, errStopped) {
		return err
	}
	return s.visitErr
}

func (l *Log) iterate(asked scan) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		s := asked
		s.log, s.yield, s.until = l, yield, Newest
		if err := s.run(); err != nil && !errors.Is(err, errStopped) {
			yield(noRecord, err)
		}
	}
}

// errStopped ends a scan whose caller has left the loop.
var errStopped = errors.New("stopped")

// A scan is one run of an iterator, or of Visit. It keeps only an offset, its place, from one view
// to the next. It reads a segment for as long as its view is current, which it checks
// before each record, and then takes the newest view and checks its place against that.
type scan struct {
	log       *Log
	ctx       context.Context
	follow    bool
	committed bool
	until     int64 // the caller's bound, which stop never passes

	// One of these two gets the records: yield to keep, or visit on loan.
	yield    func(record.Record, error) bool
	visit    func(*record.Record) error
	lent     *record.Record // the one that visit is shown each time
	visitErr error

	records record.Cursor

	next        int64  // the place: the lowest offset not yet passed
	floating    bool   // nothing is passed yet, and the place is the log's start, wherever that moves
	stop        int64  // where the scan ends, or noOffset
	stopVersion uint64 // of the view in which stop was first set
	cut         *cut   // the latest that the place has been checked against
	held        *hold  // nil if the scan does not hold compaction back
}

func (s *scan) run() error {
	l := s.log
	s.floating = s.next == Oldest
	if err := l.views.watcher.refresh(); err != nil {
		return err
	}
	if holds := &l.cleaner.holds; holds.needed.Load() {
		s.held = holds.add(&l.views, s.next, s.stopIn)
		defer holds.release(s.held)
	}
	for {
		if err := s.ctx.Err(); err != nil {
			return err
		}
		v, err := l.readable()
		if err != nil {
			return err
		}
		if err := s.checkPlace(&v); err != nil {
			return err
		}
		if s.held != nil {
			s.held.place.Store(s.next)
		}
		switch {
		case s.next < min(s.stop, s.end(&v)):
			err = s.readSegment(&v)
			if err != nil && !errors.Is(err, errStopped) && l.overtaken(&v, err) {
				err = nil
			}
		case s.follow:
			err = s.wait(&v)
		default:
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// end returns how far v may be read: to the log end offset, or for a committed scan
// to the last stable offset.
func (s *scan) end(v *view) int64 {
	if s.committed && v.summary.OpenSince >= 0 {
		return v.summary.OpenSince
	}
	return v.summary.Next
}

// stopIn returns where a scan that begins in v ends.
func (s *scan) stopIn(v *view) int64 {
	if s.follow {
		return noOffset
	}
	return min(s.until, s.end(v))
}

// allowForGap is called when offsets are missing. If the scan does not hold compaction
// back, and the files have changed since it began, those records may have been dropped
// for newer ones past the stop. Compaction looks only at sealed segments, so reading
// to the end of those finds the newer records.
func (s *scan) allowForGap(v *view) {
	if s.log.mayBeCompacted() && s.held == nil && v.version != s.stopVersion {
		s.stop = max(s.stop, min(v.tail.Base, s.stopIn(v)))
	}
}

// mayBeCompacted reports whether compaction may have run since Open, here or in another process.
func (l *Log) mayBeCompacted() bool { return l.views.watcher != nil || l.cleaner.holds.needed.Load() }

// checkPlace fails if a truncation at either end has passed the place.
func (s *scan) checkPlace(v *view) error {
	if s.cut == nil || s.floating {
		if s.floating {
			s.next = v.start
		} else if s.next == Newest {
			s.next = max(s.end(v), v.start)
		}
		s.cut, s.stop, s.stopVersion = v.cut, s.stopIn(v), v.version
	}
	from, latest := s.cut.since()
	s.cut = latest
	if from < s.next {
		return &TruncatedError{Offset: s.next, End: from}
	}
	if s.next < v.start || s.next > v.summary.Next {
		return outOfRange(s.next, v.start, v.summary.Next)
	}
	return nil
}

// readSegment yields from the segment at the place. It returns nil at the
// segment's end, and early if the view is out of date.
func (s *scan) readSegment(v *view) error {
	l := s.log
	seg := v.segmentAt(s.next)
	batches, err := v.open(seg)
	if err != nil {
		return err
	}
	defer batches.close()
	if s.visit == nil {
		batches.GiveAway()
	}
	if err := batches.SeekOffset(s.next); err != nil {
		return err
	}
	_, until := v.extent(seg)
	aborts := abortFilter{log: l, until: min(until, s.end(v))}
	for s.next < s.stop {
		batch, err := batches.Next()
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if !l.stillCurrent(v, &batches) {
			return nil
		}
		if err != nil { // the segment's end
			if s.next < until {
				s.allowForGap(v)
			}
			s.next, s.floating = until, false
			return nil
		}
		if batch.BaseOffset() > s.next || hasGaps(batch) {
			s.allowForGap(v)
		}
		hidden := batch.Control()
		if s.committed && batch.BaseOffset() >= aborts.until {
			s.next, s.floating = aborts.until, false
			return nil
		}
		if s.committed && batch.Transactional() && !hidden {
			if hidden, err = aborts.isAborted(batch); err != nil {
				return err
			}
		}
		if done, err := s.yieldBatch(v, &batches, batch, hidden); !done {
			return err
		}
	}
	return nil
}

// hasGaps reports whether some of a batch's offsets may have no record.
func hasGaps(batch record.Batch) bool {
	return int64(batch.Count()) <= batch.LastOffset()-batch.BaseOffset()
}

// stillCurrent reports whether v is still the log's view, and so what batches has read is good.
func (l *Log) stillCurrent(v *view, batches *segmentReader) bool {
	if batches.watched != nil {
		l.views.watcher.recheckFile(batches.watched)
	}
	return l.views.version.Load() == v.version
}

// yieldBatch yields the records of a batch from the place on, unless the batch is
// hidden. It reports whether the place has passed the batch.
func (s *scan) yieldBatch(v *view, batches *segmentReader, batch record.Batch, hidden bool) (bool, error) {
	version := &s.log.views.version
	if !hidden {
		records := &s.records
		if err := records.Reset(batch, v.cache.dir.readLimit); err != nil {
			return false, batches.undecodable(batch, err)
		}
		if s.next > batch.BaseOffset() || batch.Magic() < 2 {
			records.SkipTo(s.next)
		}
		r := s.lent
		if r == nil {
			r = new(record.Record) // which stays on the stack
		}
		for records.Next(r) && r.Offset < s.stop {
			if version.Load() != v.version {
				return false, nil
			}
			if s.follow && s.ctx.Err() != nil {
				return false, s.ctx.Err()
			}
			s.next, s.floating = r.Offset+1, false
			if !s.deliver(r) {
				return false, errStopped
			}
		}
		if err := records.Err(); err != nil {
			return false, batches.undecodable(batch, err)
		}
	}
	if version.Load() != v.version {
		return false, nil
	}
	s.next, s.floating = min(batch.LastOffset()+1, s.stop), false
	return true, nil
}

// deliver hands a record to the caller, and reports whether it wants more.
func (s *scan) deliver(r *record.Record) bool {
	if s.visit == nil {
		return s.yield(*r, nil)
	}
	s.visitErr = s.visit(s.lent)
	return s.visitErr == nil
}

// wait returns when the log may have moved past v.
func (s *scan) wait(v *view) error {
	l := s.log
	moved := l.views.after(v)
	if moved == nil {
		return nil
	}
	if err := l.dir.failed(); err != nil {
		return err
	}
	select {
	case <-moved:
		return nil
	case <-l.views.watcher.poll():
		return l.views.watcher.refresh()
	case <-s.ctx.Done():
		return s.ctx.Err()
	}
}
