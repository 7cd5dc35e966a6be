package partition

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/internal/store/compact"
	"github.com/kauri/kauri/internal/store/mapped"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
)

// Clean applies [Options.Retention] now. It also runs in the background.
//
// Unlike the background, it expires old records that were only just written, and
// compacts whatever the dirty ratio, the last segment too. Like the background,
// it leaves what a running scan still needs. Appends and reads go on meanwhile;
// truncations wait, and Close ends it with [ErrClosed]. After a full disk or damage it
// may be called again.
//
// If other logs' compactions have all the memory that they share, Clean waits its turn.
// Truncations do not wait with it.
func (l *Log) Clean() error {
	granted := make(chan struct{}, 1)
	turn := &share{budget: l.cleaner.share.budget, wake: func() {
		select {
		case granted <- struct{}{}:
		default:
		}
	}}
	defer turn.release()
	for {
		turn.refused = false
		err := l.upkeep.run(func() error { return l.cleaner.clean(true, turn) })
		if err != nil || !turn.refused {
			return err
		}
		select {
		case <-granted:
		case <-l.cleaner.closed:
			return ErrClosed
		}
	}
}

// The cleaner applies the retention policy: it expires segments by age and size, and
// then compacts. Packages retention and compact make the decisions. The cleaner gathers
// the facts for them, and has the log's other parts carry out their answers.
type cleaner struct {
	log      *Log
	schedule schedule
	holds    holds
	share    share         // of the background
	closed   chan struct{} // by Close

	passes, readBytes, writtenBytes atomic.Int64 // of compaction

	policyState // guarded by the upkeep lock
}

// policyState is the cleaner's settings, and what it has learnt under them.
type policyState struct {
	settings  Settings
	history   writeHistory
	graceEnds time.Time // of the oldest segment that the last check spared, or zero
	warnedOf  int64     // the future timestamp that was last logged
	sealedAt  time.Time // when compaction last rolled the tail

	// The last finished compaction began at sweptAt, and cleaned up to sweptTo.
	sweptAt time.Time
	sweptTo int64
}

func (c *cleaner) assemble(l *Log, budget *compactionBudget) {
	c.log, c.closed = l, make(chan struct{})
	c.share = share{budget: budget, wake: c.schedule.soon}
}

// stop ends cleaning in the background. The caller holds the upkeep lock.
func (c *cleaner) stop() {
	c.schedule.stop()
	c.share.release()
}

// close is stop for good. It also ends the calls of Clean that are waiting their turn.
func (c *cleaner) close() {
	c.stop()
	close(c.closed)
}

// start puts settings into force, as if the log had just been opened.
func (c *cleaner) start(settings Settings) {
	c.policyState = policyState{settings: settings}
	if settings.Retention.Compact {
		c.holds.needed.Store(true)
	}
	c.stop()
	if settings.Retention != (retention.Policy{}) && !c.log.opts.manualCleaning {
		c.schedule.start(settings.CleanInterval, c.cleanInBackground)
	}
}

// cleanInBackground returns the time by which it should run again, or zero if the
// usual interval will do.
func (c *cleaner) cleanInBackground() (again time.Time) {
	c.share.refused = false
	err := c.log.upkeep.run(func() error {
		c.graceEnds = time.Time{}
		err := c.clean(false, &c.share)
		again = c.graceEnds
		return err
	})
	if !c.share.refused {
		c.share.release()
	}
	if errors.Is(err, errGaveWay) {
		return time.Now()
	}
	// A failure that ends writing has been reported, and Close is no error.
	if err != nil && c.log.dir.writable() == nil {
		c.log.report(err)
	}
	return again
}

// clean is one cleaning. asked is true for [Log.Clean], and false in the background.
// It leaves out a compaction for which turn is refused.
func (c *cleaner) clean(asked bool, turn *share) error {
	l, below := c.log, int64(noOffset)
	switch {
	case l.opts.CleanBelow == nil:
	case !asked && c.hasNothingToDropSoon():
		below = 0 // an answer may cost the program a snapshot of its state
	default:
		below = l.opts.CleanBelow()
	}
	// Expiry comes first, because it needs no free space and makes some.
	err := l.truncator.removeDropped()
	if maxAge := c.settings.Retention.MaxAge; maxAge > 0 {
		err = errors.Join(err, l.aside.expire(max(maxAge, c.expiryGrace())))
	}
	err = errors.Join(err, c.expire(below, asked))
	if !c.settings.Retention.Compact || l.dir.failed() != nil || l.upkeep.unfinished.Load() != nil {
		return err
	}
	run := compaction{cleaner: c, asked: asked, below: below, turn: turn}
	compactErr := run.runIfDue()
	if errors.Is(compactErr, mapped.ErrFault) {
		l.RecheckIndexes() // so that the next run finds that index rebuilt
	}
	if err != nil && errors.Is(compactErr, errGaveWay) {
		return err // which errGaveWay would keep from being reported
	}
	return errors.Join(err, compactErr)
}

// hasNothingToDropSoon reports whether the log is one segment, which neither this cleaning nor the next will touch.
func (c *cleaner) hasNothingToDropSoon() bool {
	v, policy := c.log.views.load(), c.settings.Retention
	if policy.Compact || v.sealed.Len() > 0 {
		return false
	}
	s, err := c.describe(&v, v.tail)
	tail := []retention.Segment{{Base: s.Base, End: s.Until, Bytes: s.Size, Newest: s.Newest}}
	return err == nil && policy.Expired(tail, time.Now().Add(c.settings.CleanInterval), noOffset) == 0
}

// expire drops the segments below an offset that are over MaxAge or MaxBytes.
func (c *cleaner) expire(below int64, asked bool) error {
	policy := c.settings.Retention
	if policy.MaxAge == 0 && policy.MaxBytes == 0 {
		return nil
	}
	v := c.log.views.load()
	var segments []retention.Segment
	for seg := range v.segmentsFrom(0) {
		s, err := c.describe(&v, seg)
		if err != nil {
			return err
		}
		segments = append(segments, retention.Segment{Base: s.Base, End: s.Until, Bytes: s.Size, Newest: s.Newest})
	}
	now := time.Now()
	if !asked {
		if err := c.spareFresh(&v, segments, now); err != nil {
			return err
		}
	}
	n := policy.Expired(segments, now, below)
	if n < len(segments) {
		c.lookAhead(segments[n:], now)
	}
	if n == 0 {
		return nil
	}
	start := segments[n-1].End
	c.log.dir.logger().Info("segments expired", "segments", n, "start", start)
	err := c.log.truncator.dropBefore(start)
	if onExpire := c.log.opts.OnExpire; onExpire != nil && c.log.StartOffset() > v.start {
		onExpire()
	}
	return err
}

// describe returns the facts about a segment. As in Kafka, a segment whose records
// have no timestamps is dated by its file.
func (c *cleaner) describe(v *view, seg *logSegment) (s compact.Segment, err error) {
	summary, until := v.extent(seg)
	s = compact.Segment{Summary: *summary, Until: until, Newest: time.UnixMilli(summary.MaxTimestamp)}
	if s.MaxTimestamp == record.NoTimestamp && s.Size > 0 {
		s.Newest, err = c.modTime(seg)
	}
	s.Oldest = s.Newest
	if s.FirstTimestamp != record.NoTimestamp {
		s.Oldest = time.UnixMilli(s.FirstTimestamp)
	}
	return s, err
}

func (c *cleaner) modTime(seg *logSegment) (time.Time, error) {
	info, err := c.log.dir.FS.Stat(seg.path(&c.log.dir))
	return info.ModTime, err
}

// lookAhead considers when the oldest of the kept segments can go. It warns if that
// segment's timestamp puts it off, and schedules a cleaning for when its size is due.
func (c *cleaner) lookAhead(kept []retention.Segment, now time.Time) {
	const clockSlack = time.Hour // clocks differ, so only a time beyond this is the future
	policy, oldest := c.settings.Retention, kept[0]
	if policy.MaxAge > 0 && oldest.Newest.Sub(now) > clockSlack && oldest.Newest.UnixMilli() != c.warnedOf {
		c.warnedOf = oldest.Newest.UnixMilli()
		c.log.dir.logger().Warn("a record dated in the future holds back retention by age", "segment", oldest.Base, "timestamp", oldest.Newest)
	}
	if policy.MaxBytes > 0 && len(kept) > 1 {
		// The oldest segment goes once the others, with the growing tail, reach MaxBytes.
		due := policy.MaxBytes
		for _, s := range kept[1 : len(kept)-1] {
			due -= s.Bytes
		}
		if due > kept[len(kept)-1].Bytes {
			c.schedule.dueAtSize.Store(due)
		}
	}
}
