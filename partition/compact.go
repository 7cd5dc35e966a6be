package partition

import (
	"errors"
	"slices"
	"time"

	"github.com/kauri/kauri/internal/store/compact"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
)

// errGaveWay ends a background compaction that a caller of the log is waiting for.
var errGaveWay = errors.New("compaction gave way")

// A compaction is one run of compaction. It holds the upkeep lock, so nothing else
// changes the sealed segments that it has seen. Appends and reads go on beside it.
//
//  1. Seal the tail, if the policy wants its records compacted too.
//  2. Choose the limit, the offset below which to clean. It stays below
//     [Options.CleanBelow], the end of every running scan, and any open transaction.
//  3. Claim a share of the [compactionBudget], or end here until that is granted.
//  4. Read how the transactions below the limit ended.
//  5. Make passes until all is clean below the limit. A pass maps the newest offset
//     of as many keys as fit in memory, and then rewrites the segments, a group at a
//     time and oldest first. Each group's output replaces the group in one [swap].
//
// It may stop between any two batches. The groups swapped so far stay swapped, and
// the mark says how far the log is clean.
type compaction struct {
	*cleaner
	asked bool  // by Clean, and not by the schedule
	below int64 // from [Options.CleanBelow]
	turn  *share

	view  view
	facts compact.Log // of view
}

func (c *compaction) runIfDue() error {
	if err := c.look(); err != nil {
		return err
	}
	if err := c.sealTail(); err != nil {
		return err
	}
	limit := c.due(c.facts.Limit())
	if limit <= c.facts.Start || !c.turn.claim(c.facts.Policy.KeyMapBytes) {
		return nil
	}
	if err := c.steadyTail(); err != nil {
		return err
	}
	outcomes, err := c.readOutcomes(limit)
	if err != nil {
		return err
	}
	limit = c.due(outcomes.Limit())
	if limit <= c.facts.Start {
		return nil
	}
	opts := &c.log.opts
	config := compact.Config{
		Limit: limit, Outcomes: outcomes, BatchBytes: c.log.dir.readLimit,
		KeepHeader: opts.KeepHeader, KeepTombstonesFrom: noOffset, Hash: opts.keyHash,
	}
	if opts.KeepTombstonesFrom != nil {
		config.KeepTombstonesFrom = opts.KeepTombstonesFrom()
	}
	return c.run(config)
}

// look takes in the log as it is now.
func (c *compaction) look() error {
	c.view = c.log.views.load()
	var segments []compact.Segment
	for seg := range c.view.segmentsFrom(0) {
		s, err := c.describe(&c.view, seg)
		if err != nil {
			return err
		}
		segments = append(segments, s)
	}
	cleaned, last := c.log.ledger.mark().Cleaned, len(segments)-1
	c.facts = compact.Log{
		Policy: c.settings.Retention, Now: time.Now(), Sealed: segments[:last], Tail: segments[last],
		Start: c.view.start, Dirty: max(cleaned, c.view.start), Below: min(c.below, c.holds.cleanBelow()),
	}
	return nil
}

// sealTail rolls the last segment if it is to be cleaned too.
func (c *compaction) sealTail() error {
	l, now := c.log, c.facts.Now
	// Backdated records are overdue on arrival, and must not each get a segment.
	tooSoon := !c.asked && now.Sub(c.sealedAt) < c.facts.Policy.MaxLag
	if tooSoon || !c.facts.TailDue(c.asked) {
		return nil
	}
	err := l.queue.whilePaused(func() error {
		if tail := l.tail.summary(); tail.Base == c.facts.Tail.Base {
			return l.tail.roll(tail.Next)
		}
		return nil
	})
	if err != nil {
		return err
	}
	c.sealedAt = now
	return c.look()
}

// due returns how far to clean, at most to limit, or 0 if there is no need.
func (c *compaction) due(limit int64) int64 {
	if c.asked || c.facts.DirtyDue(limit) {
		return limit
	}
	// A delete horizon that had passed before the last run, and is still there, is one
	// that the run could not act on. While the limit is no higher, try it only seldom.
	var swept time.Time
	if limit <= c.sweptTo && c.facts.Now.Sub(c.sweptAt) < c.facts.Policy.TombstoneAge {
		swept = c.sweptAt
	}
	return c.facts.HorizonDue(limit, swept)
}

// steadyTail deals with two ways in which the tail depends on the sealed segments, or
// they on the tail, through a transaction that spans both.
func (c *compaction) steadyTail() error {
	l, sealed := c.log, c.facts.Sealed
	if sealed[len(sealed)-1].OpenSince >= 0 && !c.view.tail.live {
		// Waking such a tail reads the sealed files, so it must not happen during a swap.
		if err := l.queue.whilePaused(l.tail.wake); err != nil {
			return err
		}
	}
	if c.settings.NoSync {
		// Otherwise a power cut could take a control marker for which records were dropped.
		return l.Sync()
	}
	return nil
}

// readOutcomes reads how the transactions below limit ended.
func (c *compaction) readOutcomes(limit int64) (*compact.Outcomes, error) {
	outcomes := compact.NewOutcomes(&c.facts, limit)
	more := true
	for _, s := range append(c.facts.Sealed, c.facts.Tail) {
		if !more || !outcomes.Needs(&s) {
			continue
		}
		err := c.read(&s, s.Base, func(_ *segmentReader, batch record.Batch) (bool, error) {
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
	began, passes, dropped := c.facts.Now, c.passes.Load(), c.holds.dropped.Load()
	for done := false; !done; {
		if err := c.onePass(config); err != nil {
			return err
		}
		if err := c.look(); err != nil {
			return err
		}
		done = c.facts.Dirty >= config.Limit && (!c.asked || !c.canMerge(config.Limit))
	}
	c.sweptAt, c.sweptTo = began, config.Limit
	c.log.dir.logger().Info("compacted", "below", config.Limit, "passes", c.passes.Load()-passes,
		"dropped_records", c.holds.dropped.Load()-dropped, "took", time.Since(began))
	return nil
}

// canMerge reports whether segments have shrunk enough to share a file. The
// background leaves that to its next run, which rewrites them anyway.
func (c *compaction) canMerge(limit int64) bool {
	groups := c.facts.Groups(limit, c.settings.SegmentBytes)
	return slices.ContainsFunc(groups, func(group []compact.Segment) bool { return len(group) > 1 })
}

func (c *compaction) onePass(config compact.Config) (err error) {
	config.KeepTombstonesFrom = min(config.KeepTombstonesFrom, c.holds.keepTombstonesFrom())
	p := compact.NewPass(&c.facts, config)
	if err := c.mapKeys(p); err != nil {
		return err
	}
	cleaned := c.facts.Dirty
	for _, group := range c.facts.Groups(p.End(), c.settings.SegmentBytes) {
		reached := min(group[len(group)-1].Until, p.End())
		if err = c.rewrite(p, group, reached); err != nil {
			break
		}
		cleaned = max(cleaned, reached)
	}
	// A swap records its own progress, but a segment that needed no change had no swap.
	if cleaned > max(c.facts.Dirty, c.log.ledger.mark().Cleaned) && c.log.dir.failed() == nil {
		err = errors.Join(err, c.log.ledger.commit(func(mark *manifest.Mark) { mark.Cleaned = cleaned }))
	}
	if err == nil {
		c.passes.Add(1)
	}
	return err
}

// mapKeys shows a pass the dirty batches, until its key map is full.
func (c *compaction) mapKeys(p *compact.Pass) error {
	dirty := c.facts.Dirty
	for i := range c.facts.Sealed {
		s := &c.facts.Sealed[i]
		if s.Next <= dirty || max(s.Base, dirty) >= p.End() {
			continue
		}
		err := c.read(s, dirty, func(batches *segmentReader, batch record.Batch) (bool, error) {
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

// read shows visit a segment's batches from an offset, for as long as it wants more.
func (c *compaction) read(s *compact.Segment, from int64, visit func(*segmentReader, record.Batch) (more bool, err error)) error {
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
	defer func() { c.readBytes.Add(batches.Position() - first) }()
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

// open opens the segment at base in the current view, and not in the run's own, since
// an append may have woken or sealed the tail.
func (c *compaction) open(base int64) (segmentReader, error) {
	for {
		v := c.log.views.load()
		if batches, err := v.open(v.segmentAt(base)); !errors.Is(err, errRetired) {
			return batches, err
		}
	}
}

func (c *compaction) interrupted() error {
	if !c.asked && c.log.upkeep.waiting.Load() > 0 {
		return errGaveWay
	}
	return c.log.dir.writable()
}
