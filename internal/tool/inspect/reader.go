package inspect

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
)

// Bounds say which batches a [Reader] returns: those that may hold a record
// from offset From up to offset To, stamped at Since or later.
type Bounds struct{ From, To, Since int64 }

// From returns the Bounds of every batch from an offset on.
func From(offset int64) Bounds { return Bounds{From: offset, To: math.MaxInt64, Since: math.MinInt64} }

// Everything leaves no batch out.
func Everything() Bounds { return From(0) }

// A Reader walks a log's batches in order, one segment after another.
//
// Each time it meets a failure it must decide three things, which triage does:
//
//  1. Whether a live writer caused it. If the segment or the mark has changed since the
//     survey, the Reader surveys again and goes on from its bookmark. Only a failure that
//     then recurs is believed.
//  2. Whether the caller has seen it. A Refresh can lead over the same damage twice.
//  3. Whether it matters. Damage wholly below the bounds does not stop the caller, who can
//     collect it from [Reader.Unreported].
type Reader struct {
	log     *Log
	bounds  Bounds // From rises as batches are passed
	floor   int64  // From, as it was before the latest batch
	started bool   // a batch within the bounds has been passed
	end     int64  // the highest offset that the log is known to reach

	index     int // in log.segments, of the segment being read
	current   *segmentReader
	resume    bookmark
	confirmed bool // confirm has run on current

	lastFailure     error // the failure that last made the Reader survey again
	lastUnconfirmed Fault // the same, for a fault that confirm found
	relooks         int   // surveys since the last batch

	unconfirmed *Fault  // why confirm could not vouch for current's offsets
	latest      Fault   // the last fault met among the batches
	deferred    []Fault // met below the bounds
	reported    []Fault // returned by leave or Unreported
}

// A bookmark is the place after the last batch that was read. It spares a seek after a Refresh.
type bookmark struct {
	file           os.FileInfo
	position, next int64
}

// NewReader starts at bounds.From, or at the log's start if that is higher.
func (l *Log) NewReader(bounds Bounds) *Reader {
	bounds.From = max(bounds.From, l.start)
	return &Reader{log: l, bounds: bounds, end: l.start}
}

// Close releases the Reader's file. After [Reader.Refresh] it can be used again.
func (r *Reader) Close() {
	if r.current != nil {
		r.current.close()
		r.current = nil
	}
}

// Floor returns the offset below which the latest batch's records do not count:
// they lie before the bounds or the log's start, or were returned already.
func (r *Reader) Floor() int64 { return r.floor }

// Finished reports whether the Reader has reached the end of its bounds.
func (r *Reader) Finished() bool { return r.bounds.From >= r.bounds.To }

// Next returns the next batch, which is valid until the next call, or io.EOF. After a
// [Fault] it goes on with the next sound batch; other errors are final.
func (r *Reader) Next() (Batch, error) {
	for {
		if r.Finished() || r.index == len(r.log.segments) {
			r.Close()
			return Batch{}, io.EOF
		}
		p := r.log.segments[r.index]
		batch, err := r.step(p)
		if err == nil {
			if r.accept(batch) {
				return batch, nil
			}
			continue
		}
		if errors.Is(err, io.EOF) {
			err = r.leave(p)
		} else {
			err = r.triage(p, err)
		}
		if err != nil {
			return Batch{}, err
		}
	}
}

// step returns p's next batch, and opens p first if need be.
func (r *Reader) step(p *segmentFile) (Batch, error) {
	if r.current == nil {
		if p.info == nil || r.passesOver(p) {
			return Batch{}, io.EOF
		}
		if err := r.enter(p); err != nil {
			return Batch{}, err
		}
	}
	next := r.current.reader.NextOffset()
	batch, err := r.current.next()
	if err == nil && !r.confirmed && batch.BaseOffset() != next && batch.Position < p.stored.Size {
		// The segment was entered at a bookmark, without an index. Only an index can tell this gap from a damaged offset.
		r.current.moveTo(batch.Position, next)
		if _, err := r.confirm(); err != nil {
			return Batch{}, err
		}
		return r.current.next()
	}
	return batch, err
}

// passesOver reports whether p can hold nothing within the bounds.
func (r *Reader) passesOver(p *segmentFile) bool {
	sealed := p.size == p.stored.Size && p.kept == nil
	return p.until <= r.bounds.From || p.base >= r.bounds.To || sealed && p.stored.MaxTimestamp < r.bounds.Since
}

// accept moves the Reader past a batch, and reports whether the batch is within the bounds.
func (r *Reader) accept(batch Batch) bool {
	last := batch.LastOffset()
	r.end = max(r.end, last+1)
	r.resume = bookmark{r.current.info, batch.Position + int64(len(batch.Batch)), last + 1}
	if last < r.bounds.From {
		return false
	}
	r.floor, r.bounds.From, r.started, r.relooks = r.bounds.From, last+1, true, 0
	// A v0 or v1 wrapper, whose count is -1, does not state its first offset.
	return batch.MaxTimestamp() >= r.bounds.Since && (batch.BaseOffset() < r.bounds.To || batch.Count() < 0)
}

// leave ends a segment. It returns the fault that the survey or confirm found in the
// segment, unless the caller has seen that or needed nothing from there.
func (r *Reader) leave(p *segmentFile) error {
	fault := cmp.Or(r.log.damageIn(p), r.unconfirmed)
	needed := !r.passesOver(p) || r.unconfirmed != nil
	r.Close()
	r.index, r.unconfirmed = r.index+1, nil
	r.end = max(r.end, p.stored.Next)
	if p.until != math.MaxInt64 {
		r.bounds.From = max(r.bounds.From, p.until)
	}
	if fault == nil || !needed || slices.Contains(r.reported, *fault) {
		return nil
	}
	r.reported = append(r.reported, *fault)
	return *fault
}

// triage returns a failure in p if the caller must hear of it, and nil if reading can go on.
func (r *Reader) triage(p *segmentFile, err error) error {
	fault, damaged := asFault(err)
	if damaged && fault.File == r.latest.File && fault.Position == r.latest.Position {
		r.unconfirmed = nil
		return nil // met again after a Refresh
	}
	if !damaged && !errors.Is(err, errMoved) {
		return err
	}
	again := damaged && r.lastFailure != nil && r.lastFailure.Error() == err.Error()
	if !again && r.relooks < maxRelooks && r.log.changed(p) {
		r.lastFailure = err
		r.relooks++
		return r.Refresh()
	}
	if !damaged {
		return err
	}
	r.latest, r.unconfirmed = fault, nil
	if fault.Resumes > 0 && fault.Resumes <= r.bounds.From {
		r.deferred = append(r.deferred, fault)
		return nil
	}
	return fault
}

// Unreported returns the damage that the Reader knows of and Next has not
// returned, because it lies outside the batches read. It returns each once.
func (r *Reader) Unreported() []Fault {
	faults := slices.Concat(r.deferred, r.log.damage)
	if r.unconfirmed != nil {
		faults = append(faults, *r.unconfirmed)
	}
	faults = slices.DeleteFunc(faults, func(f Fault) bool { return slices.Contains(r.reported, f) })
	r.deferred, r.reported = nil, append(r.reported, faults...)
	return faults
}

// Refresh surveys the log again, so that Next goes on with what has been added.
// It fails if records were removed at the Reader's place.
func (r *Reader) Refresh() error {
	fresh, err := r.log.reopen()
	if err != nil {
		return err
	}
	r.Close()
	old := r.log
	r.log, r.index, r.unconfirmed = fresh, 0, nil
	if lowest, cut := fresh.mark.CutSince(old.mark); cut && old.marked {
		r.resume = bookmark{}
		if r.started && lowest < r.bounds.From {
			return r.overtaken("was truncated")
		}
	}
	if r.started && fresh.start > r.bounds.From {
		return r.overtaken(fmt.Sprintf("moved its start to offset %d", fresh.start))
	}
	// Kafka counts no cuts, so there a truncation shows only as a shorter file.
	if n := len(fresh.segments); r.started && n > 0 && fresh.segments[n-1].info != nil {
		if tail := fresh.segments[n-1]; os.SameFile(tail.info, r.resume.file) && tail.size+int64(len(tail.kept)) < r.resume.position {
			return r.overtaken("was truncated")
		}
	}
	r.bounds.From = max(r.bounds.From, fresh.start)
	return nil
}

func (r *Reader) overtaken(what string) error {
	return fmt.Errorf("%s: the log %s while it was being read at offset %d", r.log.Path, what, r.bounds.From)
}
