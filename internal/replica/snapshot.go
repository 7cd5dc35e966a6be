package replica

import (
	"errors"
	"slices"
	"time"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

const (
	// snapshotBytes bounds what is replayed after a crash.
	snapshotBytes = 128 << 20
	keptSnapshots = 2
	replayBytes   = 1 << 20
)

// load finds a log's epochs and producers, from Kafka's side files and the
// batches that follow them.
func (r *Replica) load(log *partition.Log) (contents, error) {
	c := contents{start: log.StartOffset(), next: log.EndOffset(), stored: log.EndOffset(), producers: newProducers()}
	c.snapshotAt = c.start
	if err := r.loadSnapshot(&c); err != nil {
		return c, err
	}
	history, sound, err := r.epochFile.read()
	if err != nil {
		return c, err
	}
	from, now := c.start, time.Now().UnixMilli()
	c.epochs = history.below(c.next)
	if sound {
		from = c.snapshotAt
	}
	err = replay(log, from, c.next, func(batch record.Batch) error {
		if !sound {
			c.epochs = c.epochs.with(batch.LeaderEpoch(), batch.BaseOffset())
		}
		r.manager.noteProducerID(batch.Producer().ID)
		if batch.LastOffset() >= c.snapshotAt {
			c.producers.add(batch, batch.BaseOffset(), now)
			c.unsnapshotted += int64(len(batch))
		}
		return nil
	})
	if err == nil && (sound || c.start < c.next) {
		// A full disk must not keep the log closed. The next append tries again.
		_ = r.epochFile.save(c.epochs)
	}
	return c, err
}

// loadSnapshot takes the newest sound snapshot. One below the log's start would
// lack the batches in between, and refuse their producers' next.
func (r *Replica) loadSnapshot(c *contents) error {
	names, err := r.dir.FS.List(r.dir.Path)
	if err != nil {
		return err
	}
	for _, end := range slices.Backward(kafkadir.Snapshots(names)) {
		if end < c.start || end > c.next {
			continue
		}
		entries, err := kafkadir.ReadSnapshot(r.dir, end)
		if errors.Is(err, kafkadir.ErrBadSnapshot) {
			r.logger.Warn("replaying the log instead of a snapshot", "error", err)
			continue
		}
		for _, e := range entries {
			r.manager.noteProducerID(e.ID)
		}
		c.producers, c.snapshotAt = restoreProducers(entries), end
		return err
	}
	return nil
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

// snapshot saves the producers. If it cannot, a restart has more to replay.
// It needs the gate, at least shared.
func (r *Replica) snapshot(log *partition.Log) {
	r.snapshotting.Lock()
	defer r.snapshotting.Unlock()
	r.appending.Lock()
	r.mu.Lock()
	end, needed := r.next, r.next > r.snapshotAt
	var entries []kafkadir.ProducerEntry
	if r.snapshotDue = false; needed {
		entries, r.unsnapshotted = r.producers.entries(), 0
	}
	r.mu.Unlock()
	r.appending.Unlock()
	if !needed {
		return
	}
	err := r.writeSnapshot(log, end, entries)
	if err != nil {
		r.manager.warnSeldom(r.logger, "could not write a producer snapshot", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.snapshotFailed = err != nil; err == nil {
		r.snapshotAt = end
	}
}

func (r *Replica) writeSnapshot(log *partition.Log, end int64, entries []kafkadir.ProducerEntry) error {
	if err := log.Sync(); err != nil {
		return err
	}
	if err := kafkadir.WriteSnapshot(r.dir, end, entries); err != nil {
		return err
	}
	names, err := r.dir.FS.List(r.dir.Path)
	ends := kafkadir.Snapshots(names)
	for _, old := range ends[:max(len(ends)-keptSnapshots, 0)] {
		err = errors.Join(err, r.dir.Remove(segment.Name(old, kafkadir.SnapshotExt)))
	}
	return err
}

// snapshotSoon needs mu.
func (r *Replica) snapshotSoon() {
	if r.snapshotDue {
		return
	}
	r.snapshotDue = true
	go func() {
		r.gate.RLock()
		defer r.gate.RUnlock()
		if r.log != nil {
			r.snapshot(r.log)
		}
	}()
}

// cleanBelow holds the log's cleaning back to the last snapshot, so that
// producers outlive their records. On a full disk, making room comes first.
func (r *Replica) cleanBelow() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.snapshotAt >= r.highWatermark || len(r.producers.byID) == 0 {
		return r.highWatermark
	}
	if r.snapshotSoon(); r.snapshotFailed {
		return r.highWatermark
	}
	return r.snapshotAt
}
