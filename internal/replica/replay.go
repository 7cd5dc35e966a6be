package replica

import (
	"cmp"
	"errors"
	"slices"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// replayBytes is how much a replay reads at once.
const replayBytes = 1 << 20

// Replay shows visit every batch of the log, for a coordinator that has come to lead it under a leader epoch.
func (r *Replica) Replay(leaderEpoch int32, visit func(record.Batch) error) error {
	r.writer.drain() // a write from before this leader epoch must not land behind the replay
	r.lockOpened()
	marks, err := r.marks(leaderEpoch)
	end := r.next
	r.mu.Unlock()
	if err != nil || marks.Start == end {
		return err
	}
	return r.use(func(log *openLog) error {
		if err := log.Sync(); err != nil {
			return err
		}
		err := replay(log.Log, log.StartOffset(), end, visit)
		log.checker.rereadIfFailed(err, func() error {
			return replay(log.Log, log.StartOffset(), end, func(record.Batch) error { return nil })
		})
		return err
	})
}

// replay shows visit each batch from one offset up to another, once its CRC and
// its offsets have been checked. The bytes last only for the call.
func replay(log *partition.Log, from, until int64, visit func(record.Batch) error) error {
	var visitErr error // kept from Verify, which would report it as damage
	visitOnce := func(batch record.Batch) error {
		// Verify starts over if compaction replaces the segment meanwhile.
		if visitErr == nil && batch.LastOffset() >= from && batch.BaseOffset() < until {
			visitErr = visit(batch)
			from = batch.LastOffset() + 1
		}
		return nil
	}
	for from < until && visitErr == nil {
		next, read, err := log.Verify(from, replayBytes, visitOnce)
		if err != nil || read == 0 && next == from {
			return cmp.Or(visitErr, err)
		}
		from = max(from, next)
	}
	return visitErr
}

// batchAt returns the batch that holds an offset, or nil if the log does not have it.
func batchAt(log *partition.Log, offset int64) (found record.Batch, err error) {
	err = replay(log, offset, offset+1, func(batch record.Batch) error {
		if batch.BaseOffset() <= offset {
			found = slices.Clone(batch)
		}
		return nil
	})
	if errors.Is(err, partition.ErrOutOfRange) {
		return nil, nil
	}
	return found, err
}
