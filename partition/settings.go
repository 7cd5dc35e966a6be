package partition

import (
	"time"

	"github.com/kauri/kauri/retention"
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

// Reconfigure replaces all the log's settings, with the same effect on the log as
// closing it and opening it with them. After an error the old settings stay.
//
// Once it has returned, nothing more is deleted under the old policy, and if NoSync
// is off every record is durable. To that end it waits for enqueued records and for
// a call of [Log.Clean], and interrupts a compaction in the background. So it must
// not be called under a lock that the log's callbacks take.
//
// Reads go on throughout. A scan that began before the log was first set to be
// compacted cannot hold compaction back, and behaves like that of a ReadOnly log.
func (l *Log) Reconfigure(settings Settings) error {
	return l.reconfigure(func(s *Settings) { *s = settings })
}

// SetRetention is [Log.Reconfigure] for the policy alone. Settings that were left
// at zero take the defaults that follow from the new policy.
func (l *Log) SetRetention(policy retention.Policy) error {
	return l.reconfigure(func(s *Settings) { s.Retention = policy })
}

func (l *Log) reconfigure(edit func(*Settings)) error {
	if err := l.lockUpkeep(); err != nil {
		return err
	}
	defer l.upkeep.Unlock()
	given := l.given
	edit(&given)
	if given == l.given {
		return nil
	}
	opts, err := Options{
		SegmentBytes: given.SegmentBytes, SegmentAge: given.SegmentAge, NoSync: given.NoSync,
		Retention: given.Retention, CleanInterval: given.CleanInterval,
	}.withDefaults()
	if err != nil {
		return err
	}
	return l.paused(func() error {
		if l.opts.NoSync && !opts.NoSync && l.tail.writer != nil {
			if _, err := l.store(nil, true, false, false); err != nil {
				return err
			}
		}
		l.given = given
		l.opts.SegmentBytes, l.opts.SegmentAge, l.opts.NoSync = opts.SegmentBytes, opts.SegmentAge, opts.NoSync
		l.opts.Retention, l.opts.CleanInterval = opts.Retention, opts.CleanInterval
		l.startCleaning()
		return nil
	})
}
