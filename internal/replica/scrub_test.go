package replica

import (
	"strings"
	"testing"
	"testing/synctest"
)

// If the scrub waits for the old end, it spins without a pause and this test hangs.
func TestAScrubEndsAlthoughTheLogIsTruncatedUnderIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, a, _, _ := three(t)
		for range 2 {
			a.write("large=" + strings.Repeat("x", scrubStep/2))
		}
		all.converge()
		a.write("uncommitted")
		ended := make(chan struct{})
		go func() {
			a.manager.scrub()
			close(ended)
		}()
		synctest.Wait() // it pauses after its first step
		a.fence()
		all.converge()
		all.want("the end of the old leader's log", a.replica().log.EndOffset(), 2)
		<-ended
	})
}
