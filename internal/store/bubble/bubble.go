// Package bubble tells whether a goroutine runs under testing/synctest. Using a bubble's channel
// outside it is fatal, so what is made inside one must not be shared with the rest of the process.
package bubble

import "time"

// Inside reports whether the caller runs in a bubble. Go has no call for that, but only a
// bubble's clock lacks the monotonic reading that Round strips.
func Inside() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal would ignore that reading
}
