package partition

import (
	"cmp"
	"time"

	"github.com/kauri/kauri/retention"
)

// writeHistory knows which offsets were written at least one grace period ago.
//
// A file's modification time says so too, and outlasts a restart. But compaction renews
// that time, and could thus put off a segment's expiry for ever. So the background also
// notes the log end offset once in each period, and a segment is old by either measure.
type writeHistory struct {
	aged    int64 // every offset below this was written a grace period ago
	noted   int64 // the log's end at notedAt
	notedAt time.Time
	cut     *cut // the latest cut that aged and noted have been lowered for
}

func (h *writeHistory) update(v *view, now time.Time, grace time.Duration) {
	if h.cut != nil {
		// Offsets that a truncation took may have been written again since.
		from, _ := h.cut.since()
		h.aged, h.noted = min(h.aged, from), min(h.noted, from)
	}
	h.cut = v.cut
	if now.Sub(h.notedAt) >= grace {
		h.aged, h.noted, h.notedAt = h.noted, v.summary.Next, now
	}
}

func (c *cleaner) expiryGrace() time.Duration {
	return cmp.Or(c.log.opts.ExpiryGrace, c.settings.CleanInterval)
}

// spareFresh finds the segments that are too old by their timestamps but were
// written less than a grace period ago, and dates them now. Expiry by age then
// stops there, while expiry by size goes on. So backdated records can be read
// before they go, as they can in Kafka until its next retention check.
func (c *cleaner) spareFresh(v *view, segments []retention.Segment, now time.Time) error {
	maxAge, grace := c.settings.Retention.MaxAge, c.expiryGrace()
	if maxAge == 0 {
		return nil
	}
	c.history.update(v, now, grace)
	for i := range segments {
		s := &segments[i]
		if s.Bytes == 0 || s.End <= c.history.aged || now.Sub(s.Newest) <= maxAge {
			continue
		}
		written, err := c.modTime(v.segmentAt(s.Base))
		if err != nil {
			return err
		}
		if graceEnds := written.Add(grace); graceEnds.After(now) {
			s.Newest = now
			if c.graceEnds.IsZero() {
				c.graceEnds = graceEnds
			}
		}
	}
	return nil
}
