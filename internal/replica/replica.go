// Package replica makes replicas of logs. A [Replica] is a partition's log
// with its leader epochs, its producers and its high watermark. A [Manager] keeps
// the replicas in a data directory in step with the cluster's metadata.
//
// These things always hold:
//
//   - start <= last stable offset <= high watermark <= the end of what is stored.
//   - An epoch's entry is durable before its first batch.
//   - A producer snapshot never knows of a batch that is not durable.
//   - A fetch gets only batches that this process wrote or checked a short while ago.
//   - A replica whose files fail goes offline by itself. One that is damaged is
//     copied anew, or if it is the last stays so; any other is opened again.
//
// Errors carry Kafka's codes, for [wire.Code].
package replica

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
)

// A Replica is this broker's copy of a partition.
//
// Its locks nest in the order of its fields. The log calls back under mu, so
// nothing calls the log while it holds mu.
type Replica struct {
	manager *Manager
	topic   string
	topicID metadata.ID
	index   int32
	dir     manifest.Dir
	logger  *slog.Logger
	traffic *Traffic
	putOff  atomic.Bool // the start did not wait for its log, which may not be open yet

	gate sync.RWMutex   // shared to use log, and held to open or close it
	log  *partition.Log // nil while it is dormant or offline
	// claimed says that the directory is known to hold nothing of an older incarnation.
	claimed bool

	snapshotting sync.Mutex
	appending    sync.Mutex // held from a batch's checks until it has its offsets
	epochFile    epochFile
	appendClock  appendClock

	mu       sync.Mutex
	role     metadata.Partition
	settings *settings.Topic
	adoption error  // why those settings do not let it adopt a log
	fault    error  // why it is offline
	term     uint64 // rises whenever an offset that was given out may be given out again
	lost     bool   // the fault is that its files are damaged or gone
	setAside bool   // the directory may hold the segments of a damaged copy
	foreign  bool   // the directory holds a log that is not to be adopted, nor removed
	wentBack bool   // it may lack records that it once had, and has not been in sync since
	// mayLackRecords is set from a recovery that set batches aside until the controller has heard of it.
	mayLackRecords bool
	checkingAhead  bool // a check of the batches after a fetch is waiting or running
	contents
	leadership
	flushing
	// everywhere is an offset below which every replica has the log, as far as is known.
	everywhere int64
	retry      *time.Timer
	failures   int // in a row

	moved    chan struct{} // closed at the next change; made only for a waiter
	watchers map[Watcher]struct{}
}

// contents is what is known of the log without asking it.
type contents struct {
	start         int64 // as last seen
	highWatermark int64
	stored        int64 // the end of what is as safe as the settings ask
	next          int64 // the end, with what is on its way to the disk

	epochs    epochs // the current one is added by its first batch
	producers *producers
	trust     trust

	snapshotAt     int64 // the newest producer snapshot covers the offsets below
	unsnapshotted  int64 // bytes since
	snapshotDue    bool  // a goroutine is on its way to take one
	snapshotFailed bool
}

// A Watcher is signalled when a fetch might get another answer. It needs room
// for one signal.
type Watcher chan struct{}

// Watch signals w until Unwatch.
func (r *Replica) Watch(w Watcher) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.watchers == nil {
		r.watchers = map[Watcher]struct{}{}
	}
	r.watchers[w] = struct{}{}
}

// Unwatch ends a Watch.
func (r *Replica) Unwatch(w Watcher) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.watchers, w)
}

// announce needs mu.
func (r *Replica) announce() {
	if r.moved != nil {
		close(r.moved)
		r.moved = nil
	}
	for w := range r.watchers {
		select {
		case w <- struct{}{}:
		default:
		}
	}
}

// onAppend hears from the log.
func (r *Replica) onAppend(end int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.trust.written.add(r.stored, end, time.Now())
	r.stored, r.failures = end, 0
	r.advanceHighWatermark()
	r.announce()
}

func (r *Replica) leads() bool { return r.role.Leader == r.manager.config.Self.ID }

// LeadsUnder reports whether this broker still leads, under an epoch.
func (r *Replica) LeadsUnder(epoch int32) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.leads() && r.role.LeaderEpoch == epoch
}

// AnyEpoch, as a request's leader epoch, skips the check.
const AnyEpoch = -1

// serves reports why a request that knows the leader epoch as known cannot be
// served. It needs mu.
func (r *Replica) serves(known int32) error {
	switch epoch := r.role.LeaderEpoch; {
	case r.fault != nil:
		return r.fault
	case known != AnyEpoch && known < epoch:
		return kerrors.Refuse(kerr.FencedLeaderEpoch, "the leader epoch is %d, not %d", epoch, known)
	case known > epoch:
		return kerrors.Refuse(kerr.UnknownLeaderEpoch, "the leader epoch is %d here, not yet %d", epoch, known)
	case !r.leads() || r.epochs.latest() > epoch:
		return errNotLeader
	}
	return nil
}

var errNotLeader = kerrors.Refuse(kerr.NotLeaderForPartition, "this broker does not lead the partition")

// history is the epochs, with the current one. It needs mu.
func (r *Replica) history() epochs { return r.epochs.with(r.role.LeaderEpoch, r.next) }

// Offline reports whether the replica's files cannot be used.
func (r *Replica) Offline() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.fault != nil
}

// Settings returns the settings in force, which must not be changed.
func (r *Replica) Settings() *settings.Topic {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.settings
}

// Bytes returns the size of the log.
func (r *Replica) Bytes() int64 {
	r.gate.RLock()
	defer r.gate.RUnlock()
	if r.log == nil {
		return 0
	}
	return r.log.Stats().Bytes
}
