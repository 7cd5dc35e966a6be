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
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/kauri/kauri/internal/admin/metrics"
	"github.com/kauri/kauri/internal/cluster/diskwatch"
	"github.com/kauri/kauri/internal/cluster/member"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

// A Broker is one node. Alone, it is a cluster of one.
type Broker struct {
	dataDir  string
	address  string
	member   *member.Member
	security *security
	monitor  metrics.Monitor

	undo     []func() error // what Close does, last first
	closed   sync.Once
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
	b := new(Broker)
	if err := b.start(ctx, &config); err != nil {
		_ = b.Close() // err says more
		return nil, err
	}
	return b, nil
}

func (b *Broker) onClose(step func() error) { b.undo = append(b.undo, step) }

// start brings the parts up in order. Whatever can refuse a start comes as early as it can,
// and clients are served only once nothing can fail any more.
func (b *Broker) start(ctx context.Context, config *Config) error {
	s, err := config.resolve()
	if err != nil {
		return err
	}
	b.dataDir = s.DataDir
	if b.security, err = loadSecurity(&s.Security, func() auth.Users { return b.member.Latest().Users }, config.Logger); err != nil {
		return err
	}
	data, err := b.openDataDir(config, s)
	if err != nil {
		return err
	}
	disk := diskwatch.Start(diskwatch.Config{
		Dir: manifest.Dir{FS: config.FS, Path: s.DataDir}, Logger: config.Logger, StallTime: s.DiskStallTime, Headroom: s.DiskHeadroom,
	})
	b.onClose(func() error { disk.Close(); return nil })
	if s.MetricsAddress != "" {
		b.monitor.Keys = b.security.watchedKeys
		if err := b.monitor.Listen(ctx, config.Network, &s.Broker, disk, config.Logger); err != nil {
			return err
		}
		b.onClose(b.monitor.Close)
		data.ObserveSyncs(b.monitor.OnSync)
	}
	listeners, endpoints, err := b.listen(ctx, config.Network, &s.Broker)
	if err != nil {
		return err
	}
	b.address = listeners[0].Addr().String()
	b.member, err = member.Join(ctx, member.Config{
		Settings: s, Data: data, Disk: disk, Logger: config.Logger, Network: config.Network, Trust: b.security.nodeTrust,
		Endpoints: endpoints, ClientAddress: b.address, InitialUser: b.security.initialUser,
	})
	if err != nil {
		return err
	}
	b.onClose(b.member.Close)
	if b.member.HasPeers() {
		disk.ProbeWhileIdle()
	}

	node := b.host(b.member)
	b.servePeers(node)
	if err := b.member.BeginServing(ctx); err != nil {
		return err
	}
	node.Replicas.Tend(node.HasPeers())
	for _, topic := range config.Topics {
		if err := node.EnsureTopic(ctx, topic.Name, topic.Partitions, topic.Settings); err != nil {
			return fmt.Errorf("cannot create topic %q: %w", topic.Name, err)
		}
	}
	if err := b.member.FinishStart(ctx); err != nil {
		return err
	}
	b.member.Every(s.ProducerExpiryCheck, func(now time.Time) { node.Replicas.ExpireProducers(now, s.Expiry(node.Latest()).Producers) })
	b.serveClients(node, listeners)
	return nil
}

func (b *Broker) openDataDir(config *Config, s *member.Settings) (*datadir.Dir, error) {
	if err := datadir.MakePrivate(config.FS, s.DataDir, s.Enforcement() != settings.Enforcement{}, config.Logger); err != nil {
		return nil, err
	}
	data, err := datadir.Open(s.DataDir, s.ID, partition.SetOptions{FS: config.FS, Logger: config.Logger, JournalBytes: s.JournalBytes})
	if err != nil {
		return nil, err
	}
	b.onClose(data.Close)
	return data, s.CheckEnforcement(data.Node().Enforced, "the data in "+s.DataDir+" is secured")
}

// Addr returns the HOST:PORT of the first listener.
func (b *Broker) Addr() string { return b.address }

// Dir returns the data directory, as an absolute path.
func (b *Broker) Dir() string { return b.dataDir }

// Failed is closed if the broker can no longer follow the cluster's metadata.
// [Broker.Close] then returns the cause.
func (b *Broker) Failed() <-chan struct{} { return b.member.Quorum.Halted().Done() }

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
	b.closed.Do(func() {
		if b.member != nil {
			b.closeErr = context.Cause(b.member.Quorum.Halted())
		}
		for _, step := range slices.Backward(b.undo) {
			b.closeErr = errors.Join(b.closeErr, step())
		}
	})
	return b.closeErr
}
