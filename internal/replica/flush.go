package replica

import (
	"time"

	"github.com/kauri/kauri/internal/settings"
)

// A flusher syncs, by flush.messages and flush.ms, the log of a topic that does not sync
// each append. The replica's mu guards it, and its methods need that lock.
type flusher struct {
	r         *Replica
	unflushed int64 // records
	timer     *time.Timer
}

// count notes appended records. If they reach flush.messages it starts a sync, and returns its outcome.
func (f *flusher) count(records int64) (flushed chan error) {
	r := f.r
	if r.settings.SyncsEach() || r.retired {
		return nil
	}
	f.unflushed += records
	if f.unflushed < r.settings.FlushMessages {
		if f.unflushed == records {
			f.startTimer()
		}
		return nil
	}
	f.unflushed = 0
	outcome := make(chan error, 1)
	r.spawn(func() { outcome <- r.use((*openLog).Sync) })
	return outcome
}

// startTimer has the unflushed records synced after flush.ms.
func (f *flusher) startTimer() {
	r := f.r
	if f.unflushed == 0 || r.settings.FlushInterval == settings.Forever {
		return
	}
	f.stopTimer()
	f.timer = r.spawnAfter(r.settings.FlushInterval, func() {
		r.mu.Lock()
		f.unflushed = 0
		r.mu.Unlock()
		_ = r.use((*openLog).Sync) // a failure takes the replica offline
	})
}

func (f *flusher) stopTimer() {
	if f.timer != nil {
		f.timer.Stop()
	}
}
