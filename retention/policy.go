// Package retention says what a log keeps: a [Policy] holds the limits on age
// and size and the settings of compaction. It reads no clock and touches no
// file; callers pass in the facts and carry out the answer.
//
// docs/retention.md gives the rules in full.
package retention

import (
	"errors"
	"fmt"
	"time"
)

// DefaultAge is how long Kafka keeps records unless told otherwise.
const DefaultAge = 7 * 24 * time.Hour

const maxKeyMapBytes = 1 << 30

// Policy says what a log may drop. The zero Policy keeps everything.
type Policy struct {
	// MaxAge expires a segment once its newest record is older (retention.ms).
	MaxAge time.Duration
	// MaxBytes expires a segment if the log is this large without it
	// (retention.bytes). Whole segments go, so up to one more is kept.
	MaxBytes int64
	// Compact keeps only the newest value of each key (cleanup.policy). The
	// settings below need it.
	Compact bool

	// TombstoneAge is how long a tombstone or a transaction marker outlives the
	// records it ends (delete.retention.ms). The default is one day.
	TombstoneAge time.Duration
	// MinLag leaves a segment uncompacted until its newest record is this old
	// (min.compaction.lag.ms). The default is no wait.
	MinLag time.Duration
	// MaxLag compacts a record once it is this old, whatever the dirty ratio,
	// also in the last segment (max.compaction.lag.ms). The default is no limit.
	MaxLag time.Duration
	// DirtyRatio is the share of the bytes, up to 1, that must be uncompacted
	// for a background run (min.cleanable.dirty.ratio). The default is 0.5.
	DirtyRatio float64
	// KeyMapBytes bounds the memory for keys while this log is compacted
	// (log.cleaner.dedupe.buffer.size). More keys take more passes. The default
	// is 40 MiB and the most is 1 GiB.
	KeyMapBytes int64
}

// Validate reports a setting that is out of range or would have no effect.
func (p Policy) Validate() error {
	switch {
	case p.MaxAge < 0:
		return fmt.Errorf("retention: MaxAge is %v; use 0 for no limit", p.MaxAge)
	case p.MaxBytes < 0:
		return fmt.Errorf("retention: MaxBytes is %d; use 0 for no limit", p.MaxBytes)
	case !p.Compact && p != Policy{MaxAge: p.MaxAge, MaxBytes: p.MaxBytes}:
		return errors.New("retention: TombstoneAge, MinLag, MaxLag, DirtyRatio and KeyMapBytes need Compact")
	case p.TombstoneAge < 0:
		return fmt.Errorf("retention: TombstoneAge is %v; use 0 for one day", p.TombstoneAge)
	case p.MinLag < 0:
		return fmt.Errorf("retention: MinLag is %v; use 0 for no wait", p.MinLag)
	case p.MaxLag < 0:
		return fmt.Errorf("retention: MaxLag is %v; use 0 for no limit", p.MaxLag)
	case p.MaxLag > 0 && p.MaxLag < p.MinLag:
		return fmt.Errorf("retention: MaxLag is %v, which is less than the MinLag of %v", p.MaxLag, p.MinLag)
	case !(p.DirtyRatio >= 0 && p.DirtyRatio <= 1): // NaN fails both
		return fmt.Errorf("retention: DirtyRatio is %v; it must be from 0 to 1", p.DirtyRatio)
	case p.KeyMapBytes < 0 || p.KeyMapBytes > maxKeyMapBytes:
		return fmt.Errorf("retention: KeyMapBytes is %d; it must be from 0 to %d", p.KeyMapBytes, maxKeyMapBytes)
	}
	return nil
}
