// Package compact makes the decisions of compaction: when to run, which
// segments merge, and which records survive. It reads no clock and touches no
// file.
//
// A run cleans a log up to a limit, in one pass or several. A [Pass] first maps
// each key to its newest offset, from the first dirty offset until the limit or
// until the map is full. It then filters the log from its start to that point.
//
// The caller must make each group of segments durable before the next, oldest
// first. Two things then hold after any crash:
//
//   - Below the first dirty offset no key has two committed records.
//   - A tombstone or marker goes only after, or together with, all that it ends.
package compact

import (
	"cmp"
	"time"

	"github.com/kauri/kauri/retention"
)

const (
	defaultTombstoneAge = 24 * time.Hour
	defaultDirtyRatio   = 0.5
	// The collector lets the heap reach twice what is live, and the process
	// should still fit in 128 MiB.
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
