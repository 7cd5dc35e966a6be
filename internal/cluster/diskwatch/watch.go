// Package diskwatch tells how a node's disk is doing: well, nearly full, stalled or failing.
//
// It goes by a probe, which writes and syncs a small file twice a second. The node's own calls back
// the probe up, in case one file hangs and the others do not. Those that may be large get a longer
// limit, since a healthy disk may take many seconds to sync a compacted segment.
//
// The package only judges. What a node does about a sick disk is up to package quorum and the replicas.
package diskwatch

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

const (
	// ProbeName is the probe's file in the data directory. Only its time is read, by a backup.
	ProbeName = "kauri.probe"
	// Interval is the pause between two probes.
	Interval = 500 * time.Millisecond
	// callLimitFactor is how much longer than the probe a call may take that need not be small.
	callLimitFactor = 4
	// failuresInARow keeps one error of the probe from moving a node's partitions.
	failuresInARow = 2
)

// A Condition is what is wrong with a disk. Nodes send it to each other, so the numbers must stay.
type Condition int

// The conditions, the mildest first.
const (
	Well    Condition = iota
	Full              // producers are refused, or are about to be
	Stalled           // a sync or another call is overdue
	Failing           // writes or syncs return errors
)

func (c Condition) String() string {
	if names := []string{"well", "full", "stalled", "failing"}; c >= 0 && int(c) < len(names) {
		return names[c]
	}
	return "unknown"
}

// IsSick reports whether nothing can be made durable, where a full disk still takes commits and metadata.
func (c Condition) IsSick() bool { return c >= Stalled }

// Status is a disk as it was last seen.
type Status struct {
	Condition Condition
	Reason    string // empty while it is well
	// SyncTime is the median of the last three probes.
	SyncTime time.Duration
	// Slow says that SyncTime is over a tenth of the limit. Clients may then time out on what takes many syncs.
	Slow  bool
	Space vfs.Space // zero until it is known
	// Low says that little space is left. It comes well before [Full].
	Low bool
	// LastUnsound is when a probe last failed or found the disk stalled.
	LastUnsound time.Time
}

// Config says what to watch.
type Config struct {
	// Dir is the data directory, on a file system in which no call waits for another.
	Dir    manifest.Dir
	Logger *slog.Logger
	// StallTime is disk.stall.timeout.ms.
	StallTime time.Duration
	// Headroom is disk.headroom.bytes. A negative value chooses by the disk's size.
	Headroom int64
	// Sleep, if set, makes the pause between two rounds in place of [retry.Sleep].
	Sleep func(context.Context, time.Duration) bool
}

// Calls are a node's other calls on the disk.
type Calls interface {
	// LongestCalls returns how long the oldest small one in progress has lasted, and the oldest other one.
	LongestCalls(now time.Time) (small, other time.Duration)
}

// A Watch looks after one disk, from [Start] until Close. Its methods are safe for concurrent use.
type Watch struct {
	config Config
	stop   context.CancelFunc
	ended  chan struct{}

	status      atomic.Pointer[Status]
	calls       atomic.Pointer[Calls]
	probesIdle  atomic.Bool
	callLags    atomic.Bool
	probeBegan  atomic.Pointer[time.Time] // nil between probes
	lastRefusal atomic.Pointer[time.Time] // see [Watch.NoteRefusal]

	mu       sync.Mutex
	findings findings
	awaiting []chan struct{} // one for each call of [Watch.AwaitSound], the oldest first
}

// findings are what the status is judged from.
type findings struct {
	space     vfs.Space
	full      bool
	stall     string // why the disk counts as stalled, or ""
	failure   error  // of the last probe
	failures  int    // in a row
	syncTimes [3]time.Duration
	unsoundAt time.Time
}

// Start watches a directory that the caller has locked.
func Start(config Config) *Watch {
	if config.Sleep == nil {
		config.Sleep = retry.Sleep
	}
	ctx, stop := context.WithCancel(context.Background())
	w := &Watch{config: config, stop: stop, ended: make(chan struct{})}
	w.status.Store(new(Status))
	w.lookAtSpace()
	go func() {
		defer close(w.ended)
		for config.Sleep(ctx, Interval) {
			w.look()
		}
	}()
	return w
}

// Close waits for a probe that is under way.
func (w *Watch) Close() {
	w.stop()
	<-w.ended
}

// Status never waits for the disk.
func (w *Watch) Status() Status { return *w.status.Load() }

// Track has the watch look after calls too, in place of those that it had.
func (w *Watch) Track(calls Calls) { w.calls.Store(&calls) }

// ProbeWhileIdle is for a node of a cluster, whose disk the others count on before they
// hand it work. A lone node leaves an idle disk alone.
func (w *Watch) ProbeWhileIdle() { w.probesIdle.Store(true) }

// InDoubt reports whether the disk is sick, or a probe or a small call is halfway to being overdue.
// Disks that share a cause of their stall are thus in doubt by the time that the first counts as stalled.
func (w *Watch) InDoubt() bool {
	began := w.probeBegan.Load()
	return w.Status().Condition.IsSick() || w.callLags.Load() || began != nil && time.Since(*began) >= w.config.StallTime/2
}

// AwaitSound returns once a probe that began after the call has found the disk neither
// stalled nor failing. It reports false if ctx ended first.
func (w *Watch) AwaitSound(ctx context.Context) bool {
	sound := make(chan struct{})
	w.mu.Lock()
	w.awaiting = append(w.awaiting, sound)
	w.mu.Unlock()
	select {
	case <-sound:
		return true
	case <-ctx.Done():
		return false
	}
}

// look is one round of the watch.
func (w *Watch) look() {
	var small, other time.Duration
	if calls := w.calls.Load(); calls != nil {
		small, other = (*calls).LongestCalls(time.Now())
	}
	w.callLags.Store(small >= w.config.StallTime/2)
	w.mu.Lock()
	awaiting := len(w.awaiting)
	w.mu.Unlock()

	status := w.Status()
	probes := w.probesIdle.Load() || awaiting > 0 || max(small, other) > 0 || status.Condition.IsSick() || status.Slow
	var err error
	took := w.timed(func() {
		w.lookAtSpace()
		if probes {
			err = w.probe()
		}
	})
	if !probes {
		return
	}
	w.update(func(f *findings) {
		f.noteProbe(took, err)
		switch {
		case small >= w.config.StallTime || other >= callLimitFactor*w.config.StallTime:
			f.stall = fmt.Sprintf("a call on one of its files has taken over %v", max(small, other).Truncate(time.Second))
		case took < w.config.StallTime/2: // a disk that stays near the limit must not go to and fro
			f.stall = ""
		}
		if f.stall != "" || f.failure != nil {
			f.unsoundAt = time.Now()
			return
		}
		for _, sound := range w.awaiting[:awaiting] {
			close(sound)
		}
		w.awaiting = w.awaiting[awaiting:]
	})
}

// timed runs calls on the disk, which counts as stalled as soon as they are overdue.
func (w *Watch) timed(calls func()) (took time.Duration) {
	began := time.Now()
	w.probeBegan.Store(&began)
	defer w.probeBegan.Store(nil)
	overdue := time.AfterFunc(w.config.StallTime, func() {
		w.update(func(f *findings) { f.stall = fmt.Sprintf("a small sync has taken over %v", w.config.StallTime) })
	})
	defer overdue.Stop()
	calls()
	return time.Since(began)
}

// probe opens its file each time, since a descriptor reports a failed write only once.
func (w *Watch) probe() error {
	dir := w.config.Dir
	file, err := dir.FS.Edit(dir.File(ProbeName))
	if errors.Is(err, fs.ErrNotExist) {
		file, err = dir.FS.Create(dir.File(ProbeName))
	}
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(binary.BigEndian.AppendUint64(nil, uint64(time.Now().UnixNano())), 0); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

func (f *findings) noteProbe(took time.Duration, err error) {
	if vfs.IsFull(err) || manifest.OutOfDescriptors(err) { // neither says that the disk is broken
		err = nil
	}
	f.syncTimes = [3]time.Duration{f.syncTimes[1], f.syncTimes[2], took}
	f.failure = err
	f.failures++
	if err == nil {
		f.failures = 0
	}
}

// update changes the findings, publishes the status that follows, and logs what is new in it.
func (w *Watch) update(change func(*findings)) {
	w.mu.Lock()
	change(&w.findings)
	now := w.judge(&w.findings)
	was := w.status.Swap(&now)
	w.mu.Unlock()

	logger := w.config.Logger
	switch {
	case now.Condition != was.Condition && now.Condition == Well:
		logger.Info("the disk is well again", "was", was.Condition.String())
	case now.Condition != was.Condition:
		logger.Error("the disk is "+now.Condition.String(), "reason", now.Reason, "data", w.config.Dir.Path)
	case now.Low && !was.Low:
		logger.Warn("the disk is running out of space", "free_bytes", now.Space.Free, "producers_are_refused_below", w.leastFree(now.Space), "data", w.config.Dir.Path)
	}
}

func (w *Watch) judge(f *findings) Status {
	syncTimes := f.syncTimes
	slices.Sort(syncTimes[:])
	s := Status{SyncTime: syncTimes[1], Slow: syncTimes[1] >= w.config.StallTime/10, Space: f.space, Low: w.isLow(f.space), LastUnsound: f.unsoundAt}
	switch {
	case f.stall != "":
		s.Condition, s.Reason = Stalled, f.stall
	case f.failures >= failuresInARow:
		s.Condition, s.Reason = Failing, f.failure.Error()
	case f.full && f.space.Free < 2*w.leastFree(f.space):
		s.Condition, s.Reason = Full, w.describeLack(f.space)
	case f.full:
		s.Condition, s.Reason = Full, fmt.Sprintf("it refuses records although %d bytes are free, as under a quota", f.space.Free)
	}
	return s
}
