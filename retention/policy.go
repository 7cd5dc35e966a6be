// Package retention decides what a log keeps: which segments expire, and which
// records survive compaction. It reads no clock and touches no file; callers
// pass in the facts and carry out the answer.
package retention

import (
	"fmt"
	"time"
)

// DefaultAge is how long Kafka keeps records unless told otherwise.
const DefaultAge = 7 * 24 * time.Hour

// Policy says what a log may drop. The zero Policy keeps everything.
type Policy struct {
	// MaxAge expires a segment once its newest record is older (retention.ms).
	MaxAge time.Duration
	// MaxBytes expires a segment if the log is this large without it
	// (retention.bytes). Whole segments go, so up to one more is kept.
	MaxBytes int64
	// Compact keeps only the newest value of each key (cleanup.policy).
	Compact bool
}

// Validate reports a setting that is out of range.
func (p Policy) Validate() error {
	switch {
	case p.MaxAge < 0:
		return fmt.Errorf("retention: MaxAge is %v; use 0 for no limit", p.MaxAge)
	case p.MaxBytes < 0:
		return fmt.Errorf("retention: MaxBytes is %d; use 0 for no limit", p.MaxBytes)
	}
	return nil
}
