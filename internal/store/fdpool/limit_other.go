//go:build !unix

package fdpool

import "math"

// ProcessLimit returns a number that is never reached.
func ProcessLimit() int { return math.MaxInt32 }
