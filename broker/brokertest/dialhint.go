package brokertest

import (
	"sync"
	"testing"
	"time"
)

// dialHintDelay is how long after an address is handed out a client is expected to dial.
const dialHintDelay = 5 * time.Second

// A dialHint tells a test that has taken the address of a broker in memory, and never dialled, what it has
// forgotten. Its client retries in silence, perhaps for ever, so the hint cannot wait for the test's end.
type dialHint struct {
	t testing.TB

	mu    sync.Mutex
	timer *time.Timer // nil until an address is handed out
	moot  bool        // a client has dialled, the hint has been given, or the test has ended
}

func (h *dialHint) noteAddressTaken() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.timer == nil && !h.moot {
		h.timer = time.AfterFunc(dialHintDelay, func() { h.conclude(true) })
	}
}

// conclude ends the wait for a Dial. If the hint is wanted and an address was taken, the first call logs it.
func (h *dialHint) conclude(wanted bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.timer != nil {
		h.timer.Stop()
		if wanted && !h.moot {
			h.t.Log("brokertest: no client has called Dial, which is the only way to a broker in memory; franz-go takes it as kgo.Dialer(b.Dial)")
		}
	}
	h.moot = true
}
