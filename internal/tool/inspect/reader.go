package inspect

import (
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

// Everything leaves no batch out.
func Everything() Bounds { return Bounds{To: math.MaxInt64, Since: math.MinInt64} }

// A Reader walks a log's batches in order.
type Reader struct {
	log     *Log
	bounds  Bounds // From rises as batches are passed
	floor   int64  // From, as it was before the latest batch
	started bool   // a batch has been passed
	end     int64

	index   int // of the segment being read
	current *batches
	resume  bookmark
	trusted bool // current's offsets have been held against what was stored

	suspect     error // the failure that made the Reader look again
	unconfirmed Fault // likewise, from confirm
	relooks     int   // since the last batch

	doubt    *Fault  // why current's offsets could not be confirmed
	latest   Fault   // the last that was met among the batches
	deferred []Fault // met below the bounds
	reported []Fault // of those that are not met among the batches
}

// A bookmark is the place after the last batch that was read.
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

// Next returns the next batch, which holds until the next call, or io.EOF.
// After a [Fault] it goes on with the next sound batch; other errors are final.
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
			err = r.weigh(p, err)
		}
		if err != nil {
			return Batch{}, err
		}
	}
}

func (r *Reader) step(p *part) (Batch, error) {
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
	if err == nil && !r.trusted && batch.BaseOffset() != next && batch.Position < p.stored.Size {
		// A bookmark vouches only for the batches that continue it.
		r.current.moveTo(batch.Position, next)
		if _, err := r.confirm(); err != nil {
			return Batch{}, err
		}
		return r.current.next()
	}
	return batch, err
}

func (r *Reader) passesOver(p *part) bool {
	sealed := p.size == p.stored.Size && p.kept == nil
	return p.until <= r.bounds.From || p.base >= r.bounds.To || sealed && p.stored.MaxTimestamp < r.bounds.Since
}

func (r *Reader) accept(batch Batch) bool {
	last := batch.LastOffset()
	r.end = max(r.end, last+1)
	r.resume = bookmark{r.current.info, batch.Position + int64(len(batch.Batch)), last + 1}
	if last < r.bounds.From {
		return false
	}
	r.floor, r.bounds.From, r.started, r.relooks = r.bounds.From, last+1, true, 0
	// A wrapper of the old formats does not say where it starts.
	return batch.MaxTimestamp() >= r.bounds.Since && (batch.BaseOffset() < r.bounds.To || batch.Count() < 0)
}

// leave ends a segment, and returns what the survey found wrong with it.
func (r *Reader) leave(p *part) error {
	fault, doubt := r.log.damageIn(p), r.doubt
	r.Close()
	r.index, r.doubt = r.index+1, nil
	r.end = max(r.end, p.stored.Next)
	passed := r.passesOver(p)
	if p.until != math.MaxInt64 {
		r.bounds.From = max(r.bounds.From, p.until)
	}
	if fault == nil {
		fault = doubt
	}
	if fault == nil || passed && doubt == nil || slices.Contains(r.reported, *fault) {
		return nil
	}
	r.reported = append(r.reported, *fault)
	return *fault
}

// weigh returns nil for a failure that need not stop the caller.
func (r *Reader) weigh(p *part, err error) error {
	fault, damaged := asFault(err)
	if damaged && fault.File == r.latest.File && fault.Position == r.latest.Position {
		r.doubt = nil
		return nil // met again after a Refresh
	}
	if !damaged && !errors.Is(err, errMoved) {
		return err
	}
	again := damaged && r.suspect != nil && r.suspect.Error() == err.Error()
	if !again && r.relooks < looks && r.log.changed(p) {
		r.suspect = err
		r.relooks++
		return r.Refresh()
	}
	if !damaged {
		return err
	}
	r.latest, r.doubt = fault, nil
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
	if r.doubt != nil {
		faults = append(faults, *r.doubt)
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
	r.log, r.index, r.doubt = fresh, 0, nil
	if cuts := fresh.mark.Cuts - old.mark.Cuts; cuts != 0 && old.marked {
		r.resume = bookmark{}
		// The mark tells where only the latest cut was.
		if r.started && (cuts != 1 || fresh.mark.LastCut < r.bounds.From) {
			return r.overtaken("was truncated")
		}
	}
	if r.started && fresh.start > r.bounds.From {
		return r.overtaken(fmt.Sprintf("moved its start to offset %d", fresh.start))
	}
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
