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
	"sync/atomic"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// A Report is the result of reading all of a log.
type Report struct {
	Log *Log
	Tally
	Segments int
	End      int64                // the offset after the last batch
	Marked   bool                 // the log has kauri's mark
	Closed   bool                 // the mark says that nobody is appending
	Torn     int64                // bytes of an unfinished write at the end
	Open     segment.Transactions // the transactions without a marker

	Faults []Fault
	Errors []error  // why segments could not be read
	Notes  []string // what is unusual, but no damage
}

// A segmentReport is the result of reading one segment.
type segmentReport struct {
	Tally
	next        int64
	torn, zeros int64
	faults      []Fault
	txns        txnCheck
	unindexed   bool // an index is missing
	untrimmed   bool // an index is padded with zeros
	err         error
}

// backlog bounds the segment reports that wait for an earlier, larger segment.
const backlog = 256

// Verify reads logs, many segments at a time, and yields their reports in order.
func Verify(logs []*Log, depth Depth) iter.Seq[*Report] {
	return func(yield func(*Report) bool) {
		var (
			stop    atomic.Bool
			results = make(chan chan *segmentReport, backlog)
			slots   = make(chan struct{}, runtime.GOMAXPROCS(0))
		)
		go func() {
			defer close(results)
			for _, l := range logs {
				for _, p := range l.segments {
					slots <- struct{}{}
					if stop.Load() {
						return
					}
					result := make(chan *segmentReport, 1)
					go func() {
						result <- l.verifyBesideWriter(p, depth)
						<-slots
					}()
					results <- result
				}
			}
		}()
		for _, l := range logs {
			if !yield(l.report(func() *segmentReport { return <-<-results })) {
				break
			}
		}
		stop.Store(true)
		for result := range results {
			<-result // so that no file is still being read
		}
	}
}

// report joins the segments' reports, which next gives in order.
func (l *Log) report(next func() *segmentReport) *Report {
	r := &Report{
		Log: l, Segments: len(l.segments), End: l.start, Marked: l.marked, Closed: l.marked && l.mark.AtRest,
		Faults: slices.Clone(l.damage), Notes: slices.Clone(l.notes), Open: segment.Transactions{},
	}
	var unindexed, untrimmed []string
	for _, p := range l.segments {
		f, name := next(), filepath.Base(p.path)
		r.merge(&f.Tally)
		r.End = max(r.End, f.next)
		f.txns.inherit(r.Open)
		r.Faults = append(r.Faults, f.faults...)
		r.Faults = append(r.Faults, f.txns.faults()...)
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
			r.Notes = append(r.Notes, fmt.Sprintf("%s ends in %d bytes of zeros that were written ahead of its batches, and are no loss", name, f.zeros))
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
	return r
}

// verifyBesideWriter verifies a segment. If that fails and a writer has touched the segment
// meanwhile, it surveys the log again and repeats, until the same faults recur.
func (l *Log) verifyBesideWriter(p *segmentFile, depth Depth) *segmentReport {
	f := l.verify(p, depth)
	for range maxRelooks {
		if f.err == nil && len(f.faults) == 0 && f.txns.faults() == nil || !l.changed(p) {
			break
		}
		fresh, err := l.reopen()
		if err != nil {
			return &segmentReport{err: err}
		}
		i := slices.IndexFunc(fresh.segments, func(q *segmentFile) bool { return q.base == p.base })
		if i < 0 {
			return &segmentReport{err: errMoved}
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

func (l *Log) verify(p *segmentFile, depth Depth) *segmentReport {
	f := &segmentReport{next: p.stored.Next}
	if p.info == nil {
		f.txns.suspended = true
		return f
	}
	checks, err := l.newIndexChecks(p)
	if err != nil {
		return &segmentReport{err: err}
	}
	b, err := l.openSegment(p)
	if err != nil {
		return &segmentReport{err: err}
	}
	defer b.close()
	if indexes, ok := l.vouchedIndexes(p); ok && b.inStored() {
		b.useIndex(indexes.Offsets)
	}

	f.err = f.read(b, checks, l.start, depth)
	if f.err != nil || p.size < p.stored.Size {
		checks.suspend()
	}
	sealed := p.beyond == manifest.Strict || p.summed && p.size == p.stored.Size
	f.torn, f.zeros = b.torn, b.zeros
	f.faults = append(f.faults, checks.finish(b.stopped, sealed)...)
	f.txns = checks.txns
	f.untrimmed = checks.offsets.padded() || checks.times.padded()
	f.unindexed = l.dir.Path != "" && p.size > 0 && p.beyond != manifest.Unsynced && (checks.offsets.file == nil || checks.times.absent(sealed))
	return f
}

// read runs a segment's batches through the tally and the index checks, and compares the
// stored bytes with their summary. It collects damage, and returns any other error.
func (f *segmentReport) read(b *segmentReader, checks *indexChecks, start int64, depth Depth) error {
	stored := segment.NewIndexer(b.base, nil)
	intact := b.size >= b.stored.Size
	for next := b.base; ; {
		batch, err := b.next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			intact = false
			checks.suspend()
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
	if intact && !b.stored.Holds(stored.Summary()) {
		f.faults = append(f.faults, b.notStored())
		checks.offsets.fault, checks.times.fault, checks.txns.fault = nil, nil, nil
		checks.suspend()
	}
	return nil
}
