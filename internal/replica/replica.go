// Package replica keeps this broker's copies of partitions. A [Replica] is a partition's log with
// its leader epochs, producer state and high watermark. A [Manager] keeps the replicas of a
// data directory in step with the cluster's metadata.
//
// The rules are in two pure packages, [isr] and [producers]. A Replica answers requests by
// them, and leaves the rest to its parts:
//
//	writer       gives batches their offsets, in order           append.go
//	flusher      flush.messages and flush.ms                     flush.go
//	checker      checks batches before a fetch sends them        checker.go
//	follower     copies the leader, and truncates to match it    follower.go
//	Copier       takes the batches of a mirror's source          mirrored.go
//	snapshotter  producer state snapshots                        snapshots.go
//	logFiles     opens and closes the log, and takes it offline  logfiles.go
//	directory    decides whether the files are this replica's    directory.go
//	healer       has a damaged replica copied anew               heal.go
//
// These things always hold:
//
//   - log start offset <= last stable offset <= high watermark <= durable log end offset.
//   - A leader epoch's entry in leader-epoch-checkpoint is durable before its first batch.
//   - A producer state snapshot never knows of a batch that is not durable.
//   - A fetch gets only batches that this process wrote or checked a short while ago.
//   - A change of role waits for no disk. The file work that it needs is queued.
//   - A replica whose files fail goes offline by itself. A damaged one is copied anew, unless
//     it is the last copy. Any other is opened again.
//
// Errors carry Kafka's codes, for [kerrors.Code].
package replica

import (
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/replica/isr"
	"github.com/kauri/kauri/internal/replica/producers"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/manifest"
)

const (
	// AnyEpoch, as a request's leader epoch, skips the check.
	AnyEpoch = -1
	none     = -1
)

var errNotLeader = kerrors.Refuse(kerr.NotLeaderForPartition, "this broker does not lead the partition")

// A Replica is this broker's copy of a partition. It is in one of these states:
//
//	unopened  log and fault are nil. A request opens the log, or waits for whoever is doing so.
//	open      log is set.
//	offline   fault is set, and every request gets that error.
//	retired   offline for good, since the replica has been removed or the broker is closing.
//
// Its locks nest in this order: files.lock, writer.lock, mu. The first two are held across waits
// for the disk, and mu never is. The log's callbacks take mu, so under mu the log is asked only
// for its start and end offsets.
type Replica struct {
	manager    *Manager
	topic      string
	ref        metadata.Ref
	assignedAt uint64 // the metadata index at which this broker was given the replica
	name       string // of the directory
	dir        manifest.Dir
	traffic    *Traffic

	files    logFiles
	writer   writer
	flusher  flusher
	follower follower
	healer   healer

	mu       sync.Mutex
	isr      isr.State
	settings *settings.Topic
	mirror   mirrorState
	log      *openLog
	// knownEmpty says that the unopened log has no directory and needs none yet, so
	// only a write has to open it. That spares the internal topics' unused partitions their files.
	knownEmpty bool
	fault      error
	unwritable error // set while a log that takes no writes stays open for reads; see sickdisk.go
	retired    bool
	// term rises whenever an offset that was given out may be given out again: when the
	// leader changes, the log is truncated, or the replica goes offline.
	term uint64
	contents
	waiters waiters
}

// contents is what a replica knows of its log's batches, including those on their way to the disk.
type contents struct {
	next      int64  // the offset that the next batch gets
	epochs    epochs // the current leader epoch is added by its first batch
	producers *producers.State
}

func newReplica(m *Manager, h *hosted, index int32) *Replica {
	self, name := m.config.Self.ID, datadir.PartitionName(h.topic.Name, index)
	r := &Replica{
		manager: m, topic: h.topic.Name, ref: metadata.Ref{Topic: h.topic.ID, Index: index}, traffic: h.traffic,
		assignedAt: h.topic.Partitions.At(index).AssignedAt(self),
		name:       name, dir: m.config.Data.Partition(name),
	}
	r.isr, r.producers = isr.New(self, r.ref, (*m.watermarks.Load())[watermarkKey(r.ref)]), producers.New()
	r.files = logFiles{r: r, directory: directory{r: r}}
	r.writer = writer{r: r, epochFile: epochFile{dir: r.dir}}
	r.mirror.firstCopy.Number = none
	r.flusher.r, r.follower.r, r.healer.r = r, r, r
	return r
}

// logger names the partition in each line.
func (r *Replica) logger() *slog.Logger { return r.manager.config.Logger.With("partition", r.name) }

// assign gives the replica its role and its topic's settings, and queues the file work that follows.
//
// A write that passed its checks under the old role may still be on its way into the log. That is
// safe, since nothing has acknowledged it: an ex-leader's batch fails its producer by the term, and
// is truncated by leader epoch, and an ex-follower's batches only extend the old leader's log.
func (r *Replica) assign(role metadata.Partition, h *hosted) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if role.Leader != r.isr.Role.Leader {
		r.term++
	}
	isNew := r.settings == nil
	r.settings, r.files.adoption = h.settings, h.adoption
	r.mirror.readOnly, r.mirror.copies = h.topic.Mirrored != nil, h.topic.Copies()
	r.isr.SetRole(role, h.settings.MinInSync, time.Now())
	if r.isr.InSync() {
		r.follower.wentBack, r.follower.fromScratch = false, false
	}
	r.healer.mayLackRecords = r.healer.mayLackRecords && r.healer.couldDisplaceAnother()
	if r.isr.MinISRIsStale() || r.epochIsBehindLog() || r.mindsFullBrokers() || (r.fault != nil) != r.isr.ReportedOffline() {
		r.manager.attention.add(r)
	}
	r.flusher.startTimer()
	r.advance(r.durableEnd())
	if !isNew { // a new replica's directory must first be expected; see [createdDirs.expect]
		r.files.queueWork(false)
	}
}

// retire ends the replica for good, in memory. Requests then fail with reason.
func (r *Replica) retire(reason error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.retired, r.fault = true, reason
	r.term++
	r.flusher.stopTimer()
	r.waiters.wake()
}

// advance raises the high watermark if it can, and wakes whoever waits for a change. It needs mu.
func (r *Replica) advance(durableEnd int64) {
	r.isr.Advance(durableEnd)
	r.noteHighWatermark()
	r.waiters.wake()
}

// noteHighWatermark follows whatever may have moved the high watermark. It needs mu.
func (r *Replica) noteHighWatermark() {
	r.producers.Committed(r.isr.HighWatermark)
	if r.isr.Replicated() {
		r.manager.noteWatermarkMoved()
	}
}

// onStartMoved has fetch sessions pass on a new log start offset.
func (r *Replica) onStartMoved() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiters.wake()
}

// logStart returns the log start offset, or 0 without an open log. It needs mu.
func (r *Replica) logStart() int64 {
	if r.log == nil {
		return 0
	}
	return r.log.StartOffset()
}

// durableEnd returns the end of the batches that are as safe as the settings ask, or 0 without an
// open log. It leaves out a batch that the log has stored but the producer state has yet to see,
// or a transaction's first batch could pass for stable. It needs mu.
func (r *Replica) durableEnd() int64 {
	if r.log == nil {
		return 0
	}
	return min(r.log.EndOffset(), r.next)
}

// epochStart returns the offset at which the current leader epoch begins. It needs mu.
func (r *Replica) epochStart() int64 {
	if r.epochs.latest() == r.isr.Role.LeaderEpoch {
		return r.epochs[len(r.epochs)-1].Start
	}
	if first := r.mirror.firstCopy; r.mirror.copies && first.Number == r.isr.Role.LeaderEpoch {
		return min(first.Start, r.next)
	}
	return r.next
}

// history returns the leader epochs with the current one, even if that has no batch yet. A log
// that copies a mirror's source has only the source's epochs. It needs mu.
func (r *Replica) history() epochs {
	if r.mirror.copies {
		return r.epochs
	}
	return r.epochs.with(r.isr.Role.LeaderEpoch, r.next)
}

// epochIsBehindLog reports whether the log has a later leader epoch than this leader's, as an
// adopted log may. The replica cannot serve until the controller has raised the epoch. It needs mu.
func (r *Replica) epochIsBehindLog() bool {
	return r.isr.Leads() && r.epochs.latest() > r.isr.Role.LeaderEpoch
}

// mustOpen reports whether nothing can be said of the log before it is opened. It needs mu.
func (r *Replica) mustOpen() bool { return r.log == nil && r.fault == nil && !r.knownEmpty }

// lockOpened takes mu once the replica's contents are known, or it has gone offline.
func (r *Replica) lockOpened() {
	r.mu.Lock()
	for r.mustOpen() {
		r.mu.Unlock()
		r.files.openNow(false)
		r.mu.Lock()
	}
}

// use runs work on the log, which it opens or creates if need be, and gives an error
// Kafka's code. The log may be closed or truncated meanwhile, which fails the work. No lock may be held.
func (r *Replica) use(work func(*openLog) error) error {
	for {
		r.mu.Lock()
		log, fault := r.log, r.fault
		r.mu.Unlock()
		switch {
		case fault != nil:
			return fault
		case log != nil:
			return r.files.translate(log, work(log))
		}
		r.files.openNow(true)
	}
}

// isCurrent reports whether a log is still the one that the replica serves.
func (r *Replica) isCurrent(log *openLog) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log == log && r.fault == nil
}

// checkLeader returns why a request that knows the leader epoch as known cannot be
// served. It needs mu.
func (r *Replica) checkLeader(known int32) error {
	switch epoch := r.isr.Role.LeaderEpoch; {
	case r.fault != nil:
		return r.fault
	case known != AnyEpoch && known < epoch:
		return kerrors.Refuse(kerr.FencedLeaderEpoch, "the leader epoch is %d, not %d", epoch, known)
	case known > epoch:
		return kerrors.Refuse(kerr.UnknownLeaderEpoch, "the leader epoch is %d here, not yet %d", epoch, known)
	case !r.isr.Leads() || r.epochIsBehindLog() || r.mustOpen():
		return errNotLeader
	}
	return nil
}

// spawn runs work in a goroutine that [Manager.Close] waits for, unless the replica is retired. It needs mu.
func (r *Replica) spawn(work func()) {
	if !r.retired {
		r.manager.background.Go(work)
	}
}

// spawnAfter is spawn after a pause. It does not need mu.
func (r *Replica) spawnAfter(pause time.Duration, work func()) *time.Timer {
	return time.AfterFunc(pause, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.spawn(work)
	})
}

// LeadsUnder reports whether this broker still leads, under a leader epoch.
func (r *Replica) LeadsUnder(epoch int32) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.isr.Leads() && r.isr.Role.LeaderEpoch == epoch
}

// Offline reports whether the replica's files are known to be unusable. It opens no log.
func (r *Replica) Offline() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.fault != nil
}

// Bytes returns the size of the log.
func (r *Replica) Bytes() int64 {
	r.lockOpened()
	log := r.log
	r.mu.Unlock()
	if log == nil {
		return 0
	}
	return log.Stats().Bytes
}
