package partition

import (
	"errors"
	"time"

	"github.com/kauri/kauri/internal/store/compact"
	"github.com/kauri/kauri/record"
)

// errGaveWay ends a background compaction that a truncation is waiting for.
var errGaveWay = errors.New("compaction gave way")

// A compaction is one run. It holds the upkeep lock, so only it changes the
// sealed segments that it has seen.
type compaction struct {
	log   *Log
	asked bool // by Clean, and not by the timer
	below int64

	view  view
	facts compact.Log
}

// compact runs a compaction if one is asked for or due.
func (l *Log) compact(below int64, asked bool) error {
	if !l.opts.Retention.Compact {
		return nil
	}
	c := compaction{log: l, asked: asked, below: below}
	if err := c.look(); err != nil {
		return err
	}
	if err := c.sealTail(); err != nil {
		return err
	}
	limit := c.due(c.facts.Limit())
	if limit <= c.facts.Start {
		return nil
	}
	if err := c.steadyTail(); err != nil {
		return err
	}
	outcomes, err := c.readOutcomes(limit)
	if err != nil {
		return err
	}
	if limit = c.due(outcomes.Limit()); limit <= c.facts.Start {
		return nil
	}
	var keepEndsFrom *int64
	if l.opts.KeepTombstonesFrom != nil {
		keepEndsFrom = new(l.opts.KeepTombstonesFrom())
	}
	return c.run(compact.Config{
		KeepEndsFrom: keepEndsFrom,
		Limit:        limit, Outcomes: outcomes, BatchBytes: l.opts.readLimit(),
		KeepHeader: l.opts.KeepHeader, Hash: l.opts.keyHash,
	})
}

// look takes in the log as it is now.
func (c *compaction) look() error {
	l := c.log
	c.view = l.views.load()
	var segments []compact.Segment
	for p := range c.view.parts(0) {
		summary, until := c.view.extent(p)
		newest, err := l.newestIn(p, summary)
		if err != nil {
			return err
		}
		s := compact.Segment{Summary: *summary, Until: until, Oldest: newest, Newest: newest}
		if summary.FirstTimestamp != record.NoTimestamp {
			s.Oldest = time.UnixMilli(summary.FirstTimestamp)
		}
		segments = append(segments, s)
	}
	l.ledger.mu.Lock()
	cleaned := l.ledger.mark.Mark().Cleaned
	l.ledger.mu.Unlock()
	last := len(segments) - 1
	c.facts = compact.Log{
		Policy: l.opts.Retention, Now: time.Now(), Sealed: segments[:last], Tail: segments[last],
		Start: c.view.start, Dirty: max(cleaned, c.view.start), Below: min(c.below, l.holds.cleanBelow()),
	}
	return nil
}

// sealTail rolls the last segment if it is to be cleaned too.
func (c *compaction) sealTail() error {
	l, now := c.log, c.facts.Now
	// Backdated records are overdue on arrival, and must not each get a segment.
	tooSoon := !c.asked && now.Sub(l.cleaner.sealedAt) < l.opts.Retention.MaxLag
	if tooSoon || !c.facts.TailDue(c.asked) {
		return nil
	}
	err := l.paused(func() error {
		if tail := l.tail.summary(); tail.Base == c.facts.Tail.Base {
			return l.roll(tail.Next)
		}
		return nil
	})
	if err != nil {
		return err
	}
	l.cleaner.sealedAt = now
	return c.look()
}

// due returns how far to clean, at most to limit, or 0 if there is no need.
func (c *compaction) due(limit int64) int64 {
	if c.asked || c.facts.DirtyDue(limit) {
		return limit
	}
	// A horizon that outlived a run lies past its limit. Do not look for it at each tick.
	var swept time.Time
	last := &c.log.cleaner.swept
	if limit <= last.limit && c.facts.Now.Sub(last.at) < c.facts.Policy.TombstoneAge {
		swept = last.at
	}
	return c.facts.HorizonDue(limit, swept)
}

// steadyTail prepares for transactions that reach into the last segment.
func (c *compaction) steadyTail() error {
	l, sealed := c.log, c.facts.Sealed
	if sealed[len(sealed)-1].OpenSince >= 0 && !c.view.tail.live {
		// Waking it reads the sealed files, so that must not happen during a swap.
		if err := l.paused(l.wake); err != nil {
			return err
		}
	}
	if l.opts.NoSync {
		// Or a power cut could take a marker that records were dropped for.
		return l.Sync()
	}
	return nil
}

func (c *compaction) readOutcomes(limit int64) (*compact.Outcomes, error) {
	outcomes := compact.NewOutcomes(&c.facts, limit)
	more := true
	for _, s := range append(c.facts.Sealed, c.facts.Tail) {
		if !more || !outcomes.Needs(&s) {
			continue
		}
		err := c.read(&s, s.Base, func(_ *pass, batch record.Batch) (bool, error) {
			more = outcomes.Add(batch)
			return more, nil
		})
		if err != nil {
			return nil, err
		}
	}
	return outcomes, nil
}

// run makes passes until all is clean below the limit.
func (c *compaction) run(config compact.Config) error {
	l, began := c.log, c.facts.Now
	before := l.Stats()
	for done := false; !done; {
		if err := c.onePass(config); err != nil {
			return err
		}
		if err := c.look(); err != nil {
			return err
		}
		done = c.facts.Dirty >= config.Limit && (!c.asked || !c.canMerge(config.Limit))
	}
	l.cleaner.swept = sweep{at: began, limit: config.Limit}
	after := l.Stats()
	l.logger.Info("compacted", "below", config.Limit, "passes", after.CompactionPasses-before.CompactionPasses,
		"dropped_records", after.CompactedRecords-before.CompactedRecords, "took", time.Since(began))
	return nil
}

// canMerge reports whether segments have shrunk enough to share a file. The
// background leaves that to its next run, which rewrites them anyway.
func (c *compaction) canMerge(limit int64) bool {
	for _, group := range c.facts.Groups(limit, c.log.opts.SegmentBytes) {
		if len(group) > 1 {
			return true
		}
	}
	return false
}

func (c *compaction) onePass(config compact.Config) (err error) {
	keepFrom := c.log.holds.keepTombstonesFrom(c.log.counters.compactedRecords.Load())
	if config.KeepEndsFrom == nil || keepFrom < *config.KeepEndsFrom {
		config.KeepEndsFrom = &keepFrom
	}
	p := compact.NewPass(&c.facts, config)
	if err := c.mapKeys(p); err != nil {
		return err
	}
	cleaned := c.facts.Dirty
	for _, group := range c.facts.Groups(p.End(), c.log.opts.SegmentBytes) {
		reached := min(group[len(group)-1].Until, p.End())
		if err = c.rewrite(p, group, reached); err != nil {
			break
		}
		cleaned = max(cleaned, reached)
	}
	if cleaned > c.facts.Dirty && c.log.failed() == nil {
		err = errors.Join(err, c.log.noteCleaned(cleaned))
	}
	if err == nil {
		c.log.counters.compactionPasses.Add(1)
	}
	return err
}

func (c *compaction) mapKeys(p *compact.Pass) error {
	dirty := c.facts.Dirty
	for i := range c.facts.Sealed {
		s := &c.facts.Sealed[i]
		if s.Next <= dirty || max(s.Base, dirty) >= p.End() {
			continue
		}
		err := c.read(s, dirty, func(batches *pass, batch record.Batch) (bool, error) {
			more, err := p.Map(batch)
			if err != nil {
				err = batches.undecodable(batch, err)
			}
			return more, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// noteCleaned records progress through segments that needed no swap.
func (l *Log) noteCleaned(cleaned int64) error {
	l.ledger.mu.Lock()
	defer l.ledger.mu.Unlock()
	mark := l.ledger.mark.Mark()
	if mark.Cleaned >= cleaned {
		return nil
	}
	mark.Cleaned = cleaned
	return l.commit(mark)
}

// read shows visit a segment's batches from an offset, for as long as it wants more.
func (c *compaction) read(s *compact.Segment, from int64, visit func(*pass, record.Batch) (more bool, err error)) error {
	batches, err := c.open(s.Base)
	if err != nil {
		return err
	}
	defer batches.close()
	if from > s.Base {
		if err := batches.SeekOffset(from); err != nil {
			return err
		}
	}
	first := batches.Position()
	defer func() { c.log.counters.compactionRead.Add(batches.Position() - first) }()
	// The last segment may have grown since s was taken.
	for more := true; more && batches.Position() < s.Size; {
		if err := c.interrupted(); err != nil {
			return err
		}
		batch, err := batches.Next()
		if err != nil {
			return err
		}
		if more, err = visit(&batches, batch); err != nil {
			return err
		}
	}
	return nil
}

// open goes by the current view, since an append may wake or seal the last segment.
func (c *compaction) open(base int64) (pass, error) {
	for {
		v := c.log.views.load()
		if batches, err := c.log.openPass(&v, v.partAt(base)); !errors.Is(err, errRetired) {
			return batches, err
		}
	}
}

func (c *compaction) interrupted() error {
	if !c.asked && c.log.cleaner.waiting.Load() > 0 {
		return errGaveWay
	}
	return c.log.writable()
}
