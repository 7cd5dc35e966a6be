package replica

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/internal/kafka/retry"
)

// scrubStep is how many bytes a scrub reads between two pauses.
const scrubStep = 1 << 20

// Scrubbing counts the checks for damage.
type Scrubbing struct {
	Bytes   atomic.Int64
	Damaged atomic.Int64 // replicas found damaged, by any read
	EndedAt atomic.Int64 // when the last whole round ended, in Unix seconds
}

// scrub checks every batch of every replica, at log.scrub.bytes.per.second. A damaged replica goes offline.
func (m *Manager) scrub() {
	for r := range m.replicas() {
		if m.running.Err() != nil {
			return
		}
		r.lockOpened()
		from, end := r.logStart(), r.durableEnd()
		r.mu.Unlock()
		for from < end {
			var read int64
			from, read = r.scrubFrom(from, scrubStep)
			if !retry.Sleep(m.running, time.Duration(read)*time.Second/time.Duration(m.config.Broker.Cluster.ScrubBytesPerSecond)) {
				return
			}
		}
	}
	m.Scrubbing.EndedAt.Store(time.Now().Unix())
}

// scrubSoon checks in the background some batches that a follower has cast doubt on. It needs mu.
func (r *Replica) scrubSoon(from, maxBytes int64) { r.spawn(func() { r.scrubFrom(from, maxBytes) }) }

// scrubFrom checks about maxBytes. It returns the offset to go on from. That is past any log's end after an
// error, and once from is this log's end, which a truncation may have moved back since the scrub began.
func (r *Replica) scrubFrom(from, maxBytes int64) (next, read int64) {
	err := r.use(func(log *openLog) (err error) {
		verify := func() (next, read int64, err error) {
			return log.Verify(max(from, log.StartOffset()), maxBytes, log.checker.epochCheck())
		}
		next, read, err = verify()
		log.checker.rereadIfFailed(err, func() error {
			_, _, err := verify()
			return err
		})
		return err
	})
	r.manager.Scrubbing.Bytes.Add(read)
	if err != nil || next == from {
		return math.MaxInt64, read
	}
	return next, read
}
