package partition

import (
	"cmp"
	"time"

	"github.com/kauri/kauri/retention"
)

// writeHistory knows which offsets were written at least one grace period ago.
//
// A file's time says so too, and outlasts a restart. But compaction renews that
// time, and could thus put off a segment's expiry for ever. So each background
// check also notes where the log ends, and either witness is enough.
type writeHistory struct {
	aged    int64 // every offset below this was written a grace period ago
	noted   int64 // the log's end at notedAt
	notedAt time.Time
	cut     *cut // the latest that aged and noted allow for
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

func (l *Log) expiryGrace() time.Duration { return cmp.Or(l.opts.ExpiryGrace, l.cleanInterval()) }

// spareFresh finds the segments that are too old by their timestamps but were
// written less than a grace period ago, and dates them now. Expiry by age then
// stops there, while expiry by size goes on.
func (l *Log) spareFresh(v *view, segments []retention.Segment, now time.Time) error {
	maxAge, grace := l.opts.Retention.MaxAge, l.expiryGrace()
	if maxAge == 0 {
		return nil
	}
	history := &l.cleaner.history
	history.update(v, now, grace)
	for i := range segments {
		s := &segments[i]
		if s.Bytes == 0 || s.End <= history.aged || now.Sub(s.Newest) <= maxAge {
			continue
		}
		info, err := l.dir.FS.Stat(l.pathOf(v.partAt(s.Base)))
		if err != nil {
			return err
		}
		if graceEnds := info.ModTime.Add(grace); graceEnds.After(now) {
			s.Newest = now
			if l.cleaner.graceEnds.IsZero() {
				l.cleaner.graceEnds = graceEnds
			}
		}
	}
	return nil
}
