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
	"sync"
	"sync/atomic"

	"github.com/kauri/kauri/broker/internal/testhooks"
	"github.com/kauri/kauri/internal/admin/metrics"
	"github.com/kauri/kauri/internal/cluster/diskwatch"
	"github.com/kauri/kauri/internal/cluster/member"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/health"
	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// A Broker is one node. Alone, it is a cluster of one.
type Broker struct {
	config   *Config
	hooks    testhooks.Hooks
	settings *member.Settings
	dataDir  string
	security *security
	clients  *clientPorts
	disk     *diskwatch.Watch
	monitor  metrics.Monitor
	problems health.Log

	run          *run // only [Broker.keepRunning] uses it while that runs
	latestMember atomic.Pointer[member.Member]
	failed       chan struct{}

	undo     closers
	closed   sync.Once
	closing  atomic.Bool
	closeErr error
}

// Start returns once the broker serves. A node of a cluster waits for a majority
// of the voters, and at the first start for all of them.
func Start(config Config) (*Broker, error) { return StartContext(context.Background(), config) }

// StartContext is Start, but gives that wait up when ctx ends.
func StartContext(ctx context.Context, config Config) (*Broker, error) {
	config.FS = cmp.Or(config.FS, vfs.OS())
	config.Network = cmp.Or(config.Network, Network(network.OS()))
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	b := &Broker{config: &config, hooks: testhooks.From(ctx), failed: make(chan struct{})}
	if err := b.start(ctx); err != nil {
		_ = b.Close() // err says more
		return nil, err
	}
	return b, nil
}

// start sets up the parts that outlast a run, and then the first run.
func (b *Broker) start(ctx context.Context) (err error) {
	config := b.config
	if b.settings, err = config.resolve(); err != nil {
		return err
	}
	s := b.settings
	b.dataDir, b.clients = s.DataDir, newClientPorts(config.Network, s.Listeners)
	if b.security, err = loadSecurity(&s.Security, func() auth.Users { return b.latestMember.Load().Latest().Users }, config.Logger); err != nil {
		return err
	}
	b.run = &run{Broker: b}
	closeRun := func() error { return b.run.undo.close() }
	b.undo.add(closeRun)
	if err := b.run.openDataDir(); err != nil {
		return err
	}
	b.disk = diskwatch.Start(diskwatch.Config{
		Dir: manifest.Dir{FS: config.FS, Path: s.DataDir}, Logger: config.Logger, StallTime: s.DiskStallTime, Headroom: s.DiskHeadroom,
		Sleep: b.hooks.Roster.Sleep,
	})
	b.undo.add(func() error { b.disk.Close(); return nil })
	if s.MetricsAddress != "" {
		b.monitor.Keys = b.security.watchedKeys
		if err := b.monitor.Listen(ctx, config.Network, &s.Broker, b.disk, config.Logger); err != nil {
			return err
		}
		b.undo.add(b.monitor.Close)
	}
	b.undo.add(closeRun) // before the monitor, which answers while the run closes
	if err := b.run.serve(ctx, firstTasks{b.security.initialUser, config.Topics}); err != nil {
		return err
	}

	running, stop := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- b.keepRunning(running) }()
	b.undo.add(func() error { stop(); return <-ended })
	return nil
}

// Addr returns the HOST:PORT of the first listener.
func (b *Broker) Addr() string { return b.clients.first }

// Dir returns the data directory, as an absolute path.
func (b *Broker) Dir() string { return b.dataDir }

// Failed is closed if the broker can no longer follow the cluster's metadata, and needs an
// operator. [Broker.Close] then returns the cause. A broker outlasts a sick disk by itself.
func (b *Broker) Failed() <-chan struct{} { return b.failed }

// ReloadTLS reads every listener's TLS files again now, and returns what is wrong with
// them. Where they are not sound, the old ones stay in use. A broker also notices
// changed files by itself, at the next connection.
func (b *Broker) ReloadTLS() (err error) {
	for _, keys := range b.security.watchedKeys {
		err = errors.Join(err, keys.Reload())
	}
	return err
}

// Close hands the partitions that the broker leads to others, answers the requests
// that have begun, and makes every record durable. It
// returns once the broker's goroutines have ended and its files are closed.
func (b *Broker) Close() error {
	b.closing.Store(true)
	b.closed.Do(func() { b.closeErr = b.undo.close() })
	return b.closeErr
}
