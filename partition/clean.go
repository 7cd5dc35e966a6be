package partition

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/segment"
)

const (
	minCleanInterval = 10 * time.Millisecond
	maxCleanInterval = time.Minute

	// Clocks differ, so only a time beyond this counts as the future.
	clockSlack = time.Hour
)

// cleaner applies the policy in the background. Between runs it is only a timer.
type cleaner struct {
	mu      sync.Mutex
	timer   *time.Timer // nil without a policy, and after stop
	running bool
	again   bool

	dueAtSize atomic.Int64 // of the tail: then the oldest segment is over MaxBytes; 0 for never
	waiting   atomic.Int32 // truncations that wait for the upkeep lock

	// Guarded by the upkeep lock.
	doomed   []int64   // bases of dropped segments whose files are still there
	heldBack int64     // the future timestamp last reported
	sealedAt time.Time // when compaction last rolled the tail
	swept    sweep

	aside     []asideFile
	history   writeHistory
	graceEnds time.Time // of the oldest segment that the last check spared, or zero
}

// A sweep is a finished compaction.
type sweep struct {
	at    time.Time
	limit int64
}

// Clean applies [Options.Retention] now. It also runs in the background.
//
// Unlike the background, it expires old records that were only just written, and
// compacts whatever the dirty ratio, the last segment too. Like it, it leaves what
// a running scan still needs. Appends and reads go on meanwhile; truncations wait,
// and Close ends it with [ErrClosed]. After a full disk or damage it may be called again.
func (l *Log) Clean() error {
	if err := l.lockUpkeep(); err != nil {
		return err
	}
	defer l.upkeep.Unlock()
	return l.clean(true)
}

func (l *Log) clean(asked bool) error {
	below := int64(noOffset)
	if l.opts.CleanBelow != nil {
		below = l.opts.CleanBelow()
	}
	// Expiry comes first, because it needs no free space and makes some.
	err := errors.Join(l.removeDoomed(), l.expireAside(time.Now()), l.expire(below, asked))
	if l.failed() != nil || l.unfinished.Load() != nil {
		return err
	}
	compactErr := l.compact(below, asked)
	if err != nil && errors.Is(compactErr, errGaveWay) {
		return err
	}
	return errors.Join(err, compactErr)
}

// expire drops the segments that are too old or too many.
func (l *Log) expire(below int64, asked bool) error {
	policy := l.opts.Retention
	if policy.MaxAge == 0 && policy.MaxBytes == 0 {
		return nil
	}
	v := l.views.load()
	segments, err := l.describeForPolicy(&v)
	if err != nil {
		return err
	}
	now := time.Now()
	if !asked {
		if err := l.spareFresh(&v, segments, now); err != nil {
			return err
		}
	}
	n := policy.Expired(segments, now, below)
	l.noteKept(segments[n:], now)
	if n == 0 {
		return nil
	}
	start := segments[n-1].End
	l.logger.Info("segments expired", "segments", n, "start", start)
	return l.dropBefore(start)
}

func (l *Log) describeForPolicy(v *view) ([]retention.Segment, error) {
	var segments []retention.Segment
	for p := range v.parts(0) {
		summary, until := v.extent(p)
		newest, err := l.newestIn(p, summary)
		if err != nil {
			return nil, err
		}
		segments = append(segments, retention.Segment{Base: p.Base, End: until, Bytes: summary.Size, Newest: newest})
	}
	return segments, nil
}

// newestIn returns a segment's largest timestamp, or else its file's time.
func (l *Log) newestIn(p *part, summary *segment.Summary) (time.Time, error) {
	if summary.MaxTimestamp != record.NoTimestamp || summary.Size == 0 {
		return time.UnixMilli(summary.MaxTimestamp), nil
	}
	info, err := l.dir.FS.Stat(l.pathOf(p))
	return info.ModTime, err
}

// noteKept looks ahead to when the oldest segment that stays can go.
func (l *Log) noteKept(kept []retention.Segment, now time.Time) {
	if len(kept) == 0 {
		return
	}
	policy, oldest := l.opts.Retention, kept[0]
	if millis := oldest.Newest.UnixMilli(); policy.MaxAge > 0 && oldest.Newest.Sub(now) > clockSlack && millis != l.cleaner.heldBack {
		l.cleaner.heldBack = millis
		l.logger.Warn("a record dated in the future holds back retention by age", "segment", oldest.Base, "timestamp", oldest.Newest)
	}
	if policy.MaxBytes > 0 && len(kept) > 1 {
		due := policy.MaxBytes
		for _, s := range kept[1 : len(kept)-1] {
			due -= s.Bytes
		}
		if due > kept[len(kept)-1].Bytes {
			l.cleaner.dueAtSize.Store(due)
		}
	}
}

// startCleaning puts the policy into force, and forgets what an earlier one taught.
func (l *Log) startCleaning() {
	c := &l.cleaner
	c.stop()
	c.heldBack, c.sealedAt, c.swept, c.history = 0, time.Time{}, sweep{}, writeHistory{}
	c.dueAtSize.Store(0)
	l.needsKeys.Store(l.opts.Retention.Compact)
	if l.opts.Retention.Compact {
		l.holds.needed.Store(true)
	}
	if l.opts.Retention == (retention.Policy{}) || l.opts.manualCleaning {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.again = true
	c.timer = time.AfterFunc(0, l.cleanInBackground)
}

func (l *Log) cleanIfGrown(tailSize int64) {
	if due := l.cleaner.dueAtSize.Load(); due > 0 && tailSize >= due {
		l.cleaner.dueAtSize.Store(0)
		l.cleanSoon()
	}
}

func (l *Log) cleanSoon() {
	c := &l.cleaner
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.again = true; c.timer != nil && !c.running {
		c.timer.Reset(0)
	}
}

func (l *Log) cleanInBackground() {
	if !l.cleaner.begin() {
		return
	}
	l.upkeep.Lock()
	l.cleaner.graceEnds = time.Time{}
	err := l.readyForChange()
	if err == nil {
		err = l.clean(false)
	}
	wait := l.cleanInterval()
	if graceEnds := l.cleaner.graceEnds; !graceEnds.IsZero() {
		wait = min(wait, max(time.Until(graceEnds), minCleanInterval))
	}
	l.upkeep.Unlock()
	if errors.Is(err, errGaveWay) {
		l.cleaner.end(minCleanInterval)
		return
	}
	// A failure that ends writing has been reported, and Close is no error.
	if err != nil && l.writable() == nil {
		l.report(err)
	}
	l.cleaner.end(wait)
}

// cleanInterval lets records outstay their time by about a tenth at most.
func (l *Log) cleanInterval() time.Duration {
	interval, policy := maxCleanInterval, l.opts.Retention
	for _, age := range [...]time.Duration{policy.MaxAge, policy.TombstoneAge, policy.MinLag, policy.MaxLag} {
		if age > 0 {
			interval = min(interval, age/10)
		}
	}
	return max(cmp.Or(l.opts.CleanInterval, interval), minCleanInterval)
}

func (c *cleaner) begin() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running || c.timer == nil {
		return false
	}
	c.running, c.again = true, false
	return true
}

func (c *cleaner) end(interval time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running = false; c.again {
		interval = 0
	}
	if c.timer != nil {
		c.timer.Reset(interval)
	}
}

func (c *cleaner) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.timer != nil {
		c.timer.Stop()
		c.timer = nil
	}
}
