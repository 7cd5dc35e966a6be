package compact

import (
	"cmp"
	"time"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/segment"
)

const (
	defaultTombstoneAge = 24 * time.Hour
	defaultDirtyRatio   = 0.5
	// The garbage collector lets the heap reach twice what is live, and a process
	// that compacts one log should still fit in 128 MiB.
	defaultKeyMapBytes = 40 << 20
)

// WithDefaults fills in the settings that a compacting policy leaves at zero.
// The rest of the package expects them filled in.
func WithDefaults(p retention.Policy) retention.Policy {
	if p.Compact {
		p.TombstoneAge = cmp.Or(p.TombstoneAge, defaultTombstoneAge)
		p.DirtyRatio = cmp.Or(p.DirtyRatio, defaultDirtyRatio)
		p.KeyMapBytes = cmp.Or(p.KeyMapBytes, defaultKeyMapBytes)
	}
	return p
}

// Segment is what the decisions need to know of a segment.
type Segment struct {
	segment.Summary
	Until          int64     // the next segment's base, or the log's end
	Oldest, Newest time.Time // the largest timestamp of its first batch, and of all; or else the file's time
}

func (s *Segment) horizonPassed(now time.Time) bool {
	return s.DeleteHorizon != record.NoTimestamp && s.DeleteHorizon <= now.UnixMilli()
}

// Log is what the decisions need to know of a log at one moment.
type Log struct {
	Policy retention.Policy
	Now    time.Time

	Sealed []Segment // oldest first
	Tail   Segment
	Start  int64
	Dirty  int64 // the first offset whose key no pass has seen; at least Start
	Below  int64 // the caller's cap, such as the high watermark; nothing at or above it may change
}

// stable returns the last stable offset, or Below if that is lower. Nothing at or
// above it may change.
func (l *Log) stable() int64 {
	// A transaction that began below the start may have no batch left in the log.
	// Only reading tells, which is left to Outcomes.
	if since := l.Tail.OpenSince; since >= l.Start {
		return min(l.Below, since)
	}
	return l.Below
}

// tooYoung reports whether min.compaction.lag.ms protects a dirty segment.
func (l *Log) tooYoung(s *Segment) bool {
	return l.Policy.MinLag > 0 && s.Size > 0 && s.Until > l.Dirty && l.Now.Sub(s.Newest) < l.Policy.MinLag
}

// overdue reports whether a segment has outlived max.compaction.lag.ms.
func (l *Log) overdue(s *Segment) bool {
	return l.Policy.MaxLag > 0 && s.Size > 0 && l.Now.Sub(s.Oldest) >= l.Policy.MaxLag
}

// Limit returns the offset up to which a run could clean now.
func (l *Log) Limit() int64 {
	limit := min(l.stable(), l.Tail.Base)
	for i := range l.Sealed {
		if s := &l.Sealed[i]; l.tooYoung(s) {
			return min(limit, max(s.Base, l.Dirty))
		}
	}
	return limit
}

// TailDue reports whether the last segment should be sealed, so that it can be
// cleaned. asked is true for a run that a caller asked for.
func (l *Log) TailDue(asked bool) bool {
	tail := &l.Tail
	reach := min(l.stable(), tail.Until)
	dirty := reach > max(tail.Base, l.Dirty)
	switch {
	case tail.Size == 0 || reach <= tail.Base:
		return false
	case dirty && l.overdue(tail):
		return true // even if it is too young, which steady appends would keep it for ever
	case l.tooYoung(tail) || l.Limit() < tail.Base:
		return false
	}
	return dirty && asked || tail.horizonPassed(l.Now)
}

// DirtyDue reports whether the dirty ratio or the maximum lag calls for a run
// up to limit.
func (l *Log) DirtyDue(limit int64) bool {
	var all, dirty float64
	for i := range l.Sealed {
		s := &l.Sealed[i]
		share := s.bytesIn(l.Dirty, limit)
		if share > 0 && l.overdue(s) {
			return true
		}
		all, dirty = all+s.bytesIn(l.Start, limit), dirty+share
	}
	return dirty > 0 && dirty >= l.Policy.DirtyRatio*all
}

// bytesIn estimates the bytes between two offsets, taking records to be alike.
func (s *Segment) bytesIn(from, until int64) float64 {
	from, until = max(from, s.Base), min(until, s.Next)
	if until <= from {
		return 0
	}
	return float64(s.Size) * (float64(until-from) / float64(s.Next-s.Base))
}

// HorizonDue returns how far a run must go, within limit, to drop the
// tombstones and markers whose time is up, or 0 if none is. A segment whose
// earliest delete horizon had passed by the time swept does not count.
//
// The run stays below the dirty records where it can. Otherwise each such run would
// stamp new delete horizons, and so cause another.
func (l *Log) HorizonDue(limit int64, swept time.Time) int64 {
	var until int64
	for i := range l.Sealed {
		if s := &l.Sealed[i]; s.Base < limit && s.horizonPassed(l.Now) && !s.horizonPassed(swept) {
			until = min(max(s.Until, l.Dirty), limit)
		}
	}
	return until
}

// Groups divides the sealed segments that start below end into groups that each
// become one segment, going by their sizes before cleaning.
func (l *Log) Groups(end, segmentBytes int64) [][]Segment {
	var groups [][]Segment
	for rest := l.Sealed; len(rest) > 0 && rest[0].Base < end; {
		n, size, oldest := 1, rest[0].Size, rest[0].Oldest
		for ; n < len(rest) && rest[n].Base < end; n++ {
			s := &rest[n]
			if size == 0 {
				oldest = s.Oldest
			}
			// A segment expires by its newest record, so merging in ever newer segments would
			// keep its oldest records for ever.
			tooLong := l.Policy.MaxAge > 0 && s.Newest.Sub(oldest) > l.Policy.MaxAge
			if s.Size > 0 && (size > 0 && (size+s.Size > segmentBytes || tooLong) || s.Next-1-rest[0].Base > segment.MaxSpan) {
				break
			}
			size += s.Size
		}
		groups, rest = append(groups, rest[:n]), rest[n:]
	}
	return groups
}
