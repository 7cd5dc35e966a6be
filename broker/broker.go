// Package broker serves Kafka's protocol from kauri's logs, to the clients that
// people already have.
//
// These things always hold:
//
//   - An acknowledged record is on disk, unless [Config.NoSync] or the topic's
//     no.sync says otherwise.
//   - Only API versions that work are advertised, and no setting is accepted that
//     promises what is not done. docs/compatibility.md and docs/settings.md list them.
//   - A bad request harms only its connection, and a damaged partition only itself.
//   - There is no global state, so any number of brokers fit in one process.
package broker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/coordinator"
	"github.com/kauri/kauri/internal/coordinator/group"
	"github.com/kauri/kauri/internal/coordinator/txn"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/vfs"
)

// A Broker is one node. Alone, it is a cluster of one.
type Broker struct {
	id       int32
	address  string
	static   settings.Values // with what the cluster has stored, once the broker has entered it
	given    settings.Given
	settings settings.Broker
	live     liveSettings
	logger   *slog.Logger
	fs       vfs.FS

	data     *datadir.Dir
	node     *quorum.Node
	replicas *replica.Manager
	peers    peers
	monitor  monitor
	membership
	security
	lastDenial, lastRefusal atomic.Int64 // when one was logged, in Unix seconds

	naming     sync.Mutex // held to create a topic, where the file system ignores case
	catchingUp sync.Mutex
	// image is the metadata that requests see. The replicas already match it.
	image atomic.Pointer[metadata.Image]

	groups       *coordinator.Coordinator[*group.Machine]
	transactions *coordinator.Coordinator[*txn.Machine]
	finishing    sync.WaitGroup // of transactions

	sessions, followerSessions fetchSessions
	producerIDs                producerIDs

	running    context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
	undo       []func() error // what Close does, last first
	closed     sync.Once
	closeErr   error
}

// Start returns once the broker serves. A node of a cluster waits for a majority
// of the voters, and at the first start for all of them.
func Start(config Config) (*Broker, error) { return StartContext(context.Background(), config) }

// StartContext is Start, but gives that wait up when ctx ends.
func StartContext(ctx context.Context, config Config) (*Broker, error) {
	static, err := config.static()
	if err != nil {
		return nil, err
	}
	given, err := config.givenDefaults(static)
	if err != nil {
		return nil, err
	}
	b := &Broker{static: static, given: given, logger: config.Logger, fs: cmp.Or(config.FS, vfs.OS())}
	if b.logger == nil {
		b.logger = slog.New(slog.DiscardHandler)
	}
	b.running, b.stop = context.WithCancel(context.Background())
	b.onClose(func() error { b.stop(); return nil })
	if err := b.configure(config.DataDir); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	if err := b.start(ctx, b.settings.Cluster.Join, config.Topics); err != nil {
		_ = b.Close() // err says more
		return nil, err
	}
	return b, nil
}

func (b *Broker) configure(dataDir string) (err error) {
	var warnings []string
	if b.settings, warnings, err = settings.ResolveBroker(b.static); err != nil {
		return err
	}
	unheeded, err := b.settings.Security.CheckHeeded(b.static)
	if err != nil {
		return err
	}
	for _, warning := range append(warnings, unheeded...) {
		b.logger.Warn("a setting is ignored", "setting", warning)
	}
	if dataDir = cmp.Or(dataDir, b.settings.DataDir); dataDir == "" {
		return errNoDataDir
	}
	if b.fs == vfs.OS() {
		if dataDir, err = filepath.Abs(dataDir); err != nil {
			return err
		}
	}
	b.adoptNodeID(dataDir)
	b.id, b.settings.DataDir, b.static["log.dirs"] = int32(b.settings.NodeID), dataDir, dataDir
	b.live.node, b.live.static = b.id, b.static
	return b.loadSecurity()
}

func (b *Broker) onClose(step func() error) { b.undo = append(b.undo, step) }

func (b *Broker) start(ctx context.Context, join string, topics []Topic) (err error) {
	if err := b.makeDataDir(); err != nil {
		return err
	}
	if b.data, err = datadir.Open(b.fs, b.settings.DataDir, b.id); err != nil {
		return err
	}
	b.onClose(b.data.Close)
	if err := b.checkEnforcement(b.data.Node().Enforced, "the data in "+b.settings.DataDir+" is secured"); err != nil {
		return err
	}

	if err := b.startMonitor(); err != nil {
		return err
	}
	listeners, endpoints, err := listen(&b.settings)
	if err != nil {
		return err
	}
	b.onClose(func() error { closeAll(listeners); return nil })
	b.address = listeners[0].Addr().String()

	if err := b.enterCluster(ctx, join, endpoints); err != nil {
		return err
	}
	if err := b.takeUpSettings(ctx); err != nil {
		return err
	}
	if err := b.prepareUsers(ctx); err != nil {
		return err
	}
	b.replicas = replica.NewManager(replica.Config{
		Data: b.data, Logger: b.logger, Self: b.self, Broker: &b.settings,
		TopicSettings: b.topicSettings, Lazy: isInternal, Dial: b.peers.dial, Adopt: b.adopt,
		MayDelete: b.mayDelete,
	})
	b.onClose(b.replicas.Close)
	b.startCoordinators()
	b.onClose(func() error { b.stop(); b.background.Wait(); return nil })
	b.catchUp()
	b.servePeers()
	b.background.Go(b.followMetadata)
	if err := b.beginServing(ctx); err != nil {
		return err
	}
	if err := b.ensureTopics(ctx, topics); err != nil {
		return err
	}
	if err := b.finishSettings(ctx); err != nil {
		return err
	}
	b.every(b.settings.ProducerExpiryCheck, func(now time.Time) { b.replicas.ExpireProducers(now, b.expiry().Producers) })
	b.serve(listeners)
	b.onClose(func() error { b.monitor.server.Store(nil); b.handOver(); return nil })
	return nil
}

func (b *Broker) serve(listeners []net.Listener) {
	s := &b.settings
	b.sessions.slots, b.sessions.room = s.MaxFetchSessions, sessionsPerPartition*s.MaxPartitions
	inFlight := s.MaxBytesInFlight
	if inFlight <= 0 {
		inFlight = math.MaxInt64
	}
	server := wire.NewServer(wire.Config{
		APIs: b.apis(), Features: features, Logger: b.logger, OnAnswer: b.monitor.onAnswer,
		MaxConnections: s.MaxConnections, MaxRequestBytes: s.MaxRequestBytes, MaxBytesInFlight: inFlight, IdleTime: s.IdleTime,
	})
	b.onClose(func() error { server.Close(); return nil })
	for i, listener := range listeners {
		name := s.Listeners[i].Name
		b.warnIfExposed(name, listener)
		server.ServeBehind(b.gates[name], name, listener)
	}
	b.monitor.server.Store(server)
}

// every runs work in the background, at intervals.
func (b *Broker) every(interval time.Duration, work func(now time.Time)) {
	b.background.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case now := <-ticker.C:
				work(now)
			case <-b.running.Done():
				return
			}
		}
	})
}

// Addr returns the HOST:PORT of the first listener.
func (b *Broker) Addr() string { return b.address }

// Dir returns the data directory, as an absolute path.
func (b *Broker) Dir() string { return b.settings.DataDir }

// Failed is closed if the broker can no longer follow the cluster's metadata.
// [Broker.Close] then returns the cause.
func (b *Broker) Failed() <-chan struct{} { return b.node.Halted().Done() }

// Close hands the partitions that the broker leads to others, answers the requests
// that have begun, and makes every record durable. It
// returns once the broker's goroutines have ended and its files are closed.
func (b *Broker) Close() error {
	b.closed.Do(func() {
		if b.node != nil {
			b.closeErr = context.Cause(b.node.Halted())
		}
		for i := len(b.undo) - 1; i >= 0; i-- {
			b.closeErr = errors.Join(b.closeErr, b.undo[i]())
		}
	})
	return b.closeErr
}
