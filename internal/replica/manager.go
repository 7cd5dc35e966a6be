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

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
)

const (
	// concurrentOpens overlaps the syncs of logs that are opened or closed together.
	concurrentOpens = 16
	// concurrentSyncs is for the appends of one request or response.
	concurrentSyncs = 64
)

// Config is what a Manager needs.
type Config struct {
	Data   *datadir.Dir
	Logger *slog.Logger
	Self   metadata.Incarnation
	Broker *settings.Broker
	// TopicSettings resolves a topic's settings.
	TopicSettings func(*metadata.Image, *metadata.Topic) (settings.Topic, error)
	// Dial connects to another broker's replicas.
	Dial func(context.Context, metadata.Broker) (*wire.Client, error)
	// Adopt is called before a replica serves a log from elsewhere. If it fails, the
	// replica is offline until it has tried again.
	Adopt func(Adoption) error
	// Lazy says which topics get a partition's directory only at its first write.
	Lazy func(topic string) bool
	// MayDelete is asked before retention or compaction runs. It is false while the
	// settings that the replicas go by may be out of date.
	MayDelete func() bool
}

// A Manager has this broker's replicas.
type Manager struct {
	config      Config
	inflating   chan struct{}
	checksAhead chan struct{} // holds a token for each that runs
	warned      atomic.Int64  // Unix seconds

	turnedAway        turnedAway
	highestProducerID atomic.Int64

	Scrubbing Scrubbing

	applying   sync.Mutex
	applied    *metadata.Image
	fetchers   map[int32]*fetcher // by leader
	watermarks watermarks
	attention  attention
	eager      atomic.Int64 // logs that a start might have put off
	opening    sync.WaitGroup

	mu     sync.RWMutex
	topics map[metadata.ID]*hosted
}

// hosted is a topic's replicas here, by partition. It never changes.
type hosted struct {
	topic    *metadata.Topic
	traffic  *Traffic
	replicas []*Replica // nil where the partition is elsewhere
}

// NewManager returns a manager without replicas.
func NewManager(config Config) *Manager {
	m := &Manager{
		config: config, inflating: make(chan struct{}, runtime.GOMAXPROCS(0)), checksAhead: make(chan struct{}, concurrentChecksAhead),
		topics: map[metadata.ID]*hosted{}, fetchers: map[int32]*fetcher{},
	}
	m.attention.signal, m.watermarks.saved = make(chan struct{}, 1), m.readWatermarks()
	return m
}

// Replica returns this broker's replica of a partition, or nil.
func (m *Manager) Replica(topic metadata.ID, index int32) *Replica {
	r := m.find(topic, index)
	if r != nil {
		r.openIfPutOff()
	}
	return r
}

// Offline reports whether a replica here is known to be so. It opens no log.
func (m *Manager) Offline(topic metadata.ID, index int32) bool {
	r := m.find(topic, index)
	return r != nil && r.Offline()
}

func (m *Manager) find(topic metadata.ID, index int32) *Replica {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if h := m.topics[topic]; h != nil && index >= 0 && int(index) < len(h.replicas) {
		return h.replicas[index]
	}
	return nil
}

// Apply opens, changes and deletes replicas to match an image. It returns the
// commands that are needed before some of them can lead.
func (m *Manager) Apply(image *metadata.Image) []metadata.RaiseEpoch {
	m.applying.Lock()
	defer m.applying.Unlock()
	// Deleting comes first, since a new topic may have an old one's name.
	m.dropDeleted(image)
	if m.applied == nil {
		m.sweep(image)
	}
	defaultsChanged := m.applied == nil || m.applied.SettingsIndex != image.SettingsIndex
	var work errgroup.Group
	work.SetLimit(concurrentOpens)
	var changed []*hosted
	for topic := range image.Topics() {
		if was := m.topics[topic.ID]; was == nil || was.topic != topic || defaultsChanged {
			changed = append(changed, m.host(image, topic, was, &work))
		}
	}
	_ = work.Wait() // a replica keeps its own fault

	m.mu.Lock()
	for _, h := range changed {
		m.topics[h.topic.ID] = h
	}
	m.mu.Unlock()
	if m.applied == nil {
		m.opening.Go(m.openTheRest)
	}
	m.applied = image
	m.settle(image, changed)
	m.forgetWentBack()
	m.follow(image)
	return epochsToRaise(changed)
}

func (m *Manager) host(image *metadata.Image, topic *metadata.Topic, was *hosted, work *errgroup.Group) *hosted {
	h := &hosted{topic: topic, replicas: make([]*Replica, len(topic.Partitions)), traffic: new(Traffic)}
	if was != nil {
		h.traffic = was.traffic
		copy(h.replicas, was.replicas)
	}
	resolved, err := m.config.TopicSettings(image, topic)
	if err != nil {
		// Its own and the broker's settings were each sound, and now conflict.
		m.config.Logger.Error("a topic's settings cannot all hold, so nothing is cleaned from it", "topic", topic.Name, "error", err)
		resolved, _ = settings.ResolveTopic(settings.Values{settings.CleanupPolicy: ""}, nil)
	}
	adoption := CheckAdoption(topic.Settings, &resolved)
	for i, role := range topic.Partitions {
		r, ours := h.replicas[i], slices.Contains(role.Replicas, m.config.Self.ID)
		// A replica may have moved away and back in images that this node has skipped.
		if r != nil && (!ours || r.assignedAt() != role.AssignedAt(m.config.Self.ID)) {
			if err := r.discard(errNotLeader); err != nil {
				r.logger.Error("could not remove a replica that has moved away; the next start tries again", "error", err)
			}
			r, h.replicas[i] = nil, nil
		}
		if !ours {
			continue
		}
		lazy := false
		if r == nil {
			r = m.newReplica(topic, int32(i))
			r.traffic = h.traffic
			r.wentBack = m.applied == nil && m.config.Data.Node().HasGoneBack(image.Brokers[m.config.Self.ID])
			h.replicas[i], lazy = r, m.config.Lazy(topic.Name) && !m.config.Data.Has(r.name())
		}
		work.Go(func() error {
			if len(role.Replicas) > 1 {
				r.openIfPutOff()
			}
			r.assign(role, &resolved, adoption, lazy)
			r.healIfSafe()
			return nil
		})
	}
	return h
}

func (m *Manager) newReplica(topic *metadata.Topic, index int32) *Replica {
	r := &Replica{manager: m, topic: topic.Name, topicID: topic.ID, index: index}
	r.dir, r.logger, r.producers = m.config.Data.Partition(r.name()), m.config.Logger.With("partition", r.name()), newProducers()
	r.epochFile.dir = r.dir
	r.role.Leader, r.highWatermark = metadata.NoLeader, m.watermarks.of(r)
	if m.config.Lazy(topic.Name) && !m.config.Data.Has(r.name()) {
		r.highWatermark = 0
	}
	return r
}

func (r *Replica) ref() metadata.Ref { return metadata.Ref{Topic: r.topicID, Index: r.index} }

func (r *Replica) name() string { return datadir.PartitionName(r.topic, r.index) }

func (h *hosted) each(visit func(*Replica)) {
	for _, r := range h.replicas {
		if r != nil {
			visit(r)
		}
	}
}

func epochsToRaise(changed []*hosted) (commands []metadata.RaiseEpoch) {
	for _, h := range changed {
		h.each(func(r *Replica) {
			if raise, needed := r.epochToRaise(); needed {
				commands = append(commands, raise)
			}
		})
	}
	return commands
}

func (r *Replica) epochToRaise() (_ metadata.RaiseEpoch, needed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	latest := r.epochs.latest()
	return metadata.RaiseEpoch{ID: r.topicID, Partition: r.index, Above: latest}, r.leads() && latest > r.role.LeaderEpoch
}

var errDeleted = kerrors.Refuse(kerr.UnknownTopicOrPartition, "the topic has been deleted")

func (m *Manager) dropDeleted(image *metadata.Image) {
	var work errgroup.Group
	work.SetLimit(concurrentOpens)
	for id, h := range m.topics {
		if image.TopicByID(id) != nil {
			continue
		}
		m.mu.Lock()
		delete(m.topics, id)
		m.mu.Unlock()
		h.each(func(r *Replica) {
			work.Go(func() error { return r.discard(errDeleted) })
		})
	}
	if err := work.Wait(); err != nil {
		m.config.Logger.Error("could not remove all of a deleted topic; the next start tries again", "error", err)
	}
}

// ExpireProducers forgets those that have been silent for expiry.
func (m *Manager) ExpireProducers(now time.Time, expiry time.Duration) {
	for r := range m.replicas() {
		r.mu.Lock()
		r.producers.expire(now.UnixMilli() - expiry.Milliseconds())
		r.mu.Unlock()
	}
}

// replicas yields those that there are when it is called.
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

// warnSeldom keeps a full disk from filling the log too.
func (m *Manager) warnSeldom(logger *slog.Logger, message string, err error) {
	const period = 10
	if now := time.Now().Unix() / period; m.warned.Swap(now) != now {
		logger.Warn(message, "error", err)
	}
}

// Close makes every replica durable, and closes it.
func (m *Manager) Close() error {
	m.applying.Lock()
	defer m.applying.Unlock()
	m.follow(metadata.NewImage())
	m.SaveWatermarks()
	var work errgroup.Group
	work.SetLimit(concurrentOpens)
	sound := true
	for _, h := range m.hostedTopics() {
		h.each(func(r *Replica) {
			sound = sound && !r.Offline() && !r.putOff.Load()
			work.Go(func() error { return r.close(errNotLeader, true) })
		})
	}
	err := work.Wait()
	m.opening.Wait()
	if err == nil && sound && m.applied != nil {
		m.config.Data.NoteSynced()
	}
	return err
}

// ErrUnknownPartition answers a request for a partition that the metadata does not have.
var ErrUnknownPartition = kerrors.Refuse(kerr.UnknownTopicOrPartition, "there is no such topic or partition")

var errElsewhere = kerrors.Refuse(kerr.NotLeaderForPartition, "this broker has no replica of the partition")

// Lookup is [Manager.Replica] for a request, with the error that its client gets. The topic may be nil.
func (m *Manager) Lookup(topic *metadata.Topic, index int32) (*Replica, error) {
	if topic == nil || index < 0 || int(index) >= len(topic.Partitions) {
		return nil, ErrUnknownPartition
	}
	if r := m.Replica(topic.ID, index); r != nil {
		return r, nil
	}
	return nil, errElsewhere
}
