package replica

import (
	"context"
	"iter"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
)

// concurrentSyncs bounds the appends of one request or response that wait for the disk side by side.
const concurrentSyncs = 512

// Config is what a Manager needs.
type Config struct {
	Data   *datadir.Dir
	Disk   Disk
	Logger *slog.Logger
	Self   metadata.Incarnation
	Broker *settings.Broker
	// TopicSettings resolves a topic's settings.
	TopicSettings func(*metadata.Image, *metadata.Topic) (settings.Topic, error)
	// Dial connects to another broker's replicas.
	Dial func(context.Context, metadata.Broker) (*wire.Client, error)
	// MayDelete is asked before retention or compaction runs. It is false while the
	// settings that the replicas go by may be out of date.
	MayDelete func() bool
	// IsCurrent reports whether the replicas have the roles that the controller lately had for them. It must not wait.
	IsCurrent func() bool
	// Roster is nil outside of tests.
	Roster *quorum.Roster

	// Cluster and SkipProducerIDs are needed only to adopt a log from elsewhere. The
	// second takes the cluster's producer ids past [Manager.HighestProducerID].
	Cluster         Cluster
	SkipProducerIDs func(context.Context) error
}

// A Cluster reads and changes the metadata.
type Cluster interface {
	Latest() *metadata.Image
	Propose(context.Context, metadata.Command) (quorum.Result, error)
}

// A Manager has this broker's replicas. Calls of Apply and Close must not overlap.
type Manager struct {
	Scrubbing Scrubbing

	config      Config
	inflating   chan struct{} // holds a token for each batch that is being decompressed
	checksAhead chan struct{} // holds a token for each [checker.checkAhead] that runs
	warnings    rate.Sometimes

	queue             fileQueue
	created           createdDirs
	attention         attention
	watermarks        atomic.Pointer[map[string]int64] // as last saved
	watermarksMoved   chan struct{}                    // holds a signal if any has moved since then
	turnedAway        turnedAway
	newest            atomic.Pointer[metadata.Image] // the last that Apply was given, for the file work
	full              atomic.Pointer[[]int32]        // see [Manager.SetFullBrokers]
	highestProducerID atomic.Int64

	running    context.Context // ends at Close
	stop       context.CancelFunc
	background sync.WaitGroup

	// Only Apply and Close use these.
	wentBack []*Replica // may have yet to be in the ISR since a start that lacked records
	applied  *metadata.Image
	fetchers map[int32]*fetcher // by leader

	mu     sync.RWMutex
	topics map[metadata.ID]*hosted
}

// hosted is a topic's replicas on this broker. It is replaced, and never changed.
type hosted struct {
	topic    *metadata.Topic
	settings *settings.Topic
	adoption error // what [CheckAdoption] says of them
	traffic  *Traffic
	replicas []*Replica // by partition; nil or too short where this broker has none
}

func (h *hosted) replica(index int32) *Replica {
	if index < 0 || int(index) >= len(h.replicas) {
		return nil
	}
	return h.replicas[index]
}

// NewManager returns a manager without replicas.
func NewManager(config Config) *Manager {
	m := &Manager{
		config: config, inflating: make(chan struct{}, runtime.GOMAXPROCS(0)), checksAhead: make(chan struct{}, concurrentChecksAhead),
		warnings: rate.Sometimes{Interval: 10 * time.Second}, attention: attention{replicas: map[*Replica]struct{}{}, signal: make(chan struct{}, 1)},
		topics: map[metadata.ID]*hosted{}, fetchers: map[int32]*fetcher{}, watermarksMoved: make(chan struct{}, 1),
	}
	m.running, m.stop = context.WithCancel(context.Background())
	m.queue = fileQueue{workers: &m.background, slots: make(chan struct{}, jobsInAll), topics: map[string]*backlog{}}
	m.created = createdDirs{manager: m, lacking: map[uint64]map[*Replica]struct{}{}}
	m.watermarks.Store(new(readWatermarks(config.Data.Root())))
	return m
}

// Replica returns this broker's replica of a partition, or nil. It opens no log.
func (m *Manager) Replica(topic metadata.ID, index int32) *Replica {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if h := m.topics[topic]; h != nil {
		return h.replica(index)
	}
	return nil
}

// ErrUnknownPartition answers a request for a partition that the metadata does not have.
var ErrUnknownPartition = kerrors.Refuse(kerr.UnknownTopicOrPartition, "there is no such topic or partition")

var errElsewhere = kerrors.Refuse(kerr.NotLeaderForPartition, "this broker has no replica of the partition")

// Lookup is [Manager.Replica] for a request, with the error that its client gets. The topic may be nil.
func (m *Manager) Lookup(topic *metadata.Topic, index int32) (*Replica, error) {
	if topic == nil || !topic.Partitions.Has(index) {
		return nil, ErrUnknownPartition
	}
	if r := m.Replica(topic.ID, index); r != nil {
		return r, nil
	}
	return nil, errElsewhere
}

// replicas yields the replicas that there are when the iteration begins.
func (m *Manager) replicas() iter.Seq[*Replica] {
	return func(yield func(*Replica) bool) {
		for _, h := range m.hostedTopics() {
			for _, r := range h.replicas {
				if r != nil && !yield(r) {
					return
				}
			}
		}
	}
}

func (m *Manager) hostedTopics() []*hosted {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Collect(maps.Values(m.topics))
}

// Tend starts the periodic work of a broker that serves: scrubbing, and in a cluster saving the high watermarks.
func (m *Manager) Tend(inCluster bool) {
	// The first scrub comes soon, or a broker that is often restarted would never have one.
	// In a cluster it comes at once, to be ahead of the return of the preferred leaders.
	firstScrub, cluster := 10*time.Minute, &m.config.Broker.Cluster
	if inCluster {
		firstScrub = 0
		m.background.Go(m.keepSavingWatermarks)
	}
	if cluster.ScrubInterval != settings.Forever {
		m.repeat(min(cluster.ScrubInterval, firstScrub), cluster.ScrubInterval, m.scrub)
	}
}

func (m *Manager) repeat(first, interval time.Duration, work func()) {
	m.background.Go(func() {
		for pause := first; retry.Sleep(m.running, pause); pause = interval {
			work()
		}
	})
}

// ExpireProducers forgets the producers that have been silent for expiry (producer.id.expiration.ms).
func (m *Manager) ExpireProducers(now time.Time, expiry time.Duration) {
	for r := range m.replicas() {
		r.mu.Lock()
		r.producers.Expire(now.UnixMilli() - expiry.Milliseconds())
		r.mu.Unlock()
	}
}

// warnSeldom keeps a full disk from filling the broker's log too.
func (m *Manager) warnSeldom(logger *slog.Logger, message string, err error) {
	m.warnings.Do(func() { logger.Warn(message, "error", err) })
}

// Close finishes the queued file work, makes every replica durable, and closes it.
func (m *Manager) Close() error {
	m.stop()
	m.queue.awaitAll()
	var closing errgroup.Group
	closing.SetLimit(jobsPerTopic)
	allSynced := m.applied != nil
	for r := range m.replicas() {
		r.mu.Lock()
		allSynced = allSynced && r.fault == nil && !r.mustOpen()
		r.mu.Unlock()
		r.retire(errNotLeader)
		closing.Go(func() error { return r.files.close(true) })
	}
	err := closing.Wait()
	m.background.Wait()
	m.saveWatermarks()
	if err == nil && allSynced {
		m.config.Data.NoteSynced()
	}
	return err
}
