package retry_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/internal/kafka/retry"
)

// A timer that is already due would win the select against an ended context half of the time.
func TestAPauseThatIsOverTakesNoTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ended, end := context.WithCancel(t.Context())
		end()
		for pause := -50 * time.Second; pause <= 0; pause += time.Second {
			if !retry.Sleep(t.Context(), pause) || retry.Sleep(ended, pause) {
				t.Fatalf("after a pause of %v, the result is not whether the context lasts", pause)
			}
		}
	})
}
