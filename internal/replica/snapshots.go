package replica

import (
	"errors"
	"slices"
	"time"

	"github.com/kauri/kauri/internal/replica/producers"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// A log's producer state is rebuilt from its newest producer state snapshot, in Kafka's format, and the
// batches after that. A snapshot is taken every snapshotBytes, when the log is closed, and before records are
// deleted, so that a producer's state outlives its records.
const (
	// snapshotBytes bounds what is replayed after a crash.
	snapshotBytes = 128 << 20
	keptSnapshots = 2
)

// recovered is what a log that has been opened or truncated is found to hold.
type recovered struct {
	contents
	snapshotAt, bytesSinceSnapshot int64
}

// recoverState finds a log's leader epochs and producer state. If leader-epoch-checkpoint
// is missing or damaged, it reads the whole log to rebuild that.
func recoverState(r *Replica, log *partition.Log) (c recovered, err error) {
	start, epochFile := log.StartOffset(), &r.writer.epochFile
	c.next = log.EndOffset()
	var entries []kafkadir.ProducerEntry
	if entries, c.snapshotAt, err = readSnapshot(r, start, c.next); err != nil {
		return c, err
	}
	for _, e := range entries {
		r.manager.NoteProducerID(e.ID)
	}
	c.producers = producers.Restore(entries)
	history, sound, err := epochFile.read()
	if err != nil {
		return c, err
	}
	from, now := start, time.Now().UnixMilli()
	c.epochs = history.below(c.next)
	if sound {
		from = c.snapshotAt
	}
	err = replay(log, from, c.next, func(batch record.Batch) error {
		if !sound {
			c.epochs = c.epochs.with(batch.LeaderEpoch(), batch.BaseOffset())
		}
		r.manager.NoteProducerID(batch.Producer().ID)
		if batch.LastOffset() >= c.snapshotAt {
			c.producers.Add(batch, batch.BaseOffset(), now)
			c.bytesSinceSnapshot += int64(len(batch))
		}
		return nil
	})
	if err == nil && (sound || start < c.next) {
		// A full disk must not keep the log closed. The next append tries again.
		_ = epochFile.save(c.epochs)
	}
	return c, err
}

// readSnapshot returns the newest sound snapshot within the log, or an empty one at the log's start.
// A snapshot below the start would lack the batches in between, and refuse their producers' next batches.
func readSnapshot(r *Replica, logStart, logEnd int64) (entries []kafkadir.ProducerEntry, at int64, _ error) {
	names, err := r.dir.FS.List(r.dir.Path)
	for _, at := range slices.Backward(kafkadir.Snapshots(names)) {
		if at < logStart || at > logEnd {
			continue
		}
		entries, err := kafkadir.ReadSnapshot(r.dir, at)
		if !errors.Is(err, kafkadir.ErrBadSnapshot) {
			return entries, at, err
		}
		r.logger().Warn("replaying the log instead of a snapshot", "error", err)
	}
	return nil, logStart, err
}

// A snapshotter takes the snapshots of one open log. The replica's mu guards its fields.
type snapshotter struct {
	r   *Replica
	log *openLog

	covered    int64 // the newest snapshot covers the offsets below this
	bytesSince int64
	due        bool // a goroutine is on its way to take a snapshot
	failed     bool // the last snapshot could not be written
}

// count notes an appended batch. It needs mu.
func (s *snapshotter) count(bytes int) {
	s.bytesSince += int64(bytes)
	if s.bytesSince >= snapshotBytes {
		s.takeSoon()
	}
}

// takeSoon needs mu.
func (s *snapshotter) takeSoon() {
	r := s.r
	if s.due {
		return
	}
	s.due = true
	r.spawn(func() {
		r.files.lock.Lock()
		defer r.files.lock.Unlock()
		if r.isCurrent(s.log) {
			s.take()
		}
	})
}

// take writes a snapshot. If it cannot, a restart has more to replay. It needs the files' lock.
func (s *snapshotter) take() {
	r := s.r
	r.mu.Lock()
	s.due = false
	if r.next <= s.covered {
		r.mu.Unlock()
		return
	}
	end, entries := r.next, r.producers.Snapshot()
	s.bytesSince = 0
	r.mu.Unlock()
	err := s.write(end, entries)
	if err != nil {
		r.manager.warnSeldom(r.logger(), "could not write a producer snapshot", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s.failed = err != nil
	if err == nil {
		s.covered = end
	}
}

func (s *snapshotter) write(end int64, entries []kafkadir.ProducerEntry) error {
	dir := s.r.dir
	if err := s.log.Sync(); err != nil {
		return err
	}
	if err := kafkadir.WriteSnapshot(dir, end, entries); err != nil {
		return err
	}
	names, err := dir.FS.List(dir.Path)
	ends := kafkadir.Snapshots(names)
	for _, old := range ends[:max(len(ends)-keptSnapshots, 0)] {
		err = errors.Join(err, dir.Remove(segment.Name(old, kafkadir.SnapshotExt)))
	}
	return err
}

// cleanBelow holds retention and compaction back to the high watermark, and to the newest snapshot,
// which it has brought up to date. On a full disk that fails, and making room comes first. It needs mu.
func (s *snapshotter) cleanBelow() int64 {
	highWatermark := s.r.isr.HighWatermark
	if s.covered >= highWatermark || s.r.producers.Empty() {
		return highWatermark
	}
	s.takeSoon()
	if s.failed {
		return highWatermark
	}
	return s.covered
}
