package inspect

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/kauri/kauri/segment"
)

// A Report is the result of reading all of a log.
type Report struct {
	Log *Log
	Tally
	Segments int
	End      int64                // the offset after the last batch
	Marked   bool                 // kauri's mark vouches for the log
	Closed   bool                 // and says that no writer has it open
	Torn     int64                // bytes of an unfinished write at the end
	Open     segment.Transactions // those without a marker

	Faults []Fault
	Errors []error  // why parts could not be read
	Notes  []string // what is unusual, but no damage
}

// A finding is the result for one segment.
type finding struct {
	Tally
	next        int64
	torn, zeros int64
	faults      []Fault
	txns        txnCheck
	unindexed   bool
	untrimmed   bool
	err         error
}

// backlog bounds the findings that wait for an earlier, larger segment.
const backlog = 256

// Verify reads logs, many segments at a time, and yields their reports in order.
func Verify(logs []*Log, depth Depth) iter.Seq[*Report] {
	return func(yield func(*Report) bool) {
		var (
			stop    atomic.Bool
			running sync.WaitGroup
			results = make(chan chan *finding, backlog)
			slots   = make(chan struct{}, runtime.GOMAXPROCS(0))
		)
		running.Go(func() {
			defer close(results)
			for _, l := range logs {
				for _, p := range l.segments {
					if slots <- struct{}{}; stop.Load() {
						return
					}
					result := make(chan *finding, 1)
					running.Go(func() {
						result <- l.verifySettled(p, depth)
						<-slots
					})
					results <- result
				}
			}
		})
		for _, l := range logs {
			if !yield(l.report(func() *finding { return <-<-results })) {
				break
			}
		}
		stop.Store(true)
		for result := range results {
			<-result
		}
		running.Wait()
	}
}

// report joins the findings, which next gives in the order of the segments.
func (l *Log) report(next func() *finding) *Report {
	r := &Report{
		Log: l, Segments: len(l.segments), End: l.start, Marked: l.marked, Closed: l.marked && l.mark.AtRest,
		Faults: slices.Clone(l.damage), Notes: slices.Clone(l.notes),
	}
	open := segment.Transactions{}
	var unindexed, untrimmed []string
	for _, p := range l.segments {
		f, name := next(), filepath.Base(p.path)
		r.merge(&f.Tally)
		r.End = max(r.End, f.next)
		f.txns.inherit(open)
		r.Faults = append(append(r.Faults, f.faults...), f.txns.faults()...)
		switch {
		case errors.Is(f.err, errMoved):
			r.Notes = append(r.Notes, name+" was removed or replaced meanwhile, and is left out")
		case f.err != nil:
			r.Errors = append(r.Errors, f.err)
		case f.torn > 0:
			r.Torn = f.torn
			r.Notes = append(r.Notes, fmt.Sprintf(
				"%s ends in a torn tail of %d bytes: a write under way, or one that a crash broke off and the next open cuts", name, f.torn))
		case f.zeros > 0:
			r.Notes = append(r.Notes, fmt.Sprintf("%s ends in %d bytes of zeros, which no batch has filled", name, f.zeros))
		case len(f.faults) == 0 && f.next < p.until && p.until != math.MaxInt64 && p.stored.Size == 0 && !p.summed:
			r.Notes = append(r.Notes, fmt.Sprintf(
				"no segment has offsets %d to %d: compaction leaves such gaps, and so does a lost file", f.next, p.until-1))
		}
		if f.unindexed {
			unindexed = append(unindexed, name)
		}
		if f.untrimmed {
			untrimmed = append(untrimmed, name)
		}
	}
	if len(unindexed) > 0 {
		r.Notes = append(r.Notes, "an index is missing, which costs only time, for "+listSome(unindexed))
	}
	if len(untrimmed) > 0 {
		r.Notes = append(r.Notes, "indexes are padded with zeros, as a live or crashed Kafka leaves them, for "+listSome(untrimmed))
	}
	r.Open = open
	return r
}

// verifySettled looks again while a writer's change may explain a failure.
func (l *Log) verifySettled(p *part, depth Depth) *finding {
	f := l.verify(p, depth)
	for range looks {
		if f.err == nil && len(f.faults) == 0 && f.txns.faults() == nil || !l.changed(p) {
			break
		}
		fresh, err := l.reopen()
		if err != nil {
			return &finding{err: err}
		}
		i := slices.IndexFunc(fresh.segments, func(q *part) bool { return q.base == p.base })
		if i < 0 {
			return &finding{err: errMoved}
		}
		earlier := f
		l, p = fresh, fresh.segments[i]
		f = l.verify(p, depth)
		if fault := l.damageIn(p); fault != nil && p.info == nil {
			f.faults = append(f.faults, *fault)
		}
		if len(f.faults) > 0 && slices.Equal(f.faults, earlier.faults) {
			break
		}
	}
	return f
}

func (l *Log) verify(p *part, depth Depth) *finding {
	f := &finding{next: p.stored.Next}
	if f.txns.blind = true; p.info == nil {
		return f
	}
	checks, err := l.newIndexChecks(p)
	if err != nil {
		return &finding{err: err}
	}
	b, err := l.openBatches(p)
	if err != nil {
		return &finding{err: err}
	}
	defer b.close()
	if indexes, ok := l.vouchedIndexes(p); ok && b.inStored() {
		b.useIndex(indexes.Offsets)
	}

	f.err = f.read(b, checks, l.start, depth)
	if f.err != nil || p.size < p.stored.Size {
		checks.goBlind()
	}
	sealed := p.beyond == whole || p.summed && p.size == p.stored.Size
	f.torn, f.zeros = b.torn, b.zeros
	f.faults = append(f.faults, checks.finish(b.stopped, sealed)...)
	f.txns = checks.txns
	f.untrimmed = checks.offsets.padded() || checks.times.padded()
	f.unindexed = l.dir.Path != "" && p.size > 0 && p.beyond != unsynced && (checks.offsets.file == nil || checks.times.absent(sealed))
	return f
}

func (f *finding) read(b *batches, checks *indexChecks, start int64, depth Depth) error {
	stored := segment.NewIndexer(b.base, nil)
	intact := b.size >= b.stored.Size
	for next := b.base; ; {
		batch, err := b.next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			intact = false
			checks.goBlind()
		} else {
			if intact && batch.Position < b.stored.Size {
				_ = stored.Add(batch.Batch) // a batch that it refuses shows in the summary
			}
			checks.add(batch, next)
			if err = f.add(batch.Batch, start, next, depth); err != nil {
				err = batch.Blame(err)
			}
			next = batch.LastOffset() + 1
			f.next = max(f.next, next)
		}
		if err == nil {
			continue
		}
		fault, damaged := asFault(err)
		if !damaged {
			return err
		}
		f.faults = append(f.faults, fault)
		if b.stranded {
			b.stopped = true // the batches that follow are not the log's
		}
	}
	if intact && !stored.Summary().SameBatches(b.stored.Summary) {
		f.faults = append(f.faults, b.notStored())
		checks.offsets.fault, checks.times.fault, checks.txns.fault = nil, nil, nil
		checks.goBlind()
	}
	return nil
}
