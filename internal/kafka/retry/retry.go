// Package retry paces the broker's attempts at what may fail for a while, such as
// reaching the controller or a partition's leader.
package retry

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// jitter is Kafka's: each pause varies by a fifth, so that nodes which failed
// together do not come back together.
const jitter = 0.2

// A Backoff gives the pauses between attempts at one thing. It is not safe for concurrent use.
type Backoff = backoff.ExponentialBackOff

// Doubling returns pauses that double from first to longest.
func Doubling(first, longest time.Duration) *Backoff {
	return &Backoff{InitialInterval: first, MaxInterval: longest, Multiplier: 2, RandomizationFactor: jitter}
}

// Sleep waits for a pause, and reports false if ctx ended first.
func Sleep(ctx context.Context, pause time.Duration) bool {
	if pause <= 0 { // under synctest, a timer that is already due can crash the race detector
		return ctx.Err() == nil
	}
	select {
	case <-time.After(pause):
		return true
	case <-ctx.Done():
		return false
	}
}
