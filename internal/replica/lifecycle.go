package replica

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/segment"
)

const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 5 * time.Second
)

// errNeedsOperator marks a fault that opening the log again cannot mend.
var errNeedsOperator = errors.New("restart the broker once that is put right")

var errGone = errors.New("is gone. Restore it, or put an empty directory there to start the partition again, and restart the broker")

// logSettings are the settings that the log takes only when it opens.
type logSettings struct {
	segmentBytes int64
	segmentAge   time.Duration
	noSync       bool
	policy       retention.Policy
	interval     time.Duration
}

// The log takes zero for "no limit" or "the default", so Kafka's zero becomes
// the least that is above it.
func (m *Manager) logSettings(t *settings.Topic) logSettings {
	limit := func(d time.Duration) time.Duration {
		if d == settings.Forever {
			return 0
		}
		return max(d, time.Millisecond)
	}
	s := logSettings{segmentBytes: int64(t.SegmentBytes), segmentAge: t.SegmentAge, noSync: !t.SyncsEach(), interval: m.config.Broker.RetentionCheck}
	if t.Delete {
		if s.policy.MaxAge = limit(t.RetentionAge); t.RetentionBytes >= 0 {
			s.policy.MaxBytes = max(t.RetentionBytes, 1)
		}
	}
	if t.Compact {
		const leastRatio, mostKeyMapBytes = 1e-9, 1 << 30
		p := &s.policy
		p.Compact, p.MinLag, p.MaxLag = true, t.MinLag, limit(max(t.MaxLag, t.MinLag))
		p.TombstoneAge, p.DirtyRatio = max(t.TombstoneAge, time.Millisecond), max(t.DirtyRatio, leastRatio)
		p.KeyMapBytes = min(m.config.Broker.KeyMapBytes, mostKeyMapBytes)
		s.interval = min(s.interval, max(m.config.Broker.CleanerBackoff, time.Millisecond))
	}
	return s
}

// assign gives the replica its role and settings, and opens it if it is new.
// adoption is what [CheckAdoption] says of those settings.
func (r *Replica) assign(role metadata.Partition, topic *settings.Topic, adoption error, lazy bool) {
	r.mu.Lock()
	fresh := r.settings == nil
	mayAdoptNow := r.foreign && r.adoption != nil && adoption == nil
	reopen := !fresh && r.manager.logSettings(r.settings) != r.manager.logSettings(topic)
	r.mu.Unlock()
	if fresh || reopen || mayAdoptNow {
		r.gate.Lock()
		defer r.gate.Unlock()
		if reopen = reopen && r.log != nil; reopen {
			// Nothing that was given an offset is lost, so its waiters wait on.
			if err := r.closeLog(); err != nil {
				r.goOffline(err)
				reopen = false
			}
		}
	}

	r.appending.Lock()
	r.mu.Lock()
	r.settings, r.adoption = topic, adoption
	r.takeRole(role)
	r.advanceHighWatermark()
	r.flushInTime()
	r.announce()
	r.mu.Unlock()
	r.appending.Unlock()

	if fresh && r.manager.applied == nil && r.manager.mayPutOff(r) {
		r.putOff.Store(true)
	} else if reopen || mayAdoptNow && r.log == nil || fresh && !lazy {
		r.open()
	}
}

// use runs work on the log, which it opens if it is dormant.
func (r *Replica) use(work func(*partition.Log) error) error {
	r.gate.RLock()
	for r.log == nil {
		r.gate.RUnlock()
		if err := r.wake(); err != nil {
			return err
		}
		r.gate.RLock()
	}
	log := r.log
	err := work(log)
	r.gate.RUnlock()
	return r.translate(log, err)
}

func (r *Replica) wake() error {
	r.gate.Lock()
	defer r.gate.Unlock()
	if r.log == nil && !r.Offline() {
		r.open()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.fault
}

// translate gives an error of the log Kafka's code. The gate must be free.
func (r *Replica) translate(log *partition.Log, err error) error {
	if _, coded := errors.AsType[*kerr.Error](err); coded || err == nil {
		return err
	}
	if errors.Is(err, partition.ErrOutOfRange) {
		return kerrors.Refuse(kerr.OffsetOutOfRange, "%v", err)
	}
	r.onError(log, err)
	return storageError(err)
}

func storageError(cause error) error { return kerrors.Refuse(kerr.KafkaStorageError, "%v", cause) }

// onError takes the replica offline if log is damaged, or takes no more writes.
func (r *Replica) onError(log *partition.Log, err error) {
	_, damaged := errors.AsType[*partition.CorruptError](err)
	if !damaged && !errors.Is(err, errUnreadable) && log.Stats().Err == nil {
		r.manager.warnSeldom(r.logger, "a partition's files could not be used", err)
		return
	}
	r.gate.Lock()
	defer r.gate.Unlock()
	if r.log == log {
		if errors.Is(err, errUnreadable) {
			r.snapshot(log) // if it has to open again, that then needs no old batch
		}
		_ = r.log.Close() // err says more
		r.log = nil
		r.goOffline(err)
	}
}

// goOffline needs the gate, and a closed log.
func (r *Replica) goOffline(cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.term++
	r.trust.failures.gaveUp = errors.Is(cause, errUnreadable)
	r.fault, r.lost = storageError(cause), errors.Is(cause, partition.ErrCorrupt) || errors.Is(cause, errGone) || r.trust.failures.gaveUp
	if r.lost {
		r.manager.Scrubbing.Damaged.Add(1)
	}
	r.foreign = errors.Is(cause, datadir.ErrForeign) || errors.Is(cause, errUnasked)
	r.announce()
	r.manager.needsAttention(r)
	if r.lost && len(r.role.Replicas) > 1 {
		if damage, ok := errors.AsType[*partition.CorruptError](cause); ok && len(r.role.ISR) > 1 { // it needs no repair
			cause = fmt.Errorf("%s: byte %d: %w", damage.File, damage.Position, damage.Err)
		}
		r.logger.Error("the replica is offline, and will be copied anew if another is in sync", "error", cause)
		return
	}
	if errors.Is(cause, errUnasked) {
		r.logger.Error("the partition is offline until its topic's settings change", "error", cause)
		return
	}
	if r.lost || errors.Is(cause, errNeedsOperator) {
		r.logger.Error("the partition is offline until it is mended and the broker restarts", "error", r.pasteable(cause))
		return
	}
	if r.failures == 0 {
		r.logger.Error("the partition is offline, and will be opened again", "error", cause)
	}
	r.retry = time.AfterFunc(min(firstRetry<<min(r.failures, 8), lastRetry), r.reopen)
	r.failures++
}

// pasteable rewords the command in an error. A log escapes double quotes, which a
// shell would then take for part of the path.
func (r *Replica) pasteable(cause error) string {
	path := r.dir.Path
	if strings.ContainsAny(path, `'\`) {
		return cause.Error()
	}
	return strings.ReplaceAll(cause.Error(), strconv.Quote(path), "'"+path+"'")
}

func (r *Replica) reopen() {
	r.gate.Lock()
	defer r.gate.Unlock()
	r.mu.Lock()
	wanted := r.retry != nil
	r.retry = nil
	r.mu.Unlock()
	if wanted {
		if r.open(); r.log != nil {
			r.logger.Info("the partition is back")
		}
	}
}

// open needs the gate.
func (r *Replica) open() {
	if err := r.openLog(); err != nil {
		r.goOffline(r.judgeFailedOpen(err))
	}
}

func (r *Replica) openLog() error {
	marked, err := r.checkDirectory()
	if err != nil {
		return err
	}
	// The log starts cleaning at once, and must wait for what is loaded here.
	var loaded *partition.Log
	ready := make(chan struct{})
	log, err := partition.Open(r.dir.Path, r.logOptions(func() *partition.Log { <-ready; return loaded }))
	if err != nil {
		close(ready)
		return err
	}
	if err := r.takeUp(log, marked); err != nil {
		close(ready)
		_ = log.Close() // err says more
		return err
	}
	r.log, loaded = log, log
	close(ready)
	return nil
}

// logOptions ties a log to the replica. loaded waits, and returns nil if loading failed.
func (r *Replica) logOptions(loaded func() *partition.Log) partition.Options {
	s := r.manager.logSettings(r.Settings())
	return partition.Options{
		FS: withoutEpochFile{r.dir.FS}, Logger: r.manager.config.Logger, NoRecordCheck: true,
		SegmentBytes: s.segmentBytes, SegmentAge: s.segmentAge, NoSync: s.noSync, Retention: s.policy, CleanInterval: s.interval,
		ExpiryGrace: r.manager.config.Broker.RetentionCheck, OnAppend: r.onAppend,
		OnError: func(err error) {
			if log := loaded(); log != nil {
				r.onError(log, err)
			}
		},
		CleanBelow: func() int64 {
			if loaded() == nil || !r.manager.config.MayDelete() {
				return 0
			}
			return r.cleanBelow()
		},
		KeepTombstonesFrom: func() int64 {
			r.mu.Lock()
			defer r.mu.Unlock()
			return r.replicatedEverywhere()
		},
		KeepHeader: func(from record.Producer, lastOffset int64) bool {
			r.mu.Lock()
			defer r.mu.Unlock()
			return r.producers.needsHeader(from, lastOffset)
		},
	}
}

// takeUp makes an open log the replica's own.
func (r *Replica) takeUp(log *partition.Log, marked bool) error {
	found, err := r.load(log)
	if err == nil && !marked {
		err = r.markDirectory(log, &found)
	}
	if err == nil {
		err = r.manager.noteOpened(r)
	}
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	found.highWatermark = max(min(r.highWatermark, found.stored), found.start)
	r.mayLackRecords = log.Stats().EndsAtSetAside && isTrustedWithOthers(&r.role, r.manager.config.Self.ID)
	if r.fault != nil || r.mayLackRecords {
		r.manager.needsAttention(r)
	}
	if r.fault == nil && found.next == r.next && found.next > 0 {
		// The log was only opened with other settings. A snapshot does not hold where each
		// transaction ended, which the guards in flight and the last stable offset depend on.
		found.producers = r.producers
	} else {
		found.producers.keepExpecting(r.producers)
	}
	r.contents, r.unflushed = found, 0
	r.fault, r.lost, r.foreign = nil, false, false
	r.advanceHighWatermark()
	r.announce()
	return nil
}

// markDirectory says whose the directory is. The topic id comes last, so that a crash
// before it has everything done again.
func (r *Replica) markDirectory(log *partition.Log, found *contents) error {
	if err := r.adoptLog(log, found); err != nil {
		return err
	}
	if err := r.writeIncarnation(); err != nil {
		return err
	}
	return kafkadir.WriteTopicID(r.dir, r.topicID.String())
}

// checkDirectory refuses a directory that is another topic's, or has been lost.
// It reports whether the directory is already marked as this topic's.
func (r *Replica) checkDirectory() (marked bool, err error) {
	if err := r.dropOlderIncarnation(); err != nil {
		return false, err
	}
	names, err := r.dir.FS.List(r.dir.Path)
	missing := errors.Is(err, fs.ErrNotExist)
	if err != nil && !missing {
		return false, err
	}
	r.mu.Lock()
	r.setAside = slices.ContainsFunc(names, isSetAside)
	adoption := r.adoption
	r.mu.Unlock()
	id, err := kafkadir.ReadTopicID(r.dir)
	hasLog := slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(name, segment.LogExt) })
	switch {
	case err != nil:
		return false, err
	case id != "" && id != r.topicID.String() && r.manager.isAnothersDirectory(r, id):
		return false, fmt.Errorf("%s is the directory of another topic, under a second name. Delete the topic %s; %w", r.dir.Path, r.topic, errNeedsOperator)
	case id != "" && id != r.topicID.String():
		return false, fmt.Errorf("%s belongs to the topic with id %q, not %s. Move it away, or remove its %s to serve it as this topic; %w",
			r.dir.Path, id, r.topicID, kafkadir.TopicIDName, errNeedsOperator)
	case id == "" && r.shared() && r.holdsRecords(names):
		return false, fmt.Errorf("%s %w; %w", r.dir.Path, datadir.ErrForeign, errNeedsOperator)
	case id == "" && adoption != nil && r.holdsRecords(names):
		return false, fmt.Errorf("%s %w", r.dir.Path, adoption)
	case missing && r.manager.wasCreated(r) || id != "" && !hasLog:
		return false, fmt.Errorf("the log in %s %w", r.dir.Path, errGone)
	}
	return id != "", nil
}

func (r *Replica) shared() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.role.Replicas) > 1
}

func (r *Replica) holdsRecords(names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		info, err := r.dir.FS.Stat(r.dir.File(name))
		return datadir.IsSegment(name) && (err != nil || info.Size > 0)
	})
}

// closeLog needs the gate.
func (r *Replica) closeLog() error {
	log := r.log
	r.log = nil
	r.snapshot(log)
	return log.Close()
}

// discard closes the replica, and removes its directory.
func (r *Replica) discard(reason error) error {
	err := r.close(reason, false)
	r.mu.Lock()
	foreign := r.foreign
	r.mu.Unlock()
	if foreign {
		return err
	}
	return errors.Join(err, r.manager.config.Data.RemovePartition(r.name(), r.topicID))
}

// close ends the replica for good. Requests then fail with reason.
func (r *Replica) close(reason error, keep bool) (err error) {
	r.gate.Lock()
	defer r.gate.Unlock()
	if r.log != nil && keep {
		err = r.closeLog()
	} else if r.log != nil {
		_ = r.log.Close() // its files are about to go
		r.log = nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, timer := range []*time.Timer{r.retry, r.flushTimer} {
		if timer != nil {
			timer.Stop()
		}
	}
	r.retry, r.fault, r.lost = nil, reason, false
	r.term++
	r.announce()
	return err
}
