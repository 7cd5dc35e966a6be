package replica

import (
	"time"

	"github.com/kauri/kauri/partition"
)

// A fetch sends nothing until all of its partitions are checked, so a consumer that
// catches up would wait for the disk before each answer, and the disk for the consumer
// after it. So while one answer is on its way, the batches after it are checked.
const (
	// concurrentChecksAhead bounds the threads that wait on the disk for that.
	concurrentChecksAhead = 4
	// maxCheckAheadBytes bounds what is read in vain for a consumer that does not come back.
	maxCheckAheadBytes = 8 << 20
)

// checkAhead checks, in the background, what a fetch from offset would get, unless that is trusted.
// A replica has one such check at a time. It needs the gate, at least shared.
func (r *Replica) checkAhead(log *partition.Log, offset, limit, maxBytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if r.checkingAhead || r.trust.written.reach(offset, now) > offset || r.trust.checked.reach(offset, now) > offset {
		return
	}
	r.checkingAhead = true
	go func() {
		r.manager.checksAhead <- struct{}{}
		r.checkQuietly(log, Fetch{Offset: offset, MaxBytes: min(maxBytes, maxCheckAheadBytes), Oversize: true}, limit)
		<-r.manager.checksAhead

		r.mu.Lock()
		defer r.mu.Unlock()
		r.checkingAhead = false
	}()
}

// checkQuietly leaves any damage to the fetch that reaches it, so that consumers
// get the sound batches in front of it before the replica goes offline.
func (r *Replica) checkQuietly(log *partition.Log, f Fetch, limit int64) {
	r.gate.RLock()
	defer r.gate.RUnlock()
	if r.log != log {
		return
	}
	if records, _, err := r.readSound(log, f, limit, nil); err == nil {
		_ = records.Close() // it only lets go of a pin
	}
}
