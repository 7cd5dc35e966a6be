package partition

import (
	"cmp"
	"fmt"
	"time"

	"github.com/kauri/kauri/internal/store/compact"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/segment"
)

// Settings are the [Options] that can change while a log is open. Each field has
// the meaning and the default of its namesake there.
type Settings struct {
	SegmentBytes  int64
	SegmentAge    time.Duration
	NoSync        bool
	Retention     retention.Policy
	CleanInterval time.Duration
}

const (
	defaultSegmentBytes = 1 << 30
	minCleanInterval    = 10 * time.Millisecond
	maxCleanInterval    = time.Minute
)

func (s Settings) withDefaults() (Settings, error) {
	switch {
	case s.SegmentBytes < 0 || s.SegmentBytes > segment.MaxSpan:
		return s, fmt.Errorf("partition: SegmentBytes is %d; it must be from 0 to %d", s.SegmentBytes, segment.MaxSpan)
	case s.SegmentAge < 0:
		return s, fmt.Errorf("partition: SegmentAge is %v; it cannot be negative", s.SegmentAge)
	case s.CleanInterval < 0:
		return s, fmt.Errorf("partition: CleanInterval is %v; it cannot be negative", s.CleanInterval)
	}
	if err := s.Retention.Validate(); err != nil {
		return s, err
	}
	policy := compact.WithDefaults(s.Retention)
	s.Retention = policy
	if s.SegmentBytes == 0 && policy.MaxBytes > 0 {
		s.SegmentBytes = min(max(policy.MaxBytes/8, 1), defaultSegmentBytes)
	}
	s.SegmentBytes = cmp.Or(s.SegmentBytes, defaultSegmentBytes)
	s.SegmentAge = cmp.Or(s.SegmentAge, min(policy.MaxAge, retention.DefaultAge), retention.DefaultAge)

	// By default records outstay their time by about a tenth at most.
	interval := maxCleanInterval
	for _, age := range [...]time.Duration{policy.MaxAge, policy.TombstoneAge, policy.MinLag, policy.MaxLag} {
		if age > 0 {
			interval = min(interval, age/10)
		}
	}
	s.CleanInterval = max(cmp.Or(s.CleanInterval, interval), minCleanInterval)
	return s, nil
}

// Reconfigure replaces all the log's settings, with the same effect on the log as
// closing it and opening it with them. After an error the old settings stay.
//
// Once it has returned, nothing more is deleted under the old policy, and if NoSync
// is off every record is durable. To that end it waits for enqueued records and for
// a call of [Log.Clean], and interrupts a compaction in the background. So it must
// not be called under a lock that the log's callbacks take.
//
// Reads go on throughout. A scan that began before Compact was first set cannot
// hold compaction back, and so behaves like a scan of a ReadOnly log.
func (l *Log) Reconfigure(settings Settings) error {
	return l.reconfigure(func(s *Settings) { *s = settings })
}

// SetRetention is [Log.Reconfigure] for the policy alone. Settings that were left
// at zero take the defaults that follow from the new policy.
func (l *Log) SetRetention(policy retention.Policy) error {
	return l.reconfigure(func(s *Settings) { s.Retention = policy })
}

func (l *Log) reconfigure(edit func(*Settings)) error {
	return l.upkeep.run(func() error {
		given := l.settings
		edit(&given)
		settings, err := given.withDefaults()
		if err != nil || given == l.settings {
			return err
		}
		return l.queue.whilePaused(func() error {
			if l.settings.NoSync && !settings.NoSync && l.tail.awake() {
				if err := l.tail.makeDurable(l.tail.written(), nil, false, func() {}); err != nil {
					return err
				}
			}
			l.settings = given
			l.apply(settings)
			return nil
		})
	})
}

// apply hands settings, with their defaults, to the parts that act on them. The
// caller is Open, or holds the upkeep lock and has paused the queue.
func (l *Log) apply(settings Settings) {
	l.intake.needsKeys.Store(settings.Retention.Compact)
	l.queue.settings = settings
	l.cleaner.start(settings)
}
