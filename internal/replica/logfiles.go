package replica

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/vfs"
)

// A replica's log is unopened until somebody needs it, and whoever comes first opens it:
//
//   - the job that [Manager.Apply] queues for a new replica;
//   - a request, which first finishes the jobs that are queued for the directory;
//   - the background, for the logs that a start did not wait for.
//
// A partition of an internal topic that has no directory gets one only from a write.
//
// Nothing keeps a log open for its readers. To close or truncate a log, the replica first lets go of
// its openLog, and a read that then fails is answered by the replica's state, and not taken for damage.
// The writer does need the log to stay, so closing and truncating wait for the writer's lock.
//
// A log that fails takes the replica offline. What follows depends on the cause: damage is
// left to the healer, a directory that is not the replica's to the operator, and after
// anything else, such as a full disk, the log is opened again with growing pauses.

const firstReopenPause, longestReopenPause = 100 * time.Millisecond, 5 * time.Second

// An openLog is a log from the time that it is opened or truncated until it is closed or truncated again.
type openLog struct {
	*partition.Log
	settings    partition.Settings // changed under both the writer's lock and mu
	checker     checker
	snapshotter snapshotter
}

// logFiles opens, reconfigures and closes a replica's log.
type logFiles struct {
	r *Replica

	lock      iolock.Mutex // held to change the directory or the log, other than by appending
	directory directory

	// The replica's mu guards the rest.
	jobs            int            // queued or running
	adoption        error          // why the topic's settings do not let it adopt a log
	awaitsAdoption  bool           // the replica is offline for that reason
	reopenPauses    *retry.Backoff // nil unless the log has failed since its last successful write
	unreadableSince time.Time      // zero unless a read failed the last try to open the log
}

// logSettings translates a topic's settings for its logs. A log takes zero for "no limit" or
// "the default", so Kafka's zero becomes the least value above it.
func (r *Replica) logSettings(t *settings.Topic) partition.Settings {
	m := r.manager
	limit := func(d time.Duration) time.Duration {
		if d == settings.Forever {
			return 0
		}
		return max(d, time.Millisecond)
	}
	s := partition.Settings{SegmentBytes: int64(t.SegmentBytes), SegmentAge: t.SegmentAge, NoSync: !t.SyncsEach(), CleanInterval: m.config.Broker.RetentionCheck}
	if t.Delete {
		s.Retention.MaxAge = limit(t.RetentionAge)
		if t.RetentionBytes >= 0 {
			s.Retention.MaxBytes = max(t.RetentionBytes, 1)
		}
	}
	if t.Compact {
		const leastRatio, mostKeyMapBytes = 1e-9, 1 << 30
		p := &s.Retention
		p.Compact, p.MinLag, p.MaxLag = true, t.MinLag, limit(max(t.MaxLag, t.MinLag))
		p.TombstoneAge, p.DirtyRatio = max(t.TombstoneAge, time.Millisecond), max(t.DirtyRatio, leastRatio)
		p.KeyMapBytes = min(m.config.Broker.KeyMapBytes, mostKeyMapBytes)
		s.CleanInterval = min(s.CleanInterval, max(m.config.Broker.CleanerBackoff, time.Millisecond))
	}
	if m.config.Roster != nil && records.IsInternal(r.topic) {
		// No client can tell when these are compacted, and each roll still has it done. Simulated days pass sooner.
		s.CleanInterval = 24 * time.Hour
	}
	return s
}

// queueWork queues a job if the files do not match the replica's role and settings. An unopened
// log is opened if open is set, or if it has other replicas, which wait for it. It needs mu.
func (f *logFiles) queueWork(open bool) {
	r := f.r
	due := r.mustOpen() && (open || r.isr.Replicated()) || f.mayAdoptNow() || f.settingsAreStale() || r.healer.nextStep() != nil
	// A job does whatever is due when it runs, and of two jobs at least one has yet to start.
	if due && !r.retired && f.jobs < 2 {
		f.jobs++
		r.manager.queue.add(r.topic, r.ref.Index, f.work)
	}
}

// mayAdoptNow and settingsAreStale need mu.
func (f *logFiles) mayAdoptNow() bool { return f.awaitsAdoption && f.adoption == nil }

func (f *logFiles) settingsAreStale() bool {
	return f.r.log != nil && f.r.log.settings != f.r.logSettings(f.r.settings)
}

// work is the job that queueWork queues.
func (f *logFiles) work() {
	r := f.r
	f.lock.Lock()
	defer f.lock.Unlock()
	f.openIfWanted(false)
	f.reconfigure()
	r.mu.Lock()
	heal, retired := r.healer.nextStep(), r.retired
	r.mu.Unlock()
	if heal != nil && !retired {
		heal()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	f.jobs--
	r.waiters.wake() // a follower fetches only while it has no job
}

// openNow opens an unopened log on the caller's goroutine, or waits for whoever is opening or
// truncating it. create is for a write, which needs even an internal partition to have a directory.
func (f *logFiles) openNow(create bool) {
	f.r.manager.queue.finish(f.r.topic, f.r.ref.Index) // a deleted topic's files may be in the way
	f.lock.Lock()
	defer f.lock.Unlock()
	f.openIfWanted(create)
}

// openIfWanted needs the files' lock.
func (f *logFiles) openIfWanted(create bool) {
	r := f.r
	r.mu.Lock()
	wanted := r.mustOpen() || create && r.knownEmpty || f.mayAdoptNow()
	r.mu.Unlock()
	if !wanted {
		return
	}
	if create || !records.IsInternal(r.topic) || r.manager.config.Data.Has(r.name) {
		f.open()
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.knownEmpty, r.isr.HighWatermark = true, 0
	r.manager.attention.add(r)
}

// open opens or creates the log, or takes the replica offline. It needs the files' lock.
func (f *logFiles) open() {
	r := f.r
	r.mu.Lock()
	role, adoption, topic, retired := r.isr.Role, f.adoption, r.settings, r.retired
	r.mu.Unlock()
	if retired {
		return
	}
	marked, err := f.directory.check(&role, adoption)
	if err == nil {
		err = f.openChecked(&role, r.logSettings(topic), marked)
	}
	if err != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		f.goOffline(f.judgeFailedOpen(err))
	}
}

func (f *logFiles) openChecked(role *metadata.Partition, s partition.Settings, marked bool) (err error) {
	r := f.r
	// The log starts cleaning at once, so its callbacks wait until the producer state is loaded.
	var log *partition.Log
	loaded := make(chan struct{})
	log, err = r.manager.config.Data.Logs().Open(r.name, partition.Options{
		FS: withoutEpochFile{r.dir.FS}, Logger: r.manager.config.Logger, NoRecordCheck: true,
		SegmentBytes: s.SegmentBytes, SegmentAge: s.SegmentAge, NoSync: s.NoSync, Retention: s.Retention, CleanInterval: s.CleanInterval,
		ExpiryGrace: r.manager.config.Broker.RetentionCheck, OnAppend: r.onDurable, OnExpire: r.onStartMoved,
		OnError: func(err error) {
			<-loaded
			f.onError(log, err, func(current *openLog) bool { return current.Log == log })
		},
		CleanBelow: func() int64 {
			<-loaded
			return f.cleanBelow()
		},
		KeepTombstonesFrom: func() int64 {
			r.mu.Lock()
			defer r.mu.Unlock()
			return r.isr.ReplicatedEverywhere()
		},
		KeepHeader: func(from record.Producer, lastOffset int64) bool {
			r.mu.Lock()
			defer r.mu.Unlock()
			return r.producers.NeedsHeader(from, lastOffset)
		},
	})
	if err != nil {
		close(loaded)
		return err
	}
	found, err := recoverState(r, log)
	if err == nil && !marked {
		err = adopt(r, log, &found)
	}
	if err == nil && !marked {
		err = f.directory.mark(role)
	}
	if err == nil {
		err = r.manager.created.add(r)
	}
	if err == nil {
		f.serve(log, s, found)
	}
	close(loaded)
	if err != nil {
		_ = log.Close() // err says more
	}
	return err
}

// serve makes a log the replica's own, once it has been opened or truncated. It needs the files' lock.
func (f *logFiles) serve(log *partition.Log, s partition.Settings, found recovered) {
	r := f.r
	l := &openLog{Log: log, settings: s}
	l.checker = checker{r: r, log: l}
	l.snapshotter = snapshotter{r: r, log: l, covered: found.snapshotAt, bytesSince: found.bytesSinceSnapshot}
	endsAtSetAside := log.Stats().EndsAtSetAside
	f.directory.adoptable = true

	r.mu.Lock()
	defer r.mu.Unlock()
	found.producers.KeepExpecting(r.producers)
	r.log, r.knownEmpty, r.contents, r.flusher.unflushed = l, false, found.contents, 0
	r.isr.HighWatermark = max(min(r.isr.HighWatermark, found.next), log.StartOffset())
	if r.retired {
		return // whoever retired the replica waits for the files' lock, and closes the log
	}
	r.fault, f.awaitsAdoption, f.unreadableSince = nil, false, time.Time{}
	r.healer.damaged, r.healer.unreadable = false, false
	r.healer.mayLackRecords = endsAtSetAside && r.healer.couldDisplaceAnother()
	r.manager.attention.add(r)
	r.advance(found.next)
}

// reconfigure gives an open log the topic's settings. It needs the files' lock.
func (f *logFiles) reconfigure() {
	r := f.r
	r.writer.lock.Lock() // the writer must know whether the log syncs each batch
	defer r.writer.lock.Unlock()
	r.mu.Lock()
	log, stale := r.log, f.settingsAreStale() && !r.retired
	r.mu.Unlock()
	if !stale {
		return
	}
	// The old policy must end while cleanBelow still holds it back, and the new one begin after that.
	err := log.SetRetention(retention.Policy{})
	if err == nil {
		r.mu.Lock()
		log.settings = r.logSettings(r.settings)
		r.mu.Unlock()
		err = log.Reconfigure(log.settings)
	}
	if err != nil {
		f.abandon(log, err) // opening it again brings the settings in
	}
}

// cleanBelow returns the offset below which retention and compaction may drop records. They may drop
// none while the log's settings might be out of date.
func (f *logFiles) cleanBelow() int64 {
	r := f.r
	if !r.manager.config.MayDelete() {
		return 0
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.log == nil || f.settingsAreStale() {
		return 0
	}
	return r.log.snapshotter.cleanBelow()
}

// deleteBefore raises the log start offset. No lock may be held.
func (f *logFiles) deleteBefore(offset int64) error {
	return f.r.use(func(log *openLog) error {
		f.lock.Lock()
		defer f.lock.Unlock()
		if !f.r.isCurrent(log) {
			return errNotLeader
		}
		log.snapshotter.take() // so that producers outlive their records
		return log.TruncateBefore(offset)
	})
}

// translate gives an error of the log Kafka's code, and acts on it. No lock may be held.
func (f *logFiles) translate(log *openLog, err error) error {
	if _, coded := errors.AsType[*kerr.Error](err); coded || err == nil {
		return err
	}
	r := f.r
	r.mu.Lock()
	current, fault := r.log, r.fault
	r.mu.Unlock()
	switch {
	case fault != nil || current != log:
		return cmp.Or(fault, errNotLeader)
	case errors.Is(err, partition.ErrOutOfRange):
		return kerrors.Refuse(kerr.OffsetOutOfRange, "%v", err)
	}
	f.onError(log.Log, err, func(current *openLog) bool { return current == log })
	return storageError(err)
}

func storageError(cause error) error { return kerrors.Refuse(kerr.KafkaStorageError, "%v", cause) }

// onError takes the replica offline if a log is damaged or takes no more writes, provided
// that the error still concerns the replica's current log. No lock may be held.
func (f *logFiles) onError(log *partition.Log, err error, concerns func(current *openLog) bool) {
	r := f.r
	_, corrupt := errors.AsType[*partition.CorruptError](err)
	if log == nil || !corrupt && !errors.Is(err, errUnreadable) && log.Stats().Err == nil {
		if !vfs.IsFull(err) { // the disk's watch tells of that
			r.manager.warnSeldom(r.logger(), "a partition's files could not be used", err)
		}
		return
	}
	if corrupt || errors.Is(err, errUnreadable) || !f.keepForReads(err, concerns) {
		f.abandonIf(err, concerns)
	}
}

// abandonIf is abandon for the current log, if a failure concerns that. No lock may be held.
func (f *logFiles) abandonIf(err error, concerns func(current *openLog) bool) {
	r := f.r
	f.lock.Lock()
	defer f.lock.Unlock()
	r.mu.Lock()
	current, retired := r.log, r.retired
	r.mu.Unlock()
	if current == nil || retired || !concerns(current) {
		return
	}
	if errors.Is(err, errUnreadable) {
		current.snapshotter.take() // so that opening the log again needs no old batch
	}
	r.writer.lock.Lock()
	defer r.writer.lock.Unlock()
	f.abandon(current, err)
}

// abandon takes the replica offline, and closes its log. It needs the files' and the writer's lock.
func (f *logFiles) abandon(log *openLog, cause error) {
	f.r.mu.Lock()
	f.goOffline(cause)
	f.r.mu.Unlock()
	_ = log.Close() // the cause says more
}

// goOffline needs the files' lock and mu.
func (f *logFiles) goOffline(cause error) {
	r, h := f.r, &f.r.healer
	r.log, r.knownEmpty, r.unwritable = nil, false, nil
	if r.retired {
		return
	}
	r.term++
	r.fault = storageError(cause)
	h.unreadable = errors.Is(cause, errUnreadable)
	h.damaged = h.unreadable || errors.Is(cause, partition.ErrCorrupt) || errors.Is(cause, errGone)
	if h.damaged {
		r.manager.Scrubbing.Damaged.Add(1)
	}
	f.awaitsAdoption = errors.Is(cause, errNotAdoptable)
	f.directory.adoptable = !f.awaitsAdoption && !errors.Is(cause, datadir.ErrForeign)
	r.waiters.wake()
	r.manager.attention.add(r)
	switch {
	case h.damaged && r.isr.Replicated():
		if damage, ok := errors.AsType[*partition.CorruptError](cause); ok && len(r.isr.Role.ISR) > 1 {
			cause = fmt.Errorf("%s: byte %d: %w", damage.File, damage.Position, damage.Err) // without the advice to repair it
		}
		r.logger().Error("the replica is offline, and will be copied anew if another is in sync", "error", cause)
	case f.awaitsAdoption:
		r.logger().Error("the partition is offline until its topic's settings change", "error", cause)
	case h.damaged || errors.Is(cause, errNeedsOperator):
		r.logger().Error("the partition is offline until it is mended and the broker restarts", "error", pasteable(cause, r.dir.Path))
	default:
		if f.reopenPauses == nil {
			r.logger().Error("the partition is offline, and will be opened again", "error", cause)
			f.reopenPauses = retry.Doubling(firstReopenPause, longestReopenPause)
		}
		r.spawnAfter(f.reopenPauses.NextBackOff(), f.reopen)
	}
}

// pasteable puts a path in single quotes where an error suggests a command. The logger escapes
// double quotes, which a shell would then take for part of the path.
func pasteable(cause error, path string) string {
	if strings.ContainsAny(path, `'\`) {
		return cause.Error()
	}
	return strings.ReplaceAll(cause.Error(), strconv.Quote(path), "'"+path+"'")
}

func (f *logFiles) reopen() {
	if m := f.r.manager; m.config.Disk.InDoubt() && !m.config.Disk.AwaitSound(m.running) { // each try would fail, and be logged
		return
	}
	f.lock.Lock()
	defer f.lock.Unlock()
	f.open()
	if !f.r.Offline() {
		f.r.logger().Info("the partition is back")
	}
}

// close closes the log of a retired replica. Unless the files are to be kept, it removes them.
func (f *logFiles) close(keep bool) (err error) {
	r := f.r
	f.lock.Lock()
	defer f.lock.Unlock()
	r.writer.drain()
	r.mu.Lock()
	log := r.log
	r.log = nil
	r.mu.Unlock()
	if log != nil && keep {
		log.snapshotter.take()
	}
	if log != nil {
		err = log.Close()
	}
	if keep {
		return err
	}
	defer r.manager.created.forget(r)
	return f.directory.remove()
}
