package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/kauri/kauri/internal/cluster/member"
	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/partition"
)

// A run is all of a broker that depends on its files, under one broker epoch. A broker has
// one run, unless the storage of its metadata fails: then it has another once the disk is well.
type run struct {
	*Broker
	data   *datadir.Dir
	member *member.Member
	undo   closers
}

// closers are the steps that undo a start.
type closers []func() error

func (c *closers) add(step func() error) { *c = append(*c, step) }

// close takes each step once, the last first.
func (c *closers) close() (err error) {
	for _, step := range slices.Backward(*c) {
		err = errors.Join(err, step())
	}
	*c = nil
	return err
}

func (r *run) openDataDir() (err error) {
	config, s := r.config, r.settings
	if err := datadir.MakePrivate(config.FS, s.DataDir, s.Enforcement() != settings.Enforcement{}, config.Logger); err != nil {
		return err
	}
	if r.data, err = datadir.Open(s.DataDir, s.ID, partition.SetOptions{FS: config.FS, Logger: config.Logger, JournalBytes: s.JournalBytes}); err != nil {
		return err
	}
	r.undo.add(r.data.Close)
	return s.CheckEnforcement(r.data.Node().Enforced, "the data in "+s.DataDir+" is secured")
}

// firstTasks are what only a broker's first run does. A later one must not bring back a user
// or a topic that has been deleted meanwhile.
type firstTasks struct {
	user   *metadata.ChangeUser
	topics []Topic
}

// serve brings the parts up in order, on the open data directory. Whatever can refuse a start
// comes as early as it can, and clients are served only once nothing can fail any more.
func (r *run) serve(ctx context.Context, first firstTasks) (err error) {
	s := r.settings
	r.data.Heed(r.disk)
	if s.MetricsAddress != "" {
		r.data.ObserveSyncs(r.monitor.OnSync)
	}
	var listeners []net.Listener
	if listeners, err = r.clients.listen(ctx); err != nil {
		return err
	}
	r.undo.add(func() error { closeAll(listeners); return nil })
	endpoints, err := r.clients.endpoints(s.Advertised)
	if err != nil {
		return err
	}
	r.member, err = member.Join(ctx, member.Config{
		Settings: s, Data: r.data, Disk: r.disk, Logger: r.config.Logger, Network: r.config.Network, Trust: r.security.nodeTrust,
		Endpoints: endpoints, ClientAddress: r.clients.first, InitialUser: first.user, Roster: r.hooks.Roster,
	})
	if err != nil {
		return err
	}
	r.undo.add(r.member.Close)
	r.latestMember.Store(r.member)

	node := r.host(r.member)
	r.servePeers(node)
	if err := r.member.BeginServing(ctx); err != nil {
		return err
	}
	node.Replicas.Tend(node.HasPeers())
	for _, topic := range first.topics {
		if err := node.EnsureTopic(ctx, topic.Name, topic.Partitions, topic.Settings); err != nil {
			return fmt.Errorf("cannot create topic %q: %w", topic.Name, err)
		}
	}
	if err := r.member.FinishStart(ctx); err != nil {
		return err
	}
	r.member.Every(s.ProducerExpiryCheck, func(now time.Time) { node.Replicas.ExpireProducers(now, s.Expiry(node.Latest()).Producers) })
	r.serveClients(node, listeners)
	return nil
}

// halted returns why the run no longer follows the metadata, or nil.
func (r *run) halted() error { return context.Cause(r.member.Quorum.Halted()) }
